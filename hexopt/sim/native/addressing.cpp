#include "addressing.h"

#include "access.h"
#include "assembler.h"

namespace sim {

Location locate(Instruction& in, unsigned index, Space space, unsigned coordinates) {
  const Operand& operand = in.operand(index);
  if (operand.kind != Operand::Address) in.reject(format("operand %u must be an address", index + 1));
  if (operand.items.size() != coordinates)
    in.reject(format("operand %u must have %u coordinates", index + 1, coordinates));
  // Only a kernel's own parameters are in parameter space. Those of calls are local.
  const bool in_call = in.assembler.return_label().has_value();
  const Space computed = space == Space::Param && in_call ? Space::Local : space;
  const Reg zero = in.constant(0);
  if (operand.name.empty()) return {computed, zero, zero, operand.value, true};
  const Symbol base = in.symbol(operand);
  if (base.kind == Symbol::Register && base.type.bits >= 32)
    return {computed, Reg(base.value), base.type.bits == 64 ? Reg(base.value + 1) : zero, operand.value, false};
  const bool is_call_parameter = space == Space::Param && base.space == Space::Local;
  if (base.kind != Symbol::Variable || (space != Space::Generic && space != base.space && !is_call_parameter))
    in.reject(std::string(operand.name) + " is not an address in this state space");
  return {base.space, zero, zero, base.value + operand.value, true};
}

Step& emit_access(Instruction& in, Handler run, const Location& location, Step::Outputs out) {
  Step& step = in.emit(run, out, {location.low, location.high});
  step.space = location.space;
  step.immediate = location.displacement;
  return step;
}

size_t take_cache_hints(Instruction& in) {
  in.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  in.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  in.take_any({"L2::64B", "L2::128B", "L2::256B"});
  if (!in.take("L2::cache_hint")) return in.operand_count();
  in.source(in.operand_count() - 1, kB64);
  return in.operand_count() - 1;
}

bool take_ordering(Instruction& in) {
  const std::string_view order = in.take_any({"relaxed", "acquire", "release", "acq_rel"});
  if (order == "release" || order == "acq_rel") emit_release(in);
  in.take_any({"cta", "gpu", "sys"});
  return !order.empty();
}

void emit_release(Instruction& in) {
  in.emit([](Warp& warp, const Step&, Mask) { warp.launch.ordering.fence(); });
}

void emit_acquire(Instruction& in) {
  in.emit([](Warp& warp, const Step&, Mask) { warp.launch.ordering.acquire(); });
}

}  // namespace sim
