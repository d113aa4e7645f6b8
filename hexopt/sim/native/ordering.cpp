#include "ordering.h"

#include <algorithm>

namespace sim {
namespace {

// Each member learns what any of them has seen, and that all of them have reached `now`.
template <class ClockOf>
void join(Mask members, uint32_t now, ClockOf clock_of) {
  Lanes<uint32_t> joined{};
  for (unsigned member : Each{members})
    for (unsigned other = 0; other < kLanes; ++other) joined[other] = std::max(joined[other], clock_of(member)[other]);
  for (unsigned member : Each{members}) joined[member] = now;
  for (unsigned member : Each{members}) clock_of(member) = joined;
}

}  // namespace

void Ordering::begin_block() {
  epoch_.block_start = epoch_.barrier = ++now_;
  acquired_ = false;
  blocks_.push_back({now_, Stamp::kNever});
}

void Ordering::barrier_of_warps(Mask warps) {
  join(warps, ++now_, [&](unsigned warp) -> auto& { return warps_[warp].warps; });
}

void Ordering::barrier_of_lanes(unsigned warp, Mask lanes) {
  if (lanes == kAllLanes) {
    warps_[warp].warps[warp] = ++now_;
  } else {
    join(lanes, ++now_, [&](unsigned lane) -> auto& { return warps_[warp].lanes[lane]; });
  }
}

void Ordering::release(unsigned warp, Clock& into) {
  for (unsigned other = 0; other < kMaxWarps; ++other)
    into[other] = std::max({into[other], warps_[warp].warps[other], epoch_.barrier});
  into[warp] = ++now_;
}

void Ordering::acquire(unsigned warp, const Clock& from) {
  Clock& seen = warps_[warp].warps;
  for (unsigned other = 0; other < kMaxWarps; ++other) seen[other] = std::max(seen[other], from[other]);
}

size_t Ordering::block_of(Stamp stamp) const {
  auto started = [&](const BlockTimes& block) { return block.start <= stamp.time(); };
  return std::partition_point(blocks_.begin(), blocks_.end(), started) - blocks_.begin() - 1;
}

bool Ordering::excused(Stamp earlier, Stamp later) const {
  if (earlier.atomic() && later.atomic()) return true;
  if (acquired_ && earlier.time() < blocks_[block_of(earlier)].last_fence) return true;
  Distance gap = epoch_.distance(earlier, later.thread());
  if (gap == Distance::Block) return false;
  const WarpTimes& seen = warps_[later.thread() / kLanes];
  if (earlier.time() < seen.warps[earlier.thread() / kLanes]) return true;
  return gap == Distance::Lane && earlier.time() < seen.lanes[later.thread() % kLanes][earlier.thread() % kLanes];
}

}  // namespace sim
