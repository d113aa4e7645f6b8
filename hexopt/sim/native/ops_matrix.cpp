// ldmatrix, stmatrix and mma: a whole warp holds a tile, in fragments.
//
// Every fragment register is an 8-row matrix. Lane 4 * row + quarter holds that quarter of that row.
#include "access.h"
#include "addressing.h"
#include "floats.h"
#include "lanewise.h"

namespace sim {
namespace {

constexpr unsigned kRows = 8, kQuarters = 4;

// Lane 8 * m + r gives the address of row r of matrix m.
template <unsigned kMatrices, bool kTransposed>
[[gnu::flatten]] void load_matrices(Warp& warp, const Step& step, Mask lanes) {
  constexpr unsigned kRowBytes = kQuarters * sizeof(uint32_t);
  require_whole_warp(warp, step, lanes);
  const Addresses addresses = addresses_in(warp[step.in[1]], warp[step.in[2]], step.immediate);
  SharedAccess shared(warp, step);
  for (unsigned matrix = 0; matrix < kMatrices; ++matrix) {
    uint16_t elements[kRows][kRows];
    for (unsigned row = 0, lane = matrix * kRows; row < kRows; ++row, ++lane) {
      if (step.space == Space::Generic && space_at(addresses[lane]) != Space::Shared)
        warp.fail(step, lane, Status::IllegalAddress, "ldmatrix of an address outside shared memory");
      shared.check_alignment(lane, addresses[lane], kRowBytes);
      std::memcpy(elements[row], shared.read(lane, addresses[lane], kRowBytes), kRowBytes);
    }
    for (unsigned row = 0; kTransposed && row < kRows; ++row)
      for (unsigned column = 0; column < row; ++column) std::swap(elements[row][column], elements[column][row]);
    std::memcpy(warp[step.out[matrix]].data(), elements, sizeof elements);
  }
  count_wavefronts(warp.launch.gpu.counters, addresses, first_lanes(kMatrices * kRows), kRowBytes, false);
}

template <bool kTransposed>
Handler matrix_loader(unsigned matrices) {
  return matrices == 4   ? load_matrices<4, kTransposed>
         : matrices == 2 ? load_matrices<2, kTransposed>
                         : load_matrices<1, kTransposed>;
}

void ldmatrix(Instruction& in) {
  in.expect("m8n8");
  in.expect("b16");
  const unsigned matrices = in.expect_any({"x1", "x2", "x4"})[1] - '0';
  const Location location = locate(in, 1, in.take_space());
  in.require(location.space == Space::Shared || location.space == Space::Generic);
  Step::Outputs fragments{};
  const std::vector<Operand> elements = in.elements(0, matrices);
  for (unsigned index = 0; index < matrices; ++index) fragments[index] = in.destination(elements[index], kB32);
  const Handler run = in.take("trans") ? matrix_loader<true>(matrices) : matrix_loader<false>(matrices);
  Step& step = emit_for_whole_warp(in, run, fragments, {kSink, location.low, location.high});
  step.space = location.space;
  step.immediate = location.displacement;
}

// The reverse of load_matrices. The fragments are the inputs from kStored on, up to the first that is missing.
constexpr unsigned kStored = 3;

template <bool kTransposed>
void store_matrices(Warp& warp, const Step& step, Mask lanes) {
  constexpr unsigned kRowBytes = kQuarters * sizeof(uint32_t);
  require_whole_warp(warp, step, lanes);
  const Addresses addresses = addresses_in(warp[step.in[1]], warp[step.in[2]], step.immediate);
  SharedAccess shared(warp, step);
  unsigned lane = 0;
  for (const Reg* fragment = &step.in[kStored]; *fragment != kSink; ++fragment) {
    uint16_t elements[kRows][kRows];
    std::memcpy(elements, warp[*fragment].data(), sizeof elements);
    for (unsigned row = 0; kTransposed && row < kRows; ++row)
      for (unsigned column = 0; column < row; ++column) std::swap(elements[row][column], elements[column][row]);
    for (unsigned row = 0; row < kRows; ++row, ++lane) {
      if (step.space == Space::Generic && space_at(addresses[lane]) != Space::Shared)
        warp.fail(step, lane, Status::IllegalAddress, "stmatrix to an address outside shared memory");
      shared.check_alignment(lane, addresses[lane], kRowBytes);
      shared.write(lane, addresses[lane], elements[row], kRowBytes);
    }
  }
  shared.count_store(addresses, first_lanes(lane), kRowBytes);
}

void stmatrix(Instruction& in) {
  in.require_architecture(90);
  in.expect("m8n8");
  in.expect("b16");
  const unsigned matrices = in.expect_any({"x1", "x2", "x4"})[1] - '0';
  const Location location = locate(in, 0, in.take_space());
  in.require(location.space == Space::Shared || location.space == Space::Generic);
  Step::Inputs inputs{kSink, location.low, location.high};
  unsigned next = kStored;
  for (const Operand& element : in.elements(1, matrices)) inputs[next++] = in.source(element, kB32);
  Step& step = emit_for_whole_warp(in, in.take("trans") ? store_matrices<true> : store_matrices<false>, {}, inputs);
  step.space = location.space;
  step.immediate = location.displacement;
}

// The operand formats of mma: how many elements a register holds, and how to read one.
struct Tf32 {
  static constexpr unsigned kPerRegister = 1;
  static float get(uint32_t word, unsigned) { return bit_cast<float>(word & kTf32Mask); }
};
struct F16 {
  static constexpr unsigned kPerRegister = 2;
  static float get(uint32_t word, unsigned element) { return from_half(word >> 16 * element); }
};
struct Bf16 {
  static constexpr unsigned kPerRegister = 2;
  static float get(uint32_t word, unsigned element) { return from_bfloat(word >> 16 * element); }
};
// Sums of 32 products of bytes are exact in a float too.
template <class Byte>
struct Int8 {
  static constexpr unsigned kPerRegister = 4;
  static float get(uint32_t word, unsigned element) { return Byte(word >> 8 * element); }
};

// Where an mma step keeps its fragments: up to four of A, two of B and four of C.
constexpr unsigned kA = 1, kB = 5, kC = 7, kAccumulators = 4;

// One row of the 16 x 8 result: its even columns, then its odd ones, as two accumulator registers hold them.
using ResultRow = float __attribute__((vector_size(kRows * sizeof(float))));

// Adds one block of K: registers `upper` and `lower` of A, which hold rows 0 to 7 and 8 to 15, times register `b`.
// A row of B's fragment is a column of B. Each product is exact, so only the additions round.
template <class A, class B>
void accumulate(ResultRow (&sums)[2][kRows], const Row& upper, const Row& lower, const Row& b) {
  for (unsigned element = 0; element < A::kPerRegister; ++element) {
    Lanes<float> left[2], right;
    SIM_VECTOR_LOOP
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      left[0][lane] = A::get(upper[lane], element);
      left[1][lane] = A::get(lower[lane], element);
      right[lane] = B::get(b[lane], element);
    }
    // Lane 4 * n + k holds B[k][n]. These are its four rows, in the order of a ResultRow.
    const ResultRow b_rows[kQuarters] = {
        {right[0], right[8], right[16], right[24], right[4], right[12], right[20], right[28]},
        {right[1], right[9], right[17], right[25], right[5], right[13], right[21], right[29]},
        {right[2], right[10], right[18], right[26], right[6], right[14], right[22], right[30]},
        {right[3], right[11], right[19], right[27], right[7], right[15], right[23], right[31]},
    };
    for (unsigned half = 0; half < 2; ++half) {
      for (unsigned row = 0; row < kRows; ++row) {
        const float* a = &left[half][row * kQuarters];
        sums[half][row] += (a[0] * b_rows[0] + a[1] * b_rows[1]) + (a[2] * b_rows[2] + a[3] * b_rows[3]);
      }
    }
  }
}

// D = A * B + C, as floats. `immediate` is the number of registers in B.
template <class A, class B>
void multiply_tiles(Warp& warp, const Step& step, Mask lanes) {
  require_whole_warp(warp, step, lanes);
  ResultRow sums[2][kRows] = {};
  for (unsigned block = 0; block < step.immediate; ++block)
    accumulate<A, B>(sums, warp[step.in[kA + 2 * block]], warp[step.in[kA + 2 * block + 1]], warp[step.in[kB + block]]);
  // D may name the registers of C in another order.
  Row results[kAccumulators];
  for (unsigned fragment = 0; fragment < kAccumulators; ++fragment) {
    const Row& c = warp[step.in[kC + fragment]];
    Lanes<float> products;
    for (unsigned row = 0; row < kRows; ++row) {
      const float* quarters = reinterpret_cast<const float*>(&sums[fragment / 2][row]);
      std::memcpy(&products[row * kQuarters], &quarters[fragment % 2 * kQuarters], kQuarters * sizeof(float));
    }
    SIM_VECTOR_LOOP
    for (unsigned lane = 0; lane < kLanes; ++lane)
      write_lane(&results[fragment], lane, canonical(read_lane<float>(&c, lane) + products[lane]));
  }
  for (unsigned fragment = 0; fragment < kAccumulators; ++fragment) warp[step.out[fragment]] = results[fragment];
}

Handler tile_multiplier(Instruction& in, Type a, Type b) {
  Handler run = nullptr;
  if (a.is_integer()) {
    with_type<int8_t, uint8_t>(in, a, [&](auto left) {
      with_type<int8_t, uint8_t>(
          in, b, [&](auto right) { run = vectorized<multiply_tiles<Int8<decltype(left)>, Int8<decltype(right)>>>(); });
    });
  } else if (a == b && !a.is_pair()) {
    if (a.kind == Type::Tf32) run = vectorized<multiply_tiles<Tf32, Tf32>>();
    if (a.kind == Type::Half) run = vectorized<multiply_tiles<F16, F16>>();
    if (a.kind == Type::BFloat) run = vectorized<multiply_tiles<Bf16, Bf16>>();
  }
  in.require(run);
  return run;
}

void mma(Instruction& in) {
  constexpr unsigned kBitsPerBlock = kQuarters * 32;
  in.expect("row");
  in.expect("col");
  const std::string_view shape = in.expect_any({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  const Type d_type = in.take_type(), a_type = in.take_type(), b_type = in.take_type(), c_type = in.take_type();
  const bool integers = a_type.is_integer();
  in.require(d_type == c_type && d_type == (integers ? kS32 : kF32));
  const unsigned blocks = std::stoi(std::string(shape.substr(shape.find('k') + 1))) * a_type.bits / kBitsPerBlock;
  in.require(blocks == 1 || blocks == 2);

  Step::Inputs inputs{};
  auto take_fragments = [&](unsigned operand, unsigned count, unsigned first, Type type) {
    for (const Operand& element : in.elements(operand, count)) inputs[first++] = in.source(element, type);
  };
  take_fragments(1, 2 * blocks, kA, kB32);
  take_fragments(2, blocks, kB, kB32);
  take_fragments(3, kAccumulators, kC, c_type);
  Step::Outputs results{};
  const std::vector<Operand> elements = in.elements(0, kAccumulators);
  for (unsigned index = 0; index < kAccumulators; ++index) results[index] = in.destination(elements[index], d_type);
  const Handler run = tile_multiplier(in, a_type, b_type);
  if (!integers) return void(emit_for_whole_warp(in, run, results, inputs).immediate = blocks);

  // An integer accumulator does not fit a float, so it is added afterwards.
  Step::Inputs without_c = inputs;
  Step::Outputs sums;
  for (unsigned index = 0; index < kAccumulators; ++index) {
    without_c[kC + index] = in.constant(0);
    sums[index] = in.temporary();
  }
  emit_for_whole_warp(in, run, sums, without_c).immediate = blocks;
  const Reg saturates = in.constant(in.take("satfinite"));
  for (unsigned index = 0; index < kAccumulators; ++index)
    assign(
        in, sums[index],
        [](float product, int32_t c, bool saturate) -> int32_t {
          const int64_t sum = int64_t{c} + int32_t(product);
          return saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
        },
        sums[index], inputs[kC + index], saturates);
  for (unsigned index = 0; index < kAccumulators; ++index) in.move(results[index], sums[index], d_type);
}

}  // namespace

void require_whole_warp(Warp& warp, const Step& step, Mask lanes) {
  if (lanes != kAllLanes)
    warp.fail(step, lowest(lanes), Status::LaunchFailed,
              format("member mask not met: the instruction needs all 32 lanes, but only 0x%08x execute it", lanes));
}

Step& emit_for_whole_warp(Instruction& in, Handler run, Step::Outputs out, Step::Inputs inputs) {
  in.expect("sync");
  in.expect("aligned");
  inputs[0] = in.constant(kAllLanes);
  Step& step = in.emit(run, out, inputs);
  step.flow = Flow::Collective;
  return step;
}

Opcodes matrix_opcodes() { return {{"ldmatrix", ldmatrix}, {"stmatrix", stmatrix}, {"mma", mma}}; }

}  // namespace sim
