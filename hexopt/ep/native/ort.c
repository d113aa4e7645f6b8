#include "ort.h"

#include "allocator.h"
#include "hooks.h"

// A range that ends at INT_MAX would match only the version at which it starts.
enum { LAST_OPSET = 1000 };

OrtFunctions ort;

static const void* read_slot(const void* table, size_t slot) { return ((const void* const*)table)[slot]; }

OrtStatus* ort_bind(const OrtApiBase* base) {
  // Statuses are in the first slots of every version, so even an old runtime can be told why it is refused.
  const OrtApi* api = base->GetApi(ABI_VERSION);
  if (!api) {
    ort.CreateStatus = read_slot(base->GetApi(1), 0);
    return to_status(fail("ONNX Runtime %s is too old for hexopt; upgrade it", base->GetVersionString()));
  }
#define BIND(slot, result, name, parameters) ort.name = read_slot(table, slot);
  const void* table = api;
  ORT_API_FUNCTIONS(BIND)
  table = ort.GetEpApi();
  ORT_EP_API_FUNCTIONS(BIND)
#undef BIND
  return to_status(python_is_running() ||
                   fail("this library compiles in Python: call hexopt.library_path() in the process that loads it"));
}

const OrtFunctionEntry* hexopt_ort_functions(void) {
#define ENTRY(slot, result, name, parameters) {#name, #result, #parameters, (void* const*)&ort.name},
  static const OrtFunctionEntry entries[] = {ORT_API_FUNCTIONS(ENTRY) ORT_EP_API_FUNCTIONS(ENTRY){0}};
#undef ENTRY
  return entries;
}

bool ort_ok(OrtStatus* status) {
  if (!status) return true;
  fail("%s", ort.GetErrorMessage(status));
  ort.ReleaseStatus(status);
  return false;
}

// The code is never ORT_EP_FAIL, on which ONNX Runtime's Python API would run again on the CPU.
OrtStatus* to_status(bool succeeded) { return succeeded ? NULL : ort.CreateStatus(ORT_FAIL, hexopt_failure()); }

// The tensor already has its shape.
static bool locate(const OrtValue* value, Tensor* tensor) {
  const void* data;
  if (!ORT(GetTensorSizeInBytes, value, &tensor->bytes) || !ORT(GetTensorData, value, &data)) return false;
  tensor->value = value;
  tensor->data.address = (uintptr_t)data;
  tensor->data.on_host =
      ort.MemoryDevice_GetDeviceType(ort.Value_GetMemoryDevice(value)) == OrtMemoryInfoDeviceType_CPU;
  return require_memory(tensor->data.address, tensor->bytes);
}

bool view_tensor(const OrtValue* value, Tensor* tensor) {
  ONNXTensorElementDataType type;
  return ORT(GetTensorElementTypeAndShapeDataReference, value, &type, &tensor->dims, &tensor->rank) &&
         locate(value, tensor);
}

int ordinal_of(const Tensor* tensor) {
  return (int)ort.MemoryDevice_GetDeviceId(ort.Value_GetMemoryDevice(tensor->value));
}

bool view_input(const OrtKernelContext* context, size_t position, Tensor* tensor) {
  const OrtValue* value;
  if (!ORT(KernelContext_GetInput, context, position, &value)) return false;
  return value ? view_tensor(value, tensor) : fail("input %zu is missing", position);
}

bool make_output(OrtKernelContext* context, size_t position, const int64_t* dims, size_t rank, Tensor* tensor) {
  OrtValue* value;
  if (!ORT(KernelContext_GetOutput, context, position, dims, rank, &value)) return false;
  tensor->dims = dims;
  tensor->rank = rank;
  return value ? locate(value, tensor) : fail("output %zu is missing", position);
}

CUstream stream_handle(OrtSyncStream* stream) { return stream ? ort.SyncStream_GetHandle(stream) : NULL; }

bool add_kernel(OrtKernelRegistry* registry, KernelDefinition kernel) {
  OrtKernelDefBuilder* builder;
  if (!ORT(CreateKernelDefBuilder, &builder)) return false;
  bool added = ORT(KernelDefBuilder_SetOperatorType, builder, kernel.op_type) &&
               ORT(KernelDefBuilder_SetDomain, builder, "") &&
               ORT(KernelDefBuilder_SetSinceVersion, builder, kernel.since, LAST_OPSET) &&
               ORT(KernelDefBuilder_SetExecutionProvider, builder, PROVIDER_NAME);
  for (size_t i = 0; added && i < kernel.host_inputs; i++) {
    added = ORT(KernelDefBuilder_SetInputMemType, builder, i, OrtMemTypeCPUInput);
  }
  for (size_t i = 0; added && i < kernel.host_outputs; i++) {
    added = ORT(KernelDefBuilder_SetOutputMemType, builder, i, OrtMemTypeCPUOutput);
  }
  OrtKernelDef* definition = NULL;
  added = added && ORT(KernelDefBuilder_Build, builder, &definition) &&
          ORT(KernelRegistry_AddKernel, registry, definition, kernel.create, NULL);
  ort.ReleaseKernelDef(definition);
  ort.ReleaseKernelDefBuilder(builder);
  return added;
}
