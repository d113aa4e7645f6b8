// Integer arithmetic.
#include <algorithm>

#include "assembler.h"
#include "lanewise.h"

namespace sim {
namespace {

template <class T>
struct Doubled;
template <>
struct Doubled<int16_t> {
  using type = int32_t;
};
template <>
struct Doubled<uint16_t> {
  using type = uint32_t;
};
template <>
struct Doubled<int32_t> {
  using type = int64_t;
};
template <>
struct Doubled<uint32_t> {
  using type = uint64_t;
};
template <>
struct Doubled<int64_t> {
  using type = __int128;
};
template <>
struct Doubled<uint64_t> {
  using type = unsigned __int128;
};
template <class T>
using Wide = typename Doubled<T>::type;

template <class T>
T wrapping_negate(T a) {
  return -std::make_unsigned_t<T>(a);
}

int32_t saturate(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }

// d = a + b or a - b, with the carry flag read if `chained` and written under .cc. A borrow sets the flag.
void add_with_carry(Instruction& in, Type type, Reg a, Reg b, bool subtract, bool chained) {
  const Reg carry = chained ? in.assembler.carry_flag() : in.constant(0);
  with_bits(in, type, [&](auto zero) {
    using T = decltype(zero);
    Reg sum = subtract ? derive(
                             in, [](T a, T b, uint32_t c) -> T { return a - b - c; }, a, b, carry)
                       : derive(in, [](T a, T b, uint32_t c) -> T { return a + b + c; }, a, b, carry);
    // The sum has wrapped if it passed `a` going the other way.
    if (in.take("cc"))
      assign(
          in, in.assembler.carry_flag(),
          [](T low, T high, uint32_t c) -> uint32_t { return c ? high <= low : high < low; }, subtract ? sum : a,
          subtract ? a : sum, carry);
    in.move(in.destination(0, type), sum, type);
  });
}

template <bool kSubtract, bool kChained>
void add_extended(Instruction& in) {
  Type type = in.take_type();
  add_with_carry(in, type, in.source(1, type), in.source(2, type), kSubtract, kChained);
}

template <bool kSubtract>
void add(Instruction& in) {
  if (in.has("cc")) return add_extended<kSubtract, false>(in);
  Type type = in.take_type();
  if (type == kS32 && in.take("sat"))
    return compute(in, [](int32_t a, int32_t b) { return saturate(kSubtract ? int64_t{a} - b : int64_t{a} + b); });
  with_bits(in, type, [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, T b) -> T { return kSubtract ? a - b : a + b; });
  });
}

// Emits the part of a * b that .lo, .hi or .wide selects.
void multiply(Instruction& in, Reg product, Type type, std::string_view part) {
  const Reg a = in.source(1, type), b = in.source(2, type);
  if (part == "lo") {
    with_bits(in, type, [&](auto zero) {
      using T = decltype(zero);
      assign(in, product, [](T a, T b) -> T { return 1u * a * b; }, a, b);
    });
  } else if (part == "hi") {
    with_integer(in, type, [&](auto zero) {
      using T = decltype(zero);
      assign(in, product, [](T a, T b) -> T { return Wide<T>{a} * b >> kBitsOf<T>; }, a, b);
    });
  } else {
    with_type<int16_t, uint16_t, int32_t, uint32_t>(in, type, [&](auto zero) {
      using T = decltype(zero);
      assign(in, product, [](T a, T b) -> Wide<T> { return Wide<T>{a} * b; }, a, b);
    });
  }
}

Type product_type(Type type, std::string_view part) { return {type.kind, part == "wide" ? 2 * type.bits : type.bits}; }

void mul(Instruction& in) {
  Type type = in.take_type();
  std::string_view part = in.expect_any({"lo", "hi", "wide"});
  multiply(in, in.destination(0, product_type(type, part)), type, part);
}

