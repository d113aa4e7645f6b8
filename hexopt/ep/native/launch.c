#include "launch.h"

#include "timing.h"

enum {
  KERNEL_ALIGNMENT = 16,     // kernels read and write 128 bits at a time
  FEWEST_GRAPH_LAUNCHES = 2  // a lone kernel is launched as cheaply by itself
};

// An operand that kernels cannot address in place is staged: they get an aligned copy on the device.
typedef struct {
  Queue* queue;
  CachedPlan* cached;
  Operands operands;
  Addresses addresses;
} Run;

static const Tensor* operand(const Run* run, size_t index) {
  const Operands* all = &run->operands;
  return index < all->input_count ? &all->inputs[index] : &all->outputs[index - all->input_count];
}

static bool is_staged(const Run* run, size_t index) {
  return run->addresses.operands[index] != operand(run, index)->data.address;
}

static bool is_addressed(const Run* run, size_t index) {
  size_t input_count = run->operands.input_count;
  Argument wanted =
      index < input_count ? (Argument){SPACE_INPUT, index} : (Argument){SPACE_OUTPUT, index - input_count};
  const Plan* plan = run->cached->plan;
  for (const Launch* launch = plan->launches; launch < plan->launches + plan->launch_count; launch++) {
    for (const Argument* each = launch->arguments; each < launch->arguments + launch->argument_count; each++) {
      if (each->space == wanted.space && each->value == wanted.value) return true;
    }
  }
  return false;
}

// Only an operand that some kernel addresses is staged: `sizes` is in host memory, and is seldom read as data.
static bool needs_staging(const Run* run, size_t index) {
  const Tensor* tensor = operand(run, index);
  return (tensor->data.on_host || tensor->data.address % KERNEL_ALIGNMENT != 0) && tensor->bytes > 0 &&
         is_addressed(run, index);
}

static bool stage_operands(Run* run) {
  for (size_t i = 0; i < run->addresses.operand_count; i++) {
    if (!needs_staging(run, i)) continue;
    const Tensor* tensor = operand(run, i);
    CUdeviceptr staged;
    if (!take_scratch(run->queue, tensor->bytes, &staged)) return false;
    run->addresses.operands[i] = staged;
    if (i < run->operands.input_count && !queue_copy(run->queue, on_device(staged), tensor->data, tensor->bytes)) {
      return false;
    }
  }
  return true;
}

static bool unstage_outputs(const Run* run) {
  for (size_t i = run->operands.input_count; i < run->addresses.operand_count; i++) {
    const Tensor* tensor = operand(run, i);
    Location staged = on_device(run->addresses.operands[i]);
    if (is_staged(run, i) && !queue_copy(run->queue, tensor->data, staged, tensor->bytes)) return false;
  }
  return true;
}

static bool launch_on_stream(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call) {
  const Queue* queue = state;
  return DRIVER(queue->device, cuLaunchKernel, call->func, call->gridDimX, call->gridDimY, call->gridDimZ,
                call->blockDimX, call->blockDimY, call->blockDimZ, call->sharedMemBytes, queue->stream,
                call->kernelParams, call->extra);
}

static bool launch_as_dependent(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call) {
  const Queue* queue = state;
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {.gridDimX = call->gridDimX,
                                 .gridDimY = call->gridDimY,
                                 .gridDimZ = call->gridDimZ,
                                 .blockDimX = call->blockDimX,
                                 .blockDimY = call->blockDimY,
                                 .blockDimZ = call->blockDimZ,
                                 .sharedMemBytes = call->sharedMemBytes,
                                 .hStream = queue->stream,
                                 .attrs = &attribute,
                                 .numAttrs = 1};
  return DRIVER(queue->device, cuLaunchKernelEx, &config, call->func, call->kernelParams, call->extra);
}

// In a capture, the kernels become nodes of its graph.
static bool launch_kernels(const Run* run) {
  Queue* queue = run->queue;
  const Plan* plan = run->cached->plan;
  if (is_profiling() && !queue->is_captured) return launch_profiled(queue, plan, run->operands, &run->addresses);
  if (queue->device->uses_graphs && !queue->is_captured && plan->launch_count >= FEWEST_GRAPH_LAUNCHES) {
    return launch_as_graph(queue->device, queue->stream, run->cached, &run->addresses);
  }
  bool may_overlap = !queue->is_captured || has_programmatic_edges(queue->device);
  for (const Launch* launch = plan->launches; launch < plan->launches + plan->launch_count; launch++) {
    CallTaker take = launch->is_dependent && may_overlap ? launch_as_dependent : launch_on_stream;
    if (!make_call(queue->device, launch, &run->addresses, take, queue)) return false;
  }
  return true;
}

bool launch_plan(Queue* queue, CachedPlan* plan, Operands operands) {
  size_t count = operands.input_count + operands.output_count;
  CUdeviceptr addresses[count + 1];
  Run run = {
      queue, plan, operands, {.input_count = operands.input_count, .operand_count = count, .operands = addresses}};
  for (size_t i = 0; i < count; i++) addresses[i] = operand(&run, i)->data.address;
  bool succeeded = watch_faults(queue, plan, &run.addresses.fault_word) && stage_operands(&run) &&
                   take_scratch(queue, plan->plan->pool_bytes, &run.addresses.pool) && launch_kernels(&run) &&
                   unstage_outputs(&run);
  give_back_scratch(queue, run.addresses.pool);
  for (size_t i = count; i-- > 0;) {
    if (is_staged(&run, i)) give_back_scratch(queue, addresses[i]);
  }
  return succeeded;
}
