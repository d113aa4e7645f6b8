// A device's primary context: the objects behind its handles, and the order of the work on its streams.
#pragma once

#include <thread>

#include "graph.h"
#include "launch.h"
#include "module.h"

namespace sim {

// The objects behind one kind of handle. A handle is the object's address, and is checked before it is used.
template <class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  T* add(std::shared_ptr<T> object) { return objects_.emplace(object.get(), object).first->first; }
  bool has(T* handle) const { return objects_.count(handle); }
  const std::shared_ptr<T>& share(T* handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      fail(Status::InvalidHandle, "%p is not a live %s of this device", static_cast<void*>(handle), kind_);
    return found->second;
  }
  T& at(T* handle) const { return *share(handle); }
  void remove(T* handle) { objects_.erase(&at(handle)); }

  size_t size() const { return objects_.size(); }
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  const char* kind_;
  std::unordered_map<T*, std::shared_ptr<T>> objects_;
};

// The values of CUstreamCaptureMode.
enum class CaptureMode : int { Global = 0, ThreadLocal = 1, Relaxed = 2 };

struct Capture {
  CaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  bool invalidated = false;
};

struct Stream {
  bool blocking = true;  // it waits for the default stream, and that waits for it
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  std::optional<Capture> capture;
};

struct Event {
  Mark mark;
  bool polled = false;
  bool keeps_time = true;
  // Null before the first record. Once that is reached, it holds how many instructions had been executed by then.
  std::shared_ptr<std::optional<uint64_t>> stamp;
};

class Context {
 public:
  Context(Gpu& gpu, int ordinal) : gpu(gpu), ordinal(ordinal) {}

  Gpu& gpu;  // one address space and one set of counters serve every device
  const int ordinal;
  unsigned references = 0;
  Handles<Stream> streams{"stream"};
  Handles<Event> events{"event"};
  Handles<Module> modules{"module"};
  Handles<Graph> graphs{"graph"};
  Handles<GraphExec> executables{"executable graph"};
  std::unordered_map<const Kernel*, std::weak_ptr<const Module>> kernels;  // those that cuModuleGetFunction gave out

  // Also accepts the handles that CUDA reserves for its default streams.
  Stream& stream(Stream* handle);
  bool is_default(const Stream& stream) const { return &stream == &default_stream_; }

  // Queues the task, or adds it to the stream's capture.
  void submit(Stream& stream, Task task, Mark after = {});

  // Each fails with the fault of any work that it waited for. A stream's fault is forgotten once that very stream has
  // been waited for, so that no other thread can take it.
  void wait(Stream& stream);
  void wait_for_all();
  // Does all the work that is queued, and leaves its faults where they are.
  void drain();

  // Fails if a capture forbids this thread a call that CUDA deems unsafe, such as an allocation or a wait.
  void refuse_near_capture(const char* call);
  // Fails if the stream itself is being captured.
  static void refuse_in_capture(Stream& stream, const char* call);

 private:
  Stream default_stream_;
};

}  // namespace sim
