// Runs a program: finds the plan for the inputs, gives its arguments their addresses, and launches its kernels.
#pragma once

#include "ort_abi.h"
#include "plan_cache.h"

typedef struct {
  const Program* program;
  PlanCache plans;
} Replayer;

// Takes over the program.
void replayer_init(Replayer* replayer, const Program* program);
void replayer_destroy(Replayer* replayer);

// Queues one run on the context's stream. Any number of threads may do so at once.
bool replay(Replayer* replayer, OrtKernelContext* context);