template <bool kChained>
void mad(Instruction& in) {
  Type type = in.take_type();
  std::string_view part = in.expect_any({"lo", "hi", "wide"});
  Reg product = in.temporary();
  multiply(in, product, type, part);
  type = product_type(type, part);
  if (kChained || in.has("cc")) return add_with_carry(in, type, product, in.source(3, type), false, kChained);
  with_bits(in, type, [&](auto zero) {
    using T = decltype(zero);
    assign(in, in.destination(0, type), [](T a, T b) -> T { return a + b; }, product, in.source(3, type));
  });
}

void mul24(Instruction& in) {
  in.expect("lo");
  with_type<int32_t, uint32_t>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](uint32_t a, uint32_t b) { return uint32_t(T(a << 8) >> 8) * uint32_t(T(b << 8) >> 8); });
  });
}

// PTX leaves division by zero to the machine. It does not trap, and gives all ones here.
template <bool kRemainder>
void divide(Instruction& in) {
  with_integer(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, T b) -> T {
      if (b == 0) return T(-1);
      if (std::is_signed_v<T> && b == T(-1)) return kRemainder ? 0 : wrapping_negate(a);
      return kRemainder ? a % b : a / b;
    });
  });
}

template <bool kOnlyIfNegative>
void negate(Instruction& in) {
  with_type<int16_t, int32_t, int64_t>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a) { return kOnlyIfNegative && a >= 0 ? a : wrapping_negate(a); });
  });
}

template <bool kLarger>
void extreme(Instruction& in) {
  with_integer(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, T b) { return (a > b) == kLarger ? a : b; });
  });
}

void sad(Instruction& in) {
  with_type<int32_t, uint32_t>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, T b, uint32_t c) { return c + uint32_t(std::max(a, b)) - uint32_t(std::min(a, b)); });
  });
}

void dp4a(Instruction& in) {
  auto byte_type = [&](Type type) {
    in.require(type.bits == 32);
    return Type{type.kind, 8};
  };
  const Type left = byte_type(in.take_type()), right = byte_type(in.take_type());
  with_type<int8_t, uint8_t>(in, left, [&](auto a_byte) {
    with_type<int8_t, uint8_t>(in, right, [&](auto b_byte) {
      using A = decltype(a_byte);
      using B = decltype(b_byte);
      compute(in, [](uint32_t a, uint32_t b, uint32_t sum) {
        for (unsigned shift = 0; shift < 32; shift += 8) sum += A(a >> shift) * B(b >> shift);
        return sum;
      });
    });
  });
}

void dp2a(Instruction& in) {
  const unsigned first = in.expect_any({"lo", "hi"}) == "hi" ? 16 : 0;
  const Type left = in.take_type(), right = in.take_type();
  in.require(left.bits == 32 && right.bits == 32);
  with_type<int16_t, uint16_t>(in, Type{left.kind, 16}, [&](auto a_half) {
    with_type<int8_t, uint8_t>(in, Type{right.kind, 8}, [&](auto b_byte) {
      using A = decltype(a_half);
      using B = decltype(b_byte);
      assign(
          in, in.destination(0, left),
          [](uint32_t a, uint32_t b, uint32_t sum, uint32_t first) -> uint32_t {
            return sum + A(a) * B(b >> first) + A(a >> 16) * B(b >> (first + 8));
          },
          in.source(1, left), in.source(2, right), in.source(3, left), in.constant(first));
    });
  });
}

}  // namespace

Opcodes integer_opcodes() {
  return {
      {"add", add<false>},
      {"sub", add<true>},
      {"addc", add_extended<false, true>},
      {"subc", add_extended<true, true>},
      {"mul", mul},
      {"mad", mad<false>},
      {"madc", mad<true>},
      {"mul24", mul24},
      {"div", divide<false>},
      {"rem", divide<true>},
      {"neg", negate<false>},
      {"abs", negate<true>},
      {"min", extreme<false>},
      {"max", extreme<true>},
      {"sad", sad},
      {"dp2a", dp2a},
      {"dp4a", dp4a},
  };
}

}  // namespace sim
