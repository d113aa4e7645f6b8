#include "instruction.h"

#include <algorithm>

#include "assembler.h"
#include "lanewise.h"

namespace sim {
namespace {

const Opcode* find(const Opcodes& opcodes, std::string_view name) {
  auto found = std::find_if(opcodes.begin(), opcodes.end(), [&](const Opcode& opcode) { return opcode.name == name; });
  return found == opcodes.end() ? nullptr : &*found;
}

const Opcode* find_opcode(const Statement& statement) {
  static const Opcodes kTables[] = {integer_opcodes(), bit_opcodes(),    compare_opcodes(),  convert_opcodes(),
                                    memory_opcodes(),  atomic_opcodes(), copy_opcodes(),     control_opcodes(),
                                    warp_opcodes(),    matrix_opcodes(), mbarrier_opcodes(), warpgroup_opcodes()};
  static const Opcodes kFloatTable = float_opcodes();
  std::optional<Type> type = statement.modifiers.empty() ? std::nullopt : type_named(statement.modifiers.back());
  const Opcode* floating = find(kFloatTable, statement.name);
  if (floating && type && !type->is_integer()) return floating;
  for (const Opcodes& table : kTables)
    if (const Opcode* opcode = find(table, statement.name)) return opcode;
  return floating;
}

void copy_row(Warp& warp, const Step& step, Mask lanes) { warp.write(step.out[0], warp[step.in[0]], lanes); }
void do_nothing(Warp&, const Step&, Mask) {}

}  // namespace

void Instruction::decode() {
  const Opcode* opcode = find_opcode(statement_);
  if (!opcode) reject("unknown instruction " + std::string(statement_.name));
  if (statement_.guard) {
    opening_.guard = register_row(*statement_.guard, kPred, false);
    opening_.guard_negated = statement_.guard->negated;
  }
  std::vector<Step>& steps = assembler.kernel.steps;
  const size_t first = steps.size();
  opcode->decode(*this);
  if (!modifiers_.empty()) reject("unknown modifier ." + std::string(modifiers_.front()));
  if (size_t(__builtin_popcountll(operands_taken_)) != operand_count()) reject("too many operands");
  for (auto [reg, is_signed] : to_extend_) extend(reg, is_signed);
  if (steps.size() == first) emit(do_nothing);
  steps[first].opens_instruction = true;
  steps[first].guard = opening_.guard;
  steps[first].guard_negated = opening_.guard_negated;
}

void Instruction::reject(const std::string& cause) const { throw Fault{Status::InvalidPtx, cause}; }

void Instruction::require(bool supported) const {
  if (!supported) reject("unsupported form of " + std::string(statement_.name));
}

void Instruction::require_architecture(unsigned number, bool specific) const {
  const Architecture target = assembler.kernel.architecture;
  if (specific ? target.number != number || !target.is_specific : target.number < number)
    reject(format("this form of %s needs .target sm_%u%s", std::string(statement_.name).c_str(), number,
                  specific ? "a" : " or later"));
}

bool Instruction::has(std::string_view modifier) const {
  return std::count(modifiers_.begin(), modifiers_.end(), modifier) != 0;
}

bool Instruction::take(std::string_view modifier) {
  auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Instruction::expect(std::string_view modifier) { expect_any({modifier}); }

std::string_view Instruction::take_any(Names names) {
  for (std::string_view name : names)
    if (take(name)) return name;
  return {};
}

std::string_view Instruction::expect_any(Names names) {
  if (std::string_view taken = take_any(names); !taken.empty()) return taken;
  std::string cause = "unsupported form of " + std::string(statement_.name) + ": expected one of";
  for (std::string_view name : names) cause.append(" .").append(name);
  reject(cause);
}

Type Instruction::take_type() {
  for (std::string_view modifier : modifiers_)
    if (std::optional<Type> type = type_named(modifier)) return take(modifier), *type;
  reject("missing or unknown type");
}

Space Instruction::take_space() {
  for (std::string_view modifier : modifiers_)
    if (std::optional<Space> space = space_named(modifier); space && space != Space::Register)
      return take(modifier), *space;
  return Space::Generic;
}

const Operand& Instruction::operand(unsigned index) {
  if (index >= operand_count()) reject("too few operands");
  operands_taken_ |= uint64_t{1} << index;
  return statement_.operands[index];
}

std::vector<Operand> Instruction::elements(unsigned index, unsigned count) {
  const Operand& whole = operand(index);
  std::vector<Operand> items = whole.kind == Operand::Vector ? whole.items : std::vector{whole};
  if (items.size() != count) reject(format("operand %u must have %u elements", index + 1, count));
  return items;
}

uint64_t Instruction::literal(unsigned index) {
  if (operand(index).kind != Operand::Integer) reject(format("operand %u must be an integer", index + 1));
  return operand(index).value;
}

bool Instruction::is_predicate(unsigned index) {
  return operand(index).kind == Operand::Name && symbol(operand(index)).type == kPred;
}

Symbol Instruction::symbol(const Operand& operand) {
  if (operand.name.empty()) reject("expected a name");
  return assembler.look_up(operand.name);
}

Reg Instruction::register_row(const Operand& operand, Type type, bool written) {
  const Symbol found = symbol(operand);
  const std::string name(operand.name);
  if (operand.kind != Operand::Name || operand.value || found.kind != Symbol::Register)
    reject("expected a register, found " + name);
  if (written && (found.space != Space::Register || operand.negated)) reject("cannot write to " + name);
  const bool wider = wider_allowed_ && type != kPred && found.type.bits > type.bits;
  if (found.type.bits != type.bits && !wider)
    reject(format("%s has %u bits where %u are needed", name.c_str(), found.type.bits, type.bits));
  if (written && wider && found.type.bits == 64) to_extend_.emplace_back(found.value, type.kind == Type::Signed);
  return found.value;
}

Reg Instruction::source(const Operand& operand, Type type) {
  if (operand.kind != Operand::Name) {
    std::optional<uint64_t> bits = operand.literal_as(type);
    if (!bits) reject("an operand does not fit the instruction's type");
    return constant(*bits, type);
  }
  if (Symbol found = symbol(operand); found.kind == Symbol::Variable && type.bits >= 32)
    return constant(found.value + operand.value, type);
  Reg reg = register_row(operand, type, false);
  if (!operand.negated) return reg;
  require(type == kPred);
  return derive(*this, [](bool a) { return !a; }, reg);
}

Reg Instruction::destination(const Operand& operand, Type type) {
  return operand.name == "_" ? kSink : register_row(operand, type, true);
}

std::pair<Reg, Reg> Instruction::destination_and_predicate(Type type) {
  const Operand& first = operand(0);
  if (first.kind != Operand::Pair) return {destination(first, type), kSink};
  return {destination(first.items[0], type), destination(first.items[1], kPred)};
}

Reg Instruction::constant(uint64_t value, Type type) { return assembler.constant(value, type); }

Reg Instruction::temporary() { return assembler.temporary(temporaries_++); }

Step& Instruction::emit(Handler run, Step::Outputs out, Step::Inputs in) {
  Step& step = assembler.kernel.steps.emplace_back();
  step.run = run;
  step.out = out;
  step.in = in;
  step.origin = assembler.kernel.origins.size() - 1;
  return step;
}

Step& Instruction::emit(Flow flow, Step::Outputs out, Step::Inputs in) {
  Step& step = emit(do_nothing, out, in);
  step.flow = flow;
  return step;
}

void Instruction::move(Reg to, Reg from, Type type) {
  emit(copy_row, {to}, {from});
  if (type.bits == 64) emit(copy_row, {to + 1}, {from + 1});
}

void Instruction::extend(Reg reg, bool is_signed) {
  if (!is_signed) return move(reg + 1, constant(0), kB32);
  assign(*this, reg + 1, [](int32_t low) { return low >> 31; }, reg);
}

void Instruction::invert_guard() {
  if (opening_.guard == kSink) opening_.guard = constant(1);
  opening_.guard_negated = !opening_.guard_negated;
}

}  // namespace sim
