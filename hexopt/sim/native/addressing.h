// What the instructions that touch memory decode alike: an address, hints, and a memory order.
#pragma once

#include "instruction.h"

namespace sim {

// An operand of the form [base + displacement].
struct Location {
  Space space;
  Reg low, high;
  uint64_t displacement;
  bool is_uniform;  // the base is no register
};

// That of a tensor map is followed by so many coordinates.
Location locate(Instruction& in, unsigned operand, Space space, unsigned coordinates = 0);

// A step that touches memory has its address in in[0], in[1] and `immediate`. Its other operands start here.
constexpr unsigned kData = 2;
Step& emit_access(Instruction& in, Handler run, const Location& location, Step::Outputs out = {});

// Hints about caches change no result. Returns the number of operands besides a cache policy.
size_t take_cache_hints(Instruction& in);

// Takes the memory order and scope. Returns whether an order is named, which makes a load or a store atomic.
bool take_ordering(Instruction& in);
void emit_release(Instruction& in);
void emit_acquire(Instruction& in);

}  // namespace sim
