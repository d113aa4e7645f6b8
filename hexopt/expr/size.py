"""Symbolic integers, used for both sizes and indices.

A `Size` is a Python int or a polynomial over atoms, kept in one normal form and interned. So `a == b` means *proved
equal*; for a question that may stay open, see `facts`. `//` and `%` round down, and a divisor must be positive
wherever the result is used.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard, overload

from hexopt.expr.interning import intern, remembered

Bounds: TypeAlias = tuple[float, float]


class Symbolic:
    """A size that is not a constant."""

    terms: Terms
    order: tuple[Any, ...]  # sorts expressions by structure, so that the normal form never depends on addresses
    symbols: frozenset[Symbol]
    bounds: Bounds
    depth: int

    @cached_property
    def variables(self) -> frozenset[Variable]:
        """The loop variables that the value depends on. With none, the host can compute it."""
        return frozenset(symbol for symbol in self.symbols if isinstance(symbol, Variable))

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        total = dict(self.terms)
        if isinstance(other, int):  # the constant comes last, so the order stands
            constant = total.pop((), 0) + other
            return _from_ordered((*total.items(), ((), constant)) if constant else tuple(total.items()))
        for monomial, factor in other.terms.items():
            total[monomial] = total.get(monomial, 0) + factor
        return polynomial(total)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else _from_ordered(tuple((m, f * other) for m, f in self.terms.items() if other))
        product: defaultdict[Monomial, int] = defaultdict(int)
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            product[tuple(sorted(left + right, key=_order))] += a * b
        return polynomial(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self + -other
        total = dict(self.terms)
        for monomial, factor in other.terms.items():
            total[monomial] = total.get(monomial, 0) - factor
        return polynomial(total)

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        return _divide(self, divisor)[0]

    def __rfloordiv__(self, dividend: Size) -> Size:
        return _divide(dividend, self)[0]

    def __mod__(self, divisor: Size) -> Size:
        return _divide(self, divisor)[1]

    def __rmod__(self, dividend: Size) -> Size:
        return _divide(dividend, self)[1]


class Sum(Symbolic):
    """A polynomial that is neither a constant nor a lone atom."""

    def __init__(self, ordered: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = dict(ordered)

    def __getattr__(self, name: str) -> Any:
        """Most sums are steps on the way to another, so each attribute is worked out when it is first asked for."""
        match name:
            case "order":
                found: Any = (3, tuple((tuple(map(_order, monomial)), f) for monomial, f in self.terms.items()))
            case "symbols":
                found = frozenset().union(*[atom.symbols for monomial in self.terms for atom in monomial])
            case "depth":
                found = max([atom.depth for monomial in self.terms for atom in monomial])
            case "bounds":
                lows, highs = zip(*[_term_bounds(*term) for term in self.terms.items()], strict=True)
                found = (sum(lows), sum(highs))
            case _:
                raise AttributeError(name)
        setattr(self, name, found)
        return found

    def __repr__(self) -> str:
        products = (
            [*monomial, factor] if factor != 1 or not monomial else monomial for monomial, factor in self.terms.items()
        )
        return " + ".join(" * ".join(map(repr, product)) for product in products)


class Atom(Symbolic):
    """What polynomials are made of."""

    @property
    def terms(self) -> Terms:  # type: ignore[override]
        return {(self,): 1}


class Symbol(Atom):
    """An unknown integer. Two symbols are different whatever their names."""

    _serials = itertools.count()

    def __init__(self, name: str, bounds: Bounds = (0, math.inf)) -> None:
        self.name, self.bounds = name, bounds
        self.order = (1, next(self._serials))
        self.symbols = frozenset([self])
        self.depth = 0

    def __repr__(self) -> str:
        return self.name


class Variable(Symbol):
    """A loop variable. It lies in `range(extent)`, which is not empty wherever the variable has a value."""

    def __init__(self, name: str, extent: Size) -> None:
        super().__init__(name, (0, max(bounds(extent)[1] - 1, 0)))
        self.extent = extent


class Call(Atom):
    """An operation that polynomials cannot express. `name` is a key of `OPERATIONS`."""

    def __init__(self, name: str, operands: tuple[Size, ...], known: Bounds) -> None:
        symbolic = [operand for operand in operands if isinstance(operand, Symbolic)]
        self.name, self.operands, self.bounds = name, operands, known
        self.order = (2, name, tuple(map(_order, operands)))
        self.symbols = frozenset().union(*(operand.symbols for operand in symbolic))
        self.depth = 1 + max((operand.depth for operand in symbolic), default=0)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.operands))})"


Size: TypeAlias = int | Symbolic
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]


def terms(size: Size) -> Terms:
    if isinstance(size, Symbolic):
        return size.terms
    return {(): size} if size else {}


def bounds(size: Size) -> Bounds:
    return size.bounds if isinstance(size, Symbolic) else (size, size)


def variables(size: Size) -> frozenset[Variable]:
    return size.variables if isinstance(size, Symbolic) else frozenset()


def polynomial(parts: Terms) -> Size:
    """The sum of `parts`, in normal form."""
    constant_last = sorted(parts, key=lambda monomial: (not monomial, *[atom.order for atom in monomial]))
    return _from_ordered(tuple((monomial, parts[monomial]) for monomial in constant_last if parts[monomial]))


def _from_ordered(ordered: tuple[tuple[Monomial, int], ...]) -> Size:
    match ordered:
        case ():
            return 0
        case (((), constant),):
            return constant
        case (((atom,), 1),):
            return atom
    return intern((Sum, ordered), lambda: Sum(ordered))


def minimum(a: Size, b: Size) -> Size:
    if is_nonnegative(b - a):
        return a
    if is_nonnegative(a - b):
        return b
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _call("min", tuple(sorted((a, b), key=_order)), (min(low_a, low_b), min(high_a, high_b)))


def maximum(a: Size, b: Size) -> Size:
    if is_nonnegative(a - b):
        return a
    if is_nonnegative(b - a):
        return b
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _call("max", tuple(sorted((a, b), key=_order)), (max(low_a, low_b), max(high_a, high_b)))


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Size, divisor: Size) -> Size: ...
def ceil_div(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def broadcast(*sizes: Size) -> Size:
    """The length of axes that are broadcast together, given that each has that length or 1."""
    parts = {part for size in sizes for part in (size.operands if is_call(size, "broadcast") else [size])} - {1}
    ordered = sorted(parts, key=_order)
    if len(ordered) < 2 or isinstance(ordered[0], int):
        return ordered[0] if ordered else 1
    if len(ordered) == 2 and (choice := if_zero(ordered[0] - 1, ordered[1], ordered[0])) in ordered:
        return choice
    lows, highs = zip(*map(bounds, ordered), strict=True)
    return _call("broadcast", tuple(ordered), (min(lows), max(highs)))


@remembered
def if_zero(test: Size, then: Size, otherwise: Size) -> Size:
    """`then` if `test` is 0, else `otherwise`."""
    if test == 0 or then == otherwise:
        return then
    if is_nonzero(test):
        return otherwise
    # Where the test pins one symbol, `otherwise` may well cover that case too: if_zero(n, n * m, n) is n.
    for monomial, factor in terms(test).items():
        if len(monomial) == 1 and isinstance(symbol := monomial[0], Symbol) and abs(factor) == 1:
            pinned = symbol - test * factor
            try:
                if isinstance(pinned, int) and substitute(then - otherwise, {symbol: pinned}) == 0:
                    return otherwise
            except ZeroDivisionError:
                break
    lows, highs = zip(bounds(then), bounds(otherwise), strict=True)
    return _call("if_zero", (test, then, otherwise), (min(lows), max(highs)))


OPERATIONS: Mapping[str, Callable[..., Size]] = {
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "if_zero": if_zero,
}


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with the given symbols replaced, simplified again."""
    done: dict[Atom, Size] = {}

    def visit(part: Size) -> Size:
        if isinstance(part, int) or not any(symbol in values for symbol in part.symbols):
            return part
        if not isinstance(part, Atom):
            return sum(math.prod(map(visit, monomial), start=factor) for monomial, factor in part.terms.items())
        if part not in done:
            if isinstance(part, Call):
                done[part] = OPERATIONS[part.name](*map(visit, part.operands))
            else:
                assert isinstance(part, Symbol), "an index that is read from data cannot be rewritten"
                done[part] = values[part]
        return done[part]

    return visit(size)


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    result = substitute(size, values)
    assert isinstance(result, int), f"no value for {result}"
    return result


