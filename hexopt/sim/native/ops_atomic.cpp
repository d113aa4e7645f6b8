// atom and red. The lanes of a warp take effect in rising order.
#include "access.h"
#include "addressing.h"
#include "floats.h"
#include "lanewise.h"

namespace sim {
namespace {

// The new contents of memory, from the old and from the operands b and c.
using Update = uint64_t (*)(uint64_t old, uint64_t b, uint64_t c, bool in_global_memory);

// An exchange has no update. It may be the first write to its memory.
[[gnu::noinline]] void update_each(Warp& warp, const Step& step, Mask mask, unsigned size, Update update) {
  auto operand = [&](Reg reg, unsigned lane) {
    return size == 8 ? read_lane<uint64_t>(&warp[reg], lane) : warp[reg][lane];
  };
  for_each_space(warp, step, mask, [&](auto access, const Addresses& addresses, Mask lanes) {
    for (unsigned lane : Each{lanes}) {
      uint64_t old = 0;
      access.check_alignment(lane, addresses[lane], size);
      std::memcpy(&old, update ? access.read(lane, addresses[lane], size) : access.peek(lane, addresses[lane], size),
                  size);
      const uint64_t b = operand(step.in[kData], lane), c = operand(step.in[kData + 1], lane);
      const uint64_t updated = update ? update(old, b, c, std::is_same_v<decltype(access), GlobalAccess>) : b;
      access.write(lane, addresses[lane], &updated, size);
      warp[step.out[0]][lane] = old;
      if (size == 8) warp[step.out[0] + 1][lane] = old >> 32;
    }
    access.count_store(addresses, lanes, size);
  });
}

template <class T>
T as(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// A handler from a function of (old, b, c) in type T. Global memory's adder flushes subnormal floats.
template <class T, class Function>
Handler atomically(Function) {
  return [](Warp& warp, const Step& step, Mask lanes) {
    update_each(warp, step, lanes, sizeof(T), [](uint64_t old, uint64_t b, uint64_t c, bool in_global_memory) {
      auto flushed = [&](T value) -> T {
        if constexpr (std::is_same_v<T, float>) return in_global_memory ? flush(value) : value;
        return value;
      };
      const T result = flushed(stateless<Function>()(flushed(as<T>(old)), flushed(as<T>(b)), as<T>(c)));
      std::memcpy(&old, &result, sizeof result);
      return old;
    });
  };
}

uint32_t add_halves(uint32_t a, uint32_t b) { return to_half<Rounding::NearestEven>(from_half(a) + from_half(b)); }

Handler take_float_addition(Instruction& in, Type type) {
  in.expect("add");
  if (type == kF32) return atomically<float>([](float old, float b, float) { return old + b; });
  if (type == kF64) return atomically<double>([](double old, double b, double) { return old + b; });
  in.require(type.kind == Type::Half);
  in.expect("noftz");
  if (!type.is_pair())
    return atomically<uint16_t>([](uint16_t old, uint16_t b, uint16_t) { return add_halves(old, b); });
  return atomically<uint32_t>(
      [](uint32_t old, uint32_t b, uint32_t) { return add_halves(old, b) | add_halves(old >> 16, b >> 16) << 16; });
}

Handler take_operation(Instruction& in, Type type) {
  if (!type.is_integer()) return take_float_addition(in, type);
  const std::string_view name = in.expect_any({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"});
  Handler run = nullptr;
  if (name == "min" || name == "max") {
    with_type<int32_t, uint32_t, int64_t, uint64_t>(in, type, [&](auto zero) {
      using T = decltype(zero);
      run = name == "min" ? atomically<T>([](T old, T b, T) { return std::min(old, b); })
                          : atomically<T>([](T old, T b, T) { return std::max(old, b); });
    });
    return run;
  }
  with_bits(in, type, [&](auto zero) {
    using T = decltype(zero);
    if (name == "add") run = atomically<T>([](T old, T b, T) { return old + b; });
    if (name == "inc") run = atomically<T>([](T old, T b, T) { return old >= b ? 0 : old + 1; });
    if (name == "dec") run = atomically<T>([](T old, T b, T) { return old == 0 || old > b ? b : old - 1; });
    if (name == "and") run = atomically<T>([](T old, T b, T) { return old & b; });
    if (name == "or") run = atomically<T>([](T old, T b, T) { return old | b; });
    if (name == "xor") run = atomically<T>([](T old, T b, T) { return old ^ b; });
    if (name == "exch")
      run = [](Warp& warp, const Step& step, Mask lanes) { update_each(warp, step, lanes, sizeof(T), nullptr); };
    if (name == "cas") run = atomically<T>([](T old, T b, T c) { return old == b ? c : old; });
  });
  return run;
}

template <bool kReturnsOld>
void atomic(Instruction& in) {
  constexpr unsigned kAddress = kReturnsOld ? 1 : 0;
  take_ordering(in);
  take_cache_hints(in);
  const Space space = in.take_space();
  in.require(space == Space::Generic || space == Space::Global || space == Space::Shared);
  const Type type = in.take_type();
  const Reg b = in.source(kAddress + 1, type), c = in.has("cas") ? in.source(kAddress + 2, type) : b;
  const Reg old = kReturnsOld ? in.destination(0, type) : kSink;
  Step& step = emit_access(in, take_operation(in, type), locate(in, kAddress, space), {old});
  step.in[kData] = b;
  step.in[kData + 1] = c;
  step.atomic = true;
  if (kReturnsOld) emit_acquire(in);
}

}  // namespace

Opcodes atomic_opcodes() { return {{"atom", atomic<true>}, {"red", atomic<false>}}; }

}  // namespace sim
