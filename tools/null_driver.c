// A CUDA driver that does no work, so that what a run costs with it is what the run costs the host.
// tools/null_device.py builds it, and makes each function that is not defined here an alias of
// `create` or of `succeed`.
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "cuda_abi.h"

enum { ALIGNMENT = 512 };

// Device memory and handles are only numbers, each different from all before it.
static uintptr_t fresh(size_t bytes) {
  static atomic_uintptr_t next = (uintptr_t)1 << 56;
  return atomic_fetch_add(&next, (bytes / ALIGNMENT + 1) * ALIGNMENT);
}

CUresult succeed(void) { return CUDA_SUCCESS; }

// Those of an A100.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT                ? 108
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR          ? 8
           : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 163 * 1024
                                                                                : 0;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  *address = fresh(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return (*memory = calloc(1, bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* memory, unsigned flags) {
  *address = (uintptr_t)memory;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

// For each function whose first parameter receives a new handle.
CUresult create(uintptr_t* handle) {
  *handle = fresh(0);
  return CUDA_SUCCESS;
}
