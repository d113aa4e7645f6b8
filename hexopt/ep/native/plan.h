// A plan as C reads it. hexopt/ep/plan.py says what the fields mean; hexopt/ep/replay.py mirrors and fills them.
#pragma once

#include <stdint.h>

#include "cuda_abi.h"

typedef struct Program Program;

typedef enum { SPACE_IMMEDIATE = 0, SPACE_INPUT = 1, SPACE_OUTPUT = 2, SPACE_POOL = 3, SPACE_FAULT = 4 } Space;

typedef struct {
  Space space;
  uint64_t value;
} Argument;

typedef struct {
  const char* name;
  CUfunction function;
  unsigned blocks, threads, shared_bytes;
  size_t argument_count;
  const Argument* arguments;
} Launch;

typedef struct {
  size_t rank;
  const int64_t* dims;
} Shape;

typedef struct {
  struct PythonObject* owner;  // keeps everything here alive
  const Shape* output_shapes;
  size_t pool_bytes;
  size_t launch_count;
  const Launch* launches;
  size_t fault_count;
  const char* const* faults;
} Plan;
