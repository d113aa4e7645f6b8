// CUtensorMap: how a tensor lies in global memory, and the box of it that one bulk copy moves.
#pragma once

#include <cstdint>

namespace sim {

// CUDA keeps the layout of these 128 bytes to itself, so this one is the simulator's own.
struct TensorMap {
  static constexpr unsigned kBytes = 128, kAlignment = 64, kLargestRank = 5;
  static constexpr uint64_t kSignature = 0x70616d726f736e74;

  uint64_t address;  // first, where a recording finds it as it does a pointer
  uint64_t signature;
  uint64_t extents[kLargestRank];
  uint64_t strides[kLargestRank];  // in bytes, so the first is the size of an element
  uint16_t box[kLargestRank];      // in elements that are moved
  uint8_t steps[kLargestRank];     // from one of those to the next
  uint8_t rank;
  uint8_t swizzle_span;  // in bytes; 16 for none
  bool fills_with_nan;
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

}  // namespace sim
