// The driver API for memory: device and pinned allocations, copies and fills.
#include "driver.h"

namespace sim {
namespace {

[[noreturn]] void out_of_bounds(const Heap& heap, uint64_t address, size_t bytes) {
  fail(Status::InvalidValue, "out-of-bounds access by the host: %zu bytes at %s", bytes,
       heap.describe(address).c_str());
}

// When a copy is queued, its range must be in the context's memory.
void check_range(const Context& context, uint64_t address, size_t bytes) {
  const std::optional<int> owner = context.gpu.heap.owner(address, bytes);
  if (!owner) out_of_bounds(context.gpu.heap, address, bytes);
  if (owner != context.ordinal)
    fail(Status::InvalidValue, "%s is not on device %d", context.gpu.heap.describe(address).c_str(), context.ordinal);
}

// When it is done, the range must still be there, and within the bounds that a pool has set.
const Allocation& holder(const Heap& heap, uint64_t address, size_t bytes) {
  if (const Allocation* allocation = heap.find(address, bytes)) return *allocation;
  out_of_bounds(heap, address, bytes);
}

// The address at which devices see a range of the host's memory, or 0 if that is pageable.
uint64_t mapped(const void* pointer, size_t bytes) {
  if (!pointer || Heap::is_device_address(reinterpret_cast<uintptr_t>(pointer)))
    fail(Status::InvalidValue, "%p is not host memory", pointer);
  const Driver& driver = Driver::instance();
  const auto above = driver.pinned.upper_bound(static_cast<const uint8_t*>(pointer));
  if (above == driver.pinned.begin()) return 0;
  const auto [start, allocation] = *std::prev(above);
  const uint64_t address = allocation->address() + (reinterpret_cast<uintptr_t>(pointer) - uintptr_t(start));
  if (!allocation->contains(address, 1)) return 0;
  if (!allocation->contains(address, bytes)) out_of_bounds(driver.gpu.heap, address, bytes);
  return address;
}

void note_pageable(Stream& stream) {
  if (auto& trace = Driver::instance().trace) trace->append(" (pageable)");
  Context::refuse_in_capture(stream, "a copy of pageable memory");
}

void write(Heap& heap, uint64_t to, const void* from, size_t bytes) {
  const Allocation& target = holder(heap, to, bytes);
  std::memcpy(target.data(to), from, bytes);
  target.mark(to, bytes, true);
}

void read(const Heap& heap, void* to, uint64_t from, size_t bytes) {
  const Allocation& source = holder(heap, from, bytes);
  const uint64_t written = source.run_length(from, bytes, true);
  if (written < bytes)
    fail(Status::InvalidValue, "copy to the host of unwritten global memory, first at %s",
         heap.describe(from + written).c_str());
  std::memcpy(to, source.data(from), bytes);
}

// Pinned memory is read when the stream gets there. Pageable memory is read at once, into the driver's own.
void upload(Context& context, Stream& stream, uint64_t to, const void* from, size_t bytes) {
  Heap& heap = context.gpu.heap;
  const uint64_t pinned = mapped(from, bytes);
  check_range(context, to, bytes);
  if (pinned)
    return context.submit(stream,
                          {[=, &heap] { write(heap, to, holder(heap, pinned, bytes).data(pinned), bytes); }, {}});
  note_pageable(stream);
  std::string staged(static_cast<const char*>(from), bytes);
  context.submit(stream, {[=, &heap, staged = std::move(staged)] { write(heap, to, staged.data(), bytes); }, {}});
}

// Pinned memory is written when the stream gets there. For pageable memory, the call waits until then.
void download(Context& context, Stream& stream, void* to, uint64_t from, size_t bytes) {
  Heap& heap = context.gpu.heap;
  const uint64_t pinned = mapped(to, bytes);
  check_range(context, from, bytes);
  if (pinned)
    return context.submit(stream,
                          {[=, &heap] { read(heap, holder(heap, pinned, bytes).data(pinned), from, bytes); }, {}});
  note_pageable(stream);
  context.submit(stream, {});
  context.wait(stream);
  read(heap, to, from, bytes);
}

template <class T>
void fill(Context& context, Stream& stream, uint64_t to, T value, size_t count) {
  const size_t bytes = count * sizeof value;
  if (to % sizeof value) fail(Status::InvalidValue, "a fill of %zu-byte elements is misaligned", sizeof value);
  check_range(context, to, bytes);
  auto action = [=, &heap = context.gpu.heap] {
    const Allocation& target = holder(heap, to, bytes);
    for (size_t at = 0; at < bytes; at += sizeof value) std::memcpy(target.data(to + at), &value, sizeof value);
    target.mark(to, bytes, true);
  };
  context.submit(stream, {action, {}});
}

// Runs a copy or a fill. An empty one touches nothing, and so may name any address.
template <class Body>
Status transfer(Stream* handle, size_t bytes, Body body, const char* name = __builtin_FUNCTION()) {
  auto unless_empty = [&](Context& context) {
    Stream& stream = context.stream(handle);
    if (bytes > 0) body(context, stream);
  };
  return enter(Needs::Context, unless_empty, name);
}

}  // namespace

SIM_EXPORT Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return enter(Needs::Context, [&](Context& context) {
    if (bytes == 0) fail(Status::InvalidValue, "cannot allocate 0 bytes");
    context.refuse_near_capture("an allocation");
    uint64_t& result = output(address);
    result = context.gpu.heap.allocate(bytes, context.ordinal).address();
  });
}

