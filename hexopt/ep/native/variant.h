// A variant, and the plans that are made from it. Mirrored in hexopt/ep/native_variant.py.
#pragma once

#include "failure.h"
#include "packing.h"
#include "plan.h"

typedef struct {
  size_t rank;
  const Register* dims;
} SymbolicShape;

typedef struct {
  struct PythonObject* owner;  // keeps everything here alive
  ShapeProgram shapes;
  size_t output_count, temporary_count;
  const SymbolicShape* output_shapes;
  const Temporary* temporaries;
  const Register* blocks;  // for each launch
  // All that no size decides. An argument in the pool names a temporary, and one in SPACE_SIZE a register.
  Plan outline;
} Variant;

// If the variant is right for the key, `*plan` is one block for free(), valid while the variant lives.
EXPORT Verdict hexopt_make_plan(const Variant* variant, Key key, Plan** plan);
