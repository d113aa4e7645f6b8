// The entry points through which tests and benchmarks watch and steer the simulator. hexopt/sim/ wraps them.
#include "driver.h"

namespace sim {

SIM_EXPORT Status hexopt_sim_counters(Counters* counters) {
  return control([&](Driver& driver) { output(counters) = driver.gpu.counters; });
}

SIM_EXPORT Status hexopt_sim_allocated_bytes(uint64_t* bytes) {
  return control([&](Driver& driver) { output(bytes) = driver.gpu.heap.allocated(); });
}

SIM_EXPORT Status hexopt_sim_live_objects(uint64_t* count) {
  return control([&](Driver& driver) {
    output(count) = driver.pinned.size();
    for (const Context& context : driver.contexts)
      *count += context.streams.size() + context.events.size() + context.graphs.size() + context.executables.size();
  });
}

// Exchanges the limit with `*bytes`.
SIM_EXPORT Status hexopt_sim_swap_memory_limit(uint64_t* bytes) {
  return control([&](Driver& driver) { std::swap(output(bytes), driver.gpu.heap.limit); });
}

// With no calls to go, nothing is injected. With a name, only calls of that name count.
SIM_EXPORT Status hexopt_sim_inject(uint64_t calls_to_go, const char* name, bool out_of_memory) {
  return control([&](Driver& driver) {
    driver.calls_until_injection = calls_to_go;
    driver.injected_name = name;
    driver.injected = out_of_memory ? Status::OutOfMemory : Status::Unknown;
  });
}

SIM_EXPORT Status hexopt_sim_start_trace() {
  return control([&](Driver& driver) {
    if (driver.trace) fail(Status::InvalidValue, "the simulator is tracing already; traces do not nest");
    driver.trace.emplace();
  });
}

// The text is valid until the next trace stops.
SIM_EXPORT Status hexopt_sim_stop_trace(const char** text) {
  return control([&](Driver& driver) {
    static std::string& stopped = *new std::string;
    stopped = driver.trace.value_or("");
    driver.trace.reset();
    output(text) = stopped.c_str();
  });
}

SIM_EXPORT Status hexopt_sim_start_recording() {
  return control([&](Driver& driver) {
    if (driver.gpu.records) fail(Status::InvalidValue, "the simulator is recording already; recordings do not nest");
    driver.gpu.records.emplace();
  });
}

SIM_EXPORT Status hexopt_sim_stop_recording() {
  return control([&](Driver& driver) { driver.gpu.records.reset(); });
}

// Valid until the recording stops.
struct RecordView {
  const char* kernel;  // null past the last launch
  Counters counters;
  size_t buffer_count;
  const BufferRecord* buffers;
};

SIM_EXPORT Status hexopt_sim_recorded(size_t index, RecordView* view) {
  return control([&](Driver& driver) {
    output(view) = {};
    if (!driver.gpu.records || index >= driver.gpu.records->size()) return;
    const LaunchRecord& record = (*driver.gpu.records)[index];
    *view = {record.kernel.c_str(), record.counters, record.buffers.size(), record.buffers.data()};
  });
}

}  // namespace sim
