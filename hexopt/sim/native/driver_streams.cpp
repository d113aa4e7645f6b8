// The driver API for streams, their capture, and events.
#include <utility>

#include "driver.h"

namespace sim {
namespace {

constexpr unsigned kNonBlocking = 1;    // CU_STREAM_NON_BLOCKING
constexpr unsigned kDisableTiming = 2;  // CU_EVENT_DISABLE_TIMING

// CUstreamCaptureStatus.
enum class CaptureStatus : int { None = 0, Active = 1, Invalidated = 2 };

// A capture that spreads to other streams through events is not simulated.
Stream& uncaptured(Context& context, Stream* handle) {
  Stream& stream = context.stream(handle);
  context.refuse_in_capture(stream, "on the simulator, the use of an event");
  return stream;
}

}  // namespace

SIM_EXPORT Status cuStreamCreate(Stream** stream, unsigned flags) {
  return enter(Needs::Context, [&](Context& context) {
    output(stream) = context.streams.add(std::make_shared<Stream>());
    (*stream)->blocking = !(flags & kNonBlocking);
  });
}

// Its work is still done.
SIM_EXPORT Status cuStreamDestroy_v2(Stream* stream) {
  return enter(Needs::Context, [&](Context& context) {
    context.streams.at(stream).timeline->end().reach();
    context.streams.remove(stream);
  });
}

SIM_EXPORT Status cuStreamGetCtx(Stream* stream, Context** owner) {
  return enter(Needs::Context, [&](Context& current) {
    for (Context& context : Driver::instance().contexts)
      if (context.streams.has(stream)) return void(output(owner) = &context);
    current.stream(stream);
    output(owner) = &current;
  });
}

SIM_EXPORT Status cuStreamSynchronize(Stream* stream) {
  return enter(Needs::Context, [&](Context& context) { context.wait(context.stream(stream)); });
}

SIM_EXPORT Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return enter(Needs::Context, [&](Context& context) {
    context.submit(uncaptured(context, stream), {}, context.events.at(event).mark);
  });
}

SIM_EXPORT Status cuStreamBeginCapture_v2(Stream* handle, CaptureMode mode) {
  return enter(Needs::Context, [&](Context& context) {
    Stream& stream = context.stream(handle);
    if (context.is_default(stream)) fail(Status::CaptureUnsupported, "the default stream cannot be captured");
    if (stream.capture) fail(Status::IllegalState, "the stream is being captured already");
    stream.capture = Capture{mode};
  });
}

SIM_EXPORT Status cuStreamEndCapture(Stream* handle, Graph** graph) {
  return enter(Needs::Context, [&](Context& context) {
    Stream& stream = context.stream(handle);
    output(graph) = nullptr;
    if (!stream.capture) fail(Status::IllegalState, "the stream is not being captured");
    if (stream.capture->mode != CaptureMode::Relaxed && stream.capture->thread != std::this_thread::get_id())
      fail(Status::CaptureWrongThread, "another thread began this capture");
    const Capture capture = *std::exchange(stream.capture, std::nullopt);
    if (capture.invalidated) fail(Status::CaptureInvalidated, "an earlier error has invalidated the capture");
    *graph = context.graphs.add(capture.graph);
  });
}

SIM_EXPORT Status cuStreamIsCapturing(Stream* handle, CaptureStatus* status) {
  return enter(Needs::Context, [&](Context& context) {
    for (auto& [other, owned] : context.streams)
      if (other->capture && other->blocking && context.is_default(context.stream(handle)))
        fail(Status::CaptureImplicit, "the default stream is unusable while a blocking stream is being captured");
    const std::optional<Capture>& capture = context.stream(handle).capture;
    output(status) = CaptureStatus::None;
    if (capture) *status = capture->invalidated ? CaptureStatus::Invalidated : CaptureStatus::Active;
  });
}

SIM_EXPORT Status cuEventCreate(Event** event, unsigned flags) {
  return enter(Needs::Context, [&](Context& context) {
    output(event) = context.events.add(std::make_shared<Event>());
    (*event)->keeps_time = !(flags & kDisableTiming);
  });
}

SIM_EXPORT Status cuEventDestroy_v2(Event* event) {
  return enter(Needs::Context, [&](Context& context) { context.events.remove(event); });
}

SIM_EXPORT Status cuEventRecord(Event* handle, Stream* stream) {
  return enter(Needs::Context, [&](Context& context) {
    Event& event = context.events.at(handle);
    Stream& target = uncaptured(context, stream);
    Task task;
    if (event.keeps_time) {
      event.stamp = std::make_shared<std::optional<uint64_t>>();
      task.action = [stamp = event.stamp, &gpu = context.gpu] { *stamp = gpu.counters.instructions; };
    }
    context.submit(target, std::move(task));
    event.mark = target.timeline->end();
    event.polled = false;
  });
}

// Such an event only tells the time: a wait for it is not simulated, so wait for the graph's stream.
SIM_EXPORT Status cuGraphAddEventRecordNode(GraphNode** node, Graph* graph, const GraphNode* const* dependencies,
                                            size_t count, Event* handle) {
  return enter(Needs::Context, [&](Context& context) {
    if (count > 0 && !dependencies) fail(Status::InvalidValue, "the dependencies are null");
    Task task;
    task.action = [event = context.events.share(handle), &gpu = context.gpu] {
      event->stamp = std::make_shared<std::optional<uint64_t>>(gpu.counters.instructions);
    };
    output(node) = context.graphs.at(graph).add(std::move(task), {dependencies, dependencies + count});
  });
}

// There is no time here. The clock counts work: one "millisecond" is one instruction of a warp.
SIM_EXPORT Status cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
  return enter(Needs::Context, [&](Context& context) {
    const Event &first = context.events.at(start), &last = context.events.at(end);
    if (!first.keeps_time || !last.keeps_time) fail(Status::InvalidHandle, "an event was created without timing");
    if (!first.stamp || !last.stamp) fail(Status::InvalidHandle, "an event has not been recorded");
    if (!*first.stamp || !*last.stamp) fail(Status::NotReady, "an event has not been reached");
    output(milliseconds) = static_cast<float>(static_cast<int64_t>(**last.stamp - **first.stamp));
  });
}

// To ask again is to wait, so that a loop which polls comes to an end.
SIM_EXPORT Status cuEventQuery(Event* handle) {
  return enter(Needs::Context, [&](Context& context) {
    Event& event = context.events.at(handle);
    context.refuse_near_capture("a query of an event");
    if (event.mark.is_reached()) return;
    if (!std::exchange(event.polled, true)) fail(Status::NotReady, "the event has not been reached");
    event.mark.reach();
  });
}

SIM_EXPORT Status cuEventSynchronize(Event* event) {
  return enter(Needs::Context, [&](Context& context) {
    context.refuse_near_capture("a wait for an event");
    context.events.at(event).mark.reach();
  });
}

}  // namespace sim
