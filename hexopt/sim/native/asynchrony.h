// What a block keeps for the asynchronous instructions of sm_90: mbarriers, and work that no wait has covered yet.
#pragma once

#include <deque>
#include <map>

#include "ordering.h"

namespace sim {

// Bulk copies and wgmma reach shared memory in aligned chunks of this size.
constexpr unsigned kChunkBytes = 16;

// Chunks of shared memory that one instruction has begun to read or write.
struct Transit {
  const Step* step;
  unsigned thread;
  uint32_t since;
  uint32_t group;  // the number of groups that its thread had committed
  std::vector<uint32_t> chunks;
};

struct Mbarrier {
  uint32_t expected, pending;  // arrivals in each phase, and those still to come in this one
  int64_t bytes = 0;           // that this phase expects and has not received
  uint32_t phase = 0;
  uint32_t initialized = 0;  // when
  // Copies are stamped as the work of a warp that the block does not have, so only a wait here orders them.
  std::optional<unsigned> agent;
  Clock gathering{}, completed{};
  std::deque<Transit> copies;
};

// A copy from shared to global memory. Its bytes reach their places only when its thread waits for it.
struct BulkStore {
  struct Piece {
    uint64_t address;
    unsigned bytes;  // 0 outside the tensor
  };
  Transit source;
  std::vector<Piece> targets;  // one for each chunk
};

struct WarpAsynchrony {
  std::deque<Transit> products;
  uint32_t product_groups = 0;
  uint64_t product_history = 0;  // a hash of the wgmma instructions, which a warpgroup must agree on
  bool is_fenced = false;        // by wgmma.fence, ever

  struct RegisterUse {
    const Step* product = nullptr;  // the last wgmma that has the register and has not been waited for
    uint32_t group = 0;
    bool is_accumulator = false;
    const Step* unfenced_write = nullptr;
  };
  std::vector<RegisterUse> registers;  // by row; empty in a kernel with no wgmma

  std::vector<BulkStore> stores;
  Lanes<uint32_t> store_groups{};
  unsigned register_limit = 0;  // from setmaxnreg
};

struct BlockAsynchrony {
  std::map<uint32_t, Mbarrier> mbarriers;  // by address
  Clock proxy_fenced{};                    // up to when a fence.proxy.async has covered each warp's writes
};

class Launch;

// The live mbarrier at a shared address that a lane names.
Mbarrier& mbarrier_at(Warp& warp, const Step& step, unsigned lane, uint64_t address);
// For a step of Flow::PhaseWait: whether the phase that each lane waits for is complete. If so, they have acquired it.
bool pass_phase_wait(Warp& warp, const Step& step, Mask lanes);
std::string describe_phase_wait(const Warp& warp, const Step& step, unsigned lane);

// Fails if a block, whose threads have all exited, has left work in flight or its warpgroups have disagreed.
void check_nothing_is_left(const Launch& launch, const std::vector<Warp>& warps);

// Has every other step that touches a register of a wgmma check first that it may.
void watch_product_registers(Kernel& kernel);

}  // namespace sim
