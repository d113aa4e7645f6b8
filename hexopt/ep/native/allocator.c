#include "allocator.h"

#include <stdatomic.h>

#include "hooks.h"
#include "ort.h"

typedef struct {
  OrtAllocator base;
  const OrtMemoryInfo* info;
  int ordinal;
  Device* device;
} Allocator;

// An allocator has no way to say why it failed: for NULL, ONNX Runtime raises a bare "Allocation failed". So during a
// run it gets an address in this range instead, where no memory can be, and the bridge fails when it comes to use it.
static const CUdeviceptr FIRST_REFUSED = 0xFFF0000000000000;

// Whether this thread's failure is that of a refused allocation, which has not been reported yet.
static _Thread_local bool has_refusal;

// Once for each ordinal, because every run asks.
const OrtMemoryInfo* memory_info_of(int ordinal) {
  enum { MOST_ORDINALS = 256, DEFAULT_ALIGNMENT = 0 };
  static OrtMemoryInfo* _Atomic infos[MOST_ORDINALS];
  if (ordinal < 0 || ordinal >= MOST_ORDINALS) {
    fail("there is no device %d", ordinal);
    return NULL;
  }
  OrtMemoryInfo *made, *none = NULL;
  if (!infos[ordinal] &&
      ORT(CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU, NVIDIA_VENDOR_ID, ordinal,
          OrtDeviceMemoryType_DEFAULT, DEFAULT_ALIGNMENT, OrtDeviceAllocator, &made) &&
      !atomic_compare_exchange_strong(&infos[ordinal], &none, made)) {
    ort.ReleaseMemoryInfo(made);
  }
  return infos[ordinal];
}

static void* take(const Allocator* self, size_t bytes, CUstream stream) {
  if (bytes == 0) return NULL;
  Device* device = self->device ? self->device : default_device(self->ordinal);
  return device ? (void*)pool_take(device, bytes, stream) : NULL;
}

static void* allocate_anywhere(OrtAllocator* base, size_t bytes) { return take((Allocator*)base, bytes, NULL); }

static void* allocate_for_run(OrtAllocator* base, size_t bytes, OrtSyncStream* stream) {
  void* memory = take((Allocator*)base, bytes, stream_handle(stream));
  if (memory || bytes == 0) return memory;
  has_refusal = true;
  return (void*)FIRST_REFUSED;
}

static void give_back(OrtAllocator* base, void* memory) {
  CUdeviceptr address = (uintptr_t)memory;
  if (!address || address >= FIRST_REFUSED) return;
  const Allocator* self = (Allocator*)base;
  pool_give_back(self->device ? self->device : device_of(address, self->ordinal), address);
}

static const OrtMemoryInfo* memory_info(const OrtAllocator* base) { return ((const Allocator*)base)->info; }

bool create_allocator(Device* device, const OrtMemoryInfo* info, OrtAllocator** out) {
  int ordinal;
  Allocator* allocator = ORT(MemoryInfoGetId, info, &ordinal) ? allocate(sizeof *allocator) : NULL;
  if (!allocator) return false;
  *allocator = (Allocator){
      .base = {.version = ABI_VERSION,
               .Alloc = allocate_anywhere,
               .Free = give_back,
               .Info = memory_info,
               .Reserve = allocate_anywhere,
               .AllocOnStream = allocate_for_run},
      .info = info,
      .ordinal = ordinal,
      .device = device,
  };
  *out = &allocator->base;
  return true;
}

bool require_memory(CUdeviceptr address, size_t bytes) {
  if (bytes == 0 || (address && address < FIRST_REFUSED)) return true;
  if (!address) return fail("a tensor of %zu bytes has a null address", bytes);
  if (!has_refusal) fail("out of device memory: cannot allocate %zu bytes", bytes);
  has_refusal = false;
  return false;
}
