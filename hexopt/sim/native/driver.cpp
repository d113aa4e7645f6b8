// The driver API: errors, the device, its context, streams and events.
#include "driver.h"

#include <cstdio>

namespace sim {
namespace {

constexpr int kDriverVersion = 13000;
constexpr uintptr_t kLastReservedStream = 2;  // null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD

// CUdevice_attribute, and its value on an A100.
struct Attribute {
  int number, value;
};
constexpr Attribute kAttributes[] = {
    {1, kMaxThreads},         // MAX_THREADS_PER_BLOCK
    {2, kLargestBlock.x},     // MAX_BLOCK_DIM_X
    {3, kLargestBlock.y},     // MAX_BLOCK_DIM_Y
    {4, kLargestBlock.z},     // MAX_BLOCK_DIM_Z
    {5, kLargestGrid.x},      // MAX_GRID_DIM_X
    {6, kLargestGrid.y},      // MAX_GRID_DIM_Y
    {7, kLargestGrid.z},      // MAX_GRID_DIM_Z
    {8, kStaticSharedLimit},  // MAX_SHARED_MEMORY_PER_BLOCK
    {10, kLanes},             // WARP_SIZE
    {12, 65536},              // MAX_REGISTERS_PER_BLOCK
    {16, 108},                // MULTIPROCESSOR_COUNT
    {38, 40 << 20},           // L2_CACHE_SIZE
    {39, 2048},               // MAX_THREADS_PER_MULTIPROCESSOR
    {75, 8},                  // COMPUTE_CAPABILITY_MAJOR
    {76, 0},                  // COMPUTE_CAPABILITY_MINOR
    {81, 164 << 10},          // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
    {82, 65536},              // MAX_REGISTERS_PER_MULTIPROCESSOR
    {97, kSharedLimit},       // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
};

// Plain data, so that a call made while a thread or the process ends still finds them.
thread_local unsigned context_depth = 0;  // there is one context, so the stack of them is a count
thread_local Status last_status = Status::Success;
thread_local char last_report[4096] = "no error";

Status record(Status status, const char* report) {
  std::snprintf(last_report, sizeof last_report, "%s", report);
  return last_status = status;
}

void check_device(int device) {
  if (device != 0) fail(Status::InvalidDevice, "the simulator has one device, and no device %d", device);
}

void check_retained(const Context& primary, const Context* context) {
  if (context != &primary || primary.references == 0)
    fail(Status::InvalidContext, "that is not a retained context; call cuDevicePrimaryCtxRetain");
}

}  // namespace

// Never destroyed: a client may free memory from its own static destructors.
Driver& Driver::instance() {
  static Driver* driver = new Driver;
  return *driver;
}

void Context::check(Stream* stream) const {
  if (reinterpret_cast<uintptr_t>(stream) > kLastReservedStream) streams.at(stream);
}

void check_state(const Driver& driver, Needs needs) {
  if (needs != Needs::Nothing && !driver.initialized) fail(Status::NotInitialized, "cuInit has not been called");
  if (needs != Needs::Context) return;
  if (context_depth == 0)
    fail(Status::InvalidContext, "this thread has no current context; call cuCtxPushCurrent or cuCtxSetCurrent");
  check_retained(driver.context, &driver.context);
}

Status record_current_exception() {
  try {
    throw;
  } catch (const Fault& fault) {
    return record(fault.status, fault.report.c_str());
  } catch (const std::bad_alloc&) {
    return record(Status::OutOfMemory, "out of memory on the host that runs the simulator");
  } catch (const std::exception& error) {
    return record(Status::Unknown, error.what());
  }
}

SIM_EXPORT Status cuGetErrorName(Status status, const char** name) {
  if (name) *name = name_of(status);
  return name && *name ? Status::Success : Status::InvalidValue;
}

SIM_EXPORT Status cuGetErrorString(Status status, const char** text) {
  if (!text || status != last_status) return cuGetErrorName(status, text);
  *text = last_report;
  return Status::Success;
}

SIM_EXPORT Status cuInit(unsigned flags) {
  return enter(Needs::Nothing, [&](Context&) {
    if (flags) fail(Status::InvalidValue, "the flags of cuInit must be 0");
    Driver::instance().initialized = true;
  });
}

SIM_EXPORT Status cuDriverGetVersion(int* version) {
  return enter(Needs::Nothing, [&](Context&) { output(version) = kDriverVersion; });
}

SIM_EXPORT Status cuDeviceGetCount(int* count) {
  return enter(Needs::Initialization, [&](Context&) { output(count) = 1; });
}

SIM_EXPORT Status cuDeviceGet(int* device, int ordinal) {
  return enter(Needs::Initialization, [&](Context&) {
    check_device(ordinal);
    output(device) = ordinal;
  });
}

SIM_EXPORT Status cuDeviceGetName(char* name, int length, int device) {
  return enter(Needs::Initialization, [&](Context&) {
    check_device(device);
    std::snprintf(&output(name), std::max(length, 0), "hexopt simulator");
  });
}

SIM_EXPORT Status cuDeviceGetAttribute(int* value, int number, int device) {
  return enter(Needs::Initialization, [&](Context&) {
    check_device(device);
    for (Attribute attribute : kAttributes)
      if (attribute.number == number) return void(output(value) = attribute.value);
    fail(Status::InvalidValue, "the simulator does not know device attribute %d", number);
  });
}

SIM_EXPORT Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return enter(Needs::Initialization, [&](Context& primary) {
    check_device(device);
    output(context) = &primary;
    ++primary.references;
  });
}

