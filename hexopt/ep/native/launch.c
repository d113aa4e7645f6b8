#include "launch.h"

#include <stdlib.h>

// Kernels read and write 128 bits at a time.
enum { KERNEL_ALIGNMENT = 16 };

typedef uint32_t FaultWord;

// An input or an output. One that kernels cannot address in place is staged: they get an aligned copy on the device.
typedef struct {
  Tensor tensor;
  CUdeviceptr staged;
} Operand;

typedef struct {
  Queue* queue;
  Device* device;
  CUstream stream;
  const Plan* plan;
  size_t input_count, output_count;
  Operand *inputs, *outputs;  // one array
  CUdeviceptr pool, fault_word;
} Run;

static Operand* operand_of(const Run* run, Argument argument) {
  if (argument.space == SPACE_INPUT) return &run->inputs[argument.value];
  return argument.space == SPACE_OUTPUT ? &run->outputs[argument.value] : NULL;
}

static bool needs_staging(const Operand* operand) {
  return operand->tensor.data.on_host || operand->tensor.data.address % KERNEL_ALIGNMENT != 0;
}

// Only an operand that some kernel addresses is staged: `sizes` is in host memory, and is seldom read as data.
static bool is_addressed(const Run* run, const Operand* operand) {
  for (const Launch* launch = run->plan->launches; launch < run->plan->launches + run->plan->launch_count; launch++) {
    for (size_t i = 0; i < launch->argument_count; i++) {
      if (operand_of(run, launch->arguments[i]) == operand) return true;
    }
  }
  return false;
}

static bool take_all_scratch(Run* run) {
  for (Operand* operand = run->inputs; operand < run->outputs + run->output_count; operand++) {
    if (operand->tensor.bytes == 0 || !needs_staging(operand) || !is_addressed(run, operand)) continue;
    if (!take_scratch(run->queue, operand->tensor.bytes, &operand->staged)) return false;
  }
  return take_scratch(run->queue, run->plan->pool_bytes, &run->pool) &&
         take_scratch(run->queue, run->plan->fault_count ? sizeof(FaultWord) : 0, &run->fault_word);
}

static bool stage_inputs(const Run* run) {
  for (const Operand* input = run->inputs; input < run->inputs + run->input_count; input++) {
    if (!input->staged) continue;
    if (!copy(run->device, on_device(input->staged), input->tensor.data, input->tensor.bytes, run->stream))
      return false;
  }
  return true;
}

static bool unstage_outputs(const Run* run) {
  for (const Operand* output = run->outputs; output < run->outputs + run->output_count; output++) {
    if (!output->staged) continue;
    if (!copy(run->device, output->tensor.data, on_device(output->staged), output->tensor.bytes, run->stream)) {
      return false;
    }
  }
  return true;
}

static uint64_t resolve(const Run* run, Argument argument) {
  const Operand* operand = operand_of(run, argument);
  if (operand) return operand->staged ? operand->staged : operand->tensor.data.address;
  if (argument.space == SPACE_POOL) return run->pool + argument.value;
  return argument.space == SPACE_FAULT ? run->fault_word : argument.value;
}

// The driver reads as many bytes as the parameter has, and the host is little-endian, so one width serves them all.
static bool launch_kernel(const Run* run, const Launch* launch) {
  uint64_t values[launch->argument_count + 1];
  void* parameters[launch->argument_count + 1];
  for (size_t i = 0; i < launch->argument_count; i++) {
    values[i] = resolve(run, launch->arguments[i]);
    parameters[i] = &values[i];
  }
  parameters[launch->argument_count] = NULL;
  return DRIVER(run->device, cuLaunchKernel, launch->function, launch->blocks, 1, 1, launch->threads, 1, 1,
                launch->shared_bytes, run->stream, parameters, NULL) ||
         fail("kernel %s: %s", launch->name, hexopt_failure());
}

static bool clear_fault(const Run* run) {
  return !run->fault_word || DRIVER(run->device, cuMemsetD8Async, run->fault_word, 0, sizeof(FaultWord), run->stream);
}

static bool check_fault(const Run* run) {
  if (!run->fault_word) return true;
  CUstreamCaptureStatus capture;
  if (!DRIVER(run->device, cuStreamIsCapturing, run->stream, &capture)) return false;
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return true;  // a capture cannot wait for its own work

  FaultWord fault;
  if (!copy(run->device, on_host(&fault), on_device(run->fault_word), sizeof fault, run->stream)) return false;
  if (fault > run->plan->fault_count) return fail("a kernel raised fault %u, which its plan does not have", fault);
  return fault == 0 || fail("%s", run->plan->faults[fault - 1]);
}

static bool queue_work(const Run* run) {
  if (!stage_inputs(run) || !clear_fault(run)) return false;
  for (size_t i = 0; i < run->plan->launch_count; i++) {
    if (!launch_kernel(run, &run->plan->launches[i])) return false;
  }
  return unstage_outputs(run) && check_fault(run);
}

bool launch_plan(Queue* queue, const Plan* plan, Operands operands) {
  Run run = {queue, queue->device, queue->stream, plan, operands.input_count, operands.output_count, NULL, NULL, 0, 0};
  if (!(run.inputs = allocate((run.input_count + run.output_count) * sizeof(Operand)))) return false;
  run.outputs = run.inputs + run.input_count;
  for (size_t i = 0; i < run.input_count; i++) run.inputs[i].tensor = operands.inputs[i];
  for (size_t i = 0; i < run.output_count; i++) run.outputs[i].tensor = operands.outputs[i];
  bool succeeded = take_all_scratch(&run) && IN_CONTEXT(run.device, queue_work(&run));
  for (size_t i = 0; i < run.input_count + run.output_count; i++) give_back_scratch(queue, run.inputs[i].staged);
  give_back_scratch(queue, run.pool);
  give_back_scratch(queue, run.fault_word);
  free(run.inputs);
  return succeeded;
}
