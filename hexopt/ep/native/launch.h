// Queues the kernels of one plan.
#pragma once

#include "ort.h"
#include "plan.h"
#include "queue.h"

// What a plan's arguments refer to. Only each tensor's `data` and `bytes` are read, and the data may be on the host.
typedef struct {
  size_t input_count, output_count;
  const Tensor *inputs, *outputs;
} Operands;

// Takes the plan's pool from the queue, and gives it back. The plan is not used after this returns.
bool launch_plan(Queue* queue, const Plan* plan, Operands operands);
