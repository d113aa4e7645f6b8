// wgmma: four warps add the product of 64 rows of A and N columns of B to their registers, asynchronously.
//
// Each warp computes its own 16 rows, at once. Until it has waited, nothing else may touch the instruction's registers
// or overwrite what it reads from shared memory.
#include "assembler.h"
#include "async_access.h"
#include "floats.h"
#include "lanewise.h"

namespace sim {
namespace {

constexpr unsigned kRows = 16, kWarpsInGroup = 4, kMostColumns = 256;
constexpr unsigned kCoreLines = 8;  // of one chunk each: a core matrix
constexpr unsigned kDepthBytes = 32, kFragmentsOfA = 4;

// Where a step keeps its operands. `immediate` is the number of its list of accumulators, which A's registers follow.
constexpr unsigned kDescriptorA = 1, kDescriptorB = 2, kAccumulates = 3, kScale = 4, kTransposesA = 5, kTransposesB = 6;

struct Tf32 {
  using Bits = uint32_t;
  static float widen(Bits bits) { return bit_cast<float>(bits & kTf32Mask); }
};
struct F16 {
  using Bits = uint16_t;
  static float widen(Bits bits) { return from_half(bits); }
};
struct Bf16 {
  using Bits = uint16_t;
  static float widen(Bits bits) { return from_bfloat(bits); }
};

// A matrix descriptor. Its addresses are plain offsets in shared memory.
class Descriptor {
 public:
  Descriptor(Warp& warp, const Step& step, unsigned operand) {
    const Row* rows = &warp[step.in[operand]];
    const uint64_t bits = read_lane<uint64_t>(rows, 0);
    for (unsigned lane = 1; lane < kLanes; ++lane)
      if (read_lane<uint64_t>(rows, lane) != bits)
        warp.fail(step, lane, Status::LaunchFailed, "the lanes of a wgmma give different matrix descriptors");
    if (bits >> 49 & 7)
      warp.fail(step, 0, Status::NotSupported, "the simulator has no matrix descriptors with a base offset");
    auto field = [&](unsigned first) { return uint32_t(bits >> first & 0x3fff) * kChunkBytes; };
    constexpr unsigned kSpans[] = {kChunkBytes, 128, 64, 32};
    start_ = warp.launch.shared_layout.address_at(field(0));
    leading_ = field(16), stride_ = field(32), span_ = kSpans[bits >> 62];
  }

  // With the depth contiguous: the first or the second chunk of a row of A or a column of B.
  uint32_t along_depth(unsigned outer, unsigned chunk) const {
    const uint32_t line = start_ + outer / kCoreLines * stride_ + outer % kCoreLines * span_;
    return swizzled(line + chunk * (span_ == kChunkBytes ? leading_ : kChunkBytes), span_);
  }

  // Transposed: a chunk of neighbouring rows of A or columns of B, at one depth.
  uint32_t across_depth(unsigned chunk, unsigned k) const {
    const bool is_plain = span_ == kChunkBytes;
    const uint32_t line = start_ + k / kCoreLines * (is_plain ? leading_ : stride_) + k % kCoreLines * span_;
    const unsigned bytes = chunk * kChunkBytes;
    return swizzled(line + bytes / span_ * (is_plain ? stride_ : leading_) + bytes % span_, span_);
  }