@remembered
def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` is proved."""
    if isinstance(size, int) or size.bounds[0] >= 0 or size.bounds[1] < 0:
        return bounds(size)[0] >= 0
    highest = upper_bound(-size)
    return highest is not None and min(bounds(highest)[1], bounds(_without_floors(highest))[1]) <= 0


@remembered
def is_nonzero(size: Size) -> bool:
    """Whether `size != 0` is proved."""
    low, high = bounds(size)
    if low > 0 or high < 0 or isinstance(size, int) or (not size.depth and not size.variables):
        return low > 0 or high < 0
    return is_nonnegative(size - 1) or is_nonnegative(-1 - size)


def _order(size: Size) -> tuple[Any, ...]:
    return size.order if isinstance(size, Symbolic) else (0, size)


def is_call(size: Size, name: str) -> TypeGuard[Call]:
    return isinstance(size, Call) and size.name == name


def _call(name: str, operands: tuple[Size, ...], known: Bounds) -> Size:
    return intern((name, operands), lambda: Call(name, operands, known))


def _term_bounds(monomial: Monomial, factor: int) -> Bounds:
    result: Bounds = (factor, factor)
    for atom in monomial:
        corners = [a * b if a and b else 0 for a in result for b in atom.bounds]
        result = (min(corners), max(corners))
    return result


@remembered
def upper_bound(size: Size) -> Size | None:
    """An upper bound of `size` that is free of loop variables, if one can be found."""
    if not variables(size):
        return size
    match size:
        case Call(name="mod", operands=(_, divisor)):
            return upper_bound(divisor - 1)
        case Call(name="div", operands=(dividend, divisor)) if not variables(divisor):
            return None if (highest := upper_bound(dividend)) is None else highest // divisor
        case Call(name="min", operands=operands):
            return next((operand for operand in operands if not variables(operand)), None)
        case Atom():
            extent: Size | None = getattr(size, "extent", None)
            return None if extent is None else extent - 1
    total: Size = 0
    for monomial, factor in terms(size).items():
        if not any(atom.variables for atom in monomial):
            total += polynomial({monomial: factor})
        elif any(atom.bounds[0] < 0 for atom in monomial):
            return None
        elif factor > 0:
            tops = [top for atom in monomial if (top := upper_bound(atom)) is not None]
            if len(tops) < len(monomial):
                return None
            total += math.prod(tops, start=factor)
    return total


def _without_floors(size: Size) -> Size:
    """An upper bound of `size` in which `x // n * n` has become `x`."""
    total = size
    for monomial, factor in terms(size).items():
        match monomial:
            case (Call(name="div", operands=(dividend, int(divisor))) as atom,) if factor > 0 and not factor % divisor:
                total += factor // divisor * dividend - factor * atom
    return total


