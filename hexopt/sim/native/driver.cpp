// The driver API: errors, devices and their contexts.
#include "driver.h"

#include <cstdio>

namespace sim {
namespace {

constexpr int kDriverVersion = 13000;
constexpr unsigned kDeepestContextStack = 64;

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
thread_local Context* context_stack[kDeepestContextStack];
thread_local unsigned context_depth = 0;
thread_local Status last_status = Status::Success;
thread_local char last_report[4096] = "no error";

Context& primary_of(int device) {
  auto& contexts = Driver::instance().contexts;
  if (device < 0 || device >= int(contexts.size()))
    fail(Status::InvalidDevice, "the simulator has %zu devices, and no device %d", contexts.size(), device);
  return contexts[device];
}

Context& retained(const Context* context) {
  for (Context& primary : Driver::instance().contexts)
    if (context == &primary && primary.references > 0) return primary;
  fail(Status::InvalidContext, "that is not a retained context; call cuDevicePrimaryCtxRetain");
}

void push(const Context* context) {
  if (context_depth == kDeepestContextStack) fail(Status::InvalidValue, "contexts are pushed and never popped");
  context_stack[context_depth] = &retained(context);
  ++context_depth;
}

bool gives_back(std::string_view name) {
  for (const char* verb : {"Destroy", "Free", "Pop", "Release", "Unload"})
    if (name.find(verb) != name.npos) return true;
  return false;
}

}  // namespace

// Never destroyed: a client may free memory from its own static destructors.
Driver& Driver::instance() {
  static Driver* driver = new Driver;
  return *driver;
}

Context& check_state(Driver& driver, Needs needs) {
  if (needs != Needs::Nothing && !driver.initialized) fail(Status::NotInitialized, "cuInit has not been called");
  if (needs != Needs::Context) return driver.contexts[0];
  if (context_depth == 0)
    fail(Status::InvalidContext, "this thread has no current context; call cuCtxPushCurrent or cuCtxSetCurrent");
  return retained(context_stack[context_depth - 1]);
}

bool observe(Driver& driver, const char* name) {
  if (driver.trace) driver.trace->append("\n").append(name);
  if (!driver.injected_name.empty() && driver.injected_name != name) return false;
  if (driver.calls_until_injection == 0 || --driver.calls_until_injection > 0) return false;
  if (!gives_back(name)) inject(driver, name);
  return true;
}

void inject(const Driver& driver, const char* name) { fail(driver.injected, "a failure was injected into %s", name); }

Status record_current_exception() {
  const Fault fault = current_fault();
  std::snprintf(last_report, sizeof last_report, "%s", fault.report.c_str());
  return last_status = fault.status;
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
  return enter(Needs::Initialization, [&](Context&) { output(count) = Driver::instance().contexts.size(); });
}

SIM_EXPORT Status cuDeviceGet(int* device, int ordinal) {
  return enter(Needs::Initialization, [&](Context&) {
    primary_of(ordinal);
    output(device) = ordinal;
  });
}

SIM_EXPORT Status cuDeviceGetName(char* name, int length, int device) {
  return enter(Needs::Initialization, [&](Context&) {
    primary_of(device);
    std::snprintf(&output(name), std::max(length, 0), "hexopt simulator");
  });
}

SIM_EXPORT Status cuDeviceGetAttribute(int* value, int number, int device) {
  return enter(Needs::Initialization, [&](Context&) {
    primary_of(device);
    for (Attribute attribute : kAttributes)
      if (attribute.number == number) return void(output(value) = attribute.value);
    fail(Status::InvalidValue, "the simulator does not know device attribute %d", number);
  });
}

SIM_EXPORT Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return enter(Needs::Initialization, [&](Context&) {
    output(context) = &primary_of(device);
    ++primary_of(device).references;
  });
}

SIM_EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) {
  return enter(Needs::Initialization, [&](Context&) { --retained(&primary_of(device)).references; });
}

SIM_EXPORT Status cuCtxPushCurrent_v2(Context* context) {
  return enter(Needs::Initialization, [&](Context&) { push(context); });
}

SIM_EXPORT Status cuCtxPopCurrent_v2(Context** context) {
  return enter(Needs::Initialization, [&](Context&) {
    if (context_depth == 0) fail(Status::InvalidContext, "this thread has no current context to pop");
    --context_depth;
    if (context) *context = context_stack[context_depth];
  });
}

SIM_EXPORT Status cuCtxSetCurrent(Context* context) {
  return enter(Needs::Initialization, [&](Context&) {
    if (context) retained(context);
    if (context_depth > 0) --context_depth;
    if (context) push(context);
  });
}

SIM_EXPORT Status cuCtxGetCurrent(Context** context) {
  return enter(Needs::Initialization,
               [&](Context&) { output(context) = context_depth ? context_stack[context_depth - 1] : nullptr; });
}

SIM_EXPORT Status cuCtxSynchronize() {
  return enter(Needs::Context, [](Context& context) { context.wait_for_all(); });
}

}  // namespace sim
