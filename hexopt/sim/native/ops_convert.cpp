// mov and cvt.
#include <limits>

#include "lanewise.h"
#include "packing.h"
#include "precision.h"

namespace sim {
namespace {

// With a vector on one side, mov packs or unpacks its elements.
void mov(Instruction& in) {
  const Type type = in.take_type();
  const bool packs = in.operand(1).kind == Operand::Vector, unpacks = in.operand(0).kind == Operand::Vector;
  if (!packs && !unpacks) return in.move(in.destination(0, type), in.source(1, type), type);
  const std::vector<Operand>& parts = in.operand(packs ? 1 : 0).items;
  const unsigned count = parts.size();
  in.require((count == 1 || count == 2 || count == 4) && type.bits >= 8 * count);
  const Type part_type{Type::Bits, type.bits / count};
  std::vector<Reg> regs;
  for (const Operand& part : parts)
    regs.push_back(packs ? in.source(part, part_type) : in.destination(part, part_type));
  const Reg whole = packs ? in.destination(0, type) : in.source(1, type);
  if (count == 1) return packs ? in.move(whole, regs[0], type) : in.move(regs[0], whole, type);
  packs ? pack(in, {whole, whole + 1}, regs, part_type) : unpack(in, regs, {whole, whole + 1}, part_type);
}

// Extends the low bits of a row to all 32, as an integer type says.
void extend_to_word(Instruction& in, Reg to, Reg from, Type type) {
  if (type.bits >= 32) return in.move(to, from, kB32);
  with_type<int8_t, uint8_t, int16_t, uint16_t>(
      in, type, [&](auto zero) { assign(in, to, [](decltype(zero) a) { return a; }, from); });
}

void extend_to_double_word(Instruction& in, Reg to, Reg from, Type type) {
  if (type.bits == 64) return in.move(to, from, type);
  extend_to_word(in, to, from, type);
  in.extend(to, type.kind == Type::Signed);
}

// An integer as the nearest value that `to` can hold, in 64 bits.
Reg clamped(Instruction& in, Reg value, Type from, Type to) {
  const Reg wide = in.temporary();
  extend_to_double_word(in, wide, value, from);
  const uint64_t largest = UINT64_MAX >> (64 - to.bits + (to.kind == Type::Signed));
  if (from.kind != Type::Signed)
    return derive(in, [](uint64_t a, uint64_t high) { return std::min(a, high); }, wide, in.constant(largest, kB64));
  return derive(
      in, [](int64_t a, int64_t low, int64_t high) { return std::clamp(a, low, high); }, wide,
      in.constant(to.kind == Type::Signed ? ~largest : 0, kB64),
      in.constant(std::min<uint64_t>(largest, INT64_MAX), kB64));
}

void integer_from_integer(Instruction& in, Reg result, Type to, Reg value, Type from, bool saturating) {
  if (saturating) return in.move(result, clamped(in, value, from, to), to);
  if (to.bits == 64) return extend_to_double_word(in, result, value, from);
  if (to.bits <= from.bits) return extend_to_word(in, result, value, to);
  extend_to_word(in, result, value, from);
  if (to.bits < 32) extend_to_word(in, result, result, to);
}

// Out of range saturates. NaN gives 0 from a float into 32 bits or fewer, and otherwise only the top bit.
template <class Integer, class Float>
Integer saturating_cast(Float a) {
  using Limits = std::numeric_limits<Integer>;
  if (a != a) return sizeof(Float) == 8 || sizeof(Integer) == 8 ? Integer(uint64_t{1} << (kBitsOf<Integer> - 1)) : 0;
  return a <= Float(Limits::min()) ? Limits::min() : a >= Float(Limits::max()) ? Limits::max() : Integer(a);
}

// Applies .rni, .rzi, .rmi or .rpi to a float or a double.
Reg integral(Instruction& in, Reg value, Type type, std::string_view mode) {
  with_type<float, double>(in, type, [&](auto zero) {
    using T = decltype(zero);
    if (mode == "rni") value = derive(in, [](T a) { return std::rint(a); }, value);
    if (mode == "rzi") value = derive(in, [](T a) { return std::trunc(a); }, value);
    if (mode == "rmi") value = derive(in, [](T a) { return std::floor(a); }, value);
    if (mode == "rpi") value = derive(in, [](T a) { return std::ceil(a); }, value);
  });
  return value;
}

void integer_from_float(Instruction& in, Reg result, Type to, Reg value, Type from) {
  in.take("sat");
  value = integral(in, value, from, in.expect_any({"rni", "rzi", "rmi", "rpi"}));
  with_type<float, double>(in, from, [&](auto source) {
    with_type<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(in, to, [&](auto target) {
      using Integer = decltype(target);
      assign(in, result, [](decltype(source) a) { return saturating_cast<Integer>(a); }, value);
    });
  });
}

// An integer as a float or a double.
Reg float_from_integer(Instruction& in, Type to, Reg value, Type from, Rounding rounding) {
  if (from.bits < 32) {
    const Reg word = in.temporary();
    extend_to_word(in, word, value, from);
    return float_from_integer(in, to, word, kS32, rounding);
  }
  RoundingScope scope(in, rounding);
  with_type<float, double>(in, to, [&](auto target) {
    using Float = decltype(target);
    with_type<int32_t, uint32_t, int64_t, uint64_t>(
        in, from, [&](auto source) { value = derive(in, [](decltype(source) a) { return Float(a); }, value); });
  });
  return value;
}

// From a float or a double to any floating-point type but a pair.
Reg float_from_float(Instruction& in, Type to, Reg value, Type from, Rounding rounding, bool ftz, const Clamp& clamp) {
  if (to == kF64) {
    if (from == kF32) value = derive(in, [](float a) { return double{a}; }, value);
    return clamp ? derive(in, [](double a) { return saturate(a); }, value) : value;
  }
  if (from == kF64 && to.is_half()) value = derive(in, [](double a) { return round_to_odd(a); }, value);
  if (from == kF64 && to == kF32) {
    RoundingScope scope(in, rounding);
    value = derive(in, [](double a) { return float(a); }, value);
  }
  if (to.is_half()) return narrow(in, clamp(value), to, rounding, false);
  return clamp(ftz ? flushed(in, value) : value);
}

void cvt(Instruction& in) {
  const Type to = in.take_type(), declared = in.take_type();
  in.require(to.kind > Type::Bits && declared.kind > Type::Bits && declared.kind != Type::Tf32 && !declared.is_pair());
  if (to.kind == Type::Tf32) {
    in.expect("rna");
    in.require(declared == kF32);
    return compute(in, [](float a) { return shorten<Rounding::NearestAway>(a, kTf32Dropped) << kTf32Dropped; });
  }
  in.allow_wider_registers();
  const Reg result = in.destination(0, to);
  if (to.is_integer() && declared.is_integer())
    return integer_from_integer(in, result, to, in.source(1, declared), declared, in.take("sat"));

  // Halves are converted by way of floats.
  const bool ftz = (to == kF32 || declared == kF32) && in.take("ftz");
  Type from = declared.is_half() ? kF32 : declared;
  auto operand = [&](unsigned index) {
    Reg value = in.source(index, declared);
    return declared.is_half() ? widen(in, value, declared, 0, false) : ftz && from == kF32 ? flushed(in, value) : value;
  };
  Reg value = operand(1);
  if (to.is_integer()) return integer_from_float(in, result, to, value, from);

  const std::optional<Rounding> stated = take_rounding(in);
  if (!stated && (from.is_integer() || to.bits < declared.bits || to.is_pair())) in.reject("missing rounding modifier");
  const Rounding rounding = stated.value_or(Rounding::NearestEven);
  if (from.is_integer()) {
    in.require(to.kind != Type::BFloat);
    from = to.is_half() ? kF64 : to;
    value = float_from_integer(in, from, value, declared, rounding);
  } else if (to == declared) {
    value = integral(in, value, from, in.take_any({"rni", "rzi", "rmi", "rpi"}));
  }
  in.require(to != kF64 || !in.has("relu"));
  const Clamp clamp(in);
  value = float_from_float(in, to, value, from, rounding, ftz, clamp);
  if (!to.is_pair()) return in.move(result, value, to);
  in.require(declared == kF32);
  pack_halves(in, result, float_from_float(in, to, operand(2), from, rounding, ftz, clamp), value);
}

}  // namespace

Opcodes convert_opcodes() { return {{"mov", mov}, {"cvt", cvt}}; }

}  // namespace sim
