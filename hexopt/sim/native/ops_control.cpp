// Branches, calls and barriers.
#include "assembler.h"
#include "lanewise.h"
#include "launch.h"

namespace sim {
namespace {

void jump(Instruction& in, uint64_t label) { in.emit(Flow::Jump).immediate = label; }

void bra(Instruction& in) {
  in.take("uni");
  jump(in, in.assembler.label(in.operand(0).name));
}

void brx(Instruction& in) {
  in.expect("idx");
  in.take("uni");
  const Symbol table = in.symbol(in.operand(1));
  in.require(table.kind == Symbol::JumpTable);
  in.emit(Flow::JumpIndexed, {}, {in.source(0, kU32)}).immediate = table.value;
}

// The callee's body follows in line, so it is the lanes that do not call that jump.
void call(Instruction& in) {
  in.take("uni");
  unsigned next = 0;
  auto list = [&] {
    const bool present = next < in.operand_count() && in.operand(next).kind == Operand::List;
    return present ? in.operand(next++).items : std::vector<Operand>{};
  };
  const std::vector<Operand> results = list();
  const std::string_view callee = in.operand(next++).name;
  in.invert_guard();
  jump(in, in.assembler.inline_call(callee, results, list()));
}

void exit(Instruction& in) { in.emit(Flow::Exit); }

void ret(Instruction& in) {
  in.take("uni");
  const std::optional<uint32_t> label = in.assembler.return_label();
  label ? jump(in, *label) : exit(in);
}

void trap(Instruction& in) {
  in.emit([](Warp& warp, const Step& step, Mask lanes) {
    warp.fail(step, lowest(lanes), Status::LaunchFailed, "the kernel trapped");
  });
}

void nanosleep(Instruction& in) {
  in.expect("u32");
  in.source(0, kU32);
}

// bar.red: the barrier counts the threads in which a predicate is true and those in which it is false.
void reducing_barrier(Instruction& in, bool aligned) {
  const std::string_view reduction = in.expect_any({"popc", "and", "or"});
  const Type type = in.take_type();
  in.require(type == (reduction == "popc" ? kU32 : kPred));
  const bool counted = in.operand_count() > 3;
  const Reg in_favour = in.temporary(), against = in.temporary(), result = in.destination(0, type);
  in.emit(Flow::BlockBarrier, {in_favour, against},
          {in.source(1, kU32), counted ? in.source(2, kU32) : in.constant(0), in.source(counted ? 3 : 2, kPred)})
      .immediate = aligned;
  if (reduction == "popc") in.move(result, in_favour, type);
  if (reduction == "and") assign(in, result, [](uint32_t count) { return count == 0; }, against);
  if (reduction == "or") assign(in, result, [](uint32_t count) { return count != 0; }, in_favour);
}

void passing_barrier(Instruction& in) {
  const Handler run = [](Warp& warp, const Step& step, Mask lanes) {
    warp.launch.arrive(warp, step, warp[step.in[1]][lowest(lanes)], warp[step.in[2]][lowest(lanes)]);
  };
  in.emit(run, {}, {in.constant(kAllLanes), in.source(0, kU32), in.source(1, kU32)}).flow = Flow::Collective;
}

void block_barrier(Instruction& in, bool aligned) {
  in.take("cta");
  const std::string_view kind = in.expect_any({"sync", "red", "arrive"});
  if (kind == "red") return reducing_barrier(in, aligned);
  if (kind == "arrive") return passing_barrier(in);
  in.emit(Flow::BlockBarrier, {}, {in.source(0, kU32), in.operand_count() > 1 ? in.source(1, kU32) : in.constant(0)})
      .immediate = aligned;
}

void barrier(Instruction& in) { block_barrier(in, in.take("aligned")); }

void bar(Instruction& in) {
  if (!in.take("warp")) return block_barrier(in, true);
  in.expect("sync");
  in.emit(Flow::WarpBarrier, {}, {in.source(0, kB32)});
}

void griddepcontrol(Instruction& in) {
  in.require_architecture(90);
  if (in.expect_any({"wait", "launch_dependents"}) != "wait") return;
  in.emit([](Warp& warp, const Step&, Mask lanes) {
    warp.early &= ~lanes;
    warp.launch.has_waited = true;
  });
}

}  // namespace

Opcodes control_opcodes() {
  return {{"bra", bra},
          {"brx", brx},
          {"call", call},
          {"ret", ret},
          {"exit", exit},
          {"trap", trap},
          {"nanosleep", nanosleep},
          {"bar", bar},
          {"barrier", barrier},
          {"griddepcontrol", griddepcontrol}};
}

}  // namespace sim
