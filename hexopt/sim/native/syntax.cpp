#include "syntax.h"

#include <utility>

#include "lanes.h"

namespace sim {

std::optional<Type> type_named(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"pred", kPred},
      {"b8", {Type::Bits, 8}},
      {"b16", kB16},
      {"b32", kB32},
      {"b64", kB64},
      {"u8", {Type::Unsigned, 8}},
      {"u16", {Type::Unsigned, 16}},
      {"u32", kU32},
      {"u64", {Type::Unsigned, 64}},
      {"s8", {Type::Signed, 8}},
      {"s16", {Type::Signed, 16}},
      {"s32", kS32},
      {"s64", {Type::Signed, 64}},
      {"f16", {Type::Half, 16}},
      {"f16x2", {Type::Half, 32}},
      {"bf16", {Type::BFloat, 16}},
      {"bf16x2", {Type::BFloat, 32}},
      {"tf32", {Type::Tf32, 32}},
      {"f32", kF32},
      {"f64", kF64},
  };
  for (auto [spelling, type] : kTypes)
    if (spelling == name) return type;
  return std::nullopt;
}

std::optional<Space> space_named(std::string_view name) {
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {
      {"global", Space::Global}, {"const", Space::Const}, {"shared", Space::Shared}, {"shared::cta", Space::Shared},
      {"local", Space::Local},   {"param", Space::Param}, {"reg", Space::Register},
  };
  for (auto [spelling, space] : kSpaces)
    if (spelling == name) return space;
  return std::nullopt;
}

std::optional<uint64_t> Operand::literal_as(Type type) const {
  if (kind == Integer && type == kPred) return value != 0;
  if (kind == Integer && type.kind != Type::Float) return value;
  if (kind == Float32 && type.bits == 32) return value;
  if (kind == Float64 && type.bits == 64) return value;
  if (kind == Float32 && type == kF64) return bit_cast<uint64_t>(double{bit_cast<float>(uint32_t(value))});
  if (kind == Float64 && type.bits == 32) return bit_cast<uint32_t>(float(bit_cast<double>(value)));
  return std::nullopt;
}

}  // namespace sim
