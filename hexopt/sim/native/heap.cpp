#include "heap.h"

#include <cinttypes>
#include <cstdlib>

#include "fault.h"

namespace sim {

uint64_t Allocation::run_length(uint64_t start, uint64_t limit, bool written) const {
  const Flags uniform = written ? flags(0, kGroup) : 0;
  uint64_t at = start;
  while (at < start + limit && is_written(at, 1) == written) at += group(at) == uniform ? kGroup - at % kGroup : 1;
  return std::min(at - start, limit);
}

void Allocation::mark(uint64_t at, uint64_t size, bool written) const {
  for (uint64_t end = at + size, piece; at < end; at += piece) {
    piece = std::min(kGroup - at % kGroup, end - at);
    group(at) = written ? group(at) | flags(at, piece) : group(at) & ~flags(at, piece);
  }
}

void Allocation::copy(uint64_t to, const Allocation& source, uint64_t from, uint64_t size) const {
  std::memcpy(data(to), source.data(from), size);
  bool written = true;
  for (uint64_t done = 0, run; done < size; done += run, written = !written) {
    run = source.run_length(from + done, size - done, written);
    mark(to + done, run, written);
  }
}

template <class T>
Heap::Zeros<T> Heap::zeros(size_t count) {
  Zeros<T> memory(static_cast<T*>(std::calloc(count, sizeof(T))), std::free);
  if (!memory) throw std::bad_alloc();
  return memory;
}

Heap::Storage::Storage(Span span, int owner)
    : room(span),
      owner(owner),
      data(zeros<uint8_t>(span.bytes)),
      written(zeros<Allocation::Flags>(span.bytes / Allocation::kGroup + 1)),
      shadow(zeros<Shadow::Page*>(Shadow::pages_for(span.bytes))),
      view(span, data.get(), written.get(), shadow.get()) {}

const Allocation& Heap::allocate(uint64_t bytes, int owner) {
  if (owner != kHost && bytes > available())
    fail(Status::OutOfMemory, "out of memory: %" PRIu64 " bytes wanted, %" PRIu64 " of %" PRIu64 " free", bytes,
         available(), limit);
  const Allocation& allocation = allocations_.try_emplace(next_, Span{next_, bytes}, owner).first->second.view;
  next_ += round_up(bytes, kGap) + kGap;
  if (owner != kHost) allocated_ += bytes;
  return allocation;
}

void Heap::free(uint64_t address) {
  auto found = allocations_.find(address);
  if (found == allocations_.end()) fail(Status::InvalidValue, "cannot free %s", describe(address).c_str());
  if (found->second.owner != kHost) allocated_ -= found->second.room.bytes;
  allocations_.erase(found);
}

const Allocation& Heap::bound(uint64_t address, uint64_t bytes) {
  auto found = allocations_.find(address);
  if (found == allocations_.end() || bytes > found->second.room.bytes)
    fail(Status::InvalidValue, "no allocation of %" PRIu64 " bytes starts at %s", bytes, describe(address).c_str());
  Storage& storage = found->second;
  return storage.view = {{address, bytes}, storage.data.get(), storage.written.get(), storage.shadow.get()};
}

std::optional<int> Heap::owner(uint64_t address, uint64_t size) const {
  auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin() || !std::prev(above)->second.room.contains(address, size)) return std::nullopt;
  return std::prev(above)->second.owner;
}

const Allocation* Heap::find(uint64_t address, uint64_t size) const {
  auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin()) return nullptr;
  const Allocation& allocation = std::prev(above)->second.view;
  return allocation.contains(address, size) ? &allocation : nullptr;
}

std::string Heap::describe(uint64_t address) const {
  if (address < kBase + kGap / 2 || address >= next_ - kGap / 2)
    return format("address 0x%" PRIx64 ", which is not device memory", address);
  if (auto above = allocations_.upper_bound(address + kGap / 2); above != allocations_.begin()) {
    const Allocation& nearest = std::prev(above)->second.view;
    if (address < nearest.address() + round_up(nearest.bytes(), kGap) + kGap / 2)
      return format("offset %" PRId64 " of the allocation at 0x%" PRIx64 " (%" PRIu64 " bytes)",
                    int64_t(address - nearest.address()), nearest.address(), nearest.bytes());
  }
  return format("address 0x%" PRIx64 ", in an allocation that was freed", address);
}

}  // namespace sim