// CUDA does not promise to wait for the work that uses the memory, so this does not.
SIM_EXPORT Status cuMemFree_v2(uint64_t address) {
  return enter(Needs::Context, [&](Context& context) {
    context.refuse_near_capture("freeing memory");
    if (address) context.gpu.heap.free(address);
  });
}

SIM_EXPORT Status cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return enter(Needs::Context, [&](Context& context) {
    if (bytes == 0) fail(Status::InvalidValue, "cannot allocate 0 bytes");
    context.refuse_near_capture("an allocation");
    void*& result = output(pointer);
    const Allocation& allocation = context.gpu.heap.allocate(bytes, Heap::kHost);
    allocation.mark(allocation.address(), bytes, true);  // the host's writes are not seen
    result = allocation.data(allocation.address());
    Driver::instance().pinned[allocation.data(allocation.address())] = &allocation;
  });
}

SIM_EXPORT Status cuMemHostGetDevicePointer_v2(uint64_t* address, void* pointer, unsigned) {
  return enter(Needs::Context, [&](Context&) {
    if (!(output(address) = mapped(pointer, 1))) fail(Status::InvalidValue, "%p is not pinned memory", pointer);
  });
}

SIM_EXPORT Status cuMemFreeHost(uint8_t* pointer) {
  return enter(Needs::Context, [&](Context& context) {
    if (!pointer) return;
    context.refuse_near_capture("freeing memory");
    const auto entry = Driver::instance().pinned.extract(pointer);
    if (!entry)
      fail(Status::InvalidValue, "cannot free %p, which is not from cuMemHostAlloc", static_cast<void*>(pointer));
    context.gpu.heap.free(entry.mapped()->address());
  });
}

SIM_EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  return enter(Needs::Context, [&](Context& context) {
    output(free) = context.gpu.heap.available();
    output(total) = context.gpu.heap.limit;
  });
}

SIM_EXPORT Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, Stream* handle) {
  return transfer(handle, bytes, [&](Context& context, Stream& stream) { upload(context, stream, to, from, bytes); });
}

SIM_EXPORT Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Stream* handle) {
  return transfer(handle, bytes, [&](Context& context, Stream& stream) { download(context, stream, to, from, bytes); });
}

SIM_EXPORT Status cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t bytes) {
  return transfer(nullptr, bytes, [&](Context& context, Stream& stream) {
    upload(context, stream, to, from, bytes);
    context.wait(stream);
  });
}

SIM_EXPORT Status cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  return transfer(nullptr, bytes, [&](Context& context, Stream& stream) {
    download(context, stream, to, from, bytes);
    context.wait(stream);
  });
}

SIM_EXPORT Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* handle) {
  return transfer(handle, bytes, [&](Context& context, Stream& stream) {
    Heap& heap = context.gpu.heap;
    check_range(context, to, bytes);
    check_range(context, from, bytes);
    if (to == from) return;
    if (to < from + bytes && from < to + bytes)
      fail(Status::InvalidValue, "a copy of %zu bytes to %s overlaps its source", bytes, heap.describe(to).c_str());
    context.submit(stream,
                   {[=, &heap] { holder(heap, to, bytes).copy(to, holder(heap, from, bytes), from, bytes); }, {}});
  });
}

SIM_EXPORT Status cuMemsetD8Async(uint64_t to, uint8_t value, size_t count, Stream* handle) {
  return transfer(handle, count, [&](Context& context, Stream& stream) { fill(context, stream, to, value, count); });
}

SIM_EXPORT Status cuMemsetD32Async(uint64_t to, uint32_t value, size_t count, Stream* handle) {
  return transfer(handle, count, [&](Context& context, Stream& stream) { fill(context, stream, to, value, count); });
}

// For a pool that hands out an allocation: from this point of the stream on, or from now if there is no stream, it ends
// after `bytes` and nothing in it has been written.
SIM_EXPORT Status hexopt_sim_renew(uint64_t address, size_t bytes, Stream* stream) {
  return control([&](Driver& driver) {
    auto renew = [=, &driver] { driver.gpu.heap.bound(address, bytes).mark(address, bytes, false); };
    if (!stream) return renew();
    Context& context = driver.contexts.at(driver.gpu.heap.owner(address, bytes).value());
    context.submit(context.stream(stream), {renew, {}});
  });
}

}  // namespace sim
