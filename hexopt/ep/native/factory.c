// The entry points of a plugin execution provider, and what it offers outside any session.
//
// It always offers one device, and touches no driver to do so: whether that is a GPU or the simulator is decided
// for each session, and a missing GPU must be that session's error.

#include <stdlib.h>

#include "allocator.h"
#include "control_flow.h"
#include "hooks.h"
#include "ort.h"
#include "provider.h"
#include "stream.h"
#include "transfer.h"

typedef struct {
  OrtEpFactory base;
  OrtHardwareDevice* hardware;
  OrtMemoryInfo* memory_info;
  OrtKernelRegistry* kernels;
} Factory;

static const char* get_name(const OrtEpFactory* base UNUSED) { return PROVIDER_NAME; }
static const char* get_vendor(const OrtEpFactory* base UNUSED) { return "hexopt"; }
static uint32_t get_vendor_id(const OrtEpFactory* base UNUSED) { return NVIDIA_VENDOR_ID; }
static const char* get_version(const OrtEpFactory* base UNUSED) { return python.version; }
static bool is_stream_aware(const OrtEpFactory* base UNUSED) { return true; }

static OrtStatus* get_supported_devices(OrtEpFactory* base, const OrtHardwareDevice* const* found UNUSED,
                                        size_t found_count UNUSED, OrtEpDevice** devices, size_t capacity,
                                        size_t* count) {
  Factory* self = (Factory*)base;
  *count = 0;
  if (capacity == 0) return NULL;
  if (!ORT(CreateEpDevice, base, self->hardware, NULL, NULL, &devices[0])) return to_status(false);
  *count = 1;
  return ort.EpDevice_AddAllocatorInfo(devices[0], self->memory_info);
}

static OrtStatus* create_ep(OrtEpFactory* base, const OrtHardwareDevice* const* devices UNUSED,
                            const OrtKeyValuePairs* const* metadata UNUSED, size_t count UNUSED,
                            const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) {
  return to_status(create_provider(options, logger, ((Factory*)base)->kernels, provider));
}

static void release_ep(OrtEpFactory* base UNUSED, OrtEp* provider) { release_provider(provider); }

static OrtStatus* create_shared_allocator(OrtEpFactory* base UNUSED, const OrtMemoryInfo* info,
                                          const OrtKeyValuePairs* options UNUSED, OrtAllocator** allocator) {
  return to_status(create_allocator(NULL, info, allocator));
}

static void release_allocator(OrtEpFactory* base UNUSED, OrtAllocator* allocator) { free(allocator); }

static OrtStatus* create_data_transfer(OrtEpFactory* base UNUSED, OrtDataTransferImpl** transfer) {
  *transfer = &data_transfer;
  return NULL;
}

static OrtStatus* create_user_stream(OrtEpFactory* base UNUSED, const OrtMemoryDevice* memory UNUSED,
                                     const OrtKeyValuePairs* options UNUSED, OrtSyncStreamImpl** stream) {
  Device* device = default_device();
  return to_status(device && create_stream(device, false, stream));
}

EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* base) {
  Factory* self = (Factory*)base;
  ort.ReleaseKernelRegistry(self->kernels);
  ort.ReleaseMemoryInfo(self->memory_info);
  ort.ReleaseHardwareDevice(self->hardware);
  free(self);
  return NULL;
}

EXPORT OrtStatus* CreateEpFactories(const char* registered_name UNUSED, const OrtApiBase* api,
                                    const OrtLogger* logger UNUSED, OrtEpFactory** factories, size_t capacity,
                                    size_t* count) {
  *count = 0;
  OrtStatus* refusal = ort_bind(api);
  if (refusal || capacity == 0) return refusal;
  Factory* self = allocate(sizeof *self);
  if (!self) return to_status(false);
  self->base = (OrtEpFactory){.ort_version_supported = ABI_VERSION,
                              .GetName = get_name,
                              .GetVendor = get_vendor,
                              .GetSupportedDevices = get_supported_devices,
                              .CreateEp = create_ep,
                              .ReleaseEp = release_ep,
                              .GetVendorId = get_vendor_id,
                              .GetVersion = get_version,
                              .CreateAllocator = create_shared_allocator,
                              .ReleaseAllocator = release_allocator,
                              .CreateDataTransfer = create_data_transfer,
                              .IsStreamAware = is_stream_aware,
                              .CreateSyncStreamForDevice = create_user_stream};
  const size_t default_alignment = 0;
  if (!ORT(CreateHardwareDevice, OrtHardwareDeviceType_GPU, NVIDIA_VENDOR_ID, 0, "NVIDIA", NULL, &self->hardware) ||
      !ORT(CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU, NVIDIA_VENDOR_ID, 0, OrtDeviceMemoryType_DEFAULT,
           default_alignment, OrtDeviceAllocator, &self->memory_info) ||
      !create_copy_kernels(&self->kernels) || !add_control_flow_kernels(self->kernels)) {
    ReleaseEpFactory(&self->base);
    return to_status(false);
  }
  factories[(*count)++] = &self->base;
  return NULL;
}
