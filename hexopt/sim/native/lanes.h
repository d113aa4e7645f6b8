// A warp's 32 lanes: sets of them, and one value for each.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

// Marks a loop in which no lane depends on another. GCC would unroll it first, and then fail to vectorize it.
#if defined(__clang__)
#define SIM_VECTOR_LOOP
#else
#define SIM_VECTOR_LOOP _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

namespace sim {

constexpr unsigned kLanes = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxWarps = kMaxThreads / kLanes;

using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

template <class T>
using Lanes = std::array<T, kLanes>;

// One 32-bit register of a whole warp. A 64-bit register is two rows, low half first. A narrower one ignores the
// upper bits, and a predicate holds 0 or 1.
struct alignas(64) Row : Lanes<uint32_t> {};

constexpr Mask bit(unsigned lane) { return Mask{1} << lane; }
constexpr bool has(Mask mask, unsigned lane) { return mask >> lane & 1; }
constexpr Mask first_lanes(unsigned count) { return count >= kLanes ? kAllLanes : bit(count) - 1; }
inline unsigned lowest(Mask mask) { return __builtin_ctz(mask); }

// The members of a mask in rising order: `for (unsigned lane : Each{mask})`.
struct Each {
  Mask rest;
  Each begin() const { return *this; }
  Each end() const { return {0}; }
  bool operator!=(Each other) const { return rest != other.rest; }
  void operator++() { rest &= rest - 1; }
  unsigned operator*() const { return lowest(rest); }
};

// Looking a lane's bit up vectorizes on every host; shifting by the lane does not.
inline constexpr Lanes<Mask> kLaneBits = [] {
  Lanes<Mask> bits{};
  for (unsigned lane = 0; lane < kLanes; ++lane) bits[lane] = bit(lane);
  return bits;
}();

// The lanes in which a predicate is true.
inline Mask ballot(const Row& predicate) {
  Mask mask = 0;
  SIM_VECTOR_LOOP
  for (unsigned lane = 0; lane < kLanes; ++lane) mask |= -predicate[lane] & kLaneBits[lane];
  return mask;
}

template <class To, class From>
To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

constexpr uint64_t round_up(uint64_t value, uint64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace sim
