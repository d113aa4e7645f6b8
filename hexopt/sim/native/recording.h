// Each launch's own counters, and its global traffic buffer by buffer. They are kept only on request.
#pragma once

#include <string>
#include <vector>

#include "heap.h"
#include "traffic.h"

namespace sim {

// The loads, or the stores, of one buffer in one launch. hexopt.sim.Traffic has the same fields in the same order.
struct Traffic {
  uint64_t sectors, used_bytes;  // summed over the accesses of warps
  uint64_t narrow_bytes;         // those of `used_bytes` for which a lane moved less than 128 bits
  uint64_t distinct_sectors, distinct_bytes;
};

struct BufferRecord {
  uint64_t parameter;
  Traffic loads, stores;
};

struct LaunchRecord {
  std::string kernel;
  Counters counters;
  std::vector<BufferRecord> buffers;
};

enum class Direction { Load, Store };

// A buffer runs from the address in a parameter up to that in another, or to the end of its allocation.
class Recorder {
 public:
  Recorder(const Heap& heap, const Segment& layout, const std::vector<uint8_t>& parameters);

  // Each lane makes an aligned access of `size` bytes, or of only the first `(*lengths)[lane]` of them.
  void add(Direction direction, const Addresses& addresses, Mask lanes, unsigned size, const Row* lengths);
  // In the order of the parameters. Of several that hold one address, the first stands for all.
  std::vector<BufferRecord> buffers() const;

 private:
  using Bytes = uint32_t;  // a bit for each byte of a sector

  struct Buffer {
    Span span;
    BufferRecord record;
    std::vector<Bytes> seen[2];  // for each direction, by sector
  };

  Buffer* buffer_at(uint64_t address);
  void add_sector(Direction direction, uint64_t sector, Bytes bytes, bool narrow);

  std::vector<Buffer> buffers_;
  size_t latest_ = 0;
};

}  // namespace sim
