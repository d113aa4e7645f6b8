// Comparison and selection.
#include "lanewise.h"
#include "precision.h"

namespace sim {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint32_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

uint32_t take_comparison(Instruction& in, Type type) {
  using Entry = std::pair<std::string_view, uint32_t>;
  constexpr Entry kOrdered[] = {{"eq", kEqual},         {"ne", kLess | kGreater}, {"lt", kLess},
                                {"le", kLess | kEqual}, {"gt", kGreater},         {"ge", kGreater | kEqual}};
  constexpr Entry kUnsigned[] = {{"lo", kLess}, {"ls", kLess | kEqual}, {"hi", kGreater}, {"hs", kGreater | kEqual}};
  for (auto [name, outcomes] : kOrdered) {
    if (in.take(name)) return outcomes;
    if (!type.is_integer() && in.take(std::string(name) + "u")) return outcomes | kUnordered;
  }
  for (auto [name, outcomes] : kUnsigned)
    if (type.kind == Type::Unsigned && in.take(name)) return outcomes;
  if (!type.is_integer() && in.take("num")) return kLess | kEqual | kGreater;
  if (!type.is_integer() && in.take("nan")) return kUnordered;
  in.reject("missing or unknown comparison");
}

// What setp and set have in common: the comparison, its .ftz, and the predicate that it may be combined with.
class Comparison {
 public:
  Comparison(Instruction& in, Type type)
      : in_(in),
        type_(type),
        outcomes_(take_comparison(in, type)),
        ftz_((type == kF32 || type.kind == Type::Half) && in.take("ftz")),
        combiner_(in.take_any({"and", "or", "xor"})) {}

  bool is_combined() const { return !combiner_.empty(); }

  void compare(Reg result, unsigned element) const {
    auto operand = [&](unsigned index) {
      Reg reg = in_.source(index, type_);
      return type_.is_half() ? widen(in_, reg, type_, element, ftz_) : ftz_ ? flushed(in_, reg) : reg;
    };
    const Reg a = operand(1), b = operand(2);
    with_type<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, float, double>(
        in_, type_.is_half() ? kF32 : type_, [&](auto zero) {
          using T = decltype(zero);
          assign(
              in_, result,
              [](T a, T b, uint32_t outcomes) -> uint32_t {
                uint32_t outcome = (a < b ? kLess : 0u) | (a == b ? kEqual : 0u) | (a > b ? kGreater : 0u);
                return (outcomes & (outcome ? outcome : kUnordered)) != 0;
              },
              a, b, in_.constant(outcomes_));
        });
  }

  Reg compared(unsigned element) const {
    const Reg result = in_.temporary();
    compare(result, element);
    return result;
  }

  Reg combined(Reg truth) const {
    if (!is_combined()) return truth;
    const Reg other = in_.source(3, kPred);
    if (combiner_ == "and") return derive(in_, [](uint32_t a, uint32_t b) { return a & b; }, truth, other);
    if (combiner_ == "or") return derive(in_, [](uint32_t a, uint32_t b) { return a | b; }, truth, other);
    return derive(in_, [](uint32_t a, uint32_t b) { return a ^ b; }, truth, other);
  }

 private:
  Instruction& in_;
  const Type type_;
  const uint32_t outcomes_;
  const bool ftz_;
  const std::string_view combiner_;
};

void select(Instruction& in, Reg to, Reg if_true, Reg if_false, Reg condition, Type type) {
  for (Reg row = 0; row * 32 < type.bits; ++row)
    assign(
        in, to + row, [](uint32_t a, uint32_t b, uint32_t c) { return c ? a : b; }, if_true + row, if_false + row,
        condition);
}

// The second predicate of `p|q` is the complement, or for a pair of halves the upper one's result.
void setp(Instruction& in) {
  const Type type = in.take_type();
  const Comparison comparison(in, type);
  const auto [p, q] = in.destination_and_predicate(kPred);
  if (q == kSink && !comparison.is_combined()) return comparison.compare(p, 0);
  const Reg first = comparison.compared(0);
  const Reg second = type.is_pair() ? comparison.compared(1) : derive(in, [](uint32_t a) { return a ^ 1; }, first);
  const Reg p_value = comparison.combined(first), q_value = comparison.combined(second);
  in.move(p, p_value, kPred);
  in.move(q, q_value, kPred);
}

// True is 1.0 in a floating-point result and all ones in an integer.
void set(Instruction& in) {
  constexpr uint32_t kHalfOne = 0x3c00;
  const uint32_t float_one = bit_cast<uint32_t>(1.0f);
  const Type result_type = in.take_type(), type = in.take_type();
  in.require(result_type.bits == 32 || (result_type.bits == 16 && !type.is_pair()));
  in.require(!result_type.is_pair() || result_type == type);
  const Comparison comparison(in, type);
  const Reg truth = in.constant(result_type.kind == Type::Half     ? kHalfOne
                                : result_type.kind == Type::BFloat ? float_one >> 16
                                : result_type == kF32              ? float_one
                                                                   : ~0u);
  const Reg result = in.destination(0, result_type);
  Reg halves[] = {type.is_pair() ? in.temporary() : result, in.temporary()};
  for (unsigned element = 0; element <= unsigned{type.is_pair()}; ++element)
    select(in, halves[element], truth, in.constant(0), comparison.combined(comparison.compared(element)), kB32);
  if (type.is_pair()) pack_halves(in, result, halves[0], halves[1]);
}

void selp(Instruction& in) {
  const Type type = in.take_type();
  select(in, in.destination(0, type), in.source(1, type), in.source(2, type), in.source(3, kPred), type);
}

void slct(Instruction& in) {
  const Type type = in.take_type(), tested_type = in.take_type();
  Reg tested = in.source(3, tested_type);
  if (tested_type == kF32 && in.take("ftz")) tested = flushed(in, tested);
  with_type<int32_t, float>(in, tested_type, [&](auto zero) {
    select(in, in.destination(0, type), in.source(1, type), in.source(2, type),
           derive(in, [](decltype(zero) c) { return c >= 0; }, tested), type);
  });
}

}  // namespace

Opcodes compare_opcodes() { return {{"setp", setp}, {"set", set}, {"selp", selp}, {"slct", slct}}; }

}  // namespace sim
