"""A shape program: all the size arithmetic of a run, as straight-line code over the sizes of its inputs.

`native/shape_program.c` evaluates it on every new shape. The twin here lets `hexopt plan` work without the bridge.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

# Registers have 128 bits, so that a bound such as Slice's 2**63 - 1 can take part in arithmetic.
LOWEST, HIGHEST = -(2**127), 2**127 - 1


class Register(NamedTuple):
    """The result of the instruction at this position."""

    position: int


Operand: TypeAlias = int | Register


class Opcode(IntEnum):
    KEY = 0  # the word of the key at a position
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4  # rounds down
    MODULO = 5
    MINIMUM = 6
    MAXIMUM = 7
    IF_ZERO = 8


class Instruction(NamedTuple):
    opcode: Opcode
    operands: tuple[Operand, ...]


class Guard(NamedTuple):
    """The claim that a value lies between two bounds, both included, or else that it does not."""

    value: Register
    low: int
    high: int
    inside: bool


_ARITHMETIC: Mapping[Opcode, Callable[..., int]] = {
    Opcode.ADD: operator.add,
    Opcode.SUBTRACT: operator.sub,
    Opcode.MULTIPLY: operator.mul,
    Opcode.DIVIDE: operator.floordiv,
    Opcode.MODULO: operator.mod,
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
    Opcode.IF_ZERO: lambda test, then, otherwise: otherwise if test else then,
}


@dataclass(frozen=True)
class ShapeProgram:
    """A key holds, for each input, its rank, its dimensions and, if the program depends on them, its values."""

    key: tuple[Operand, ...]  # what each word must be
    instructions: tuple[Instruction, ...]
    guards: tuple[Guard, ...]
    checked: int  # `key` and `guards` need only this many instructions. The others run once those have passed.

    def accepts(self, key: Sequence[int]) -> bool:
        if len(key) != len(self.key):
            return False
        try:
            number = self.evaluate(key, self.checked)
        except ArithmeticError:  # some guard would have ruled it out
            return False
        return list(map(number, self.key)) == list(key) and all(
            (low <= number(value) <= high) == inside for value, low, high, inside in self.guards
        )

    def evaluate(self, key: Sequence[int], length: int | None = None) -> Callable[[Operand], int]:
        """The value of each operand, after that many instructions or after all."""
        registers: list[int] = []

        def number(operand: Operand) -> int:
            return operand if isinstance(operand, int) else registers[operand.position]

        for opcode, operands in self.instructions[:length]:
            numbers = list(map(number, operands))
            registers.append(key[numbers[0]] if opcode is Opcode.KEY else _ARITHMETIC[opcode](*numbers))
            if not LOWEST <= registers[-1] <= HIGHEST:
                raise OverflowError("a size overflows")
        return number
