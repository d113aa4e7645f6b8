#include "shape_program.h"

#include <stdlib.h>

#include "failure.h"

static const char OVERFLOWS[] = "a size overflows";
static const char DIVIDES_BY_ZERO[] = "a size is divided by zero";

// Rounds down, as Python does. Returns the cause of a failure, or NULL.
static const char* divide(Number dividend, Number divisor, Number* quotient, Number* remainder) {
  if (divisor == 0) return DIVIDES_BY_ZERO;
  if (divisor == -1) {
    *remainder = 0;
    return __builtin_sub_overflow((Number)0, dividend, quotient) ? OVERFLOWS : NULL;
  }
  *quotient = dividend / divisor;
  *remainder = dividend - *quotient * divisor;
  if (*remainder != 0 && (*remainder < 0) != (divisor < 0)) {
    *quotient -= 1;
    *remainder += divisor;
  }
  return NULL;
}

static const char* execute(Instruction instruction, const Number* registers, Key key, Number* result) {
  Number a = registers[instruction.a], b = registers[instruction.b], unused;
  switch (instruction.opcode) {
    case OP_KEY:
      *result = key.words[(size_t)a];
      break;
    case OP_ADD:
      return __builtin_add_overflow(a, b, result) ? OVERFLOWS : NULL;
    case OP_SUBTRACT:
      return __builtin_sub_overflow(a, b, result) ? OVERFLOWS : NULL;
    case OP_MULTIPLY:
      return __builtin_mul_overflow(a, b, result) ? OVERFLOWS : NULL;
    case OP_DIVIDE:
      return divide(a, b, result, &unused);
    case OP_MODULO:
      return divide(a, b, &unused, result);
    case OP_MINIMUM:
      *result = a < b ? a : b;
      break;
    case OP_MAXIMUM:
      *result = a > b ? a : b;
      break;
    case OP_IF_ZERO:
      *result = a == 0 ? b : registers[instruction.c];
      break;
  }
  return NULL;
}

static const char* execute_range(const ShapeProgram* program, size_t first, size_t end, Key key, Number* registers) {
  const char* cause = NULL;
  for (size_t i = first; i < end && !cause; i++) {
    cause = execute(program->instructions[i], registers, key, &registers[i]);
  }
  return cause;
}

static bool guards_hold(const ShapeProgram* program, Key key, const Number* registers) {
  for (const Guard* guard = program->guards; guard < program->guards + program->guard_count; guard++) {
    Number value = registers[guard->value];
    if ((registers[guard->low] <= value && value <= registers[guard->high]) != guard->inside) return false;
  }
  for (size_t i = 0; i < key.length; i++) {
    if (registers[program->key[i]] != key.words[i]) return false;
  }
  return true;
}

static Verdict run(const ShapeProgram* program, Key key, Number* registers) {
  for (size_t i = 0; i < program->constant_count; i++) {
    Constant constant = program->constants[i];
    *(registers - 1 - i) = (Number)constant.high * ((Number)1 << 64) + constant.low;
  }
  // Arithmetic that fails this early is of a case that some guard rules out.
  if (execute_range(program, 0, program->checked, key, registers) || !guards_hold(program, key, registers)) {
    return SHAPES_REFUSED;
  }
  const char* cause = execute_range(program, program->checked, program->instruction_count, key, registers);
  if (cause) fail("%s; check the shapes of the inputs", cause);
  return cause ? SHAPES_FAILED : SHAPES_EVALUATED;
}

Verdict evaluate_shapes(const ShapeProgram* program, Key key, Number** registers) {
  if (key.length != program->key_length) return SHAPES_REFUSED;
  Number* memory = allocate((program->constant_count + program->instruction_count) * sizeof(Number));
  if (!memory) return SHAPES_FAILED;
  *registers = memory + program->constant_count;
  Verdict verdict = run(program, key, *registers);
  if (verdict != SHAPES_EVALUATED) free(memory);
  return verdict;
}

void free_registers(const ShapeProgram* program, Number* registers) { free(registers - program->constant_count); }
