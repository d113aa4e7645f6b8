// The floating-point formats and roundings of PTX, on scalars.
#pragma once

#include <algorithm>
#include <cmath>

#include "lanes.h"

namespace sim {

enum class Rounding : uint32_t { NearestEven, TowardZero, Down, Up, NearestAway };

// The fields of a float.
constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7f800000, kCanonicalNan = 0x7fffffff;
constexpr unsigned kMantissaBits = 23;
constexpr uint32_t kMantissa = (1u << kMantissaBits) - 1;
constexpr unsigned kTf32Dropped = 13;
constexpr uint32_t kTf32Mask = ~0u << kTf32Dropped;

// The fields of a half, and how far its exponent's bias lies below a float's.
constexpr uint32_t kHalfSign = 0x8000, kHalfInfinity = 0x7c00, kHalfNan = 0x7fff, kHalfSmallestNormal = 0x0400;
constexpr unsigned kHalfDropped = 13, kHalfRebias = 127 - 15;

// What .ftz does to operands and results: a subnormal becomes a zero of the same sign.
inline float flush(float x) {
  uint32_t bits = bit_cast<uint32_t>(x);
  return bit_cast<float>(bits & kInfinity ? bits : bits & kSign);
}

// Single-precision arithmetic gives one NaN, whatever went in.
inline float canonical(float x) { return bit_cast<float>(x != x ? kCanonicalNan : bit_cast<uint32_t>(x)); }

// What .sat does: clamps to [0, 1], and NaN becomes 0.
template <class T>
T saturate(T x) {
  return x > 0 ? std::min(x, T{1}) : T{0};
}

inline float from_bfloat(uint32_t bits) { return bit_cast<float>(bits << 16); }

inline float from_half(uint32_t bits) {
  const uint32_t magnitude = bits & (kHalfSign - 1), sign = (bits & kHalfSign) << 16;
  const uint32_t rebias = (magnitude >= kHalfInfinity ? 2 : 1) * kHalfRebias << kMantissaBits;
  const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  const uint32_t is_subnormal = -uint32_t(magnitude < kHalfSmallestNormal);
  return bit_cast<float>(sign | (subnormal & is_subnormal) | (((magnitude << kHalfDropped) + rebias) & ~is_subnormal));
}

template <Rounding kMode>
bool rounds_outward(uint32_t bits) {
  return bits & kSign ? kMode == Rounding::Down : kMode == Rounding::Up;
}

// Drops low bits of a magnitude. `bits` is the float that it belongs to.
template <Rounding kMode>
uint32_t shift_rounding(uint32_t magnitude, unsigned dropped, uint32_t bits) {
  const uint32_t half = 1u << (dropped - 1);
  if (kMode == Rounding::NearestEven) return (magnitude + half - 1 + (magnitude >> dropped & 1)) >> dropped;
  if (kMode == Rounding::NearestAway) return (magnitude + half) >> dropped;
  return (magnitude + (rounds_outward<kMode>(bits) ? 2 * half - 1 : 0)) >> dropped;
}

// The top bits of a float, rounded: bf16 and tf32 differ from it only in their mantissas.
template <Rounding kMode>
uint32_t shorten(float x, unsigned dropped) {
  const uint32_t bits = bit_cast<uint32_t>(x), magnitude = bits & ~kSign;
  if (magnitude > kInfinity) return kCanonicalNan >> dropped;
  return (bits & kSign) >> dropped | shift_rounding<kMode>(magnitude, dropped, bits);
}

template <Rounding kMode>
uint32_t to_half(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x), magnitude = bits & ~kSign, exponent = magnitude >> kMantissaBits;
  const bool normal = exponent > kHalfRebias;
  const uint32_t significand = (magnitude & kMantissa) | (exponent ? kMantissa + 1 : 0);
  const uint32_t rounded = shift_rounding<kMode>(
      normal ? magnitude - (kHalfRebias << kMantissaBits) : significand,
      normal ? kHalfDropped : std::min(kHalfDropped + 1 + kHalfRebias - exponent, kMantissaBits + 2), bits);
  const bool may_be_infinite = kMode == Rounding::NearestEven || rounds_outward<kMode>(bits) || magnitude == kInfinity;
  if (magnitude > kInfinity) return kHalfNan;
  return (bits & kSign) >> 16 | std::min(rounded, kHalfInfinity - !may_be_infinite);
}

// x + excess as a float, with an odd last bit if that is inexact, so that rounding it again to a narrower format gives
// what one rounding would have. Only the sign of `excess` counts.
inline float round_to_odd(double x, double excess = 0) {
  const float nearest = x;
  const double error = nearest == x ? excess : x - nearest;
  if (!std::isfinite(x) || error == 0) return nearest;
  const bool too_large = std::signbit(error) != std::signbit(nearest);
  return bit_cast<float>((bit_cast<uint32_t>(nearest) - too_large) | 1);
}

}  // namespace sim
