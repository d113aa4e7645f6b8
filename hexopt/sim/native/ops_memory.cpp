// Loads, stores and the instructions that deal in addresses.
#include <algorithm>

#include "access.h"
#include "addressing.h"
#include "lanewise.h"
#include "packing.h"

namespace sim {
namespace {

constexpr unsigned words_in(unsigned bytes) { return (bytes + 3) / 4; }

template <unsigned kSize>
void load(Warp& warp, const Step& step, Mask mask) {
  for_each_space(warp, step, mask, [&](auto access, const Addresses& addresses, Mask lanes) {
    if constexpr (kSize == kWidestAccess) access.prefetch(addresses, lanes);
    for (unsigned lane : Each{lanes}) {
      uint32_t words[words_in(kSize)] = {};
      access.check_alignment(lane, addresses[lane], kSize);
      std::memcpy(words, access.read(lane, addresses[lane], kSize), kSize);
      for (unsigned word = 0; word < words_in(kSize); ++word) warp[step.out[word]][lane] = words[word];
    }
    access.count_load(addresses, lanes, kSize);
  });
}

// Every lane reads the same argument, so one read serves them all.
template <unsigned kSize>
void load_argument(Warp& warp, const Step& step, Mask lanes) {
  load<kSize>(warp, step, bit(lowest(lanes)));
  for (unsigned word = 0; word < words_in(kSize); ++word)
    warp.fill(step.out[word], warp[step.out[word]][lowest(lanes)], lanes);
}

template <unsigned kSize>
void store(Warp& warp, const Step& step, Mask mask) {
  for_each_space(warp, step, mask, [&](auto access, const Addresses& addresses, Mask lanes) {
    for (unsigned lane : Each{lanes}) {
      uint32_t words[words_in(kSize)];
      for (unsigned word = 0; word < words_in(kSize); ++word) words[word] = warp[step.in[kData + word]][lane];
      access.check_alignment(lane, addresses[lane], kSize);
      access.write(lane, addresses[lane], words, kSize);
    }
    access.count_store(addresses, lanes, kSize);
  });
}

// Calls `choose` with the size as a constant.
template <class Choose>
Handler for_size(Instruction& in, unsigned size, Choose choose) {
  switch (size) {
    case 1:
      return choose(std::integral_constant<unsigned, 1>{});
    case 2:
      return choose(std::integral_constant<unsigned, 2>{});
    case 4:
      return choose(std::integral_constant<unsigned, 4>{});
    case 8:
      return choose(std::integral_constant<unsigned, 8>{});
    case kWidestAccess:
      return choose(std::integral_constant<unsigned, kWidestAccess>{});
    default:
      in.reject(format("no access has %u bytes", size));
  }
}

// What ld and st have in common.
struct Transfer {
  explicit Transfer(Instruction& in)
      : atomic(take_ordering(in)),
        space(in.take_space()),
        type(in.take_type()),
        count(in.take("v4")   ? 4
              : in.take("v2") ? 2
                              : 1) {
    // In global memory `volatile` polls a flag. In shared memory it is more often a stand-in for __syncwarp.
    if (in.take_any({"weak", "volatile"}) == "volatile" && space != Space::Shared) atomic = true;
    take_cache_hints(in);
    in.allow_wider_registers();
  }
  unsigned size() const { return count * type.bytes(); }
  // Whether the elements are narrower than a row and need steps of their own.
  bool is_packed() const { return type.bits < 32 && (count > 1 || type.kind == Type::Signed); }
  Words rows_of(const std::vector<Reg>& elements) const {
    Words rows{};
    for (unsigned word = 0; word < words_in(size()); ++word)
      rows[word] = type.bits == 64 ? elements[word / 2] + word % 2 : elements[word];
    return rows;
  }

