// A device: a table of driver functions, filled from libcuda or from the simulator, and its primary context.
// Devices are never closed, because tensors and sessions can outlive everything else in the process.
#pragma once

#include <stdint.h>

#include "cuda_abi.h"
#include "failure.h"
#include "pinned.h"
#include "pool.h"

typedef struct {
#define DECLARE(name, parameters) CUresult(*name) parameters;
  CUDA_FUNCTIONS(DECLARE)
  CUDA_LATER_FUNCTIONS(DECLARE)
#undef DECLARE
  // Only the simulator has it. From this point of the stream on, a block ends after `bytes` and counts as unwritten.
  CUresult (*renew)(CUdeviceptr address, size_t bytes, CUstream stream);
} Driver;

// Mirrored in hexopt/ep/bridge.py.
typedef struct {
  char name[256];
  int major, minor;
  int multiprocessors;
  int shared_bytes;
} DeviceProperties;

// See stream.c.
typedef struct {
  struct Stream *idle, *borrowed, *shared;
  struct Notification* idle_notifications;
  _Atomic size_t borrowers;  // of all users' streams
} Streams;

struct Device {
  Driver driver;
  int ordinal;
  bool uses_graphs;
  CUcontext context;
  Pool pool;
  Pinned pinned;
  FaultWord* unread_word;  // for kernels in a graph that is not ours, whose replays the bridge never sees
  Streams streams;
  Device* next;
};

// A place in host or device memory.
typedef struct {
  CUdeviceptr address;
  bool on_host;
} Location;

static inline Location on_host(const void* data) { return (Location){(uintptr_t)data, true}; }
static inline Location on_device(CUdeviceptr address) { return (Location){address, false}; }
static inline bool is_simulated(const Device* device) { return device->driver.renew != NULL; }
// Before CUDA 12.3, a node of a graph always waits for the end of the one before it.
static inline bool has_programmatic_edges(const Device* device) { return device->driver.cuGraphAddDependencies_v2; }

// Calls the driver and says whether it succeeded. Most calls need the device's context to be current.
#define DRIVER(device, function, ...) driver_ok(device, #function, (device)->driver.function(__VA_ARGS__))
bool driver_ok(const Device* device, const char* what, CUresult result);

// Evaluates a condition with the device's context current, then gives the thread its own context back.
#define IN_CONTEXT(device, condition) (hexopt_enter(device) && hexopt_leave(device, (condition)))
EXPORT bool hexopt_enter(const Device* device);
EXPORT bool hexopt_leave(const Device* device, bool result);

EXPORT Device* hexopt_open_device(const char* driver_path, int ordinal, bool uses_graphs, DeviceProperties* properties);

// The open device with this ordinal that an address belongs to, or NULL if none is open.
Device* device_of(CUdeviceptr address, int ordinal);

// The next five need the context to be current.

// Waits for the stream's work.
bool synchronize(const Device* device, CUstream stream);

// The NULL stream follows the bridge's own streams, but need not follow a user's. This makes up for that.
bool wait_for_users_streams(const Device* device);

// After a failure: waits for whatever can still be waited for, so that no queued work touches what is then reused.
void abandon_work(const Device* device);

bool is_captured(const Device* device, CUstream stream, bool* captured);

// At least one side is on the device. The copy is done with the host's memory on return, but may still be queued.
bool copy(Device* device, Location to, Location from, size_t bytes, CUstream stream);

// Copies constant data to memory of its own, which hexopt_free gives back to the driver.
EXPORT CUdeviceptr hexopt_upload(Device* device, const void* data, size_t bytes);
EXPORT void hexopt_free(Device* device, CUdeviceptr address);
EXPORT bool hexopt_download(Device* device, void* to, CUdeviceptr from, size_t bytes);

EXPORT CUfunction hexopt_load_ptx(const Device* device, const char* ptx, const char* name, CUmodule* module);
// Waits for the device first. The module's function handles may be given out again.
EXPORT bool hexopt_unload(const Device* device, CUmodule module);
EXPORT bool hexopt_allow_shared_bytes(const Device* device, CUfunction function, int bytes);
