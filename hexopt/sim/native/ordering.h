// Which accesses of a launch happen before which. The clock ticks at every synchronization, and each one records the
// time up to which its threads have seen one another.
#pragma once

#include "shadow.h"

namespace sim {

// What separates an earlier access from a thread of the running block.
enum class Distance { None, Lane, Warp, Block };

class Ordering {
 public:
  explicit Ordering(unsigned warps) : warps_(warps) {}

  uint32_t now() const { return now_; }

  void begin_block();
  void block_barrier() { barrier_ = ++now_; }
  void barrier_of_warps(Mask warps);
  void barrier_of_lanes(unsigned warp, Mask lanes);
  // Blocks hand data on by a fence in one and an atomic in the other. Which atomic reads which is not followed.
  void fence() { blocks_.back().last_fence = ++now_; }
  void atomic() { acquired_ = true; }

  Distance distance(Stamp earlier, unsigned thread) const {
    if (earlier.time() < barrier_)
      return earlier.time() >= block_start_ || earlier.time() == Stamp::kNever ? Distance::None : Distance::Block;
    unsigned difference = earlier.thread() ^ thread;
    return difference == 0 ? Distance::None : difference < kLanes ? Distance::Lane : Distance::Warp;
  }

  bool races(Stamp earlier, Stamp later) const {
    return distance(earlier, later.thread()) != Distance::None && !excused(earlier, later);
  }

  // The linear index of the block that made an access.
  size_t block_of(Stamp stamp) const;

 private:
  struct BlockTimes {
    uint32_t start, last_fence;
  };
  struct WarpTimes {
    Lanes<uint32_t> warps;         // up to when this warp has seen each warp, itself included
    Lanes<Lanes<uint32_t>> lanes;  // up to when each of its lanes has seen each other
  };

  bool excused(Stamp earlier, Stamp later) const;

  uint32_t now_ = Stamp::kNever, block_start_ = 0, barrier_ = 0;
  bool acquired_ = false;
  std::vector<BlockTimes> blocks_;
  std::vector<WarpTimes> warps_;
};

}  // namespace sim
