// Instructions in which the lanes of a warp see one another's registers. in[0] is always the member mask.
#include <algorithm>

#include "lanewise.h"

namespace sim {
namespace {

void emit_collective(Instruction& in, Handler run, Step::Outputs out, Step::Inputs inputs) {
  in.expect("sync");
  inputs[0] = in.source(in.operand_count() - 1, kB32);
  in.emit(run, out, inputs).flow = Flow::Collective;
}

enum class Shuffle { Up, Down, Butterfly, Index };

template <Shuffle kMode>
void shuffle(Warp& warp, const Step& step, Mask lanes) {
  // PTX leaves a value read from outside the member mask undefined. This one is a NaN, and shows if it is used.
  constexpr uint32_t kUndefined = ~0u;
  const Row &members = warp[step.in[0]], &values = warp[step.in[1]], &b = warp[step.in[2]], &c = warp[step.in[3]];
  Row results, in_range;
  for (unsigned lane : Each{lanes}) {
    const int operand = b[lane] % kLanes, clamp = c[lane] % kLanes, segment = (c[lane] >> 8) % kLanes;
    const int first = lane & segment, bound = first | (clamp & ~segment);
    int source = kMode == Shuffle::Up          ? lane - operand
                 : kMode == Shuffle::Down      ? lane + operand
                 : kMode == Shuffle::Butterfly ? lane ^ operand
                                               : first | (operand & ~segment);
    in_range[lane] = kMode == Shuffle::Up ? source >= bound : source <= bound;
    if (!in_range[lane]) source = lane;
    if (has(members[lane] & ~lanes, source))
      warp.fail(step, lane, Status::LaunchFailed,
                format("member mask not met: 0x%08x names lane %d, which is read but has exited or does not exist",
                       members[lane], source));
    results[lane] = has(members[lane], source) ? values[source] : kUndefined;
  }
  warp.write(step.out[0], results, lanes);
  warp.write(step.out[1], in_range, lanes);
}

void shfl(Instruction& in) {
  in.expect("b32");
  const std::string_view mode = in.expect_any({"up", "down", "bfly", "idx"});
  const Handler run = mode == "up"     ? shuffle<Shuffle::Up>
                      : mode == "down" ? shuffle<Shuffle::Down>
                      : mode == "bfly" ? shuffle<Shuffle::Butterfly>
                                       : shuffle<Shuffle::Index>;
  const auto [result, in_range] = in.destination_and_predicate(kB32);
  in.require(in.operand_count() == 5);
  emit_collective(in, run, {result, in_range}, {kSink, in.source(1, kB32), in.source(2, kB32), in.source(3, kB32)});
}

// Gives each lane fold(lane, members, values), with `values` the rows of operand 1.
template <class Fold>
void emit_fold(Instruction& in, Type result, Type operand, Fold) {
  const Handler run = [](Warp& warp, const Step& step, Mask lanes) {
    Row results;
    for (unsigned lane : Each{lanes})
      results[lane] = stateless<Fold>()(lane, warp[step.in[0]][lane] & lanes, &warp[step.in[1]]);
    warp.write(step.out[0], results, lanes);
  };
  in.require(in.operand_count() == 3);
  emit_collective(in, run, {in.destination(0, result)}, {kSink, in.source(1, operand)});
}

void vote(Instruction& in) {
  const std::string_view mode = in.expect_any({"all", "any", "uni", "ballot"});
  const Type type = in.take_type();
  in.require(type == (mode == "ballot" ? kB32 : kPred));
  auto emit = [&](auto fold) { emit_fold(in, type, kPred, fold); };
  if (mode == "ballot") emit([](unsigned, Mask members, const Row* votes) { return members & ballot(*votes); });
  if (mode == "any") emit([](unsigned, Mask members, const Row* votes) { return (members & ballot(*votes)) != 0; });
  if (mode == "all") emit([](unsigned, Mask members, const Row* votes) { return (members & ~ballot(*votes)) == 0; });
  if (mode == "uni")
    emit([](unsigned lane, Mask members, const Row* votes) {
      return (members & (ballot(*votes) ^ -(*votes)[lane])) == 0;
    });
}

void match(Instruction& in) {
  in.expect("any");
  const Type type = in.take_type();
  with_type<uint32_t, uint64_t>(in, type, [&](auto zero) {
    using T = decltype(zero);
    emit_fold(in, kB32, type, [](unsigned lane, Mask members, const Row* values) {
      Mask equal = 0;
      for (unsigned other : Each{members})
        if (read_lane<T>(values, other) == read_lane<T>(values, lane)) equal |= bit(other);
      return equal;
    });
  });
}

template <class T, class Combine>
void emit_reduction(Instruction& in, Combine) {
  emit_fold(in, kB32, kB32, [](unsigned lane, Mask members, const Row* values) {
    T total = read_lane<T>(values, lane);
    for (unsigned other : Each{members & ~bit(lane)}) total = stateless<Combine>()(total, read_lane<T>(values, other));
    return total;
  });
}

void redux(Instruction& in) {
  const std::string_view name = in.expect_any({"add", "min", "max", "and", "or", "xor"});
  with_type<int32_t, uint32_t>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    if (name == "min") emit_reduction<T>(in, [](T a, T b) { return std::min(a, b); });
    if (name == "max") emit_reduction<T>(in, [](T a, T b) { return std::max(a, b); });
  });
  if (name == "add") emit_reduction<uint32_t>(in, [](uint32_t a, uint32_t b) { return a + b; });
  if (name == "and") emit_reduction<uint32_t>(in, [](uint32_t a, uint32_t b) { return a & b; });
  if (name == "or") emit_reduction<uint32_t>(in, [](uint32_t a, uint32_t b) { return a | b; });
  if (name == "xor") emit_reduction<uint32_t>(in, [](uint32_t a, uint32_t b) { return a ^ b; });
}

void elect(Instruction& in) {
  in.require_architecture(90);
  const auto [leader, is_leader] = in.destination_and_predicate(kB32);
  in.require(in.operand_count() == 2);
  const Handler run = [](Warp& warp, const Step& step, Mask lanes) {
    for (unsigned lane : Each{lanes}) {
      const unsigned elected = lowest(warp[step.in[0]][lane] & lanes);
      warp[step.out[0]][lane] = elected;
      warp[step.out[1]][lane] = lane == elected;
    }
  };
  emit_collective(in, run, {leader, is_leader}, {});
}

void activemask(Instruction& in) {
  in.expect("b32");
  in.emit([](Warp& warp, const Step& step, Mask lanes) { warp.fill(step.out[0], lanes, lanes); },
          {in.destination(0, kB32)});
}

}  // namespace

Opcodes warp_opcodes() {
  return {{"shfl", shfl},  {"vote", vote}, {"match", match}, {"redux", redux}, {"activemask", activemask},
          {"elect", elect}};
}

}  // namespace sim
