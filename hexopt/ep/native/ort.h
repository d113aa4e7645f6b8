// ONNX Runtime's functions and tensors, in the bridge's own terms.
#pragma once

#include "device.h"
#include "failure.h"
#include "ort_abi.h"

#define PROVIDER_NAME "HexoptExecutionProvider"

// With this vendor, ONNX Runtime takes our memory for what its Python API calls "cuda".
enum { NVIDIA_VENDOR_ID = 0x10DE };

typedef struct {
#define DECLARE(slot, result, name, parameters) result(*name) parameters;
  ORT_API_FUNCTIONS(DECLARE)
  ORT_EP_API_FUNCTIONS(DECLARE)
#undef DECLARE
} OrtFunctions;

extern OrtFunctions ort;

// Fills `ort`, and checks that Python is there to compile. Every entry point of the library starts with it.
OrtStatus* ort_bind(const OrtApiBase* base);

// One of `ort`'s functions, for hexopt/ep/ort_api.py. Mirrored there.
typedef struct {
  const char* name;
  const char* result;
  const char* parameters;
  void* const* address;
} OrtFunctionEntry;

// Ends with an entry that has no name.
EXPORT const OrtFunctionEntry* hexopt_ort_functions(void);

// Calls a function that returns a status, and says whether it succeeded.
#define ORT(function, ...) ort_ok(ort.function(__VA_ARGS__))
bool ort_ok(OrtStatus* status);

// The way back: NULL, or this thread's failure as a status.
OrtStatus* to_status(bool succeeded);

// A view of an OrtValue.
typedef struct {
  const OrtValue* value;
  const int64_t* dims;
  size_t rank;
  size_t bytes;
  Location data;
} Tensor;

bool view_tensor(const OrtValue* value, Tensor* tensor);
int ordinal_of(const Tensor* tensor);
bool view_input(const OrtKernelContext* context, size_t position, Tensor* tensor);

// The tensor keeps `dims`.
bool make_output(OrtKernelContext* context, size_t position, const int64_t* dims, size_t rank, Tensor* tensor);

// The CUDA stream behind one of ONNX Runtime's, which may be NULL.
CUstream stream_handle(OrtSyncStream* stream);

// One of the provider's kernels for a standard operator.
typedef struct {
  const char* op_type;
  OrtKernelCreateFunc create;
  int since;                         // the first opset
  size_t host_inputs, host_outputs;  // so many of the first ones are in host memory
} KernelDefinition;

bool add_kernel(OrtKernelRegistry* registry, KernelDefinition kernel);
