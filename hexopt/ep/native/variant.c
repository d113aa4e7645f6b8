#include "variant.h"

#include <stdlib.h>

enum { MOST_BLOCKS = INT32_MAX };

// A plan's arrays follow it in one block. The size of each of their elements is a multiple of 8.
static void* take(char** next, size_t bytes) {
  *next += bytes;
  return *next - bytes;
}

static size_t plan_bytes(const Variant* variant) {
  size_t bytes = sizeof(Plan) + variant->temporary_count * sizeof(size_t);
  for (size_t i = 0; i < variant->output_count; i++) {
    bytes += sizeof(Shape) + variant->output_shapes[i].rank * sizeof(int64_t);
  }
  for (size_t i = 0; i < variant->outline.launch_count; i++) {
    bytes += sizeof(Launch) + variant->outline.launches[i].argument_count * sizeof(Argument);
  }
  return bytes;
}

static bool fill_shapes(const Variant* variant, const Number* registers, char** next, Plan* plan) {
  Shape* shapes = take(next, variant->output_count * sizeof(Shape));
  plan->output_shapes = shapes;
  for (size_t i = 0; i < variant->output_count; i++) {
    SymbolicShape symbolic = variant->output_shapes[i];
    int64_t* dims = take(next, symbolic.rank * sizeof(int64_t));
    shapes[i] = (Shape){symbolic.rank, dims};
    for (size_t axis = 0; axis < symbolic.rank; axis++) {
      Number size = registers[symbolic.dims[axis]];
      if (size < 0 || size > INT64_MAX) {
        return fail("dimension %zu of output %zu %s; check the shapes of the inputs", axis, i,
                    size < 0 ? "is negative" : "overflows");
      }
      dims[axis] = (int64_t)size;
    }
  }
  return true;
}

static bool fill_arguments(Launch* launch, const Number* registers, const size_t* offsets, Argument* arguments) {
  for (size_t i = 0; i < launch->argument_count; i++) {
    Argument argument = launch->arguments[i];
    if (argument.space == SPACE_POOL) {
      argument.value = offsets[argument.value];
    } else if (argument.space == SPACE_SIZE) {
      Number size = registers[argument.value];
      if (size < INT64_MIN || size > UINT64_MAX) {
        return fail("a size of kernel %s overflows; use smaller inputs", launch->name);
      }
      argument = (Argument){SPACE_IMMEDIATE, (uint64_t)size};
    }
    arguments[i] = argument;
  }
  launch->arguments = arguments;
  return true;
}

static bool fill_launches(const Variant* variant, const Number* registers, char** next, Plan* plan) {
  size_t* offsets = take(next, variant->temporary_count * sizeof(size_t));
  if (!pack(variant->temporaries, variant->temporary_count, registers, offsets, &plan->pool_bytes)) return false;
  Launch* launches = take(next, plan->launch_count * sizeof(Launch));
  plan->launches = launches;
  for (size_t i = 0; i < plan->launch_count; i++) {
    Launch* launch = &launches[i];
    *launch = variant->outline.launches[i];
    Number blocks = registers[variant->blocks[i]];
    if (blocks > MOST_BLOCKS) {
      return fail("kernel %s needs %.0f blocks, too many; use smaller inputs", launch->name, (double)blocks);
    }
    launch->blocks = (unsigned)blocks;
    Argument* arguments = take(next, launch->argument_count * sizeof(Argument));
    if (!fill_arguments(launch, registers, offsets, arguments)) return false;
  }
  return true;
}

static Plan* fill(const Variant* variant, const Number* registers) {
  char* next = allocate(plan_bytes(variant));
  if (!next) return NULL;
  Plan* plan = take(&next, sizeof(Plan));
  *plan = variant->outline;
  if (fill_shapes(variant, registers, &next, plan) && fill_launches(variant, registers, &next, plan)) return plan;
  free(plan);
  return NULL;
}

Verdict hexopt_make_plan(const Variant* variant, Key key, Plan** plan) {
  Number* registers;
  Verdict verdict = evaluate_shapes(&variant->shapes, key, &registers);
  if (verdict != SHAPES_EVALUATED) return verdict;
  *plan = fill(variant, registers);
  free_registers(&variant->shapes, registers);
  return *plan ? SHAPES_EVALUATED : SHAPES_FAILED;
}
