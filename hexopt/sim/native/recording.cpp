#include "recording.h"

#include <algorithm>

#include "tensor_map.h"

namespace sim {

Recorder::Recorder(const Heap& heap, const Segment& layout, const std::vector<uint8_t>& parameters) {
  for (size_t position = 0; position < layout.variables().size(); ++position) {
    const Span parameter = layout.variables()[position].span;
    uint64_t address;
    if (parameter.bytes != sizeof address && parameter.bytes != TensorMap::kBytes) continue;
    std::memcpy(&address, &parameters[Segment::offset(parameter.address)], sizeof address);
    const Allocation* allocation = heap.find(address, 1);
    auto is_same = [&](const Buffer& buffer) { return buffer.span.address == address; };
    if (!allocation || std::any_of(buffers_.begin(), buffers_.end(), is_same)) continue;
    buffers_.push_back({{address, allocation->address() + allocation->bytes() - address}, {position, {}, {}}, {}});
  }
  for (Buffer& buffer : buffers_)
    for (const Buffer& other : buffers_)
      if (&other != &buffer && buffer.span.contains(other.span.address, 1))
        buffer.span.bytes = other.span.address - buffer.span.address;
}

void Recorder::add(Direction direction, const Addresses& addresses, Mask lanes, unsigned size, const Row* lengths) {
  Lanes<uint64_t> sectors;
  Lanes<Bytes> used;
  unsigned count = 0;
  uint64_t largest = 0;
  for (unsigned lane : Each{lanes}) {
    const uint64_t sector = addresses[lane] / kSectorBytes;
    unsigned after = sector > largest ? 0 : count;
    while (after > 0 && sectors[after - 1] != sector) --after;
    if (after == 0) {
      largest = std::max(largest, sector);
      sectors[count] = sector;
      used[count] = 0;
      after = ++count;
    }
    used[after - 1] |= first_lanes(lengths ? (*lengths)[lane] : size) << addresses[lane] % kSectorBytes;
  }
  for (unsigned index = 0; index < count; ++index)
    add_sector(direction, sectors[index], used[index], size < kWidestAccess);
}

void Recorder::add_sector(Direction direction, uint64_t sector, Bytes bytes, bool narrow) {
  Buffer* buffer = buffer_at(sector * kSectorBytes + lowest(bytes));
  if (!buffer) return;
  Traffic& traffic = direction == Direction::Load ? buffer->record.loads : buffer->record.stores;
  const unsigned used = __builtin_popcount(bytes);
  traffic.sectors += 1;
  traffic.used_bytes += used;
  traffic.narrow_bytes += narrow ? used : 0;

  std::vector<Bytes>& seen = buffer->seen[int(direction)];
  const size_t index = sector - buffer->span.address / kSectorBytes;
  if (index >= seen.size()) seen.resize(index + 1);
  if (const Bytes fresh = bytes & ~seen[index]) {
    traffic.distinct_sectors += seen[index] == 0;
    traffic.distinct_bytes += __builtin_popcount(fresh);
    seen[index] |= fresh;
  }
}

Recorder::Buffer* Recorder::buffer_at(uint64_t address) {
  for (size_t tried = 0; tried < buffers_.size(); ++tried, latest_ = (latest_ + 1) % buffers_.size())
    if (buffers_[latest_].span.contains(address, 1)) return &buffers_[latest_];
  return nullptr;
}

std::vector<BufferRecord> Recorder::buffers() const {
  std::vector<BufferRecord> records;
  for (const Buffer& buffer : buffers_) records.push_back(buffer.record);
  return records;
}

}  // namespace sim
