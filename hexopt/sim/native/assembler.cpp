#include "assembler.h"

#include <charconv>
#include <utility>

#include "asynchrony.h"
#include "fault.h"
#include "instruction.h"

namespace sim {
namespace {

constexpr size_t kDeepestCall = 64;
constexpr size_t kLongestHalf = 90;  // of an instruction in a report; a wgmma names up to 128 registers

using Position = const ThreadPosition&;
constexpr std::pair<std::string_view, uint32_t (*)(Position)> kSpecialRegisters[] = {
    {"%tid.x", [](Position at) { return at.thread_index.x; }},
    {"%tid.y", [](Position at) { return at.thread_index.y; }},
    {"%tid.z", [](Position at) { return at.thread_index.z; }},
    {"%ntid.x", [](Position at) { return at.block.x; }},
    {"%ntid.y", [](Position at) { return at.block.y; }},
    {"%ntid.z", [](Position at) { return at.block.z; }},
    {"%ctaid.x", [](Position at) { return at.block_index.x; }},
    {"%ctaid.y", [](Position at) { return at.block_index.y; }},
    {"%ctaid.z", [](Position at) { return at.block_index.z; }},
    {"%nctaid.x", [](Position at) { return at.grid.x; }},
    {"%nctaid.y", [](Position at) { return at.grid.y; }},
    {"%nctaid.z", [](Position at) { return at.grid.z; }},
    {"%laneid", [](Position at) { return at.lane; }},
    {"%warpid", [](Position at) { return at.warp; }},
    {"%lanemask_eq", [](Position at) { return bit(at.lane); }},
    {"%lanemask_lt", [](Position at) { return first_lanes(at.lane); }},
    {"%lanemask_le", [](Position at) { return first_lanes(at.lane + 1); }},
    {"%lanemask_gt", [](Position at) { return ~first_lanes(at.lane + 1); }},
    {"%lanemask_ge", [](Position at) { return ~first_lanes(at.lane); }},
    {"%dynamic_smem_size", [](Position at) { return at.dynamic_shared_bytes; }},
    {"WARP_SZ", [](Position) { return kLanes; }},
};

[[noreturn]] void reject(const char* what, std::string_view name) {
  fail(Status::InvalidPtx, "%s %s", what, std::string(name).c_str());
}

std::string on_one_line(std::string_view text) {
  std::string result;
  for (char c : text) {
    if (c > ' ') {
      result += c;
    } else if (!result.empty() && result.back() != ' ') {
      result += ' ';
    }
  }
  result.erase(result.find_last_not_of(' ') + 1);
  if (result.size() > 2 * kLongestHalf) result.replace(kLongestHalf, result.size() - 2 * kLongestHalf, " ... ");
  return result;
}

}  // namespace

Kernel Assembler::assemble(const Source& source, const GlobalAddresses& globals, const Function& entry) {
  // A matrix descriptor holds a true offset, so on sm_90 the dynamic memory follows the static, as on the hardware.
  // Only a first pass can tell how much of that there is.
  const bool is_packed = source.architecture.number >= 90;
  Assembler first(source, globals), second(source, globals);
  first.assemble_kernel(entry, is_packed ? 0 : kStaticSharedLimit);
  if (!is_packed || !first.kernel.shared.bytes() || !first.dynamic_alignment_) return std::move(first.kernel);
  second.assemble_kernel(entry, round_up(first.kernel.shared.bytes(), first.dynamic_alignment_));
  return std::move(second.kernel);
}

void Assembler::assemble_kernel(const Function& entry, uint32_t dynamic_offset) {
  kernel.name = entry.name;
  kernel.architecture = source_.architecture;
  kernel.largest_block = entry.largest_block;
  kernel.required_block = entry.required_block;
  kernel.dynamic_shared = kernel.shared.reserve("dynamic shared memory", dynamic_offset);

  Scope parameters;
  for (const Variable& parameter : entry.parameters) {
    uint64_t address = kernel.parameters.append(parameter.name, parameter.bytes, parameter.alignment);
    parameters.symbols[parameter.name] = Symbol::variable(Space::Param, address);
  }
  assemble_function({&entry, {parameters}, new_label()});
  Statement exit;
  exit.name = exit.text = "exit";
  assemble_instruction(exit);
  watch_product_registers(kernel);
}

Reg Assembler::new_rows(Type type) { return std::exchange(kernel.rows, kernel.rows + (type.bits == 64 ? 2 : 1)); }

uint32_t Assembler::new_label() {
  kernel.labels.push_back(0);
  return kernel.labels.size() - 1;
}

Reg Assembler::constant(uint64_t value, Type type) {
  const bool wide = type.bits == 64;
  auto [entry, is_new] = constants_.try_emplace({wide ? value : uint32_t(value), wide});
  if (is_new) {
    entry->second = new_rows(type);
    kernel.constants.push_back({entry->second, uint32_t(value)});
    if (wide) kernel.constants.push_back({entry->second + 1, uint32_t(value >> 32)});
  }
  return entry->second;
}

Reg Assembler::temporary(unsigned number) {
  while (temporaries_.size() <= number) temporaries_.push_back(new_rows(kB64));
  return temporaries_[number];
}

Reg Assembler::carry_flag() {
  if (carry_flag_ == kSink) carry_flag_ = new_rows(kB32);
  return carry_flag_;
}

// A variable is placed once, however often its function is inlined. The parameters of a call live in local memory.
Symbol Assembler::place(const Variable& variable) {
  if (auto known = placed_.find(&variable); known != placed_.end()) return known->second;
  const Space space = variable.space == Space::Param ? Space::Local : variable.space;
  if (space != Space::Local && space != Space::Shared) reject("unsupported state space for", variable.name);
  if (space == Space::Shared && variable.bytes == 0) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    return Symbol::variable(space, kernel.dynamic_shared);
  }
  Segment& segment = space == Space::Shared ? kernel.shared : kernel.local;
  const uint64_t address = segment.append(variable.name, variable.bytes, variable.alignment);
  if (kernel.shared.bytes() > kStaticSharedLimit) reject("over 48 KB of static shared memory with", variable.name);
  return placed_[&variable] = Symbol::variable(space, address);
}