  bool atomic;
  const Space space;
  const Type type;
  const unsigned count;
};

void ld(Instruction& in) {
  const Transfer transfer(in);
  const bool is_noncoherent = transfer.space == Space::Global && in.take("nc");
  const Location location = locate(in, 1, transfer.space);
  const Handler run = for_size(in, transfer.size(), [&](auto size) {
    return location.space == Space::Param && location.is_uniform ? load_argument<size> : load<size>;
  });
  std::vector<Reg> elements;
  for (const Operand& element : in.elements(0, transfer.count))
    elements.push_back(in.destination(element, transfer.type));
  const Words words = transfer.is_packed() ? Words{in.temporary(), in.temporary()} : transfer.rows_of(elements);
  Step& step = emit_access(in, run, location, words);
  step.atomic = transfer.atomic;
  step.is_noncoherent = is_noncoherent;
  if (transfer.is_packed()) unpack(in, elements, words, transfer.type);
  if (transfer.atomic) emit_acquire(in);
}

void st(Instruction& in) {
  const Transfer transfer(in);
  in.require(transfer.space != Space::Const);
  const Handler run = for_size(in, transfer.size(), [](auto size) { return store<size>; });
  std::vector<Reg> elements;
  for (const Operand& element : in.elements(1, transfer.count)) elements.push_back(in.source(element, transfer.type));
  const Words words = transfer.is_packed() ? Words{in.temporary(), in.temporary()} : transfer.rows_of(elements);
  if (transfer.is_packed()) pack(in, words, elements, transfer.type);
  Step& step = emit_access(in, run, locate(in, 0, transfer.space));
  std::copy(words.begin(), words.end(), step.in.begin() + kData);
  step.atomic = transfer.atomic;
}

void cvta(Instruction& in) {
  const bool to_space = in.take("to");
  const Space space = in.take_space();
  in.expect("u64");
  in.require(space != Space::Generic);
  const Reg result = in.destination(0, kB64), address = in.source(1, kB64);
  assign(
      in, result, [](uint64_t a, uint64_t b) { return a + b; }, address,
      in.constant(to_space ? -window_of(space) : window_of(space), kB64));
}

void isspacep(Instruction& in) {
  const Space space = in.take_space();
  in.require(space != Space::Generic && space != Space::Const);
  assign(
      in, in.destination(0, kPred),
      [](uint64_t address, uint32_t wanted) { return space_at(address) == Space(wanted); }, in.source(1, kB64),
      in.constant(uint32_t(space)));
}

void membar(Instruction& in) {
  in.take_any({"sc", "acq_rel"});
  in.expect_any({"cta", "gl", "gpu", "sys"});
  emit_release(in);
}

void fence(Instruction& in) {
  if (in.take("mbarrier_init")) {  // matters only to the other blocks of a cluster
    in.require_architecture(90);
    in.expect("release");
    return in.expect("cluster");
  }
  if (!in.take("proxy")) return membar(in);
  in.require_architecture(90);
  in.expect("async");
  if (in.take_any({"global", "shared::cta", "shared::cluster"}) == "global") return;
  in.emit([](Warp& warp, const Step&, Mask) {
    warp.launch.ordering.release(warp.index, warp.launch.asynchrony.proxy_fenced);
  });
}

void prefetch(Instruction& in) {
  if (in.take("tensormap")) in.require_architecture(90);
  in.take_any({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  locate(in, 0, in.take_space());
}

void createpolicy(Instruction& in) {
  in.expect("fractional");
  in.expect_any({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  in.expect("b64");
  if (in.operand_count() > 1) in.source(1, kF32);
  in.move(in.destination(0, kB64), in.constant(0, kB64), kB64);
}

}  // namespace

Opcodes memory_opcodes() {
  return {{"ld", ld},         {"st", st},       {"cvta", cvta},         {"isspacep", isspacep},
          {"membar", membar}, {"fence", fence}, {"prefetch", prefetch}, {"createpolicy", createpolicy}};
}

}  // namespace sim
