// Which accesses of a launch happen before which. The clock ticks at every synchronization, and each one records the
// time up to which its threads have seen one another.
#pragma once

#include "shadow.h"

namespace sim {

// What separates an earlier access from a thread of the running block.
enum class Distance { None, Lane, Warp, Block };

// The time since the last barrier of the whole block, which settles most questions of order.
struct Epoch {
  uint32_t block_start, barrier;

  Distance distance(Stamp earlier, unsigned thread) const {
    if (earlier.time() < barrier)
      return earlier.time() >= block_start || earlier.time() == Stamp::kNever ? Distance::None : Distance::Block;
    unsigned difference = earlier.thread() ^ thread;
    return difference == 0 ? Distance::None : difference < kLanes ? Distance::Lane : Distance::Warp;
  }
};

// For each warp, the time up to which its accesses have been seen.
using Clock = Lanes<uint32_t>;

class Ordering {
 public:
  explicit Ordering(unsigned warps) : warps_(warps) {}

  uint32_t now() const { return now_; }
  Epoch epoch() const { return epoch_; }

  void begin_block();
  void block_barrier() { epoch_.barrier = ++now_; }
  void barrier_of_warps(Mask warps);
  void barrier_of_lanes(unsigned warp, Mask lanes);
  // Threads also hand data on by a fence in one and an atomic in the other. Which atomic reads which is not followed:
  // after any atomic, a block has seen what each block did before its last fence.
  void fence() { blocks_.back().last_fence = ++now_; }
  void acquire() { acquired_ = true; }
  // An mbarrier, or a barrier that some only arrive at, hands on a clock. A lane acts for its whole warp here.
  void release(unsigned warp, Clock& into);
  void acquire(unsigned warp, const Clock& from);
  // What happens from now on is later than all that has happened.
  uint32_t tick() { return ++now_; }

  // Whether two accesses that the epoch does not order are free of a race all the same.
  [[gnu::pure]] bool excused(Stamp earlier, Stamp later) const;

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

  uint32_t now_ = Stamp::kNever;
  Epoch epoch_{};
  bool acquired_ = false;
  std::vector<BlockTimes> blocks_;
  std::vector<WarpTimes> warps_;
};

}  // namespace sim
