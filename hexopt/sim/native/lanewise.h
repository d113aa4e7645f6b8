// Makes a step out of a function on scalars. The function's signature gives the types of the operands, and it runs
// for all 32 lanes whatever the mask, so it must be defined for every value.
#pragma once

#include <type_traits>
#include <utility>

#include "instruction.h"
#include "warp.h"

namespace sim {

template <class T>
constexpr unsigned kBitsOf = 8 * sizeof(T);

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, bool>       ? kPred
                         : std::is_floating_point_v<T> ? Type{Type::Float, kBitsOf<T>}
                         : std::is_signed_v<T>         ? Type{Type::Signed, kBitsOf<T>}
                                                       : Type{Type::Unsigned, kBitsOf<T>};

template <class T>
T read_lane(const Row* rows, unsigned lane) {
  if constexpr (sizeof(T) == 8)
    return bit_cast<T>(uint64_t{rows[1][lane]} << 32 | rows[0][lane]);
  else if constexpr (std::is_same_v<T, float>)
    return bit_cast<float>(rows[0][lane]);
  else
    return static_cast<T>(rows[0][lane]);
}

// A narrow value is extended to 32 bits as its type says.
template <class T>
void write_lane(Row* rows, unsigned lane, T value) {
  if constexpr (sizeof(T) == 8) {
    rows[0][lane] = bit_cast<uint64_t>(value);
    rows[1][lane] = bit_cast<uint64_t>(value) >> 32;
  } else if constexpr (std::is_same_v<T, float>) {
    rows[0][lane] = bit_cast<uint32_t>(value);
  } else {
    rows[0][lane] = value;
  }
}

#if defined(__x86_64__)
template <Handler kRun>
[[gnu::target("avx2,fma,bmi,bmi2"), gnu::flatten]] void run_with_avx2(Warp& warp, const Step& step, Mask lanes) {
  kRun(warp, step, lanes);
}
#endif

// A handler compiled for the widest vectors that this host has. Its results are the same on all of them.
template <Handler kRun>
Handler vectorized() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
    return run_with_avx2<kRun>;
#endif
  return kRun;
}

// C++17 cannot construct a lambda from its type, but one that captures nothing has no state to construct.
template <class Function>
Function stateless() {
  static_assert(std::is_empty_v<Function>, "a step cannot capture anything");
  return bit_cast<Function>(char{});
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  using Indices = std::index_sequence_for<Arguments...>;
  static constexpr Type kResult = kTypeOf<Result>;
  static constexpr std::array<Type, sizeof...(Arguments)> kArguments{kTypeOf<Arguments>...};

  template <size_t... kIndex>
  static void evaluate(Row* out, Warp& warp, const Step& step, std::index_sequence<kIndex...>) {
    const Function function = stateless<Function>();
    const Row* in[] = {&warp[step.in[kIndex]]...};
    // The result may be one of the arguments, but only ever in the same lane.
    SIM_VECTOR_LOOP
    for (unsigned lane = 0; lane < kLanes; ++lane)
      write_lane<Result>(out, lane, function(read_lane<Arguments>(in[kIndex], lane)...));
  }

  static void run(Warp& warp, const Step& step, Mask lanes) {
    Row masked[2];
    const bool whole = lanes == warp.alive();
    evaluate(whole ? &warp[step.out[0]] : masked, warp, step, Indices{});
    if (whole) return;
    warp.write(step.out[0], masked[0], lanes);
    if (sizeof(Result) == 8) warp.write(step.out[0] + 1, masked[1], lanes);
  }
};

template <class Function>
Handler lanewise() {
  return vectorized<Lanewise<Function>::run>();
}

// Emits `to = function(arguments...)`.
template <class Function, class... Regs>
void assign(Instruction& in, Reg to, Function, Regs... arguments) {
  static_assert(sizeof...(Regs) == Lanewise<Function>::kArguments.size());
  in.emit(lanewise<Function>(), {to}, {arguments...});
}

// The same into a temporary.
template <class Function, class... Regs>
Reg derive(Instruction& in, Function function, Regs... arguments) {
  Reg result = in.temporary();
  assign(in, result, function, arguments...);
  return result;
}

// The whole of an instruction of the form `op d, a, b, ...`.
template <class Function>
void compute(Instruction& in, Function) {
  using Operation = Lanewise<Function>;
  Step::Inputs sources{};
  for (unsigned index = 0; index < Operation::kArguments.size(); ++index)
    sources[index] = in.source(index + 1, Operation::kArguments[index]);
  in.emit(lanewise<Function>(), {in.destination(0, Operation::kResult)}, sources);
}

// Calls `decode` with a value of whichever of the C++ types stands for `type`. Untyped bits count as unsigned.
template <class... Candidates, class Decode>
void with_type(Instruction& in, Type type, Decode decode) {
  if (type.kind == Type::Bits) type.kind = Type::Unsigned;
  in.require(((type == kTypeOf<Candidates> && (decode(Candidates{}), true)) || ...));
}

template <class Decode>
void with_integer(Instruction& in, Type type, Decode decode) {
  with_type<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(in, type, decode);
}

// For the operations in which the sign makes no difference.
template <class Decode>
void with_bits(Instruction& in, Type type, Decode decode) {
  in.require(type.is_integer());
  with_type<uint16_t, uint32_t, uint64_t>(in, {Type::Bits, type.bits}, decode);
}

}  // namespace sim
