// Floating-point arithmetic. Each operation is written once, and runs in f64, in f32 with or without .ftz, and, by
// way of f32, in the half formats.
#include "lanewise.h"
#include "precision.h"

namespace sim {
namespace {

// Which formats an operation has.
enum Formats : unsigned { kHalves = 1, kSingle = 2, kDouble = 4, kAllFormats = kHalves | kSingle | kDouble };

template <class T, size_t>
using Repeat = T;

// An operation, given as a generic lambda, as a function of so many floats or doubles.
template <class Operation, class T, bool kFtz, class Indices>
struct Typed;

template <class Operation, class T, bool kFtz, size_t... kIndex>
struct Typed<Operation, T, kFtz, std::index_sequence<kIndex...>> {
  T operator()(Repeat<T, kIndex>... arguments) const {
    const Operation operation = stateless<Operation>();
    if constexpr (std::is_same_v<T, double>)
      return operation(arguments...);
    else if constexpr (kFtz)
      return flush(canonical(operation(flush(arguments)...)));
    else
      return canonical(operation(arguments...));
  }
};

// The handlers of one operation; null where it lacks the format.
struct Handlers {
  unsigned arity;
  Handler for_halves, for_single, for_single_ftz, for_double;
};

template <unsigned kArity, unsigned kFormats, class Operation>
Handlers handlers(Operation) {
  using Indices = std::make_index_sequence<kArity>;
  Handlers result{kArity, nullptr, nullptr, nullptr, nullptr};
  if constexpr ((kFormats & (kHalves | kSingle)) != 0) {
    const Handler plain = lanewise<Typed<Operation, float, false, Indices>>();
    result.for_halves = kFormats & kHalves ? plain : nullptr;
    result.for_single = plain;
  }
  if constexpr ((kFormats & kSingle) != 0) result.for_single_ftz = lanewise<Typed<Operation, float, true, Indices>>();
  if constexpr ((kFormats & kDouble) != 0) result.for_double = lanewise<Typed<Operation, double, false, Indices>>();
  return result;
}

// A float has over twice the precision of a half, so rounding to it first never changes a sum or a product.
void emit_for_halves(Instruction& in, Type type, const Handlers& operation) {
  in.require(operation.for_halves);
  const bool ftz = in.take("ftz");
  const Clamp clamp(in);
  Reg results[2];
  for (unsigned element = 0; element <= unsigned{type.is_pair()}; ++element) {
    Step::Inputs sources{};
    for (unsigned index = 0; index < operation.arity; ++index)
      sources[index] = widen(in, in.source(index + 1, type), type, element, ftz);
    const Reg wide = in.temporary();
    in.emit(operation.for_halves, {wide}, sources);
    results[element] = narrow(in, clamp(wide), type, Rounding::NearestEven, ftz);
  }
  if (!type.is_pair()) return in.move(in.destination(0, type), results[0], type);
  pack_halves(in, in.destination(0, type), results[0], results[1]);
}

void emit(Instruction& in, const Handlers& operation, Rounding rounding = Rounding::NearestEven) {
  const Type type = in.take_type();
  if (type.is_half() && rounding == Rounding::NearestEven) return emit_for_halves(in, type, operation);
  in.require(type == kF32 || (type == kF64 && operation.for_double));
  const Handler run = type == kF64     ? operation.for_double
                      : in.take("ftz") ? operation.for_single_ftz
                                       : operation.for_single;
  in.require(run);
  Step::Inputs sources{};
  for (unsigned index = 0; index < operation.arity; ++index) sources[index] = in.source(index + 1, type);
  const Reg result = in.destination(0, type);
  {
    RoundingScope scope(in, rounding);
    in.emit(run, {result}, sources);
  }
  if (type == kF32 && in.take("sat")) assign(in, result, [](float x) { return saturate(x); }, result);
}

void emit_rounded(Instruction& in, const Handlers& operation) {
  emit(in, operation, take_rounding(in).value_or(Rounding::NearestEven));
}

// The host's library stands in for the special-function unit, and is well within its stated error.
template <unsigned kFormats, class Operation>
void approximate(Instruction& in, Operation operation) {
  in.expect("approx");
  emit(in, handlers<1, kFormats>(operation));
}

void add(Instruction& in) {
  emit_rounded(in, handlers<2, kAllFormats>([](auto a, auto b) { return a + b; }));
}

void sub(Instruction& in) {
  emit_rounded(in, handlers<2, kAllFormats>([](auto a, auto b) { return a - b; }));
}

void mul(Instruction& in) {
  emit_rounded(in, handlers<2, kAllFormats>([](auto a, auto b) { return a * b; }));
}

void neg(Instruction& in) {
  emit(in, handlers<1, kAllFormats>([](auto a) { return -a; }));
}

void abs(Instruction& in) {
  emit(in, handlers<1, kAllFormats>([](auto a) { return std::abs(a); }));
}

void ex2(Instruction& in) {
  approximate<kHalves | kSingle>(in, [](float a) { return std::exp2(a); });
}

void tanh(Instruction& in) {
  approximate<kHalves | kSingle>(in, [](float a) { return std::tanh(a); });
}

void lg2(Instruction& in) {
  approximate<kSingle>(in, [](float a) { return std::log2(a); });
}

void sin(Instruction& in) {
  approximate<kSingle>(in, [](float a) { return std::sin(a); });
}

void cos(Instruction& in) {
  approximate<kSingle>(in, [](float a) { return std::cos(a); });
}

// The product of two halves is exact in a double; the error of adding to it is found as in Knuth's two-sum.
float fma_of_halves(float a, float b, float c) {
  const double product = double{a} * b, sum = product + c, c_taken = sum - product;
  return round_to_odd(sum, (product - (sum - c_taken)) + (c - c_taken));
}

void fma(Instruction& in) {
  Handlers operation = handlers<3, kSingle | kDouble>([](auto a, auto b, auto c) { return std::fma(a, b, c); });
  operation.for_halves =
      handlers<3, kHalves>([](float a, float b, float c) { return fma_of_halves(a, b, c); }).for_halves;
  emit_rounded(in, operation);
}

void div(Instruction& in) {
  // div.approx multiplies by a reciprocal, which underflows to zero for a divisor above 2^126.
  if (in.take("approx")) return emit(in, handlers<2, kSingle>([](float a, float b) { return a * flush(1 / b); }));
  in.take("full");
  emit_rounded(in, handlers<2, kSingle | kDouble>([](auto a, auto b) { return a / b; }));
}

// The .approx.ftz.f64 forms read and write only the upper half of a double.
template <class Operation>
bool take_coarse_double(Instruction& in, Operation) {
  if (!in.has("f64") || !in.has("approx") || !in.take("ftz")) return false;
  in.expect("f64");
  in.expect("approx");
  compute(in, [](double a) {
    auto coarse = [](double x) {
      const uint64_t upper = bit_cast<uint64_t>(x) >> 32;
      return bit_cast<double>((x != x                               ? kCanonicalNan
                               : std::fpclassify(x) == FP_SUBNORMAL ? upper & kSign
                                                                    : upper)
                              << 32);
    };
    return coarse(stateless<Operation>()(coarse(a)));
  });
  return true;
}

void rcp(Instruction& in) {
  auto reciprocal = [](auto a) { return 1 / a; };
  if (take_coarse_double(in, reciprocal)) return;
  in.take("approx");
  emit_rounded(in, handlers<1, kSingle | kDouble>(reciprocal));
}

void sqrt(Instruction& in) {
  in.take("approx");
  emit_rounded(in, handlers<1, kSingle | kDouble>([](auto a) { return std::sqrt(a); }));
}

void rsqrt(Instruction& in) {
  auto reciprocal_root = [](auto a) -> decltype(a) { return 1 / std::sqrt(double{a}); };
  if (!take_coarse_double(in, reciprocal_root)) approximate<kSingle | kDouble>(in, reciprocal_root);
}

// A NaN loses to a number, unless .NaN says otherwise, and -0 is below +0.
template <bool kLarger, class T>
T extreme_of(T a, T b) {
  const bool a_is_larger = (a > b) | ((a == b) & (std::copysign(T{1}, a) > 0));
  return (b != b) | ((a == a) & (a_is_larger == kLarger)) ? a : b;
}

template <bool kLarger>
void extreme(Instruction& in) {
  if (!in.take("NaN"))
    return emit(in, handlers<2, kAllFormats>([](auto a, auto b) { return extreme_of<kLarger>(a, b); }));
  emit(in, handlers<2, kHalves | kSingle>(
               [](float a, float b) { return a != a || b != b ? NAN : extreme_of<kLarger>(a, b); }));
}

void copysign(Instruction& in) {
  with_type<float, double>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T sign, T magnitude) { return std::copysign(magnitude, sign); });
  });
}

