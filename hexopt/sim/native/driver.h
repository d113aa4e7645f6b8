// What the exported entry points share: the devices, their lock, and the turning of faults into status codes.
#pragma once

#include <array>
#include <mutex>

#include "context.h"

#define SIM_EXPORT extern "C" [[gnu::visibility("default")]]

namespace sim {

struct Driver {
  std::mutex mutex;
  bool initialized = false;
  Gpu gpu;
  std::array<Context, 2> contexts{{{gpu, 0}, {gpu, 1}}};  // the primary ones, and there are no others
  std::map<const uint8_t*, const Allocation*> pinned;     // by host address

  // What tests and benchmarks set.
  std::optional<std::string> trace;    // the names of the calls, one a line
  uint64_t calls_until_injection = 0;  // 0 for never
  std::string injected_name;
  Status injected = Status::Unknown;

  static Driver& instance();
};

// How much must be in place before a call is allowed.
enum class Needs { Nothing, Initialization, Context };

// This thread's current context, or that of device 0 if it has none and needs none.
Context& check_state(Driver& driver, Needs needs);
// Notes a call, and fails if a failure is to be injected here. A call that gives something back must do that first, and
// for it the result is true instead.
bool observe(Driver& driver, const char* name);
[[noreturn]] void inject(const Driver& driver, const char* name);
// To be called in a handler: keeps the exception's report for cuGetErrorString on this thread.
Status record_current_exception();

// Runs the body of an entry point under the lock.
template <class Body>
Status enter(Needs needs, Body body, const char* name = __builtin_FUNCTION()) {
  try {
    Driver& driver = Driver::instance();
    std::lock_guard lock(driver.mutex);
    const bool fails_afterwards = observe(driver, name);
    body(check_state(driver, needs));
    if (fails_afterwards) inject(driver, name);
    return Status::Success;
  } catch (...) {
    return record_current_exception();
  }
}

// The same for an entry point that is not CUDA's. It needs no context, is not traced, and fails only of itself.
template <class Body>
Status control(Body body) {
  try {
    Driver& driver = Driver::instance();
    std::lock_guard lock(driver.mutex);
    body(driver);
    return Status::Success;
  } catch (...) {
    return record_current_exception();
  }
}

// An argument through which a result is returned.
template <class T>
T& output(T* pointer) {
  if (!pointer) fail(Status::InvalidValue, "a pointer to a result is null");
  return *pointer;
}

}  // namespace sim
