#include "transfer.h"

#include "hooks.h"
#include "ort.h"
#include "provider.h"

static Device* device_for(const Tensor* tensor) {
  Device* device = device_of(tensor->data.address, ordinal_of(tensor));
  return device ? device : default_device(ordinal_of(tensor));
}

// With no stream to order it, the copy follows all work and is complete on return.
static bool copy_tensor(const Tensor* to, const Tensor* from, CUstream stream) {
  if (to->bytes != from->bytes) return fail("cannot copy %zu bytes to a tensor of %zu", from->bytes, to->bytes);
  if (to->bytes == 0) return true;
  if (!to->data.on_host && !from->data.on_host && ordinal_of(to) != ordinal_of(from)) {
    return fail("a tensor on cuda:%d is needed on cuda:%d. Bind tensors on the device that `device_id` names",
                ordinal_of(from), ordinal_of(to));
  }
  Device* device = device_for(to->data.on_host ? from : to);
  return device && IN_CONTEXT(device, (stream || wait_for_users_streams(device)) &&
                                          copy(device, to->data, from->data, to->bytes, stream) &&
                                          (stream || to->data.on_host || synchronize(device, NULL)));
}

static bool is_host(const OrtMemoryDevice* memory) {
  return ort.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
}

static bool is_ours(const OrtMemoryDevice* memory) {
  return ort.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
         ort.MemoryDevice_GetVendorId(memory) == NVIDIA_VENDOR_ID &&
         ort.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_DEFAULT;
}

static bool can_copy(const OrtDataTransferImpl* self UNUSED, const OrtMemoryDevice* from, const OrtMemoryDevice* to) {
  return is_ours(from) ? is_ours(to) || is_host(to) : is_host(from) && is_ours(to);
}

static OrtStatus* copy_tensors(OrtDataTransferImpl* self UNUSED, const OrtValue** sources, OrtValue** targets,
                               OrtSyncStream** streams, size_t count) {
  for (size_t i = 0; i < count; i++) {
    Tensor from, to;
    if (!view_tensor(sources[i], &from) || !view_tensor(targets[i], &to) ||
        !copy_tensor(&to, &from, streams ? stream_handle(streams[i]) : NULL)) {
      return to_status(false);
    }
  }
  return NULL;
}

static void keep_data_transfer(OrtDataTransferImpl* self UNUSED) {}

OrtDataTransferImpl data_transfer = {.ort_version_supported = ABI_VERSION,
                                     .Release = keep_data_transfer,
                                     .CanCopy = can_copy,
                                     .CopyTensors = copy_tensors};

static OrtStatus* copy_input_to_output(OrtKernelImpl* self UNUSED, OrtKernelContext* context) {
  Tensor from, to;
  CUstream stream;
  return to_status(ORT(KernelContext_GetGPUComputeStream, context, (void**)&stream) && view_input(context, 0, &from) &&
                   make_output(context, 0, from.dims, from.rank, &to) && copy_tensor(&to, &from, stream));
}

static void keep_kernel(OrtKernelImpl* self UNUSED) {}

static OrtStatus* create_kernel(void* state UNUSED, const OrtKernelInfo* info, OrtKernelImpl** out) {
  static OrtKernelImpl kernel = {
      .ort_version_supported = ABI_VERSION, .Compute = copy_input_to_output, .Release = keep_kernel};
  *out = &kernel;
  return to_status(log_placement(info));
}

bool add_copy_kernels(OrtKernelRegistry* registry) {
  return add_kernel(registry, (KernelDefinition){"MemcpyFromHost", create_kernel, .since = 1, .host_inputs = 1}) &&
         add_kernel(registry, (KernelDefinition){"MemcpyToHost", create_kernel, .since = 1, .host_outputs = 1});
}
