// Steps that put elements of 8, 16 or 32 bits together into 32-bit words, and take them out again.
#pragma once

#include "instruction.h"

namespace sim {

using Words = Step::Outputs;

void pack(Instruction& in, Words words, const std::vector<Reg>& elements, Type type);
// Each element is extended to its whole row as its type says.
void unpack(Instruction& in, const std::vector<Reg>& elements, Words words, Type type);

}  // namespace sim
