// The driver API for memory, and the simulator's own entry points.
#include "driver.h"

namespace sim {
namespace {

// The allocation that holds a range which the host names.
const Allocation& holder(const Heap& heap, uint64_t address, size_t bytes) {
  if (const Allocation* allocation = heap.find(address, bytes)) return *allocation;
  fail(Status::InvalidValue, "out-of-bounds access by the host: %zu bytes at %s", bytes,
       heap.describe(address).c_str());
}

void check_host_pointer(const void* pointer) {
  if (!pointer || Heap::is_device_address(reinterpret_cast<uintptr_t>(pointer)))
    fail(Status::InvalidValue, "%p is not host memory", pointer);
}

// Runs a copy or a fill. An empty one touches nothing, and so may name any address.
template <class Body>
Status transfer(Stream* stream, size_t bytes, Body body) {
  return enter(Needs::Context, [&](Context& context) {
    context.check(stream);
    if (bytes > 0) body(context.gpu.heap);
  });
}

}  // namespace

SIM_EXPORT Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return enter(Needs::Context, [&](Context& context) {
    if (bytes == 0) fail(Status::InvalidValue, "cannot allocate 0 bytes");
    uint64_t& result = output(address);
    result = context.gpu.heap.allocate(bytes).address();
  });
}

SIM_EXPORT Status cuMemFree_v2(uint64_t address) {
  return enter(Needs::Context, [&](Context& context) {
    if (address) context.gpu.heap.free(address);
  });
}

SIM_EXPORT Status cuMemAllocHost_v2(void** pointer, size_t bytes) {
  return enter(Needs::Context, [&](Context& context) {
    std::unique_ptr<uint8_t[]> memory(new uint8_t[bytes]);
    output(pointer) = memory.get();
    context.host_memory[*pointer] = std::move(memory);
  });
}

SIM_EXPORT Status cuMemFreeHost(void* pointer) {
  return enter(Needs::Context, [&](Context& context) {
    if (pointer && !context.host_memory.erase(pointer))
      fail(Status::InvalidValue, "cannot free %p, which is not from cuMemAllocHost", pointer);
  });
}

SIM_EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  return enter(Needs::Context, [&](Context& context) {
    output(free) = context.gpu.heap.available();
    output(total) = context.gpu.heap.limit;
  });
}

SIM_EXPORT Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, Stream* stream) {
  return transfer(stream, bytes, [&](Heap& heap) {
    check_host_pointer(from);
    const Allocation& target = holder(heap, to, bytes);
    std::memcpy(target.data(to), from, bytes);
    target.mark(to, bytes, true);
  });
}

SIM_EXPORT Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Stream* stream) {
  return transfer(stream, bytes, [&](Heap& heap) {
    check_host_pointer(to);
    const Allocation& source = holder(heap, from, bytes);
    if (uint64_t written = source.run_length(from, bytes, true); written < bytes)
      fail(Status::InvalidValue, "copy to the host of unwritten global memory, first at %s",
           heap.describe(from + written).c_str());
    std::memcpy(to, source.data(from), bytes);
  });
}

SIM_EXPORT Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
  return transfer(stream, bytes, [&](Heap& heap) {
    const Allocation &target = holder(heap, to, bytes), &source = holder(heap, from, bytes);
    if (to == from) return;
    if (to < from + bytes && from < to + bytes)
      fail(Status::InvalidValue, "a copy of %zu bytes to %s overlaps its source", bytes, heap.describe(to).c_str());
    target.copy(to, source, from, bytes);
  });
}

SIM_EXPORT Status cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
}

SIM_EXPORT Status cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
}

SIM_EXPORT Status cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, Stream* stream) {
  return transfer(stream, bytes, [&](Heap& heap) {
    const Allocation& target = holder(heap, to, bytes);
    std::memset(target.data(to), value, bytes);
    target.mark(to, bytes, true);
  });
}

// The rest is not CUDA's, and needs no context.

SIM_EXPORT Status hexopt_sim_forget(uint64_t address, size_t bytes) {
  return enter(Needs::Nothing, [&](Context& context) {
    if (bytes > 0) holder(context.gpu.heap, address, bytes).mark(address, bytes, false);
  });
}

SIM_EXPORT Status hexopt_sim_allocated_bytes(uint64_t* bytes) {
  return enter(Needs::Nothing, [&](Context& context) { output(bytes) = context.gpu.heap.allocated(); });
}

// Exchanges the limit with `*bytes`.
SIM_EXPORT Status hexopt_sim_swap_memory_limit(uint64_t* bytes) {
  return enter(Needs::Nothing, [&](Context& context) { std::swap(output(bytes), context.gpu.heap.limit); });
}

SIM_EXPORT Status hexopt_sim_counters(Counters* counters) {
  return enter(Needs::Nothing, [&](Context& context) { output(counters) = context.gpu.counters; });
}

}  // namespace sim
