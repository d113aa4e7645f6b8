// What the optimizer took for granted of a partition's inputs. Mirrored in hexopt/ep/placement/premises.py.
#pragma once

#include "ort.h"

typedef struct {
  int64_t size;                    // negative if it is not fixed
  const char* name;                // NULL unless an earlier axis has this name too
  size_t first_input, first_axis;  // which is then that axis
} AxisPremise;

typedef struct Premise {
  const char* input;  // its name, or NULL if any shape will do
  size_t rank;
  const AxisPremise* axes;
} Premise;

// There is a premise for each input.
bool check_premises(const Premise* premises, const Tensor* inputs, size_t count);
