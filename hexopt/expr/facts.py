"""Questions about sizes, and the three ways in which hexopt answers them.

`Facts` answers only what is proved, which is what a pass needs. `Guards` answers from the sizes of the run at hand and
remembers each answer as a condition for reusing the result. `Guesses` answers from typical sizes, for choices that
affect only speed.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hexopt.base.errors import ModelError
from hexopt.expr.size import (
    Call,
    Size,
    Symbol,
    Symbolic,
    evaluate,
    if_zero,
    is_nonzero,
    minimum,
    polynomial,
    substitute,
    terms,
)


class ShapeError(ModelError):
    """An operator's operands do not fit together."""


@dataclass(frozen=True)
class Condition:
    """The claim that `zero` is 0."""

    zero: Size

    @property
    def truth(self) -> bool | None:
        """True if proved, False if refuted, None if unknown."""
        return True if self.zero == 0 else False if is_nonzero(self.zero) else None

    @property
    def positive_symbols(self) -> list[Symbol]:
        """The symbols that cannot be 0 if this holds, as far as that is plain to see."""
        match self.zero:
            case Call(name="min", operands=(0, Symbolic() as excess)) if len(product := terms(excess + 1)) == 1:
                return [atom for monomial in product for atom in monomial if isinstance(atom, Symbol)]
        return []

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        return evaluate(self.zero, values) == 0


def equal(a: Size, b: Size) -> Condition:
    return Condition(a - b)


def at_least(a: Size, b: Size) -> Condition:
    return Condition(minimum(a - b, 0))


def divisible(a: Size, divisor: Size) -> Condition:
    return Condition(a % divisor)


class Facts:
    # A lowering that is asked at run time cannot leave its node to another provider, so it does as ONNX Runtime does.
    at_run_time = False

    def __init__(self) -> None:
        self.assumed: list[Condition] = []  # what was required and could not be proved

    def decide(self, condition: Condition) -> bool | None:
        """Whether the condition holds; None if that is unknown."""
        return condition.truth

    def decide_all(self, conditions: Iterable[Condition]) -> bool:
        """Whether each of them is known to hold."""
        return all(map(self.decide, conditions))

    def choose(self, condition: Condition, then: Size, otherwise: Size) -> Size:
        """One of two sizes; an expression that picks one later if the condition is unknown."""
        choice = if_zero(condition.zero, then, otherwise)
        if choice in (then, otherwise) or (truth := self.decide(condition)) is None:
            return choice
        return then if truth else otherwise

    def fix(self, size: Size) -> Size:
        """The number that a size is, if that can be known, for a lowering that cannot do with a symbol."""
        return size

    def settle(self, size: Size) -> Size:
        """`size` with every choice in it made that can be: each minimum and maximum, and whether it is 0."""

        def visit(part: Size) -> Size:
            if isinstance(part, int) or not part.depth:
                return part
            if not isinstance(part, Call):
                return sum(math.prod(map(visit, monomial), start=factor) for monomial, factor in part.terms.items())
            if part.name not in ("min", "max"):
                return part
            a, b = map(visit, part.operands)
            if (ordered := self.decide(at_least(b, a))) is None:
                return part
            return a if ordered == (part.name == "min") else b

        if isinstance(size, int):
            return size
        size = visit(size)
        return 0 if self.decide(equal(size, 0)) else size

    def require(self, condition: Condition, complaint: str, *sizes: Size | tuple[Size, ...]) -> None:
        """State what a valid model ensures. `sizes` fill the `{}` of the complaint."""
        if self._is_broken(condition):
            raise ShapeError(complaint.format(*map(self._show, sizes)))

    def _is_broken(self, condition: Condition) -> bool:
        if condition.truth is None:
            self.assumed.append(condition)
        return condition.truth is False

    def _show(self, size: Size | tuple[Size, ...]) -> str:
        return f"[{', '.join(map(self._show, size))}]" if isinstance(size, tuple) else str(size)


class Guesses(Facts):
    """Takes every dynamic dimension to be the same unremarkable number, but for some exceptions."""

    def __init__(self, typical: int = 64, exceptions: Mapping[Symbol, int] | None = None) -> None:
        super().__init__()
        self._typical, self._exceptions = typical, exceptions or {}
        self._numbers: dict[Size, int] = {}

    def number(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._numbers:
            self._numbers[size] = evaluate(size, {s: self._exceptions.get(s, self._typical) for s in size.symbols})
        return self._numbers[size]

    def decide(self, condition: Condition) -> bool | None:
        try:
            return self.number(condition.zero) == 0
        except ZeroDivisionError:
            return None

    def settle(self, size: Size) -> Size:
        """A size that is 0 only by the accident of equal guesses, such as `n - m`, is not typical."""
        return super().settle(size) or size


class Guards(Facts):
    at_run_time = True

    def __init__(self, values: Mapping[Symbol, int]) -> None:
        super().__init__()
        self.values = values
        self.answers: dict[Condition, bool] = {}
        self.broken: Condition | None = None  # the last requirement that these sizes failed

    def decide(self, condition: Condition) -> bool:
        truth = condition.truth
        return self.answers.setdefault(condition, condition.holds(self.values)) if truth is None else truth

    def decide_all(self, conditions: Iterable[Condition]) -> bool:
        """If one fails, the guard is only that some one does, so sizes that fail another need no new variant."""
        unproved = [each for each in conditions if not each.truth]
        if any(each.truth is False for each in unproved):
            return False
        if len(unproved) < 2 or all(each.holds(self.values) for each in unproved):
            return super().decide_all(unproved)
        return self.decide(Condition(sum(if_zero(each.zero, 0, 1) for each in unproved)))

    def fix(self, size: Size) -> int:
        self.decide(equal(size, number := evaluate(size, self.values)))
        return number

    def solutions(self) -> dict[Symbol, Size]:
        """Symbols that the accepted equations express through the remaining ones."""
        solved: dict[Symbol, Size] = {}
        for condition, answer in self.answers.items():
            if answer and (solution := _solve(substitute(condition.zero, solved))):
                solved = {symbol: substitute(size, solution) for symbol, size in solved.items()} | solution
        return solved

    def _is_broken(self, condition: Condition) -> bool:
        self.broken = None if self.decide(condition) else condition
        return self.broken is not None

    def _show(self, size: Size | tuple[Size, ...]) -> str:
        return super()._show(size if isinstance(size, tuple) else evaluate(size, self.values))


def _solve(zero: Size) -> dict[Symbol, Size]:
    """The newest symbol that the equation `zero == 0` gives exactly, if there is one."""
    shared = Counter(next(iter(terms(zero)), ()))
    for monomial in terms(zero):
        shared &= Counter(atom for atom in monomial if is_nonzero(atom))
    parts = {tuple((Counter(monomial) - shared).elements()): factor for monomial, factor in terms(zero).items()}
    for monomial, factor in reversed(list(parts.items())):
        if len(monomial) == 1 and isinstance(symbol := monomial[0], Symbol):
            others = {key: -value // factor for key, value in parts.items() if key != monomial}
            alone = not any(symbol in atom.symbols for key in others for atom in key)
            if alone and all(value % factor == 0 for value in parts.values()):
                return {symbol: polynomial(others)}
    return {}
