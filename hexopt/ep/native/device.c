#include "device.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// The list only grows, at its head, so readers need no lock.
static Device* _Atomic open_devices;

bool driver_ok(const Device* device, const char* what, CUresult result) {
  if (result == CUDA_SUCCESS) return true;
  const char *name = NULL, *description = NULL;
  device->driver.cuGetErrorString(result, &description);
  device->driver.cuGetErrorName(result, &name);
  if (!name || !description) return fail("%s failed with CUDA error %d", what, (int)result);
  return fail("%s failed with %s: %s", what, name, description);
}

bool hexopt_enter(const Device* device) { return DRIVER(device, cuCtxPushCurrent_v2, device->context); }

bool hexopt_leave(const Device* device, bool result) {
  CUcontext popped;
  device->driver.cuCtxPopCurrent_v2(&popped);
  return result;
}

// Before CUDA 12.8 there is only the first version of cuEventElapsedTime, which has the same signature.
static void* find_symbol(void* library, const char* name) {
  void* found = dlsym(library, name);
  return found || strcmp(name, "cuEventElapsedTime_v2") != 0 ? found : dlsym(library, "cuEventElapsedTime");
}

static bool load_driver(Driver* driver, const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return fail("cannot load the NVIDIA driver: %s", dlerror());
#define LOAD(name, parameters) \
  if (!(driver->name = find_symbol(library, #name))) return fail("the driver %s is too old: it has no " #name, path);
  CUDA_FUNCTIONS(LOAD)
#undef LOAD
#define TRY(name, parameters) driver->name = dlsym(library, #name);
  CUDA_LATER_FUNCTIONS(TRY)
#undef TRY
  driver->renew = dlsym(library, "hexopt_sim_renew");
  return true;
}

static bool describe(const Device* device, CUdevice handle, DeviceProperties* out) {
#define READ(field, attribute) DRIVER(device, cuDeviceGetAttribute, &out->field, attribute, handle)
  return DRIVER(device, cuDeviceGetName, out->name, sizeof out->name, handle) &&
         READ(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) &&
         READ(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) &&
         READ(multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) &&
         READ(shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
#undef READ
}

// The primary context is the one that CuPy, PyTorch and ONNX Runtime's CUDA provider use too.
static bool start(Device* device, DeviceProperties* properties) {
  CUdevice handle;
  return DRIVER(device, cuInit, 0) && DRIVER(device, cuDeviceGet, &handle, device->ordinal) &&
         describe(device, handle, properties) && DRIVER(device, cuDevicePrimaryCtxRetain, &device->context, handle) &&
         IN_CONTEXT(device, pool_init(device) && (device->unread_word = take_fault_word(device)));
}

Device* hexopt_open_device(const char* driver_path, int ordinal, bool uses_graphs, DeviceProperties* properties) {
  Device* device = allocate(sizeof *device);
  if (!device) return NULL;
  *device = (Device){.ordinal = ordinal, .uses_graphs = uses_graphs, .pinned.lock = PTHREAD_MUTEX_INITIALIZER};
  if (!load_driver(&device->driver, driver_path) || !start(device, properties)) {
    free(device);
    return NULL;
  }
  device->next = open_devices;
  while (!atomic_compare_exchange_weak(&open_devices, &device->next, device)) continue;
  return device;
}

// ONNX Runtime sees the GPU and the simulator as one device. Memory that no pool knows is the user's own, and so is
// a real GPU's if there is one.
Device* device_of(CUdeviceptr address, int ordinal) {
  Device* likeliest = NULL;
  for (Device* device = open_devices; device; device = device->next) {
    if (device->ordinal != ordinal) continue;
    if (pool_owns(device, address)) return device;
    if (!likeliest || !is_simulated(device)) likeliest = device;
  }
  return likeliest;
}

bool synchronize(const Device* device, CUstream stream) {
  if (DRIVER(device, cuStreamSynchronize, stream)) return true;
  abandon_work(device);
  return false;
}

bool wait_for_users_streams(const Device* device) {
  return device->streams.borrowers == 0 || driver_ok(device, "cuCtxSynchronize", device->driver.cuCtxSynchronize());
}

void abandon_work(const Device* device) { device->driver.cuCtxSynchronize(); }

bool is_captured(const Device* device, CUstream stream, bool* captured) {
  CUstreamCaptureStatus status;
  if (!DRIVER(device, cuStreamIsCapturing, stream, &status)) return false;
  *captured = status != CU_STREAM_CAPTURE_STATUS_NONE;
  return true;
}

bool copy(Device* device, Location to, Location from, size_t bytes, CUstream stream) {
  if (bytes == 0) return true;
  if (from.on_host) return upload(device, to.address, (const void*)from.address, bytes, stream);
  if (to.on_host) return download(device, (void*)to.address, from.address, bytes, stream);
  return DRIVER(device, cuMemcpyDtoDAsync_v2, to.address, from.address, bytes, stream);
}

// A user's stream need not wait for the NULL stream, so this does.
CUdeviceptr hexopt_upload(Device* device, const void* data, size_t bytes) {
  CUdeviceptr address = pool_reserve(device, bytes ? bytes : 1);
  if (!address || IN_CONTEXT(device, upload(device, address, data, bytes, NULL) && synchronize(device, NULL))) {
    return address;
  }
  pool_give_back(device, address);
  return 0;
}

void hexopt_free(Device* device, CUdeviceptr address) { pool_give_back(device, address); }

static bool find_function(const Device* device, CUmodule module, const char* name, CUfunction* function) {
  if (DRIVER(device, cuModuleGetFunction, function, module, name)) return true;
  device->driver.cuModuleUnload(module);
  return false;
}

CUfunction hexopt_load_ptx(const Device* device, const char* ptx, const char* name, CUmodule* module) {
  CUfunction function;
  bool loaded = IN_CONTEXT(
      device, DRIVER(device, cuModuleLoadData, module, ptx) && find_function(device, *module, name, &function));
  return loaded ? function : NULL;
}

bool hexopt_unload(const Device* device, CUmodule module) {
  return IN_CONTEXT(device, driver_ok(device, "cuCtxSynchronize", device->driver.cuCtxSynchronize()) &&
                                DRIVER(device, cuModuleUnload, module));
}

bool hexopt_allow_shared_bytes(const Device* device, CUfunction function, int bytes) {
  return IN_CONTEXT(
      device, DRIVER(device, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes));
}

bool hexopt_download(Device* device, void* to, CUdeviceptr from, size_t bytes) {
  return IN_CONTEXT(device, copy(device, on_host(to), on_device(from), bytes, NULL));
}
