// A plan: a variant with every size filled in. It is all that one run needs. hexopt/ep/programs/plan.py explains the fields.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cuda_abi.h"

typedef struct Program Program;

typedef enum {
  SPACE_IMMEDIATE = 0,
  SPACE_INPUT = 1,
  SPACE_OUTPUT = 2,
  SPACE_POOL = 3,
  SPACE_FAULT = 4,
  SPACE_TENSOR_MAP = 5,
  SPACE_SIZE = 8,  // only in a variant
} Space;

typedef struct {
  Space space;
  uint64_t value;
} Argument;

typedef struct {
  const char* name;
  CUfunction function;
  unsigned blocks, threads, shared_bytes;
  bool is_dependent;
  size_t argument_count;
  const Argument* arguments;
} Launch;

typedef struct {
  size_t rank;
  const int64_t* dims;
} Shape;

typedef struct {
  const Shape* output_shapes;
  size_t pool_bytes;
  size_t launch_count;
  const Launch* launches;
  size_t fault_count;
  const char* const* faults;
} Plan;
