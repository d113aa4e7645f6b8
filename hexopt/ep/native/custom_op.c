// The entry point of a custom op library. Every fused node has one signature: `sizes` in host memory, then any
// operands, to one or more outputs. On a device it replays a plan; on the CPU, Python runs its function.

#include <stdio.h>
#include <stdlib.h>

#include "hooks.h"
#include "ort.h"
#include "replay.h"

enum { SIZES_INPUT = 0, FORMAL_INPUTS = 2, FORMAL_OUTPUTS = 1, NAME_BYTES = 64 };

typedef struct CustomOp CustomOp;
struct CustomOp {
  OrtCustomOp base;
  char domain[NAME_BYTES], op_type[NAME_BYTES], provider[NAME_BYTES], device_kind[NAME_BYTES];
  CustomOp* next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CustomOp* unregistered;  // defined, and not yet in `domain`
// Sessions point into the domain and its ops without owning them, so both live as long as the process.
static OrtCustomOpDomain* domain;

static OrtStatus* create_device_kernel(const OrtCustomOp* op, const OrtApi* api UNUSED, const OrtKernelInfo* info,
                                       void** kernel) {
  const char* device_kind = ((const CustomOp*)op)->device_kind;
  return to_status((*kernel = replayer_create(PYTHON(compile_node, info, device_kind))) != NULL);
}

static OrtStatus* run_device_kernel(void* kernel, OrtKernelContext* context) {
  return to_status(replay(kernel, context));
}

static void destroy_device_kernel(void* kernel) { replayer_destroy(kernel); }

static OrtStatus* create_cpu_kernel(const OrtCustomOp* op UNUSED, const OrtApi* api UNUSED, const OrtKernelInfo* info,
                                    void** kernel) {
  return to_status((*kernel = PYTHON(open_function, info)) != NULL);
}

static OrtStatus* run_cpu_kernel(void* kernel, OrtKernelContext* context) {
  return to_status(PYTHON(run_function, kernel, context));
}

static void destroy_cpu_kernel(void* kernel) { python_release(kernel); }

static OrtStatus* infer_outputs(const OrtCustomOp* op UNUSED, OrtShapeInferContext* context) {
  return to_status(PYTHON(infer_outputs, context));
}

static const char* op_type(const OrtCustomOp* op) { return ((const CustomOp*)op)->op_type; }
static const char* provider(const OrtCustomOp* op) { return ((const CustomOp*)op)->provider; }
static size_t input_count(const OrtCustomOp* op UNUSED) { return FORMAL_INPUTS; }
static size_t output_count(const OrtCustomOp* op UNUSED) { return FORMAL_OUTPUTS; }
static int fewest_operands(const OrtCustomOp* op UNUSED) { return 0; }
static int fewest_outputs(const OrtCustomOp* op UNUSED) { return 1; }
static int has_one_type(const OrtCustomOp* op UNUSED) { return false; }

static ONNXTensorElementDataType input_type(const OrtCustomOp* op UNUSED, size_t index) {
  return index == SIZES_INPUT ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

static ONNXTensorElementDataType output_type(const OrtCustomOp* op UNUSED, size_t index UNUSED) {
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

static OrtCustomOpInputOutputCharacteristic input_arity(const OrtCustomOp* op UNUSED, size_t index) {
  return index == SIZES_INPUT ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_VARIADIC;
}

static OrtCustomOpInputOutputCharacteristic output_arity(const OrtCustomOp* op UNUSED, size_t index UNUSED) {
  return INPUT_OUTPUT_VARIADIC;
}

static OrtMemType input_memory(const OrtCustomOp* op UNUSED, size_t index) {
  return index == SIZES_INPUT ? OrtMemTypeCPUInput : OrtMemTypeDefault;
}

// Defines an op type for one provider. With no kind of device it runs on the CPU.
EXPORT bool hexopt_define_op(const char* domain_name, const char* name, const char* provider_name,
                             const char* device_kind) {
  CustomOp* op = allocate(sizeof *op);
  if (!op) return false;
  snprintf(op->domain, NAME_BYTES, "%s", domain_name);
  snprintf(op->op_type, NAME_BYTES, "%s", name);
  snprintf(op->provider, NAME_BYTES, "%s", provider_name);
  snprintf(op->device_kind, NAME_BYTES, "%s", device_kind ? device_kind : "");
  op->base = (OrtCustomOp){.version = ABI_VERSION,
                           .GetName = op_type,
                           .GetExecutionProviderType = provider,
                           .GetInputType = input_type,
                           .GetInputTypeCount = input_count,
                           .GetOutputType = output_type,
                           .GetOutputTypeCount = output_count,
                           .GetInputCharacteristic = input_arity,
                           .GetOutputCharacteristic = output_arity,
                           .GetInputMemoryType = input_memory,
                           .GetVariadicInputMinArity = fewest_operands,
                           .GetVariadicInputHomogeneity = has_one_type,
                           .GetVariadicOutputMinArity = fewest_outputs,
                           .GetVariadicOutputHomogeneity = has_one_type,
                           .InferOutputShapeFn = infer_outputs,
                           .CreateKernelV2 = device_kind ? create_device_kernel : create_cpu_kernel,
                           .KernelComputeV2 = device_kind ? run_device_kernel : run_cpu_kernel,
                           .KernelDestroy = device_kind ? destroy_device_kernel : destroy_cpu_kernel};
  pthread_mutex_lock(&lock);
  op->next = unregistered;
  unregistered = op;
  pthread_mutex_unlock(&lock);
  return true;
}

static bool fill_domain(void) {
  for (; unregistered; unregistered = unregistered->next) {
    if (!domain && !ORT(CreateCustomOpDomain, unregistered->domain, &domain)) return false;
    if (!ORT(CustomOpDomain_Add, domain, &unregistered->base)) return false;
  }
  return domain || fail("no op is defined: pass the result of hexopt.library_path(), not a path of your own");
}

EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* api) {
  OrtStatus* refusal = ort_bind(api);
  if (refusal) return refusal;
  pthread_mutex_lock(&lock);
  bool added = fill_domain() && ORT(AddCustomOpDomain, options, domain);
  pthread_mutex_unlock(&lock);
  return to_status(added);
}
