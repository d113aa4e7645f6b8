#include "context.h"

#include <utility>

namespace sim {
namespace {

constexpr uintptr_t kLastReservedStream = 2;  // null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD

[[noreturn]] void invalidate(Capture& capture, Status status, const char* call) {
  capture.invalidated = true;
  fail(status, "%s is not allowed while a stream is being captured", call);
}

}  // namespace

Stream& Context::stream(Stream* handle) {
  return reinterpret_cast<uintptr_t>(handle) > kLastReservedStream ? streams.at(handle) : default_stream_;
}

void Context::submit(Stream& stream, Task task, Mark after) {
  if (stream.capture) {
    if (stream.capture->invalidated) fail(Status::CaptureInvalidated, "an earlier error has invalidated the capture");
    Graph& graph = *stream.capture->graph;
    std::vector<const GraphNode*> dependencies;
    if (!graph.nodes.empty()) dependencies.push_back(graph.nodes.back().get());
    graph.add(std::move(task), std::move(dependencies));
    return;
  }
  std::vector<Mark> marks;
  auto follow = [&](Mark mark) {
    if (!mark.is_reached()) marks.push_back(std::move(mark));
  };
  follow(std::move(after));
  if (is_default(stream)) {
    for (auto& [other, owned] : streams) {
      if (!other->blocking) continue;
      if (other->capture) invalidate(*other->capture, Status::CaptureImplicit, "work on the default stream");
      follow(other->timeline->end());
    }
  } else if (stream.blocking) {
    follow(default_stream_.timeline->end());
  }
  stream.timeline->add(std::move(task.action), std::move(marks));
}

void Context::wait(Stream& stream) {
  refuse_in_capture(stream, "a wait for the stream");
  refuse_near_capture("a wait for a stream");
  stream.timeline->end().reach();
  if (auto fault = std::exchange(stream.timeline->fault, std::nullopt)) throw *fault;
}

void Context::wait_for_all() {
  for (auto& [stream, owned] : streams) refuse_in_capture(*stream, "a wait for the context");
  drain();
  wait(default_stream_);
  for (auto& [stream, owned] : streams)
    if (stream->timeline->fault) throw *stream->timeline->fault;
}

void Context::drain() {
  default_stream_.timeline->end().reach();
  for (auto& [stream, owned] : streams) stream->timeline->end().reach();
}

void Context::refuse_near_capture(const char* call) {
  for (auto& [stream, owned] : streams) {
    if (!stream->capture || stream->capture->mode == CaptureMode::Relaxed) continue;
    if (stream->capture->mode == CaptureMode::Global || stream->capture->thread == std::this_thread::get_id())
      invalidate(*stream->capture, Status::CaptureUnsupported, call);
  }
}

void Context::refuse_in_capture(Stream& stream, const char* call) {
  if (stream.capture) invalidate(*stream.capture, Status::CaptureUnsupported, call);
}

}  // namespace sim
