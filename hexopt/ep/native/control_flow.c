// ONNX Runtime lends a provider its own If, Loop and Scan, which run each body as a graph with its own partitions.
// Only a condition and a trip count go to the host.

#include "control_flow.h"

#include "allocator.h"
#include "ort.h"

static OrtStatus* create_if(void* state UNUSED, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  return ort.CreateIfKernel(info, kernel);
}

static bool copy_iteration(CUdeviceptr to, const OrtValue* value, size_t bytes, CUstream stream) {
  Tensor part;
  if (!view_tensor(value, &part)) return false;
  if (part.bytes != bytes) return fail("a Loop's iterations give one of its scan outputs different shapes");
  if (bytes == 0) return true;
  Device* device = device_of(to, ordinal_of(&part));
  return device && IN_CONTEXT(device, copy(device, on_device(to), part.data, bytes, stream));
}

static OrtStatus* concatenate(OrtLoopKernelHelper* self UNUSED, void* stream, const OrtValue* const* iterations,
                              size_t count, void* output, size_t bytes) {
  bool succeeded = require_memory((uintptr_t)output, bytes);
  for (size_t i = 0; succeeded && i < count; i++) {
    succeeded = copy_iteration((uintptr_t)output + i * (bytes / count), iterations[i], bytes / count, stream);
  }
  return to_status(succeeded);
}

static void keep_loop_helper(OrtLoopKernelHelper* self UNUSED) {}

static OrtStatus* create_loop(void* state UNUSED, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  static OrtLoopKernelHelper helper = {ABI_VERSION, keep_loop_helper, concatenate};
  return ort.CreateLoopKernel(info, &helper, kernel);
}

// The provider claims no Scan that would need it.
static OrtStatus* transpose(OrtScanKernelHelper* self UNUSED, const size_t* permutation UNUSED, size_t rank UNUSED,
                            const OrtValue* input UNUSED, OrtSyncStream* stream UNUSED, OrtValue* output UNUSED) {
  return to_status(fail("a Scan on the device runs only along first axes"));
}

static void keep_scan_helper(OrtScanKernelHelper* self UNUSED) {}

static OrtStatus* create_scan(void* state UNUSED, const OrtKernelInfo* info, OrtKernelImpl** kernel) {
  static OrtScanKernelHelper helper = {ABI_VERSION, keep_scan_helper, transpose};
  return ort.CreateScanKernel(info, &helper, kernel);
}

bool add_control_flow_kernels(OrtKernelRegistry* registry) {
  return add_kernel(registry, (KernelDefinition){"If", create_if, .since = 1, .host_inputs = 1}) &&
         add_kernel(registry, (KernelDefinition){"Loop", create_loop, .since = 1, .host_inputs = 2}) &&
         add_kernel(registry, (KernelDefinition){"Scan", create_scan, .since = 9});
}