std::optional<Symbol> Assembler::look_up_in(Scope& scope, std::string_view name) {
  if (auto known = scope.symbols.find(name); known != scope.symbols.end()) return known->second;
  auto declared = scope.registers.find(name);
  if (declared == scope.registers.end() || declared->second->numbered) {
    size_t stem = name.find_last_not_of("0123456789") + 1;
    uint64_t number = UINT64_MAX;
    std::from_chars(name.data() + stem, name.data() + name.size(), number);
    declared = scope.registers.find(name.substr(0, stem));
    if (declared == scope.registers.end() || number >= declared->second->numbered) return std::nullopt;
  }
  Type type = declared->second->type;
  return scope.symbols[name] = {Symbol::Register, new_rows(type), Space::Register, type};
}

std::optional<Symbol> Assembler::look_up_in_module(std::string_view name) {
  if (auto known = special_registers_.find(name); known != special_registers_.end()) return known->second;
  for (auto [spelling, value] : kSpecialRegisters) {
    if (spelling != name) continue;
    kernel.specials.push_back({new_rows(kU32), value});
    return special_registers_[name] = {Symbol::Register, kernel.specials.back().reg, Space::Const, kU32};
  }
  for (const Variable& variable : source_.variables) {
    if (variable.name != name) continue;
    auto global = globals_.find(name);
    return global == globals_.end() ? place(variable) : Symbol::variable(variable.space, global->second);
  }
  return std::nullopt;
}

Symbol Assembler::look_up(std::string_view name) {
  std::vector<Scope>& scopes = frames_.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
    if (std::optional<Symbol> symbol = look_up_in(*scope, name)) return *symbol;
  if (std::optional<Symbol> symbol = look_up_in_module(name)) return *symbol;
  reject("unknown name", name);
}

