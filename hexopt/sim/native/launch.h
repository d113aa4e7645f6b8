// One launch of a kernel. Its blocks run one after another, and the warps of a block in turn between barriers.
#pragma once

#include <deque>

#include "heap.h"
#include "ordering.h"
#include "recording.h"
#include "warp.h"

namespace sim {

constexpr Dim3 kLargestGrid{0x7fffffff, 65535, 65535};
constexpr Dim3 kLargestBlock{kMaxThreads, kMaxThreads, 64};

// What outlives a launch.
struct Gpu {
  Heap heap;
  Counters counters{};
  Shadow global_shadow, shared_shadow;              // empty between launches; kept for their spare pages
  std::optional<std::deque<LaunchRecord>> records;  // while recording
};

struct LaunchShape {
  Dim3 grid, block;
  unsigned dynamic_shared_bytes;
};

// A launch that has been asked for, and may happen later or many times.
struct KernelCall {
  // Checks the shape and copies the arguments, as cuLaunchKernel does.
  KernelCall(const Kernel& kernel, LaunchShape shape, void* const* arguments);

  const Kernel& kernel;
  LaunchShape shape;
  std::vector<uint8_t> parameters;
};

class Launch {
 public:
  Launch(Gpu& gpu, const KernelCall& call, bool is_dependent);
  Launch(const Launch&) = delete;
  ~Launch();

  void run();

  // Names a thread of any block for a report, given linear indices.
  std::string describe_thread(uint64_t block, unsigned thread) const;
  uint64_t current_block() const { return block_; }
  // bar.arrive: the warp counts at a barrier of so many threads, and does not wait there.
  void arrive(Warp& warp, const Step& step, unsigned barrier, unsigned threads);

  Gpu& gpu;
  const Kernel& kernel;
  const LaunchShape shape;
  // On a GPU it may start while its predecessor runs. Here it never does, but it is held to what would be safe then.
  const bool is_dependent;
  bool has_waited = false;  // some thread, for the predecessor
  Ordering ordering;
  Segment shared_layout;
  std::vector<uint8_t> parameters, shared, local;
  std::vector<Shadow::Page*> shared_shadow;
  std::optional<Recorder> recorder;
  BlockAsynchrony asynchrony;

 private:
  unsigned warp_count() const { return round_up(shape.block.volume(), kLanes) / kLanes; }
  void start_block();
  void run_block();
  bool release_barrier();
  void release(Mask warps, bool whole_block);
  [[noreturn]] void report_deadlock() const;

  // The warps that have arrived at a barrier without waiting.
  struct Passers {
    Mask warps = 0;
    unsigned threads = 0;
    Clock clock{};
  };

  std::map<unsigned, Passers> passers_;  // by barrier
  uint64_t block_ = 0;
  std::vector<Warp> warps_;
  std::vector<Dim3> thread_indices_;
};

}  // namespace sim
