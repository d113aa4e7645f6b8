// Packs temporaries into one pool by their lifetimes. hexopt/ep/programs/pool.py is its twin, and describes the method.
#pragma once

#include "shape_program.h"

typedef struct {
  Register length;
  uint32_t rival_count;
  uint64_t bits;           // for each unit of the length
  const uint32_t* rivals;  // the positions of the temporaries that are live together with this one
} Temporary;

// Fills in an offset for each temporary.
bool pack(const Temporary* temporaries, size_t count, const Number* registers, size_t* offsets, size_t* pool_bytes);
