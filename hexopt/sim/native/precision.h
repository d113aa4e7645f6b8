// Steps that change precision or rounding. Half-precision instructions are built from these and the float ones.
#pragma once

#include "floats.h"
#include "instruction.h"

namespace sim {

// .rn, .rz, .rm or .rp, if the instruction has one.
std::optional<Rounding> take_rounding(Instruction& in);

// The steps emitted while this lives use the given rounding.
class RoundingScope {
 public:
  RoundingScope(Instruction& in, Rounding mode);
  ~RoundingScope();

 private:
  Instruction& in_;
  Rounding mode_;
};

// Element 0 or 1 of an f16 or bf16 register as a float. `ftz` flushes what is subnormal in the narrow format.
Reg widen(Instruction& in, Reg reg, Type type, unsigned element, bool ftz);
// The reverse, into element 0.
Reg narrow(Instruction& in, Reg reg, Type type, Rounding mode, bool ftz);
void pack_halves(Instruction& in, Reg to, Reg low, Reg high);

Reg flushed(Instruction& in, Reg reg);
// Applies .sat and .relu to a float, if the instruction has them.
class Clamp {
 public:
  explicit Clamp(Instruction& in) : in_(in), saturate_(in.take("sat")), relu_(in.take("relu")) {}
  explicit operator bool() const { return saturate_ || relu_; }
  Reg operator()(Reg reg) const;

 private:
  Instruction& in_;
  bool saturate_, relu_;
};

}  // namespace sim
