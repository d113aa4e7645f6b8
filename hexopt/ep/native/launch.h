// Queues the kernels of one plan.
#pragma once

#include "ort.h"
#include "plan_cache.h"
#include "queue.h"

// What a plan's arguments refer to. Only each tensor's `data` and `bytes` are read, and the data may be on the host.
typedef struct {
  size_t input_count, output_count;
  const Tensor *inputs, *outputs;
} Operands;

// Takes the plan's pool from the queue, and gives it back. A fault of a kernel shows when the queue is next waited for.
bool launch_plan(Queue* queue, CachedPlan* plan, Operands operands);
