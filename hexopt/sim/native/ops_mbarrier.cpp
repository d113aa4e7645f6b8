// mbarrier: a barrier in shared memory that counts arrivals and copied bytes, phase after phase.
#include <cinttypes>

#include "addressing.h"
#include "async_access.h"
#include "lanewise.h"

namespace sim {
namespace {

constexpr unsigned kMbarrierBytes = 8;
constexpr uint32_t kLargestCount = (1 << 20) - 1;
// Where a step keeps its operands besides the barrier's address.
constexpr unsigned kCount = kData, kParity = kData, kBytes = kData + 1;

uint64_t address_of(const Warp& warp, const Step& step, unsigned lane) {
  const uint64_t address = (uint64_t{warp[step.in[1]][lane]} << 32 | warp[step.in[0]][lane]) + step.immediate;
  if (step.space == Space::Generic && space_at(address) != Space::Shared)
    warp.fail(step, lane, Status::IllegalAddress, "an mbarrier must lie in shared memory");
  return uint32_t(address);
}

[[noreturn]] void misuse(const Warp& warp, const Step& step, unsigned lane, uint64_t address, const char* what) {
  warp.fail(step, lane, Status::LaunchFailed,
            "misused mbarrier at " + warp.launch.shared_layout.describe(address) + ": " + what);
}

uint32_t count_of(const Warp& warp, const Step& step, unsigned lane, unsigned operand) {
  const uint32_t count = warp[step.in[operand]][lane];
  if (count > kLargestCount) misuse(warp, step, lane, address_of(warp, step, lane), "a count must be below 2^20");
  return count;
}

void advance_if_complete(Mbarrier& barrier) {
  if (barrier.pending || barrier.bytes) return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.completed = barrier.gathering;
}

// Copies land as late as they can: once every arrival is in and a thread waits, and only until the phase is complete.
void land_copies(Warp& warp, const Step& step, Mbarrier& barrier) {
  Ordering& ordering = warp.launch.ordering;
  while (!barrier.pending && !barrier.copies.empty()) {
    const unsigned agent = barrier.agent.value_or(warp.index);
    AsyncAccess(warp, step).finish_write(barrier.copies.front(), agent * kLanes);
    barrier.gathering[agent] = ordering.tick();
    barrier.bytes -= barrier.copies.front().chunks.size() * kChunkBytes;
    barrier.copies.pop_front();
    advance_if_complete(barrier);
  }
}

bool is_past(Warp& warp, const Step& step, unsigned lane) {
  Mbarrier& barrier = mbarrier_at(warp, step, lane, address_of(warp, step, lane));
  const uint32_t parity = warp[step.in[kParity]][lane] % 2;  // Triton passes -1 for 1
  if (barrier.phase % 2 == parity) land_copies(warp, step, barrier);
  if (barrier.phase % 2 == parity) return false;
  warp.launch.ordering.acquire(warp.index, barrier.completed);
  return true;
}

void initialize(Warp& warp, const Step& step, Mask lanes) {
  Launch& launch = warp.launch;
  const unsigned warps = round_up(launch.shape.block.volume(), kLanes) / kLanes;
  for (unsigned lane : Each{lanes}) {
    const uint64_t address = address_of(warp, step, lane), opaque = ~uint64_t{0};
    SharedAccess shared(warp, step);
    shared.check_alignment(lane, address, kMbarrierBytes);
    shared.write(lane, address, &opaque, kMbarrierBytes);
    Mbarrier& barrier = launch.asynchrony.mbarriers[address];
    if (!barrier.copies.empty()) misuse(warp, step, lane, address, "a copy that it tracks is still in flight");
    barrier = {};
    barrier.expected = barrier.pending = count_of(warp, step, lane, kCount);
    if (!barrier.expected) misuse(warp, step, lane, address, "it must expect at least one arrival");
    barrier.initialized = launch.ordering.tick();
    if (warps < kMaxWarps) barrier.agent = warps + address / kMbarrierBytes % (kMaxWarps - warps);
  }
}

void invalidate(Warp& warp, const Step& step, Mask lanes) {
  for (unsigned lane : Each{lanes}) {
    const uint64_t address = address_of(warp, step, lane), opaque = 0;
    if (!mbarrier_at(warp, step, lane, address).copies.empty())
      misuse(warp, step, lane, address, "a copy that it tracks is still in flight");
    SharedAccess(warp, step).write(lane, address, &opaque, kMbarrierBytes);
    warp.launch.asynchrony.mbarriers.erase(address);
  }
}

// Expects kBytes more, and then counts kCount arrivals. The state that it returns is the phase's number.
void arrive(Warp& warp, const Step& step, Mask lanes) {
  for (unsigned lane : Each{lanes}) {
    const uint64_t address = address_of(warp, step, lane);
    Mbarrier& barrier = mbarrier_at(warp, step, lane, address);
    const uint32_t arrivals = count_of(warp, step, lane, kCount);
    if (arrivals > barrier.pending) misuse(warp, step, lane, address, "more arrive than its phase expects");
    warp[step.out[0]][lane] = barrier.phase;
    warp[step.out[0] + 1][lane] = 0;
    barrier.bytes += count_of(warp, step, lane, kBytes);
    barrier.pending -= arrivals;
    if (arrivals) warp.launch.ordering.release(warp.index, barrier.gathering);
    advance_if_complete(barrier);
  }
}

void test_phase(Warp& warp, const Step& step, Mask lanes) {
  for (unsigned lane : Each{lanes}) warp[step.out[0]][lane] = is_past(warp, step, lane);
}

Location barrier_operand(Instruction& in, unsigned operand) {
  const Location location = locate(in, operand, in.take("shared::cluster") ? Space::Shared : in.take_space());
  in.require(location.space == Space::Shared || location.space == Space::Generic);
  return location;
}

void emit_arrival(Instruction& in, const Location& location, Reg state, Reg arrivals, Reg bytes) {
  Step& step = emit_access(in, arrive, location, {state});
  step.in[kCount] = arrivals;
  step.in[kBytes] = bytes;
}

// try_wait may sleep until the phase is complete, and here it always does. test_wait answers at once.
void decode_wait(Instruction& in, bool sleeps) {
  in.take("acquire");
  const Reg parity =
      in.take("parity") ? in.source(2, kU32) : derive(in, [](uint32_t phase) { return phase % 2; }, in.source(2, kB64));
  if (sleeps && in.operand_count() > 3) in.source(3, kU32);
  Step& step = emit_access(in, test_phase, barrier_operand(in, 1), {in.destination(0, kPred)});
  step.in[kParity] = parity;
  if (sleeps) step.flow = Flow::PhaseWait;
}

void mbarrier(Instruction& in) {
  const std::string_view what = in.expect_any({"init", "inval", "arrive", "expect_tx", "try_wait", "test_wait"});
  in.expect("b64");
  in.take_any({"cta", "cluster"});
  if (what == "try_wait" || what == "expect_tx" || in.has("expect_tx")) in.require_architecture(90);
  if (what == "try_wait" || what == "test_wait") return decode_wait(in, what == "try_wait");
  if (what == "inval") return void(emit_access(in, invalidate, barrier_operand(in, 0)));
  if (what == "init") {
    const Reg count = in.source(1, kU32);
    emit_access(in, initialize, barrier_operand(in, 0)).in[kCount] = count;
  } else if (what == "expect_tx") {
    in.take("relaxed");
    emit_arrival(in, barrier_operand(in, 0), kSink, in.constant(0), in.source(1, kU32));
  } else {
    in.take("release");
    const bool expects = in.take("expect_tx");
    const Reg one = in.constant(1), given = expects || in.operand_count() > 2 ? in.source(2, kU32) : one;
    emit_arrival(in, barrier_operand(in, 1), in.destination(0, kB64), expects ? one : given,
                 expects ? given : in.constant(0));
  }
}

}  // namespace

Mbarrier& mbarrier_at(Warp& warp, const Step& step, unsigned lane, uint64_t address) {
  AsyncAccess shared(warp, step);
  shared.check_alignment(lane, address, kMbarrierBytes);
  shared.read(lane, address, kMbarrierBytes);
  const auto found = warp.launch.asynchrony.mbarriers.find(address);
  if (found == warp.launch.asynchrony.mbarriers.end())
    misuse(warp, step, lane, address, "it has not been initialized, or has been invalidated");
  if (shared.written_at(address, kMbarrierBytes) >= found->second.initialized)
    misuse(warp, step, lane, address, "something else has been stored over it");
  return found->second;
}

bool pass_phase_wait(Warp& warp, const Step& step, Mask lanes) {
  // Lanes nearly always wait for the same thing, and then the first answers for all.
  const unsigned first = lowest(lanes);
  auto is_like_first = [&](unsigned lane) {
    return address_of(warp, step, lane) == address_of(warp, step, first) &&
           warp[step.in[kParity]][lane] == warp[step.in[kParity]][first];
  };
  for (unsigned lane : Each{lanes})
    if ((lane == first || !is_like_first(lane)) && !is_past(warp, step, lane)) return false;
  warp.fill(step.out[0], true, lanes);
  return true;
}

std::string describe_phase_wait(const Warp& warp, const Step& step, unsigned lane) {
  const Mbarrier& barrier = warp.launch.asynchrony.mbarriers.at(address_of(warp, step, lane));
  return format(", where phase %u lacks %u of %u arrivals and %" PRId64 " bytes", barrier.phase, barrier.pending,
                barrier.expected, barrier.bytes);
}

Opcodes mbarrier_opcodes() { return {{"mbarrier", mbarrier}}; }

}  // namespace sim
