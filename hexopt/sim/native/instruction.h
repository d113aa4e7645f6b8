// One PTX instruction being decoded. Its decoder takes the modifiers and operands that it understands and emits
// steps; anything left untaken is an error, so that nothing is ever ignored by accident.
#pragma once

#include <initializer_list>

#include "kernel.h"

namespace sim {

class Assembler;
class Instruction;
struct Symbol;

struct Opcode {
  std::string_view name;
  void (*decode)(Instruction&);
};
using Opcodes = std::vector<Opcode>;

// Each ops_*.cpp file defines one of these. An opcode with both integer and floating-point forms is in both tables.
Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes float_opcodes();
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes memory_opcodes();
Opcodes atomic_opcodes();
Opcodes copy_opcodes();
Opcodes control_opcodes();
Opcodes warp_opcodes();
Opcodes matrix_opcodes();
Opcodes mbarrier_opcodes();
Opcodes warpgroup_opcodes();
void decode_bulk_copy(Instruction& in);

// For the `.sync.aligned` instructions, which all 32 lanes execute together. in[0] is taken for their mask.
Step& emit_for_whole_warp(Instruction& in, Handler run, Step::Outputs out, Step::Inputs inputs);
void require_whole_warp(Warp& warp, const Step& step, Mask lanes);

class Instruction {
 public:
  using Names = std::initializer_list<std::string_view>;

  Instruction(Assembler& assembler, const Statement& statement)
      : assembler(assembler), statement_(statement), modifiers_(statement.modifiers) {}
  void decode();

  Assembler& assembler;

  [[noreturn]] void reject(const std::string& cause) const;
  void require(bool supported) const;
  // The module's target must be this one or a later, or with `specific` exactly this one with an `a`.
  void require_architecture(unsigned number, bool specific = false) const;

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  void expect(std::string_view modifier);
  // The first of these modifiers that is present, or an empty string.
  std::string_view take_any(Names names);
  std::string_view expect_any(Names names);
  Type take_type();
  Space take_space();

  size_t operand_count() const { return statement_.operands.size(); }
  const Operand& operand(unsigned index);
  // An operand as `count` scalars; a single one needs no braces.
  std::vector<Operand> elements(unsigned index, unsigned count);
  uint64_t literal(unsigned index);
  bool is_predicate(unsigned index);
  Symbol symbol(const Operand& operand);

  // ld, st and cvt take registers wider than their type, and extend what they write.
  void allow_wider_registers() { wider_allowed_ = true; }
  Reg source(const Operand& operand, Type type);
  Reg source(unsigned index, Type type) { return source(operand(index), type); }
  Reg destination(const Operand& operand, Type type);
  Reg destination(unsigned index, Type type) { return destination(operand(index), type); }
  // Operand 0 as `d` or `d|p`. A missing p is the sink.
  std::pair<Reg, Reg> destination_and_predicate(Type type);
  Reg constant(uint64_t value, Type type = kB32);
  Reg temporary();

  Step& emit(Handler run, Step::Outputs out = {}, Step::Inputs in = {});
  Step& emit(Flow flow, Step::Outputs out = {}, Step::Inputs in = {});
  void move(Reg to, Reg from, Type type);
  // Fills the high row of a 64-bit register from its low one.
  void extend(Reg reg, bool is_signed);
  // Makes the instruction run exactly where its guard says that it would not.
  void invert_guard();

 private:
  Reg register_row(const Operand& operand, Type type, bool written);

  const Statement& statement_;
  std::vector<std::string_view> modifiers_;  // not yet taken
  uint64_t operands_taken_ = 0;
  unsigned temporaries_ = 0;
  bool wider_allowed_ = false;
  Step opening_;  // holds the guard
  std::vector<std::pair<Reg, bool>> to_extend_;
};

}  // namespace sim