uint32_t Assembler::label(std::string_view name) {
  const Symbol symbol = look_up(name);
  if (symbol.kind != Symbol::Label) reject("expected a label, found", name);
  return symbol.value;
}

std::optional<uint32_t> Assembler::return_label() const {
  return frames_.size() > 1 ? std::optional(frames_.back().end_label) : std::nullopt;
}

uint32_t Assembler::inline_call(std::string_view name, const std::vector<Operand>& results,
                                const std::vector<Operand>& arguments) {
  const Function* callee = nullptr;
  for (const Function& function : source_.functions)
    if (function.name == name && !function.is_kernel) callee = &function;
  if (!callee) reject("unsupported call: this module does not define", name);
  for (const Frame& frame : frames_)
    if (frame.function == callee || frames_.size() == kDeepestCall) reject("unsupported recursion in", name);

  Scope parameters;
  auto bind = [&](const std::vector<Variable>& formals, const std::vector<Operand>& actuals) {
    if (formals.size() != actuals.size()) reject("wrong number of arguments or results for", name);
    for (size_t index = 0; index < formals.size(); ++index) {
      Symbol actual = look_up(actuals[index].name);
      if (actual.space != Space::Local) reject("a call takes .param variables, not", actuals[index].name);
      parameters.symbols[formals[index].name] = actual;
    }
  };
  bind(callee->results, results);
  bind(callee->parameters, arguments);
  pending_call_ = Frame{callee, {parameters}, new_label()};
  return pending_call_->end_label;
}

void Assembler::assemble_function(Frame frame) {
  frames_.push_back(std::move(frame));
  assemble_scope(frames_.back().function->body);
  kernel.labels[frames_.back().end_label] = kernel.steps.size();
  frames_.pop_back();
}

// Everything that a scope declares is visible in all of it, as a branch may go forward.
Assembler::Scope Assembler::declarations_in(const std::vector<Statement>& body) {
  Scope scope;
  auto declare = [&](std::string_view name, Symbol symbol) {
    if (!scope.symbols.emplace(name, symbol).second) reject("duplicate name", name);
  };
  for (const Statement& statement : body) {
    if (statement.kind == Statement::Label) declare(statement.name, {Symbol::Label, new_label()});
    if (statement.kind == Statement::BranchTargets) {
      declare(statement.name, {Symbol::JumpTable, kernel.jump_tables.size()});
      kernel.jump_tables.emplace_back();
    }
    for (const Variable& variable : statement.variables) {
      if (variable.space == Space::Register) {
        scope.registers[variable.name] = &variable;
      } else {
        declare(variable.name, place(variable));
      }
    }
  }
  return scope;
}

void Assembler::assemble_scope(const std::vector<Statement>& body) {
  frames_.back().scopes.push_back(declarations_in(body));
  for (const Statement& statement : body) {
    if (statement.kind == Statement::Instruction) assemble_instruction(statement);
    if (statement.kind == Statement::Scope) assemble_scope(statement.body);
    if (statement.kind == Statement::Label) kernel.labels[label(statement.name)] = kernel.steps.size();
    if (statement.kind == Statement::BranchTargets)
      for (const Operand& target : statement.operands)
        kernel.jump_tables[look_up(statement.name).value].push_back(label(target.name));
  }
  frames_.back().scopes.pop_back();
}

void Assembler::assemble_instruction(const Statement& statement) {
  kernel.origins.push_back({statement.line, on_one_line(statement.text)});
  try {
    Instruction(*this, statement).decode();
    if (kernel.steps.size() >> Kernel::kStepBits) reject("too many instructions in", kernel.name);
  } catch (Fault& fault) {
    fault.report += format("\n  in kernel %s\n  at `%s` (PTX line %u)", kernel.name.c_str(),
                           kernel.origins.back().text.c_str(), statement.line);
    throw;
  }
  if (pending_call_) assemble_function(*std::exchange(pending_call_, std::nullopt));
}

}  // namespace sim
