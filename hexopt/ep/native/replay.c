#include "replay.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "launch.h"

typedef struct {
  OrtKernelContext* context;
  Queue queue;
  const Plan* plan;
  size_t input_count, output_count;
  Tensor *inputs, *outputs;  // one array
} Run;

void replayer_init(Replayer* replayer, const Program* program) {
  replayer->program = program;
  plan_cache_init(&replayer->plans);
}

void replayer_destroy(Replayer* replayer) {
  plan_cache_clear(&replayer->plans);
  python_release(replayer->program->owner);
}

static bool view_inputs(Run* run) {
  if (!ORT(KernelContext_GetInputCount, run->context, &run->input_count) ||
      !ORT(KernelContext_GetOutputCount, run->context, &run->output_count) ||
      !(run->inputs = allocate((run->input_count + run->output_count) * sizeof(Tensor)))) {
    return false;
  }
  run->outputs = run->inputs + run->input_count;
  for (size_t i = 0; i < run->input_count; i++) {
    if (!view_input(run->context, i, &run->inputs[i])) return false;
  }
  return true;
}

static bool is_value_input(const Program* program, size_t position) {
  for (size_t i = 0; i < program->value_input_count; i++) {
    if (program->value_inputs[i] == position) return true;
  }
  return false;
}

static bool read_values(Run* run, const Tensor* tensor, int64_t* values) {
  if (tensor->type != ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) return fail("an input that holds sizes is not int64");
  if (tensor->bytes == 0) return true;
  if (!tensor->data.on_host) return read_back(&run->queue, values, tensor->data.address, tensor->bytes);
  memcpy(values, (const void*)tensor->data.address, tensor->bytes);
  return true;
}

static bool make_key(Run* run, const Program* program, Key* key) {
  for (size_t i = 0; i < run->input_count; i++) {
    const Tensor* input = &run->inputs[i];
    key->length += 1 + input->rank + (is_value_input(program, i) ? input->bytes / sizeof(int64_t) : 0);
  }
  int64_t* next = key->words = allocate(key->length * sizeof(int64_t));
  for (size_t i = 0; next && i < run->input_count; i++) {
    const Tensor* input = &run->inputs[i];
    *next++ = (int64_t)input->rank;
    for (size_t axis = 0; axis < input->rank; axis++) *next++ = input->dims[axis];
    if (!is_value_input(program, i)) continue;
    if (!read_values(run, input, next)) return false;
    next += input->bytes / sizeof(int64_t);
  }
  return next != NULL;
}

static bool make_outputs(Run* run) {
  for (size_t i = 0; i < run->output_count; i++) {
    const Shape* shape = &run->plan->output_shapes[i];
    if (!make_output(run->context, i, shape->dims, shape->rank, &run->outputs[i])) return false;
  }
  return true;
}

bool replay(Replayer* replayer, OrtKernelContext* context) {
  const Program* program = replayer->program;
  Run run = {.context = context};
  Key key = {0};
  CachedPlan* cached = NULL;
  bool succeeded = queue_open(&run.queue, program->device, context) && view_inputs(&run) &&
                   make_key(&run, program, &key) && (cached = plan_acquire(&replayer->plans, program, key));
  free(key.words);
  if (succeeded) {
    run.plan = cached->plan;
    Operands operands = {run.input_count, run.output_count, run.inputs, run.outputs};
    // ONNX Runtime keeps nodes whose results nothing reads, and a partition of those has no outputs.
    succeeded = run.output_count == 0 || (make_outputs(&run) && launch_plan(&run.queue, run.plan, operands));
    plan_release(cached);
  }
  free(run.inputs);
  queue_close(&run.queue);
  return succeeded;
}
