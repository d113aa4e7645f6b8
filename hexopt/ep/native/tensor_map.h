// A tensor map: the parameter through which a kernel for sm_90 has the copy engine read a tensor.
#pragma once

#include "device.h"

// The arguments that follow one in SPACE_TENSOR_MAP, once they are resolved. Elements have 16 bits.
typedef struct {
  uint64_t address, start;  // of the buffer, and of the view in it, in elements
  struct {
    uint64_t extent, stride, box;
  } axes[];
} TensorView;

// How many arguments that is.
static inline size_t view_length(size_t rank) { return 2 + 3 * rank; }

// Needs the context to be current.
bool encode_tensor_map(const Device* device, size_t rank, const TensorView* view, CUtensorMap* map);
