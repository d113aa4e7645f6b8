#include "heap.h"

#include <cinttypes>

#include "fault.h"

namespace sim {

Allocation::Allocation(uint64_t address, uint64_t bytes)
    : address(address),
      bytes(bytes),
      shadow(Shadow::page_table(bytes)),
      data_(static_cast<uint8_t*>(std::calloc(bytes, 1))),
      written_(static_cast<Flags*>(std::calloc(bytes / kGroup + 1, sizeof(Flags)))) {
  if (!data_ || !written_) throw std::bad_alloc();
}

uint64_t Allocation::run_length(uint64_t offset, uint64_t limit, bool written) const {
  const Flags uniform = written ? flags(0, kGroup) : 0;
  uint64_t at = offset;
  while (at < offset + limit && is_written(at, 1) == written)
    at += written_[at / kGroup] == uniform ? kGroup - at % kGroup : 1;
  return std::min(at - offset, limit);
}

std::optional<uint64_t> Allocation::first_unwritten(uint64_t offset, uint64_t size) const {
  uint64_t written = run_length(offset, size, true);
  return written < size ? std::optional(offset + written) : std::nullopt;
}

void Allocation::mark(uint64_t offset, uint64_t size, bool written) {
  for (uint64_t end = offset + size, piece; offset < end; offset += piece) {
    piece = std::min(kGroup - offset % kGroup, end - offset);
    Flags& group = written_[offset / kGroup];
    group = written ? group | flags(offset, piece) : group & ~flags(offset, piece);
  }
}

void Allocation::copy_from(uint64_t offset, Allocation& source, uint64_t source_offset, uint64_t size) {
  std::memcpy(data(offset), source.data(source_offset), size);
  bool written = true;
  for (uint64_t done = 0, run; done < size; done += run, written = !written) {
    run = source.run_length(source_offset + done, size - done, written);
    mark(offset + done, run, written);
  }
}

Allocation& Heap::allocate(uint64_t bytes) {
  if (bytes > available())
    fail(Status::OutOfMemory, "out of memory: %" PRIu64 " bytes wanted, %" PRIu64 " of %" PRIu64 " free", bytes,
         available(), limit);
  Allocation& allocation = allocations_.try_emplace(next_, next_, bytes).first->second;
  next_ += round_up(bytes, kGap) + kGap;
  allocated_ += bytes;
  return allocation;
}

void Heap::free(uint64_t address) {
  auto found = allocations_.find(address);
  if (found == allocations_.end()) fail(Status::InvalidValue, "cannot free %s", describe(address).c_str());
  allocated_ -= found->second.bytes;
  allocations_.erase(found);
}

Allocation* Heap::find(uint64_t address, uint64_t size) {
  auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(above)->second;
  return allocation.contains(address, size) ? &allocation : nullptr;
}

std::string Heap::describe(uint64_t address) const {
  if (address < kBase + kGap / 2 || address >= next_ - kGap / 2)
    return format("address 0x%" PRIx64 ", which is not device memory", address);
  if (auto above = allocations_.upper_bound(address + kGap / 2); above != allocations_.begin()) {
    const Allocation& nearest = std::prev(above)->second;
    if (address < nearest.address + round_up(nearest.bytes, kGap) + kGap / 2)
      return format("offset %" PRId64 " of the allocation at 0x%" PRIx64 " (%" PRIu64 " bytes)",
                    int64_t(address - nearest.address), nearest.address, nearest.bytes);
  }
  return format("address 0x%" PRIx64 ", in an allocation that was freed", address);
}

}  // namespace sim
