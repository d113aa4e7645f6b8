"""Sizes for a model's dynamic dimensions. A model does not say which it accepts, so there are several guesses."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.graph.shapes import name_in
from hexopt.verifier.inputs import ASK_FOR_INPUTS

Shapes = dict[ir.Value, tuple[int, ...]]


@dataclass(frozen=True)
class Sizes:
    """A dynamic dimension is sized by its place, so that inputs agree even if their dimensions have no names."""

    leading: int
    other: int
    uneven: bool = False  # whether the first guess sets even those apart that have no names, and the first axes


# Round, odd and short, and all small enough for the simulator.
SIZES = (Sizes(leading=1, other=32), Sizes(leading=2, other=19, uneven=True), Sizes(leading=3, other=8))

_LARGER = (32, 128, 1024)  # networks that halve an image or a sound many times need a multiple of these
_MOST_ELEMENTS = 1 << 22  # of an input that has been made larger
_MOST_SUMS = 24
_UNEVEN_STEPS = 3


def usual_shapes(values: Sequence[ir.Value], named: Mapping[str, int]) -> Shapes:
    """The first of `SIZES`, but for the dimensions in `named`."""
    return _shapes(values, SIZES[0], named)


def guesses(values: Sequence[ir.Value], sizes: Sizes, named: Mapping[str, int]) -> Iterator[Shapes]:
    """The most telling first. The dimensions in `named` keep their sizes."""
    seen: list[Shapes] = []
    for shapes in _guesses(values, sizes, named):
        if shapes not in seen:
            seen.append(shapes)
            yield shapes


def _guesses(values: Sequence[ir.Value], sizes: Sizes, named: Mapping[str, int]) -> Iterator[Shapes]:
    leading = {name_in(value.shape[0]) for value in values if value.shape}
    labels = dict.fromkeys(name_in(dim) for value in values for dim in value.shape or ())
    inner = [label for label in labels if label and label not in leading and label not in named]
    terms = dict.fromkeys(term for label in inner for term in _terms(label) if not term.isdecimal())

    # Equal sizes would hide a rewrite that takes one dimension for another.
    apart = {term: sizes.other + 2 * number for number, term in enumerate(terms)} | dict(named)
    yield _shapes(values, sizes, apart)
    sizes = Sizes(sizes.leading, sizes.other)
    yield _shapes(values, sizes, apart)
    # A decoder's mask is as long as its cache and its new tokens together, whatever the exporter has called that.
    sums = ((whole, parts) for parts in itertools.combinations(terms, 2) for whole in inner if whole not in parts)
    for whole, parts in itertools.islice(sums, _MOST_SUMS):
        yield _shapes(values, sizes, apart | {whole: sum(apart[part] for part in parts)})
    # Some decoders take just one token.
    for term in terms if len(terms) > 1 else ():
        yield _shapes(values, sizes, apart | {term: 1} | dict(named))
    for first in (sizes.leading, 1):
        yield _shapes(values, Sizes(first, sizes.other), named)
        for unit in _LARGER:
            shapes = _shapes(values, Sizes(first, unit * sizes.leading), named)
            if all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes.values()):
                yield shapes
    yield _shapes(values, Sizes(sizes.other, sizes.other), named)


def _terms(label: str) -> list[str]:
    """Exporters name a dimension as the sum of others."""
    return [term.strip() for term in label.split("+")]


def _shapes(values: Sequence[ir.Value], sizes: Sizes, given: Mapping[str, int]) -> Shapes:
    named, steps = dict(given), _UNEVEN_STEPS if sizes.uneven else 1
    leading, other = (itertools.cycle(range(least, least + steps)) for least in (sizes.leading, sizes.other))

    def size_of(axis: int, dim: int | ir.SymbolicDim) -> int:
        by_place = other if axis else leading
        if (label := name_in(dim)) is None:
            return dim if isinstance(dim, int) and dim >= 0 else next(by_place)
        if label in named:
            return named[label]
        for term in _terms(label):
            if term not in named:
                named[term] = int(term) if term.isdecimal() else next(by_place)
        return sum(named[term] for term in _terms(label))

    shapes = {}
    for value in values:
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING or value.shape is None:
            raise UsageError(f"input {value.name!r} is not a tensor of numbers with a known rank; {ASK_FOR_INPUTS}")
        shapes[value] = tuple(size_of(axis, dim) for axis, dim in enumerate(value.shape))
    return shapes
