// Turns one kernel's statements into steps: scopes, registers, labels, and calls, which are inlined.
#pragma once

#include <map>

#include "kernel.h"

namespace sim {

struct Symbol {
  enum Kind { Register, Variable, Label, JumpTable };
  Kind kind;
  uint64_t value;                // the row, the address, or an index into the kernel's labels or jump tables
  Space space = Space::Generic;  // Const for a register that cannot be written
  Type type = kB64;              // of a register

  static Symbol variable(Space space, uint64_t address) { return {Variable, address, space}; }
};

// The addresses of a module's global and constant variables.
using GlobalAddresses = std::map<std::string_view, uint64_t>;

class Assembler {
 public:
  static Kernel assemble(const Source& source, const GlobalAddresses& globals, const Function& entry);

  Kernel kernel;

  Symbol look_up(std::string_view name);
  uint32_t label(std::string_view name);
  Reg constant(uint64_t value, Type type);
  // Rows that live for one instruction.
  Reg temporary(unsigned number);
  Reg carry_flag();

  // Where `ret` goes: the label after the innermost call, or nowhere in the kernel itself.
  std::optional<uint32_t> return_label() const;
  // Has a function's body follow the current instruction. Returns the label after it.
  uint32_t inline_call(std::string_view name, const std::vector<Operand>& results,
                       const std::vector<Operand>& arguments);

 private:
  struct Scope {
    std::map<std::string_view, Symbol> symbols;
    std::map<std::string_view, const Variable*> registers;  // declared; given rows on first use
  };
  struct Frame {
    const Function* function;
    std::vector<Scope> scopes;
    uint32_t end_label;
  };

  Assembler(const Source& source, const GlobalAddresses& globals) : source_(source), globals_(globals) {}

  void assemble_kernel(const Function& entry, uint32_t dynamic_offset);
  Reg new_rows(Type type);
  uint32_t new_label();
  Symbol place(const Variable& variable);
  std::optional<Symbol> look_up_in(Scope& scope, std::string_view name);
  std::optional<Symbol> look_up_in_module(std::string_view name);
  Scope declarations_in(const std::vector<Statement>& body);
  void assemble_function(Frame frame);
  void assemble_scope(const std::vector<Statement>& body);
  void assemble_instruction(const Statement& statement);

  const Source& source_;
  const GlobalAddresses& globals_;
  std::map<std::string_view, Symbol> special_registers_;
  std::map<const Variable*, Symbol> placed_;
  std::vector<Frame> frames_;
  std::optional<Frame> pending_call_;
  std::map<std::pair<uint64_t, bool>, Reg> constants_;
  std::vector<Reg> temporaries_;
  Reg carry_flag_ = kSink;
  uint64_t dynamic_alignment_ = 0;  // the largest of any `extern __shared__` array
};

}  // namespace sim