SIM_EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) {
  return enter(Needs::Initialization, [&](Context& primary) {
    check_device(device);
    check_retained(primary, &primary);
    --primary.references;
  });
}

SIM_EXPORT Status cuCtxPushCurrent_v2(Context* context) {
  return enter(Needs::Initialization, [&](Context& primary) {
    check_retained(primary, context);
    ++context_depth;
  });
}

SIM_EXPORT Status cuCtxPopCurrent_v2(Context** context) {
  return enter(Needs::Initialization, [&](Context& primary) {
    if (context_depth == 0) fail(Status::InvalidContext, "this thread has no current context to pop");
    --context_depth;
    if (context) *context = &primary;
  });
}

SIM_EXPORT Status cuCtxSetCurrent(Context* context) {
  return enter(Needs::Initialization, [&](Context& primary) {
    if (context) check_retained(primary, context);
    context_depth = std::max(context_depth, 1u) - (context ? 0 : 1);
  });
}

SIM_EXPORT Status cuCtxGetCurrent(Context** context) {
  return enter(Needs::Initialization, [&](Context& primary) { output(context) = context_depth ? &primary : nullptr; });
}

SIM_EXPORT Status cuCtxSynchronize() {
  return enter(Needs::Context, [](Context&) {});
}

SIM_EXPORT Status cuStreamCreate(Stream** stream, unsigned) {
  return enter(Needs::Context,
               [&](Context& context) { output(stream) = context.streams.add(std::make_unique<Stream>()); });
}

SIM_EXPORT Status cuStreamDestroy_v2(Stream* stream) {
  return enter(Needs::Context, [&](Context& context) { context.streams.remove(stream); });
}

SIM_EXPORT Status cuStreamSynchronize(Stream* stream) {
  return enter(Needs::Context, [&](Context& context) { context.check(stream); });
}

SIM_EXPORT Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return enter(Needs::Context, [&](Context& context) {
    context.check(stream);
    context.events.at(event);
  });
}

SIM_EXPORT Status cuStreamIsCapturing(Stream* stream, int* capture_status) {
  return enter(Needs::Context, [&](Context& context) {
    context.check(stream);
    output(capture_status) = 0;
  });
}

SIM_EXPORT Status cuEventCreate(Event** event, unsigned) {
  return enter(Needs::Context,
               [&](Context& context) { output(event) = context.events.add(std::make_unique<Event>()); });
}

SIM_EXPORT Status cuEventRecord(Event* event, Stream* stream) { return cuStreamWaitEvent(stream, event, 0); }

SIM_EXPORT Status cuEventQuery(Event* event) {
  return enter(Needs::Context, [&](Context& context) { context.events.at(event); });
}

SIM_EXPORT Status cuEventSynchronize(Event* event) { return cuEventQuery(event); }

SIM_EXPORT Status cuEventDestroy_v2(Event* event) {
  return enter(Needs::Context, [&](Context& context) { context.events.remove(event); });
}

}  // namespace sim
