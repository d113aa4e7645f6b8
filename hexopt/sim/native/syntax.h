// PTX as it is written. Every string_view points into the source text.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace sim {

enum class Space : uint8_t { Generic, Global, Const, Shared, Local, Param, Register };

struct Type {
  enum Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float, Half, BFloat, Tf32 };
  Kind kind;
  unsigned bits;

  unsigned bytes() const { return bits / 8; }
  bool is_integer() const { return kind == Bits || kind == Unsigned || kind == Signed; }
  bool is_half() const { return kind == Half || kind == BFloat; }
  bool is_pair() const { return is_half() && bits == 32; }
  bool operator==(Type other) const { return kind == other.kind && bits == other.bits; }
  bool operator!=(Type other) const { return !(*this == other); }
};

constexpr Type kPred{Type::Predicate, 1}, kB16{Type::Bits, 16}, kB32{Type::Bits, 32}, kB64{Type::Bits, 64},
    kS32{Type::Signed, 32}, kU32{Type::Unsigned, 32}, kF32{Type::Float, 32}, kF64{Type::Float, 64};

// Both take a name without its dot.
std::optional<Type> type_named(std::string_view name);
std::optional<Space> space_named(std::string_view name);

struct Operand {
  enum Kind : uint8_t {
    Name,     // name, !name or name+value
    Integer,  // value
    Float32,  // value holds the bits
    Float64,
    Address,  // [name+value], in which the name may be missing, or [name+value, {items}]
    Vector,   // {items}
    List,     // (items)
    Pair,     // item|item
  };
  Kind kind = Name;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> items;

  // The bits of a literal as a value of `type`, if it can be one.
  std::optional<uint64_t> literal_as(Type type) const;
};

struct Variable {
  Space space = Space::Generic;
  Type type = kB32;
  std::string_view name;
  uint64_t bytes = 0;  // 0 for an array of unstated size
  uint64_t alignment = 0;
  uint64_t numbered = 0;  // N in `%r<N>`
  std::vector<Operand> initializer;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, BranchTargets, Declaration, Scope };
  Kind kind = Instruction;
  unsigned line = 0;
  std::string_view text;  // all of an instruction
  std::string_view name;  // the opcode or the label
  std::vector<std::string_view> modifiers;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  std::vector<Variable> variables;
  std::vector<Statement> body;
};

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
  uint64_t volume() const { return uint64_t{x} * y * z; }
  bool operator!=(Dim3 other) const { return x != other.x || y != other.y || z != other.z; }
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  std::optional<Dim3> largest_block, required_block;
  std::vector<Statement> body;
};

// From `.target`. A module for sm_90a may use what only sm_90 has, and no later architecture.
struct Architecture {
  unsigned number = 0;
  bool is_specific = false;
};

struct Source {
  Architecture architecture;
  std::vector<Variable> variables;
  std::vector<Function> functions;  // definitions only
};

Source parse(std::string_view ptx);

}  // namespace sim
