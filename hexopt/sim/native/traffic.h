// What a warp's access would cost the memory system of an sm_80 GPU.
#pragma once

#include "lanes.h"

namespace sim {

constexpr unsigned kSectorBytes = 32;
constexpr unsigned kWidestAccess = 16;

// Running totals. hexopt.sim.Counters has the same fields in the same order.
struct Counters {
  uint64_t launches;
  uint64_t instructions;
  uint64_t global_load_sectors;
  uint64_t global_store_sectors;
  uint64_t shared_wavefronts;
  uint64_t bank_conflicts;

  Counters operator-(const Counters& earlier) const;
};

using Addresses = Lanes<uint64_t>;

// The distinct 32-byte sectors under aligned accesses.
unsigned count_sectors(const Addresses& addresses, Mask lanes);

// Adds a shared-memory access of `size` bytes a lane. Only an ordinary load can broadcast across phases.
void count_wavefronts(Counters& counters, const Addresses& addresses, Mask lanes, unsigned size, bool broadcasts);

}  // namespace sim