void testp(Instruction& in) {
  constexpr uint32_t kZero = 1, kSubnormal = 2, kNormal = 4, kInfinite = 8, kNan = 16;
  const std::string_view test = in.expect_any({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const uint32_t accepted = test == "finite"       ? kZero | kSubnormal | kNormal
                            : test == "infinite"   ? kInfinite
                            : test == "number"     ? ~kNan
                            : test == "notanumber" ? kNan
                            : test == "normal"     ? kZero | kNormal
                                                   : kSubnormal;
  const Type type = in.take_type();
  with_type<float, double>(in, type, [&](auto zero) {
    assign(
        in, in.destination(0, kPred),
        [](decltype(zero) a, uint32_t classes) -> bool {
          return classes & __builtin_fpclassify(kNan, kInfinite, kNormal, kSubnormal, kZero, a);
        },
        in.source(1, type), in.constant(accepted));
  });
}

}  // namespace

Opcodes float_opcodes() {
  return {
      {"add", add},           {"sub", sub},     {"mul", mul},
      {"fma", fma},           {"mad", fma},     {"div", div},
      {"neg", neg},           {"abs", abs},     {"min", extreme<false>},
      {"max", extreme<true>}, {"rcp", rcp},     {"sqrt", sqrt},
      {"rsqrt", rsqrt},       {"ex2", ex2},     {"lg2", lg2},
      {"sin", sin},           {"cos", cos},     {"tanh", tanh},
      {"copysign", copysign}, {"testp", testp},
  };
}

}  // namespace sim
