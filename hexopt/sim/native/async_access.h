// The way of bulk copies and wgmma into shared memory, which PTX calls the async proxy.
//
// An access lasts from its instruction to the wait that covers it. It is checked at both ends, so whatever another
// thread does to the bytes in between is a race, whichever of the two the simulator happens to run first.
#pragma once

#include "access.h"

namespace sim {

class AsyncAccess : public SharedAccess {
 public:
  AsyncAccess(Warp& warp, const Step& step) : SharedAccess(warp, step) {}

  // Starts an access by a lane. The clock must have ticked before this object was made.
  Transit begin(unsigned lane, uint32_t group) const {
    return {&site_.step, site_.warp.thread(lane), stamp_.time(), group, {}};
  }

  const uint8_t* begin_read(Transit& transit, uint32_t address) {
    const unsigned lane = transit.thread % kLanes;
    const uint8_t* data = read(lane, address, kChunkBytes);
    for (const Cell& cell : cells(address, kChunkBytes))
      if (!launch_.kernel.steps[cell.write.step()].asynchronous &&
          cell.write.time() >= launch_.asynchrony.proxy_fenced[cell.write.thread() / kLanes])
        site().unfenced(lane, address, cell.write);
    transit.chunks.push_back(address);
    return data;
  }

  // This object must be of the transit's own step.
  const uint8_t* finish_read(const Transit& transit, uint32_t address) {
    const Stamp stamp = stamp_.by(transit.thread % kLanes);
    for (Cell& cell : cells(address, kChunkBytes)) {
      if (cell.write.time() >= transit.since) site().overwritten(stamp, address, cell.write);
      record_read(cell, stamp, address);
    }
    return data_ + Segment::offset(address);
  }

  void begin_write(Transit& transit, uint32_t address, const void* bytes) {
    begin_copy(transit.thread % kLanes, address, bytes, kChunkBytes);
    transit.chunks.push_back(address);
  }

  void finish_write(const Transit& transit, unsigned thread) {
    const Stamp stamp(stamp_.time(), transit.step - launch_.kernel.steps.data(), false, thread);
    for (uint32_t address : transit.chunks)
      for (Cell& cell : cells(address, kChunkBytes)) cell.write = stamp;
  }

  // When the bytes at an address were last written.
  uint32_t written_at(uint32_t address, unsigned size) const {
    uint32_t latest = Stamp::kNever;
    for (const Cell& cell : cells(address, size)) latest = std::max(latest, cell.write.time());
    return latest;
  }

  void count(size_t chunks) const {
    constexpr unsigned kChunksInWavefront = 8;
    launch_.gpu.counters.shared_wavefronts += round_up(chunks, kChunksInWavefront) / kChunksInWavefront;
  }
};

// Where a chunk lies under a swizzle of `span` bytes: bits 7 and up of its address flip bits 4 and up. A span of one
// chunk is no swizzle.
constexpr uint32_t swizzled(uint32_t address, unsigned span) { return address ^ (address >> 3 & (span - kChunkBytes)); }

}  // namespace sim