 private:
  uint32_t start_, leading_, stride_, span_;
};

// Reads `count` rows of A or columns of B from `first` on, as values[k][outer].
template <class Format, unsigned kDepth, unsigned kWidth>
void read_operand(float (&values)[kDepth][kWidth], AsyncAccess& shared, Transit& transit, const Descriptor& descriptor,
                  bool transposed, unsigned first, unsigned count) {
  using Bits = typename Format::Bits;
  constexpr unsigned kInChunk = kChunkBytes / sizeof(Bits);
  Bits bits[kDepth][kWidth], chunk[kInChunk];
  for (unsigned k = 0; k < kDepth; k += transposed ? 1 : kInChunk) {
    for (unsigned outer = 0; outer < count; outer += transposed ? kInChunk : 1) {
      const uint32_t address = transposed ? descriptor.across_depth((first + outer) / kInChunk, k)
                                          : descriptor.along_depth(first + outer, k / kInChunk);
      std::memcpy(transposed ? &bits[k][outer] : chunk, shared.begin_read(transit, address), kChunkBytes);
      for (unsigned element = 0; !transposed && element < kInChunk; ++element)
        bits[k + element][outer] = chunk[element];
    }
  }
  for (unsigned k = 0; k < kDepth; ++k)
    for (unsigned outer = 0; outer < count; ++outer) values[k][outer] = Format::widen(bits[k][outer]);
}

// As for mma: lane 4 * row + quarter has that quarter of a chunk; the registers go down and then along the depth.
template <class Format, unsigned kDepth>
void unpack_fragments(float (&values)[kDepth][kRows], const Warp& warp, const Reg* fragments) {
  using Bits = typename Format::Bits;
  constexpr unsigned kInRegister = sizeof(uint32_t) / sizeof(Bits);
  for (unsigned fragment = 0; fragment < kFragmentsOfA; ++fragment)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      for (unsigned element = 0; element < kInRegister; ++element)
        values[fragment / 2 * kDepth / 2 + lane % 4 * kInRegister + element][fragment % 2 * 8 + lane / 4] =
            Format::widen(warp[fragments[fragment]][lane] >> kBitsOf<Bits> * element);
}

[[noreturn]] void report_register(const Warp& warp, const Step& step, const Step& other, const char* cure) {
  warp.fail(step, 0, Status::LaunchFailed,
            "race in registers: this instruction shares one with " + warp.launch.kernel.describe(other) + "; " + cure);
}

void claim_registers(Warp& warp, const Step& step, const std::vector<Reg>& registers, size_t accumulators) {
  WarpAsynchrony& own = warp.asynchrony;
  if (!own.is_fenced) warp.fail(step, 0, Status::LaunchFailed, "race in registers: no wgmma.fence precedes this");
  for (size_t index = 0; index < registers.size(); ++index) {
    WarpAsynchrony::RegisterUse& use = own.registers[registers[index]];
    if (use.unfenced_write) report_register(warp, step, *use.unfenced_write, "no wgmma.fence lies between them");
    if (use.product && use.is_accumulator != (index < accumulators))
      report_register(warp, step, *use.product, "no wgmma.wait_group has covered that");
    use = {&step, own.product_groups, index < accumulators, nullptr};
  }
  own.product_history = own.product_history * 1000003 + step.origin + 1;
}

template <class Format>
void multiply(Warp& warp, const Step& step, Mask lanes) {
  constexpr unsigned kDepth = kDepthBytes / sizeof(typename Format::Bits);
  require_whole_warp(warp, step, lanes);
  const std::vector<Reg>& registers = warp.launch.kernel.product_registers[step.immediate];
  const bool has_fragments = step.in[kDescriptorA] == kSink;
  const unsigned accumulators = registers.size() - (has_fragments ? kFragmentsOfA : 0), columns = 2 * accumulators;
  claim_registers(warp, step, registers, accumulators);

  warp.launch.ordering.tick();
  AsyncAccess shared(warp, step);
  Transit transit = shared.begin(0, warp.asynchrony.product_groups);
  transit.chunks.reserve((kRows + columns) * kDepthBytes / kChunkBytes);
  float a[kDepth][kRows], b[kDepth][kMostColumns];
  const unsigned quarter = warp.index % kWarpsInGroup;
  if (has_fragments) {
    unpack_fragments<Format>(a, warp, &registers[accumulators]);
  } else {
    read_operand<Format>(a, shared, transit, {warp, step, kDescriptorA}, warp[step.in[kTransposesA]][0],
                         quarter * kRows, kRows);
  }
  const size_t chunks_of_a = transit.chunks.size();
  read_operand<Format>(b, shared, transit, {warp, step, kDescriptorB}, warp[step.in[kTransposesB]][0], 0, columns);
  shared.count(quarter == 0 ? transit.chunks.size() : chunks_of_a);  // the four warps share one reading of B
  warp.asynchrony.products.push_back(std::move(transit));

  // Four accumulators hold 8 columns: even and odd ones of the upper 8 rows, then of the lower.
  using Eight = float __attribute__((vector_size(8 * sizeof(float))));
  const float sign = int32_t(warp[step.in[kScale]][0]);
  const Row& accumulates = warp[step.in[kAccumulates]];
  for (unsigned pair = 0; pair < accumulators; pair += 2) {
    Eight sums[8] = {};
    for (unsigned k = 0; k < kDepth; ++k) {
      Eight right;
      std::memcpy(&right, &b[k][pair / 4 * 8], sizeof right);
      for (unsigned row = 0; row < 8; ++row) sums[row] += a[k][pair % 4 * 4 + row] * right;
    }
    float products[kLanes][2];
    std::memcpy(products, sums, sizeof products);
    for (unsigned parity = 0; parity < 2; ++parity) {
      Row& total = warp[registers[pair + parity]];
      SIM_VECTOR_LOOP
      for (unsigned lane = 0; lane < kLanes; ++lane)
        write_lane(&total, lane,
                   canonical(bit_cast<float>(total[lane] & -accumulates[lane]) + sign * products[lane][parity]));
    }
  }
}

void fence(Warp& warp, const Step& step, Mask lanes) {
  require_whole_warp(warp, step, lanes);
  warp.asynchrony.is_fenced = true;
  for (WarpAsynchrony::RegisterUse& use : warp.asynchrony.registers) use.unfenced_write = nullptr;
}

void commit_group(Warp& warp, const Step& step, Mask lanes) {
  require_whole_warp(warp, step, lanes);
  ++warp.asynchrony.product_groups;
}

// Completes all but the newest `immediate` committed groups.
[[gnu::flatten]] void wait_group(Warp& warp, const Step& step, Mask lanes) {
  require_whole_warp(warp, step, lanes);
  WarpAsynchrony& own = warp.asynchrony;
  auto is_due = [&](uint32_t group) { return own.product_groups - group > step.immediate; };
  for (; !own.products.empty() && is_due(own.products.front().group); own.products.pop_front()) {
    const Transit& product = own.products.front();
    AsyncAccess shared(warp, *product.step);
    for (uint32_t address : product.chunks) shared.finish_read(product, address);
  }
  for (WarpAsynchrony::RegisterUse& use : own.registers)
    if (is_due(use.group)) use.product = nullptr;
}

void run_watched(Warp& warp, const Step& step, Mask lanes) {
  std::vector<WarpAsynchrony::RegisterUse>& uses = warp.asynchrony.registers;
  constexpr const char* kCure = "no wgmma.wait_group has covered that";
  for (Reg reg : step.in)
    if (uses[reg].product && uses[reg].is_accumulator) report_register(warp, step, *uses[reg].product, kCure);
  for (Reg reg : step.out) {
    if (uses[reg].product) report_register(warp, step, *uses[reg].product, kCure);
    uses[reg].unfenced_write = &step;
  }
  const Kernel& kernel = warp.launch.kernel;
  kernel.watched[&step - kernel.steps.data()](warp, step, lanes);
}

// N, from the modifier m64nNkK.
unsigned take_shape(Instruction& in, unsigned depth) {
  for (unsigned columns = 8; columns <= kMostColumns; columns += 8)
    if (in.take(format("m64n%uk%u", columns, depth))) return columns;
  in.reject(format("unsupported form of wgmma: expected a shape from .m64n8k%u to .m64n256k%u", depth, depth));
}

void mma_async(Instruction& in) {
  const Type sums = in.take_type(), type = in.take_type();
  in.require(sums == kF32 && in.take_type() == type && !type.is_pair() && (type.is_half() || type.kind == Type::Tf32));
  const unsigned columns = take_shape(in, kDepthBytes / type.bytes());
  std::vector<Reg> registers;
  for (const Operand& element : in.elements(0, columns / 2)) registers.push_back(in.destination(element, kF32));

  Step::Inputs inputs{};
  const bool has_fragments = in.operand(1).kind == Operand::Vector;
  if (has_fragments) {
    for (const Operand& element : in.elements(1, kFragmentsOfA)) registers.push_back(in.source(element, kB32));
  } else {
    inputs[kDescriptorA] = in.source(1, kB64);
  }
  inputs[kDescriptorB] = in.source(2, kB64);
  inputs[kAccumulates] = in.source(3, kPred);
  const int64_t scale_a = in.literal(4), scale_b = in.literal(5);
  in.require((scale_a == 1 || scale_a == -1) && (scale_b == 1 || scale_b == -1));
  inputs[kScale] = in.constant(scale_a * scale_b);
  auto flag = [&](bool is_given, unsigned operand) {
    in.require(!is_given || in.literal(operand) <= 1);
    return in.constant(is_given && in.literal(operand));
  };
  inputs[kTransposesA] = flag(type.is_half() && !has_fragments, 6);
  inputs[kTransposesB] = flag(type.is_half(), has_fragments ? 6 : 7);

  const Handler run = type.kind == Type::Tf32   ? vectorized<multiply<Tf32>>()
                      : type.kind == Type::Half ? vectorized<multiply<F16>>()
                                                : vectorized<multiply<Bf16>>();
  std::vector<std::vector<Reg>>& lists = in.assembler.kernel.product_registers;
  emit_for_whole_warp(in, run, {}, inputs).immediate = lists.size();
  lists.push_back(std::move(registers));
}

void wgmma(Instruction& in) {
  in.require_architecture(90, true);
  const std::string_view what = in.expect_any({"mma_async", "fence", "commit_group", "wait_group"});
  if (what == "mma_async") mma_async(in);
  if (what == "fence") emit_for_whole_warp(in, fence, {}, {});
  if (what == "commit_group") emit_for_whole_warp(in, commit_group, {}, {});
  if (what == "wait_group") emit_for_whole_warp(in, wait_group, {}, {}).immediate = in.literal(0);
}

// The simulator's registers are unlimited, so the counts are only checked, when the block ends.
void setmaxnreg(Instruction& in) {
  in.require_architecture(90, true);
  in.expect_any({"inc", "dec"});
  in.expect("u32");
  const uint64_t count = in.literal(0);
  in.require(count >= 24 && count <= 256 && count % 8 == 0);
  const Handler run = [](Warp& warp, const Step& step, Mask lanes) {
    require_whole_warp(warp, step, lanes);
    warp.asynchrony.register_limit = step.immediate;
  };
  emit_for_whole_warp(in, run, {}, {}).immediate = count;
}

}  // namespace

void watch_product_registers(Kernel& kernel) {
  if (kernel.product_registers.empty()) return;
  std::vector<bool> is_watched(kernel.rows);
  for (const std::vector<Reg>& registers : kernel.product_registers)
    for (Reg reg : registers) is_watched[reg] = reg != kSink;
  auto touches = [&](const auto& rows) {
    return std::any_of(rows.begin(), rows.end(), [&](Reg reg) { return is_watched[reg]; });
  };
  for (Step& step : kernel.steps) {
    kernel.watched.push_back(step.run);
    if (touches(step.in) || touches(step.out)) step.run = run_watched;
  }
}

Opcodes warpgroup_opcodes() { return {{"wgmma", wgmma}, {"setmaxnreg", setmaxnreg}}; }

}  // namespace sim
