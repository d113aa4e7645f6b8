// cp.async: copies from global to shared memory that complete only when their thread waits for them.
#include <algorithm>

#include "access.h"
#include "addressing.h"
#include "lanewise.h"

namespace sim {
namespace {

// Where a copy step keeps its operands besides the source address.
constexpr unsigned kTarget = kData, kTargetDisplacement = kData + 1, kSourceSize = kData + 2;

template <unsigned kSize>
[[gnu::flatten]] void begin_copies(Warp& warp, const Step& step, Mask lanes) {
  const Addresses sources = addresses_in(warp[step.in[0]], warp[step.in[1]], step.immediate);
  GlobalAccess global(warp, step);
  SharedAccess shared(warp, step);
  AsyncCopies::Copy copy{lanes, kSize, {}, warp.copies.open_group};
  Addresses targets;
  Mask reading = 0;
  global.prefetch(sources, lanes);
  for (unsigned lane : Each{lanes}) {
    const uint32_t source_size = warp[step.in[kSourceSize]][lane];
    if (source_size > kSize) warp.fail(step, lane, Status::LaunchFailed, "cp.async reads more bytes than it copies");
    uint8_t bytes[kSize] = {};
    if (source_size > 0) {
      reading |= bit(lane);
      global.check_alignment(lane, sources[lane], kSize);
      if (source_size == kSize) {
        std::memcpy(bytes, global.read(lane, sources[lane], kSize), kSize);
      } else {
        std::memcpy(bytes, global.read(lane, sources[lane], source_size), source_size);
      }
    }
    targets[lane] = copy.address[lane] = warp[step.in[kTarget]][lane] + warp[step.in[kTargetDisplacement]][lane];
    shared.check_alignment(lane, targets[lane], kSize);
    shared.begin_copy(lane, targets[lane], bytes, kSize);
  }
  global.count_load(sources, reading, kSize, &warp[step.in[kSourceSize]]);
  shared.count_store(targets, lanes, kSize);
  warp.copies.pending.push_back(copy);
}

void commit_group(Warp& warp, const Step&, Mask lanes) {
  for (unsigned lane : Each{lanes}) ++warp.copies.open_group[lane];
}

// Completes all but the newest `immediate` committed groups.
void wait_group(Warp& warp, const Step& step, Mask lanes) {
  SharedAccess shared(warp, step);
  std::vector<AsyncCopies::Copy>& pending = warp.copies.pending;
  for (AsyncCopies::Copy& copy : pending) {
    for (unsigned lane : Each{copy.lanes & lanes}) {
      if (warp.copies.open_group[lane] - copy.group[lane] <= step.immediate) continue;
      shared.finish_copy(lane, copy.address[lane], copy.size);
      copy.lanes &= ~bit(lane);
    }
  }
  auto done = [](const AsyncCopies::Copy& copy) { return copy.lanes == 0; };
  pending.erase(std::remove_if(pending.begin(), pending.end(), done), pending.end());
}

// The fourth operand is how many bytes to read, or a predicate that says to read none. The rest are zeros.
Reg source_size(Instruction& in, size_t operands, uint64_t size) {
  if (operands <= 3) return in.constant(size);
  if (!in.is_predicate(3)) return in.source(3, kU32);
  return derive(
      in, [](bool ignored, uint32_t all) { return ignored ? 0 : all; }, in.source(3, kPred), in.constant(size));
}

void cp(Instruction& in) {
  in.expect("async");
  if (in.take("bulk")) return decode_bulk_copy(in);
  if (in.take("commit_group")) return void(in.emit(commit_group));
  if (in.take("wait_group")) return void(in.emit(wait_group).immediate = in.literal(0));
  if (in.take("wait_all")) {
    in.emit(commit_group);
    in.emit(wait_group);
    return;
  }
  const bool skips_l1 = in.expect_any({"ca", "cg"}) == "cg";
  in.require(in.take_space() == Space::Shared && in.take_space() == Space::Global);
  const uint64_t size = in.literal(2);
  in.require(size == 16 || (!skips_l1 && (size == 4 || size == 8)));
  const Location target = locate(in, 0, Space::Shared);
  const Reg read = source_size(in, take_cache_hints(in), size), displacement = in.constant(target.displacement);
  const Handler run = size == 16 ? begin_copies<16> : size == 8 ? begin_copies<8> : begin_copies<4>;
  Step& step = emit_access(in, run, locate(in, 1, Space::Global));
  step.in[kTarget] = target.low;
  step.in[kTargetDisplacement] = displacement;
  step.in[kSourceSize] = read;
}

}  // namespace

Opcodes copy_opcodes() { return {{"cp", cp}}; }

}  // namespace sim