def _lies_below(size: Size, limit: Size) -> bool:
    (low, high), least = bounds(size), bounds(limit)[0]
    if low >= 0 and high < least:
        return True
    if isinstance(limit, int) and high < math.inf and (isinstance(size, int) or not size.depth):
        return False  # the bounds are all that is known of such a size
    return is_nonnegative(size) and is_nonnegative(limit - 1 - size)


def _take_multiples(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Polynomial division: `(q, r)` with `dividend == q * divisor + r`. Terms that do not divide stay in `r`."""
    if isinstance(divisor, int):
        parts = terms(dividend).items()
        multiples = polynomial({m: factor // divisor for m, factor in parts if not m or factor % divisor == 0})
        return multiples, dividend - multiples * divisor
    leading, leading_factor = max(terms(divisor).items(), key=lambda term: len(term[0]))
    quotient: Size = 0
    for monomial, factor in terms(dividend).items():
        remaining = Counter(monomial)
        remaining.subtract(leading)
        if factor % leading_factor == 0 and min(remaining.values(), default=0) >= 0:
            multiple = polynomial({tuple(remaining.elements()): factor // leading_factor})
            if len(terms(rest := dividend - multiple * divisor)) < len(terms(dividend)):
                quotient, dividend = quotient + multiple, rest
    return quotient, dividend


def _common_factors(dividend: Size, divisor: Size) -> Iterator[Size]:
    """For each term of `dividend`, the greatest factor that it shares with `divisor`."""
    for monomial, factor in terms(dividend).items():
        shared = Counter(monomial)
        for other in terms(divisor):
            shared &= Counter(other)
        common = polynomial({tuple(shared.elements()): math.gcd(factor, *terms(divisor).values())})
        if monomial and common not in (1, divisor) and is_nonnegative(common):
            yield common


@remembered
def _divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Quotient and remainder. These rules are what makes a chain of reshapes and transposes collapse."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return divmod(dividend, divisor)
    if divisor == 0:
        raise ZeroDivisionError(f"{dividend} is divided by zero")
    whole, rest = _take_multiples(dividend, divisor)
    if rest == 0 or _lies_below(rest, divisor):
        return whole, rest
    if _lies_below(rest + divisor, divisor):
        return whole - 1, rest + divisor
    for common in _common_factors(rest, divisor):
        high, low = _take_multiples(rest, common)
        if _lies_below(low, common):
            quotient, remainder = _divide(high, _take_multiples(divisor, common)[0])
            return whole + quotient, remainder * common + low
    if is_call(rest, "mod"):
        inner, modulus = rest.operands
        digits, inexact = _take_multiples(modulus, divisor)
        if inexact == 0:
            quotient, remainder = _divide(inner, divisor)
            return whole + quotient % digits, remainder
    remainder = _call("mod", (rest, divisor), (0, max(bounds(divisor)[1] - 1, 0)))
    if is_call(rest, "div"):
        return whole + rest.operands[0] // (rest.operands[1] * divisor), remainder
    return whole + _call("div", (rest, divisor), _quotient_bounds(rest, divisor)), remainder


def _quotient_bounds(dividend: Size, divisor: Size) -> Bounds:
    (low, high), (least, most) = bounds(dividend), bounds(divisor)
    least = max(least, 1)
    if math.isfinite(low):
        low = low // least if low < 0 else low // most if 0 < most < math.inf else 0
    return (max(low, 0) if is_nonnegative(dividend) else low), (max(high // least, 0) if math.isfinite(high) else high)
