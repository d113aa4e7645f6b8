#include "replay.h"

#include <stdlib.h>
#include <string.h>

#include "allocator.h"
#include "hooks.h"
#include "ort.h"

// Kernels read and write 128 bits at a time.
enum { KERNEL_ALIGNMENT = 16 };

typedef uint32_t FaultWord;

// An input or an output. One that kernels cannot address in place is staged: they get an aligned copy on the device.
typedef struct {
  Tensor tensor;
  CUdeviceptr staged;
} Operand;

typedef struct {
  Device* device;
  OrtKernelContext* context;
  CUstream stream;
  const Plan* plan;
  size_t input_count, output_count;
  Operand *inputs, *outputs;  // one array

  // Scratch memory comes from the session's own allocator, which under the CUDA provider is not ours.
  const OrtMemoryInfo* memory_info;
  OrtAllocator* allocator;
  CUdeviceptr pool, fault_word;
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
  if (!ORT(KernelContext_GetGPUComputeStream, run->context, (void**)&run->stream) ||
      !ORT(KernelContext_GetInputCount, run->context, &run->input_count) ||
      !ORT(KernelContext_GetOutputCount, run->context, &run->output_count) ||
      !(run->inputs = allocate((run->input_count + run->output_count) * sizeof(Operand)))) {
    return false;
  }
  run->outputs = run->inputs + run->input_count;
  for (size_t i = 0; i < run->input_count; i++) {
    if (!view_input(run->context, i, &run->inputs[i].tensor)) return false;
  }
  return true;
}

static bool is_value_input(const Program* program, size_t position) {
  for (size_t i = 0; i < program->value_input_count; i++) {
    if (program->value_inputs[i] == position) return true;
  }
  return false;
}

static bool read_values(const Run* run, const Tensor* tensor, int64_t* values) {
  if (tensor->type != ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) return fail("an input that holds sizes is not int64");
  if (tensor->bytes == 0) return true;
  if (!tensor->data.on_host) {
    return IN_CONTEXT(run->device, copy(run->device, on_host(values), tensor->data, tensor->bytes, run->stream));
  }
  memcpy(values, (const void*)tensor->data.address, tensor->bytes);
  return true;
}

static bool make_key(const Run* run, const Program* program, Key* key) {
  for (size_t i = 0; i < run->input_count; i++) {
    const Tensor* input = &run->inputs[i].tensor;
    key->length += 1 + input->rank + (is_value_input(program, i) ? input->bytes / sizeof(int64_t) : 0);
  }
  int64_t* next = key->words = allocate(key->length * sizeof(int64_t));
  for (size_t i = 0; next && i < run->input_count; i++) {
    const Tensor* input = &run->inputs[i].tensor;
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
    if (!make_output(run->context, i, shape->dims, shape->rank, &run->outputs[i].tensor)) return false;
  }
  return true;
}

static bool take_scratch(Run* run, size_t bytes, CUdeviceptr* address) {
  if (bytes == 0) return true;
  if (!run->allocator && !(ORT(GetTensorMemoryInfo, run->outputs[0].tensor.value, &run->memory_info) &&
                           ORT(KernelContext_GetAllocator, run->context, run->memory_info, &run->allocator))) {
    return false;
  }
  void* memory = NULL;
  if (!ORT(KernelContext_GetScratchBuffer, run->context, run->memory_info, bytes, &memory)) return false;
  *address = (uintptr_t)memory;
  return require_memory(*address, bytes);
}

// The allocator lets only later work on this stream, or work that has waited for it, use the memory again.
static void give_back_scratch(Run* run, CUdeviceptr address) {
  if (address) run->allocator->Free(run->allocator, (void*)address);
}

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
    if (!take_scratch(run, operand->tensor.bytes, &operand->staged)) return false;
  }
  return take_scratch(run, run->plan->pool_bytes, &run->pool) &&
         take_scratch(run, run->plan->fault_count ? sizeof(FaultWord) : 0, &run->fault_word);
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

static void finish(Run* run) {
  if (run->allocator) {
    for (size_t i = 0; i < run->input_count + run->output_count; i++) give_back_scratch(run, run->inputs[i].staged);
    give_back_scratch(run, run->pool);
    give_back_scratch(run, run->fault_word);
    ort.ReleaseAllocator(run->allocator);
  }
  free(run->inputs);
}

bool replay(Replayer* replayer, OrtKernelContext* context) {
  const Program* program = replayer->program;
  Run run = {.device = program->device, .context = context};
  Key key = {0};
  CachedPlan* cached = NULL;
  bool succeeded =
      view_inputs(&run) && make_key(&run, program, &key) && (cached = plan_acquire(&replayer->plans, program, key));
  free(key.words);
  if (succeeded) {
    run.plan = cached->plan;
    // ONNX Runtime keeps nodes whose results nothing reads, and a partition of those has no outputs.
    succeeded = run.output_count == 0 ||
                (make_outputs(&run) && take_all_scratch(&run) && IN_CONTEXT(run.device, queue_work(&run)));
    plan_release(cached);
  }
  finish(&run);
  return succeeded;
}
