#include "precision.h"

#include <cfenv>

#include "lanewise.h"

namespace sim {
namespace {

void set_host_rounding(Warp&, const Step& step, Mask) {
  constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[step.immediate]);
}

Reg flushed_half(Instruction& in, Reg reg) {
  return derive(in, [](uint32_t half) { return half & kHalfInfinity ? half : half & kHalfSign; }, reg);
}

template <Rounding kMode>
Reg narrow_as(Instruction& in, Reg reg, Type type) {
  if (type.kind == Type::Half) return derive(in, [](float x) { return to_half<kMode>(x); }, reg);
  return derive(in, [](float x) { return shorten<kMode>(x, 16); }, reg);
}

}  // namespace

std::optional<Rounding> take_rounding(Instruction& in) {
  if (in.take("rn")) return Rounding::NearestEven;
  if (in.take("rz")) return Rounding::TowardZero;
  if (in.take("rm")) return Rounding::Down;
  if (in.take("rp")) return Rounding::Up;
  return std::nullopt;
}

RoundingScope::RoundingScope(Instruction& in, Rounding mode) : in_(in), mode_(mode) {
  if (mode_ != Rounding::NearestEven) in_.emit(set_host_rounding).immediate = uint64_t(mode_);
}

RoundingScope::~RoundingScope() {
  if (mode_ != Rounding::NearestEven) in_.emit(set_host_rounding).immediate = uint64_t(Rounding::NearestEven);
}

Reg widen(Instruction& in, Reg reg, Type type, unsigned element, bool ftz) {
  if (element) reg = derive(in, [](uint32_t pair) { return pair >> 16; }, reg);
  if (type.kind == Type::Half)
    return derive(in, [](uint32_t half) { return from_half(half); }, ftz ? flushed_half(in, reg) : reg);
  reg = derive(in, [](uint32_t half) { return from_bfloat(half); }, reg);
  return ftz ? flushed(in, reg) : reg;
}

Reg narrow(Instruction& in, Reg reg, Type type, Rounding mode, bool ftz) {
  if (ftz && type.kind == Type::BFloat) reg = flushed(in, reg);
  reg = mode == Rounding::TowardZero ? narrow_as<Rounding::TowardZero>(in, reg, type)
        : mode == Rounding::Down     ? narrow_as<Rounding::Down>(in, reg, type)
        : mode == Rounding::Up       ? narrow_as<Rounding::Up>(in, reg, type)
                                     : narrow_as<Rounding::NearestEven>(in, reg, type);
  return ftz && type.kind == Type::Half ? flushed_half(in, reg) : reg;
}

void pack_halves(Instruction& in, Reg to, Reg low, Reg high) {
  assign(in, to, [](uint16_t low, uint32_t high) { return low | high << 16; }, low, high);
}

Reg flushed(Instruction& in, Reg reg) {
  return derive(in, [](float x) { return flush(x); }, reg);
}

Reg Clamp::operator()(Reg reg) const {
  if (saturate_) reg = derive(in_, [](float x) { return saturate(x); }, reg);
  if (relu_) reg = derive(in_, [](float x) { return x <= 0 ? 0.0f : x; }, reg);
  return reg;
}

}  // namespace sim
