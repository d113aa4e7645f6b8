// Evaluates a shape program. hexopt/ep/programs/shape_program.py says what the fields mean.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For each input: its rank, its dimensions and, if the program depends on them, its values.
typedef struct {
  int64_t* words;
  size_t length;
} Key;

typedef __int128 Number;

// An index into the registers. Constant n is in register -1 - n.
typedef int32_t Register;

typedef enum {
  OP_KEY,
  OP_ADD,
  OP_SUBTRACT,
  OP_MULTIPLY,
  OP_DIVIDE,
  OP_MODULO,
  OP_MINIMUM,
  OP_MAXIMUM,
  OP_IF_ZERO,
} Opcode;

typedef struct {
  Opcode opcode;
  Register a, b, c;
} Instruction;

typedef struct {
  Register value, low, high;
  bool inside;
} Guard;

typedef struct {
  uint64_t low;
  int64_t high;
} Constant;

typedef struct {
  size_t constant_count, key_length, instruction_count, guard_count, checked;
  const Constant* constants;
  const Register* key;
  const Instruction* instructions;
  const Guard* guards;
} ShapeProgram;

typedef enum { SHAPES_EVALUATED, SHAPES_REFUSED, SHAPES_FAILED } Verdict;

// If the guards accept the key, `*registers` holds every size afterwards, and goes to free_registers.
Verdict evaluate_shapes(const ShapeProgram* program, Key key, Number** registers);
void free_registers(const ShapeProgram* program, Number* registers);
