#include "asynchrony.h"

#include "launch.h"

namespace sim {
namespace {

constexpr unsigned kWarpsInGroup = 4;
constexpr unsigned kRegistersInMultiprocessor = 65536;

[[noreturn]] void report_unfinished(const std::vector<Warp>& warps, const Transit& transit, const char* wait) {
  warps[transit.thread / kLanes].fail(
      *transit.step, transit.thread % kLanes, Status::LaunchFailed,
      format("unfinished work: the block has exited, and no %s has covered this instruction", wait));
}

}  // namespace

void check_nothing_is_left(const Launch& launch, const std::vector<Warp>& warps) {
  for (const auto& [address, barrier] : launch.asynchrony.mbarriers)
    if (!barrier.copies.empty()) report_unfinished(warps, barrier.copies.front(), "wait on its mbarrier");
  unsigned registers = 0;
  for (const Warp& warp : warps) {
    const WarpAsynchrony& own = warp.asynchrony;
    if (!own.products.empty()) report_unfinished(warps, own.products.front(), "wgmma.wait_group");
    if (!own.stores.empty()) report_unfinished(warps, own.stores.front().source, "cp.async.bulk.wait_group");
    registers += own.register_limit * kLanes;
    if (!own.product_history && !own.register_limit) continue;
    const unsigned first = warp.index / kWarpsInGroup * kWarpsInGroup;
    for (unsigned other = first; other < first + kWarpsInGroup; ++other)
      if (other >= warps.size() || warps[other].asynchrony.product_history != own.product_history ||
          warps[other].asynchrony.register_limit != own.register_limit)
        fail(Status::LaunchFailed,
             "member mask not met: warps %u and %u are of one warpgroup, and must execute the same wgmma and "
             "setmaxnreg instructions\n  in kernel %s",
             warp.index, other, launch.kernel.name.c_str());
  }
  if (registers > kRegistersInMultiprocessor)
    fail(Status::LaunchFailed,
         "barrier deadlock: setmaxnreg would wait for %u registers in all, of a multiprocessor's %u\n  in kernel %s",
         registers, kRegistersInMultiprocessor, launch.kernel.name.c_str());
}

}  // namespace sim
