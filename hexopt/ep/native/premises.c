#include "premises.h"

#include <inttypes.h>

static bool check_axis(const Premise* premises, const Tensor* inputs, size_t input, size_t axis) {
  const AxisPremise* premise = &premises[input].axes[axis];
  int64_t size = inputs[input].dims[axis];
  if (premise->size >= 0 && premise->size != size) {
    return fail("dimension %zu of %s is %" PRId64 ", but the session was optimized for %" PRId64
                "; check the inputs, and the options dim and input_shape",
                axis, premises[input].input, size, premise->size);
  }
  int64_t first = premise->name ? inputs[premise->first_input].dims[premise->first_axis] : size;
  return first == size ||
         fail("dimension %zu of %s is %" PRId64 " and dimension %zu of %s is %" PRId64
              ", but the model names both %s; check the inputs, or give the dimensions different names",
              premise->first_axis, premises[premise->first_input].input, first, axis, premises[input].input, size,
              premise->name);
}

bool check_premises(const Premise* premises, const Tensor* inputs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!premises[i].input) continue;
    if (inputs[i].rank != premises[i].rank) {
      return fail("%s has rank %zu, but the model declares %zu; correct or remove the declaration", premises[i].input,
                  inputs[i].rank, premises[i].rank);
    }
    for (size_t axis = 0; axis < inputs[i].rank; axis++) {
      if (!check_axis(premises, inputs, i, axis)) return false;
    }
  }
  return true;
}
