// The entry points of a plugin execution provider, and what it offers outside any session.
//
// It always offers the same devices, and touches no driver to do so: whether one is a GPU or the simulator is decided
// for each session, and a missing GPU must be that session's error. Given a `device_id` that is not on offer, ONNX
// Runtime would run the model on the CPU.

#include <stdlib.h>

#include "allocator.h"
#include "control_flow.h"
#include "hooks.h"
#include "ort.h"
#include "provider.h"
#include "stream.h"
#include "transfer.h"

// As many as ONNX Runtime takes from one factory.
enum { MOST_DEVICES = 8 };

typedef struct {
  OrtEpFactory base;
  OrtHardwareDevice* hardware[MOST_DEVICES];  // by ordinal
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
  for (int ordinal = 0; ordinal < MOST_DEVICES && *count < capacity; ordinal++) {
    const OrtMemoryInfo* memory = memory_info_of(ordinal);
    if (!memory || !ORT(CreateEpDevice, base, self->hardware[ordinal], NULL, NULL, &devices[ordinal])) {
      return to_status(false);
    }
    ++*count;
    if (!ORT(EpDevice_AddAllocatorInfo, devices[ordinal], memory)) return to_status(false);
  }
  return NULL;
}

// Of several devices, ONNX Runtime takes the first for the session's.
static OrtStatus* create_ep(OrtEpFactory* base, const OrtHardwareDevice* const* devices,
                            const OrtKeyValuePairs* const* metadata UNUSED, size_t count UNUSED,
                            const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) {
  const Factory* self = (Factory*)base;
  int ordinal = MOST_DEVICES - 1;
  while (ordinal > 0 && self->hardware[ordinal] != devices[0]) ordinal--;
  return to_status(create_provider(options, logger, ordinal, self->kernels, provider));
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

static OrtStatus* create_user_stream(OrtEpFactory* base UNUSED, const OrtMemoryDevice* memory,
                                     const OrtKeyValuePairs* options UNUSED, OrtSyncStreamImpl** stream) {
  Device* device = default_device((int)ort.MemoryDevice_GetDeviceId(memory));
  return to_status(device && create_stream(device, false, stream));
}

EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* base) {
  Factory* self = (Factory*)base;
  ort.ReleaseKernelRegistry(self->kernels);
  for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++) ort.ReleaseHardwareDevice(self->hardware[ordinal]);
  free(self);
  return NULL;
}

// ONNX Runtime's Python API finds the option `device_id` among the ids of the hardware.
static bool create_hardware(Factory* self) {
  for (uint32_t id = 0; id < MOST_DEVICES; id++) {
    if (!ORT(CreateHardwareDevice, OrtHardwareDeviceType_GPU, NVIDIA_VENDOR_ID, id, "NVIDIA", NULL,
             &self->hardware[id]))
      return false;
  }
  return true;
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
  if (!create_hardware(self) || !ORT(CreateKernelRegistry, &self->kernels) || !add_copy_kernels(self->kernels) ||
      !add_control_flow_kernels(self->kernels)) {
    ReleaseEpFactory(&self->base);
    return to_status(false);
  }
  factories[(*count)++] = &self->base;
  return NULL;
}
