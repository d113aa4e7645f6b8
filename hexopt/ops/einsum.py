"""Einsum, as diagonals, sums and matrix products."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from hexopt.expr.facts import ShapeError, equal
from hexopt.expr.index import count
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size
from hexopt.ops.contraction import matmul
from hexopt.ops.halves import in_halves
from hexopt.ops.reduction import total
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, broadcast_shapes, pointwise

Label = str | int  # a letter, or the place of an axis in an ellipsis, counted from its end
Labels = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand's axes, and of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [_TERM.fullmatch(term) for term in (*left.split(","), right)]
    *given, wanted = (term.groups("") for term in terms if term) if all(terms) else [("", "", "")]
    if len(given) != len(ranks):
        raise ShapeError(f"the equation does not describe {len(ranks)} operands")
    hidden = [rank - len(head + tail) for (head, _, tail), rank in zip(given, ranks, strict=True)]
    if any(extra < 0 or (extra and not dots) for (_, dots, _), extra in zip(given, hidden, strict=True)):
        raise ShapeError("the equation does not fit the ranks of the operands")
    inputs = [(*head, *range(-extra, 0), *tail) for (head, _, tail), extra in zip(given, hidden, strict=True)]
    letters = Counter("".join(head + tail for head, _, tail in given))
    head, dots, tail = wanted if arrow else ("", "...", "".join(sorted(k for k, n in letters.items() if n == 1)))
    if max(hidden) and not dots:
        raise Unsupported("an ellipsis that the result leaves out")
    if len(set(head + tail)) < len(head + tail) or not set(head + tail) <= letters.keys():
        raise ShapeError("the result repeats a label, or has one that no operand has")
    return inputs, (*head, *range(-max(hidden), 0), *tail)


@dataclass(frozen=True)
class _Factor:
    """A tensor with a label for each axis. Axes with one label are read along their diagonal."""

    tensor: Tensor
    labels: Labels

    def arranged(self, order: Sequence[Label], extents: Mapping[Label, Size]) -> Tensor:
        """With one axis for each label of `order`, along which it repeats if it lacks that label."""
        spread = self.tensor.broadcast_to(tuple(extents[label] for label in self.labels))
        places = [order.index(label) for label in self.labels]
        return spread.view([extents[label] for label in order], lambda index: [index[place] for place in places])

    def summed(self, needed: Collection[Label], extents: Mapping[Label, Size]) -> "_Factor":
        kept, dropped = (
            tuple(dict.fromkeys(k for k in self.labels if (k in needed) == keep)) for keep in (True, False)
        )
        tensor = self.arranged(kept + dropped, extents)
        return _Factor(_sum_last(tensor, len(dropped)), kept)


def _sum_last(x: Tensor, axes: int) -> Tensor:
    return total(x, range(x.rank - axes, x.rank)).reshape(x.shape[: x.rank - axes]) if axes else x


def _product(a: _Factor, b: _Factor, needed: Labels, extents: Mapping[Label, Size]) -> _Factor:
    """The result has those of their labels that are `needed`, as nearly in that order as one product allows."""
    a, b = a.summed({*needed, *b.labels}, extents), b.summed({*needed, *a.labels}, extents)
    kept = [label for label in needed if label in a.labels + b.labels]
    if next((label for label in reversed(kept) if (label in a.labels) != (label in b.labels)), None) in a.labels:
        a, b = b, a
    depth = tuple(label for label in a.labels if label not in needed)
    batch, rows, columns = (
        tuple(label for label in kept if (label in a.labels, label in b.labels) == sides)
        for sides in ((True, True), (True, False), (False, True))
    )
    labels = batch + rows + columns
    if not depth or labels == batch:  # there is nothing to sum, or no element is used twice
        terms = pointwise(Scalar.__mul__, *(each.arranged(labels + depth, extents) for each in (a, b)))
        return _Factor(_sum_last(terms, len(depth)), labels)

    def matrices(factor: _Factor, first: Labels, second: Labels) -> Tensor:
        sides = [count([extents[label] for label in group]) for group in (first, second)]
        return factor.arranged(batch + first + second, extents).reshape([*(extents[k] for k in batch), *sides])

    product = matmul(matrices(a, rows, depth), matrices(b, depth, columns))
    return _Factor(product.reshape([extents[label] for label in labels]), labels)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    # With more operands, the first product would be rounded on its way into the second.
    return (in_halves(_einsum) if len(operands) == 2 else _einsum)(*operands, equation=equation)


def _einsum(*operands: Tensor, equation: str) -> Tensor:
    facts = operands[0].facts
    inputs, output = parse(equation, [operand.rank for operand in operands])
    factors = list(map(_Factor, operands, inputs))
    extents: dict[Label, Size] = {}
    for factor in factors:
        shape = factor.tensor.shape
        for label, extent in zip(factor.labels, shape, strict=True):
            facts.require(equal(extent, shape[factor.labels.index(label)]), "shape {} has no such diagonal", shape)
            (extents[label],) = broadcast_shapes(facts, (extents.get(label, 1),), (extent,))

    def multiply(result: _Factor, position: int) -> _Factor:
        needed = dict.fromkeys([*output, *(label for labels in inputs[position + 1 :] for label in labels)])
        return _product(result, factors[position], tuple(needed), extents)

    result = functools.reduce(multiply, range(1, len(factors)), factors[0])
    return result.summed(output, extents).arranged(output, extents)
