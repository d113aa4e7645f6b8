"""From symbolic sizes and guards to a shape program, in which each distinct expression is computed once."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hexopt.base.errors import ModelError
from hexopt.ep.programs.shape_program import (
    HIGHEST,
    LOWEST,
    Guard,
    Instruction,
    Opcode,
    Operand,
    Register,
    ShapeProgram,
)
from hexopt.expr.facts import Condition
from hexopt.expr.size import Call, Size, Symbol, Symbolic, polynomial

_CALLS = {
    "div": Opcode.DIVIDE,
    "mod": Opcode.MODULO,
    "min": Opcode.MINIMUM,
    "max": Opcode.MAXIMUM,
    "if_zero": Opcode.IF_ZERO,
}
_LARGEST_SCALE = 2**48  # so that the bits of as many elements fit in a word


class Assembler:
    def __init__(self, key: Sequence[Size], answers: Mapping[Condition, bool]) -> None:
        """The program accepts the instances of `key` on which each condition has its answer."""
        self._operands: dict[Size, Operand] = {}
        self._registers: dict[Instruction, Register] = {}
        ranges: defaultdict[Size, _Range] = defaultdict(_Range)
        for position, word in enumerate(key):
            # A symbol is positive, and stands somewhere in one of these two forms.
            symbol = word if isinstance(word, Symbol) else -1 - word
            if isinstance(symbol, Symbol) and symbol not in self._operands:
                read = self._emit(Opcode.KEY, position)
                self._operands[word] = read
                self._operands[symbol] = read if symbol is word else self._emit(Opcode.SUBTRACT, -1, read)
                ranges[symbol].low = 1
        for condition, answer in answers.items():
            _constrain(ranges, condition, answer)
        self._key = tuple(map(self.operand, key))
        self._guards = tuple(guard for size, allowed in ranges.items() for guard in self._guards_on(size, allowed))
        self._checked = len(self._registers)

    def finish(self) -> ShapeProgram:
        return ShapeProgram(self._key, tuple(self._registers), self._guards, self._checked)

    def operand(self, size: Size) -> Operand:
        if isinstance(size, int):
            if not LOWEST <= size <= HIGHEST:
                raise ModelError(f"a size overflows: it is made from the number {size}; check the model's constants")
            return size
        if size not in self._operands:
            self._operands[size] = self._call(size) if isinstance(size, Call) else self._sum(size)
        return self._operands[size]

    def factored(self, size: Size) -> tuple[Operand, int]:
        """`size` as an operand times a number, which saves an instruction for each width that a tensor has."""
        scale = 1 if isinstance(size, int) else math.gcd(*size.terms.values())
        return (self.operand(size // scale), scale) if scale <= _LARGEST_SCALE else (self.operand(size), 1)

    def _call(self, call: Call) -> Operand:
        def broadcast(a: Operand, b: Operand) -> Operand:
            return self._emit(Opcode.IF_ZERO, self._emit(Opcode.SUBTRACT, a, 1), b, a)

        operands = list(map(self.operand, call.operands))
        if call.name == "broadcast":
            return functools.reduce(broadcast, operands)
        return self._emit(_CALLS[call.name], *operands)

    def _sum(self, size: Symbolic) -> Operand:
        """Multiples of one polynomial are many, as a sequence has tensors of several widths. They share it."""
        assert not isinstance(size, Symbol), f"no input gives {size}"
        scale, primitive, constant = _split(size)
        if constant:
            return self._plus(self.operand(size - constant), constant, 1)
        if scale != 1:
            return self._emit(Opcode.MULTIPLY, self.operand(primitive), self.operand(scale))
        (monomial, factor), *others = reversed(list(size.terms.items()))
        if others:
            return self._plus(self.operand(polynomial(dict(others))), factor, polynomial({monomial: 1}))
        return self._emit(Opcode.MULTIPLY, self.operand(polynomial({monomial[:-1]: 1})), self.operand(monomial[-1]))

    def _plus(self, total: Operand, factor: int, term: Size) -> Operand:
        return self._emit(Opcode.ADD if factor > 0 else Opcode.SUBTRACT, total, self.operand(term * abs(factor)))

    def _emit(self, opcode: Opcode, *operands: Operand) -> Register:
        return self._registers.setdefault(Instruction(opcode, operands), Register(len(self._registers)))

    def _guards_on(self, size: Size, allowed: "_Range") -> Iterator[Guard]:
        for low, high, inside in allowed.tests():
            value = self.operand(size)
            assert isinstance(value, Register)
            yield Guard(value, low, high, inside)


@dataclass
class _Range:
    """The values that all the guards on one polynomial leave to it."""

    low: int = LOWEST
    high: int = HIGHEST
    holes: set[int] = field(default_factory=set)

    def tests(self) -> Iterator[tuple[int, int, bool]]:
        low, high = self.low, self.high
        while low in self.holes:
            low += 1
        while high in self.holes:
            high -= 1
        if (low, high) != (LOWEST, HIGHEST):
            yield low, high, True
        yield from ((hole, hole, False) for hole in sorted(self.holes) if low < hole < high)


def _constrain(ranges: defaultdict[Size, _Range], condition: Condition, answer: bool) -> None:
    """So `4 * n <= 100` and `n != 1` both become limits of `n`."""
    match condition.zero:
        case Call(name="min", operands=(0, Symbolic() as excess)):
            nonnegative = excess if answer else -1 - excess
            assert isinstance(nonnegative, Symbolic)
            scale, primitive, constant = _split(nonnegative)
            allowed = ranges[primitive]
            if scale > 0:
                allowed.low = max(allowed.low, -(constant // scale))
            else:
                allowed.high = min(allowed.high, constant // -scale)
        case Symbolic() as zero:
            scale, primitive, constant = _split(zero)
            root, inexact = divmod(-constant, scale)
            if answer:
                ranges[primitive].low = ranges[primitive].high = root
            elif not inexact:
                ranges[primitive].holes.add(root)


def _split(size: Symbolic) -> tuple[int, Size, int]:
    """`size` as `scale * primitive + constant`, where the factors of `primitive` are coprime and start positive."""
    varying = {monomial: factor for monomial, factor in size.terms.items() if monomial}
    scale = math.gcd(*varying.values()) * (1 if next(iter(varying.values())) > 0 else -1)
    primitive = polynomial({monomial: factor // scale for monomial, factor in varying.items()})
    return scale, primitive, size.terms.get((), 0)
