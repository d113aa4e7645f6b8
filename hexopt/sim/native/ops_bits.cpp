// Logic, shifts and bit fields.
#include <algorithm>
#include <functional>

#include "lanewise.h"

namespace sim {
namespace {

constexpr uint32_t kNotFound = ~0u;
constexpr uint32_t kFieldMask = 0xff;  // bfe and bfi read only this much of a position or a length

template <class T>
T low_bits(uint32_t count) {
  return count >= kBitsOf<T> ? ~T{0} : (T{1} << count) - 1;
}

// Shift counts are clamped to the width, not wrapped as on the host.
template <class T>
T shift_left(T a, uint32_t count) {
  return count >= kBitsOf<T> ? 0 : a << count;
}

template <class T>
T shift_right(T a, uint32_t count) {
  if (std::is_signed_v<T>) return a >> std::min(count, kBitsOf<T> - 1);
  return count >= kBitsOf<T> ? 0 : a >> count;
}

// The position of the highest set bit.
uint32_t highest_bit(uint64_t a) { return a ? 63 - __builtin_clzll(a) : kNotFound; }

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  const Bits field = shift_right(a, position), mask = low_bits<Bits>(length);
  const bool negative = std::is_signed_v<T> && length > 0 && (shift_right(T(field), length - 1) & 1);
  return negative ? field | ~mask : field & mask;
}

// Bitwise logic works row by row, whatever the type.
template <class Operation>
void logic(Instruction& in) {
  const Type type = in.take_type();
  in.require(type.kind == Type::Bits || type == kPred);
  const Reg a = in.source(1, type), b = in.source(2, type), d = in.destination(0, type);
  for (Reg row = 0; row * 32 < type.bits; ++row)
    assign(in, d + row, [](uint32_t a, uint32_t b) { return Operation{}(a, b); }, a + row, b + row);
}

void complement(Instruction& in) {
  if (in.take("pred")) return compute(in, [](bool a) { return !a; });
  with_bits(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a) -> T { return ~a; });
  });
}

void cnot(Instruction& in) {
  with_bits(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a) -> T { return a == 0; });
  });
}

void lop3(Instruction& in) {
  in.expect("b32");
  compute(in, [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row)
      result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
  });
}

void shl(Instruction& in) {
  with_bits(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, uint32_t count) { return shift_left(a, count); });
  });
}

void shr(Instruction& in) {
  with_integer(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a, uint32_t count) { return shift_right(a, count); });
  });
}

// A bit count from 0 to 32, as .clamp or .wrap reads it.
Reg bit_count(Instruction& in, unsigned operand) {
  const Reg count = in.source(operand, kU32);
  if (in.expect_any({"clamp", "wrap"}) == "wrap") return derive(in, [](uint32_t n) { return n % 32; }, count);
  return derive(in, [](uint32_t n) { return std::min(n, 32u); }, count);
}

void shf(Instruction& in) {
  in.expect("b32");
  Reg count = bit_count(in, 3);
  if (in.expect_any({"l", "r"}) == "l") count = derive(in, [](uint32_t n) { return 32 - n; }, count);
  assign(
      in, in.destination(0, kB32),
      [](uint32_t low, uint32_t high, uint32_t n) { return shift_right(low, n) | shift_left(high, 32 - n); },
      in.source(1, kB32), in.source(2, kB32), count);
}

void szext(Instruction& in) {
  with_type<int32_t, uint32_t>(in, in.take_type(), [&](auto zero) {
    using T = decltype(zero);
    assign(
        in, in.destination(0, kB32), [](T a, uint32_t length) { return extract_field(a, 0, length); },
        in.source(1, kB32), bit_count(in, 2));
  });
}

void prmt(Instruction& in) {
  in.expect("b32");
  compute(in, [](uint32_t a, uint32_t b, uint32_t selectors) {
    uint32_t result = 0;
    for (unsigned place = 0; place < 4; ++place, selectors >>= 4) {
      uint32_t byte = (selectors & 4 ? b : a) >> 8 * (selectors & 3) & 0xff;
      result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * place;
    }
    return result;
  });
}

template <class Decode>
void with_word(Instruction& in, Decode decode) {
  with_type<uint32_t, uint64_t>(in, in.take_type(), decode);
}

void popc(Instruction& in) {
  with_word(in, [&](auto zero) { compute(in, [](decltype(zero) a) { return __builtin_popcountll(a); }); });
}

void clz(Instruction& in) {
  with_word(in, [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a) { return kBitsOf<T> - 1 - highest_bit(a); });
  });
}

void brev(Instruction& in) {
  with_word(in, [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T a) {
      T result = 0;
      for (; a; a &= a - 1) result |= T{1} << (kBitsOf<T> - 1 - __builtin_ctzll(a));
      return result;
    });
  });
}

void bfind(Instruction& in) {
  const Type type = in.take_type();
  with_type<int32_t, uint32_t, int64_t, uint64_t>(in, type, [&](auto zero) {
    using T = decltype(zero);
    // In a negative number it is the highest clear bit that counts.
    assign(
        in, in.destination(0, kU32),
        [](T a, bool as_shift) {
          uint32_t position = highest_bit(a ^ (std::is_signed_v<T> ? a >> (kBitsOf<T> - 1) : 0));
          return as_shift && position != kNotFound ? kBitsOf<T> - 1 - position : position;
        },
        in.source(1, type), in.constant(in.take("shiftamt")));
  });
}

void bfe(Instruction& in) {
  with_type<int32_t, uint32_t, int64_t, uint64_t>(in, in.take_type(), [&](auto zero) {
    compute(in, [](decltype(zero) a, uint32_t position, uint32_t length) {
      return extract_field(a, position & kFieldMask, length & kFieldMask);
    });
  });
}

void bfi(Instruction& in) {
  with_word(in, [&](auto zero) {
    using T = decltype(zero);
    compute(in, [](T field, T base, uint32_t position, uint32_t length) {
      T mask = shift_left(low_bits<T>(length & kFieldMask), position & kFieldMask);
      return (base & ~mask) | (shift_left(field, position & kFieldMask) & mask);
    });
  });
}

}  // namespace

Opcodes bit_opcodes() {
  return {
      {"and", logic<std::bit_and<>>},
      {"or", logic<std::bit_or<>>},
      {"xor", logic<std::bit_xor<>>},
      {"not", complement},
      {"cnot", cnot},
      {"lop3", lop3},
      {"shl", shl},
      {"shr", shr},
      {"shf", shf},
      {"szext", szext},
      {"prmt", prmt},
      {"popc", popc},
      {"clz", clz},
      {"brev", brev},
      {"bfind", bfind},
      {"bfe", bfe},
      {"bfi", bfi},
  };
}

}  // namespace sim
