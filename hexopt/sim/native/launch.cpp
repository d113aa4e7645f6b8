#include "launch.h"

#include <cfenv>

namespace sim {
namespace {

constexpr uint64_t kMostInstructionsPerBlock = uint64_t{1} << 28;

// Kernels compute with the host's arithmetic, which must round to nearest and keep subnormals whatever the caller set.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

Dim3 unflatten(uint64_t index, Dim3 extent) {
  return {unsigned(index % extent.x), unsigned(index / extent.x % extent.y), unsigned(index / extent.x / extent.y)};
}

std::string to_text(Dim3 dim) { return format("(%u, %u, %u)", dim.x, dim.y, dim.z); }

bool fits(Dim3 dim, Dim3 largest) {
  return dim.x && dim.y && dim.z && dim.x <= largest.x && dim.y <= largest.y && dim.z <= largest.z;
}

LaunchShape checked(const Kernel& kernel, LaunchShape shape) {
  auto refuse = [&](const std::string& cause) {
    fail(Status::InvalidValue, "cannot launch kernel %s: %s", kernel.name.c_str(), cause.c_str());
  };
  if (!fits(shape.grid, kLargestGrid)) refuse("grid " + to_text(shape.grid) + " is empty or too large");
  if (!fits(shape.block, kLargestBlock) || shape.block.volume() > kMaxThreads)
    refuse("block " + to_text(shape.block) + " is empty or too large");
  if (kernel.largest_block && shape.block.volume() > kernel.largest_block->volume())
    refuse("block " + to_text(shape.block) + " exceeds its launch bounds " + to_text(*kernel.largest_block));
  if (kernel.required_block && shape.block != *kernel.required_block)
    refuse("block " + to_text(shape.block) + " is not the required " + to_text(*kernel.required_block));
  unsigned limit = kernel.dynamic_shared_limit.value_or(kStaticSharedLimit - kernel.shared.bytes());
  if (shape.dynamic_shared_bytes > limit)
    refuse(format("%u bytes of dynamic shared memory exceed its limit of %u; raise that with cuFuncSetAttribute",
                  shape.dynamic_shared_bytes, limit));
  return shape;
}

}  // namespace

KernelCall::KernelCall(const Kernel& kernel, LaunchShape requested, void* const* arguments)
    : kernel(kernel), shape(checked(kernel, requested)), parameters(kernel.parameters.bytes()) {
  for (const Segment::Extent& parameter : kernel.parameters.variables()) {
    if (!arguments || !*arguments)
      fail(Status::InvalidValue, "cannot launch kernel %s: no value for %s", kernel.name.c_str(),
           parameter.name.c_str());
    std::memcpy(parameters.data() + Segment::offset(parameter.span.address), *arguments++, parameter.span.bytes);
  }
}

Launch::Launch(Gpu& gpu, const KernelCall& call, bool is_dependent)
    : gpu(gpu),
      kernel(call.kernel),
      shape(call.shape),
      is_dependent(is_dependent),
      ordering(warp_count()),
      shared_layout(kernel.shared),
      parameters(call.parameters),
      shared(std::max(kernel.shared.bytes(), Segment::offset(kernel.dynamic_shared) + shape.dynamic_shared_bytes)),
      local(kernel.local.bytes() * shape.block.volume()),
      shared_shadow(Shadow::pages_for(shared.size())) {
  shared_layout.resize(kernel.dynamic_shared, shape.dynamic_shared_bytes);
  warps_.reserve(warp_count());
  for (unsigned warp = 0; warp < warp_count(); ++warp) warps_.emplace_back(*this, warp);
  for (unsigned thread = 0; thread < warp_count() * kLanes; ++thread)
    thread_indices_.push_back(unflatten(thread, shape.block));
}

Launch::~Launch() {
  gpu.global_shadow.clear();
  gpu.shared_shadow.clear();
}

void Launch::run() {
  DefaultFloatEnvironment environment;
  const Counters before = gpu.counters;
  if (gpu.records) recorder.emplace(gpu.heap, kernel.parameters, parameters);
  ++gpu.counters.launches;
  for (block_ = 0; block_ < shape.grid.volume(); ++block_) {
    start_block();
    run_block();
    if (kernel.architecture.number >= 90) check_nothing_is_left(*this, warps_);
  }
  if (is_dependent && !has_waited)
    fail(Status::LaunchFailed,
         "kernel %s is a dependent launch with no griddepcontrol.wait, so the next kernel may overtake the one before",
         kernel.name.c_str());
  if (recorder) gpu.records->push_back({kernel.name, gpu.counters - before, recorder->buffers()});
}

void Launch::start_block() {
  gpu.shared_shadow.clear();
  gpu.global_shadow.trim();
  ordering.begin_block();
  asynchrony = {};
  passers_.clear();
  ThreadPosition position{shape.grid, shape.block, unflatten(block_, shape.grid), {}, 0, 0, shape.dynamic_shared_bytes};
  for (Warp& warp : warps_) {
    warp.start(first_lanes(shape.block.volume() - warp.thread(0)));
    position.warp = warp.index;
    for (const Kernel::Special& special : kernel.specials) {
      // Only the block's index changes from one block to the next.
      position.lane = 0;
      position.thread_index = thread_indices_[warp.thread(0)];
      if (block_ > 0 && warp[special.reg][0] == special.value(position)) continue;
      for (; position.lane < kLanes; ++position.lane) {
        position.thread_index = thread_indices_[warp.thread(position.lane)];
        warp[special.reg][position.lane] = special.value(position);
      }
    }
  }
}

void Launch::run_block() {
  const uint64_t deadline = gpu.counters.instructions + kMostInstructionsPerBlock;
  for (;;) {
    // A warp that has run may have completed the phase that an earlier one waits for.
    const uint64_t before = gpu.counters.instructions;
    bool alive = false;
    for (Warp& warp : warps_) {
      warp.run_for_a_while();
      alive |= warp.alive() != 0;
      if (warp.can_run() && gpu.counters.instructions > deadline)
        warp.fail_where_it_stands(Status::LaunchTimeout, "endless loop: one block has run 2^28 instructions");
    }
    if (!alive) return;
    if (!release_barrier() && gpu.counters.instructions == before) report_deadlock();
  }
}

void Launch::arrive(Warp& warp, const Step& step, unsigned barrier, unsigned threads) {
  if (barrier >= Warp::kBarriers || threads == 0 || threads % kLanes)
    warp.fail(step, 0, Status::LaunchFailed, format("there is no barrier %u of %u threads", barrier, threads));
  Passers& passers = passers_[barrier];
  if (has(passers.warps, warp.index) || (passers.warps && passers.threads != threads))
    warp.fail(step, 0, Status::LaunchFailed,
              format("barrier deadlock: barrier %u is used again before its last use is complete", barrier));
  passers.warps |= bit(warp.index);
  passers.threads = threads;
  ordering.release(warp.index, passers.clock);
  if (threads == __builtin_popcount(passers.warps) * kLanes) passers_.erase(barrier);
}

// As on the hardware, threads that have exited are not waited for, and a warp counts as 32 threads.
bool Launch::release_barrier() {
  std::array<Mask, Warp::kBarriers> waiting{};
  Mask alive = 0;
  for (const Warp& warp : warps_) {
    if (warp.alive()) alive |= bit(warp.index);
    std::optional<Warp::Arrival> arrival = warp.arrival();
    if (!arrival) continue;
    Mask& arrived = waiting[arrival->barrier];
    arrived |= bit(warp.index);
    const auto passers = passers_.find(arrival->barrier);
    const bool has_passers = passers != passers_.end() && passers->second.threads == arrival->threads;
    if (arrival->threads ==
        (__builtin_popcount(arrived) + (has_passers ? __builtin_popcount(passers->second.warps) : 0)) * kLanes) {
      if (has_passers) {
        for (unsigned waiter : Each{arrived}) ordering.acquire(waiter, passers->second.clock);
        passers_.erase(passers);
      }
      release(arrived, arrived == first_lanes(warp_count()));
      return true;
    }
  }
  for (Mask arrived : waiting) {
    if (arrived != alive) continue;
    // Without a thread count, an aligned barrier must be one and the same instruction for the whole block.
    const Warp::Arrival first = *warps_[lowest(arrived)].arrival();
    for (unsigned warp : Each{arrived}) {
      const Warp::Arrival arrival = *warps_[warp].arrival();
      if (arrival.threads != 0 || (arrival.aligned && arrival.step != first.step)) return false;
    }
    release(arrived, true);
    return true;
  }
  return false;
}

void Launch::release(Mask warps, bool whole_block) {
  whole_block ? ordering.block_barrier() : ordering.barrier_of_warps(warps);
  Warp::Votes votes;
  for (unsigned warp : Each{warps}) warps_[warp].add_votes(votes);
  for (unsigned warp : Each{warps}) warps_[warp].pass_barrier(votes);
}

void Launch::report_deadlock() const {
  const Warp* culprit = nullptr;
  std::string waits;
  for (const Warp& warp : warps_) {
    if (!warp.alive()) continue;
    if (warp.waits_for_its_own_lanes())
      warp.fail_where_it_stands(Status::LaunchFailed, "member mask not met: " + warp.describe_waits());
    if (!culprit) culprit = &warp;
    if (waits.empty() || !warp.waits_like(*culprit)) waits += (waits.empty() ? "" : "; ") + warp.describe_waits();
  }
  culprit->fail_where_it_stands(Status::LaunchFailed, "barrier deadlock: " + waits);
}

std::string Launch::describe_thread(uint64_t block, unsigned thread) const {
  return "block " + to_text(unflatten(block, shape.grid)) + ", thread " + to_text(unflatten(thread, shape.block));
}

}  // namespace sim
