// What the exported entry points share: the one device, its lock, and the turning of faults into status codes.
#pragma once

#include <mutex>
#include <set>

#include "launch.h"
#include "module.h"

#define SIM_EXPORT extern "C" [[gnu::visibility("default")]]

namespace sim {

// The objects behind one kind of handle. A handle is the object's address, and is checked before it is used.
template <class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  T* add(std::unique_ptr<T> object) {
    T* handle = object.get();
    objects_.emplace(handle, std::move(object));
    return handle;
  }
  T& at(T* handle) const {
    if (!objects_.count(handle)) fail(Status::InvalidHandle, "%p is not a live %s", static_cast<void*>(handle), kind_);
    return *handle;
  }
  void remove(T* handle) { objects_.erase(&at(handle)); }

 private:
  const char* kind_;
  std::map<T*, std::unique_ptr<T>> objects_;
};

// Work is done by the time its call returns, so streams and events hold nothing.
struct Stream {};
struct Event {};

struct Context {
  Gpu gpu;
  unsigned references = 0;
  Handles<Stream> streams{"stream"};
  Handles<Event> events{"event"};
  Handles<Module> modules{"module"};
  std::set<Kernel*> kernels;  // those that cuModuleGetFunction has given out
  std::map<void*, std::unique_ptr<uint8_t[]>> host_memory;

  // Also accepts the handles that CUDA reserves for its default streams.
  void check(Stream* stream) const;
};

struct Driver {
  std::mutex mutex;
  bool initialized = false;
  Context context;  // the primary context, and the only one

  static Driver& instance();
};

// How much must be in place before a call is allowed.
enum class Needs { Nothing, Initialization, Context };

void check_state(const Driver& driver, Needs needs);
// To be called in a handler: keeps the exception's report for cuGetErrorString on this thread.
Status record_current_exception();

// Runs the body of an entry point under the lock.
template <class Body>
Status enter(Needs needs, Body body) {
  try {
    Driver& driver = Driver::instance();
    std::lock_guard lock(driver.mutex);
    check_state(driver, needs);
    body(driver.context);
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
