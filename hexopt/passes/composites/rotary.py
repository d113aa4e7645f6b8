"""Rotary position embedding: the features of a head, in pairs, turned by an angle that depends on the position.

A pair is feature j with j + size / 2, or, if they are interleaved, 2 j with 2 j + 1.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from hexopt.expr.index import Index, Shape, count, flatten
from hexopt.expr.size import Size
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_unshared
from hexopt.ops import Tensor
from hexopt.passes.composites.elements import written_out
from hexopt.passes.composites.formulas import FLOATS, operands, source
from hexopt.passes.composites.heads import expanded, joined_heads, split_heads
from hexopt.passes.composites.views import Views, any_index
from hexopt.passes.families import RESHAPES
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, Maybe, op, rule


@dataclass(frozen=True)
class _Pairs:
    """The pairs of a tensor of the given shape."""

    shape: Shape
    half: int
    interleaved: bool

    @property
    def index(self) -> Index:
        """Of any one pair."""
        return any_index((*self.shape[:-1], self.half))

    def feature(self, member: int) -> Size:
        return 2 * self.index[-1] + member if self.interleaved else self.index[-1] + member * self.half

    def offset(self, member: int) -> Size:
        return flatten((*self.index[:-1], self.feature(member)), self.shape)

    @property
    def number(self) -> Size:
        """The offset in a tensor that holds one member of each pair."""
        return flatten(self.index, (*self.shape[:-1], self.half))


@rule(op.Add(op.Mul("x", "cos").unshared(), op.Mul("turned", "sin").unshared()), opset=23, target="onnx")
def raise_rotary_embedding(build: Builder, x: Value, turned: Value, cos: Value, sin: Value) -> Value:
    """x * cos + (x with each pair (a, b) made (-b, a)) * sin is a RotaryEmbedding."""
    first, second, pairs = _members(build, turned)
    negated = source(first, "Neg") or build.decline("the first of a pair is not negated")
    build.require(is_unshared(turned) and build.shape(x) == pairs.shape == build.shape(build.result), "shapes differ")
    views = Views(build)
    for member, part in enumerate((second, negated)):
        wanted = set(views.trace(x, pairs.offset(member)))
        build.require(wanted.intersection(views.trace(part, pairs.number)), "the pairs are not those of x")
    return _rotated(build, x, _halved(build, cos, pairs), _halved(build, sin, pairs), pairs)


@rule(
    op.Concat("first", "second").any_attributes(),
    op.Reshape(op.Concat("first", "second").any_attributes(), "target").any_attributes(),
    opset=23,
    target="onnx",
)
def raise_pairwise_rotation(build: Builder) -> Value:
    """Pairs (a, b) made (a * cos - b * sin, b * cos + a * sin) are a RotaryEmbedding too."""
    first, second, pairs = _members(build, build.result)
    build.require(source(first, "Sub") and source(second, "Add"), "it is not a difference and a sum")
    products = [*operands(first), *operands(second)]
    build.require(all(source(each, "Mul") and is_unshared(each) for each in products), "they are not of products")
    views = Views(build)
    for a, cos in itertools.permutations(operands(products[0])):
        for b, sin in itertools.permutations(operands(products[1])):
            if {frozenset(operands(each)) for each in products[2:]} != {frozenset((b, cos)), frozenset((a, sin))}:
                continue
            seconds = {each.value for each in views.trace(b, pairs.number) if each.offset == pairs.offset(1)}
            for each in reversed(list(views.trace(a, pairs.number))):
                whole = count(build.shape(each.value)) == count(pairs.shape)
                if whole and each.offset == pairs.offset(0) and each.value in seconds:
                    cos, sin = (_per_pair(build, table, a, pairs) for table in (cos, sin))
                    return _rotated(build, reshaped(build, each.value, pairs.shape), cos, sin, pairs)
    return build.decline("it does not turn the pairs of one tensor")


@rule(
    op.Concat(op.RotaryEmbedding("part", "cos", "sin", interleaved="interleaved").unshared(), "rest", axis="axis"),
    opset=23,
    target="onnx",
)
def absorb_unrotated_features(
    build: Builder, part: Value, rest: Value, cos: Value, sin: Value, interleaved: int, axis: int
) -> Value:
    """RotaryEmbedding can turn the first features of each head, and pass on the rest."""
    shape, views = build.shape(build.result), Views(build)
    size = build.shape(part)[-1]
    build.require(len(shape) == 4 and axis % 4 == 3 and isinstance(size, int), "it does not join features")
    build.require(shape[-1] % 2 == 0, "a head may have an odd size")

    def wholes(piece: Value, start: Size) -> list[Value]:
        index = any_index(build.shape(piece))
        offset = flatten((*index[:-1], start + index[-1]), shape)
        found = views.trace(piece, flatten(index, build.shape(piece)))
        return [each.value for each in found if each.offset == offset and build.shape(each.value) == shape]

    x = next((each for each in wholes(part, 0) if each in wholes(rest, size)), None)
    build.require(x, "they are not the two parts of one tensor")
    return build.RotaryEmbedding(x, cos, sin, interleaved=interleaved or None, rotary_embedding_dim=size)


@rule(op.RotaryEmbedding("x", "cos", "sin", Maybe("positions")).any_attributes(), opset=23, target="onnx")
def rotate_before_head_split(build: Builder, x: Value, cos: Value, sin: Value, positions: Value | None) -> Value:
    """RotaryEmbedding takes the heads side by side, which leaves their split for Attention to absorb."""
    build.require(len(build.shape(x)) == 4 and is_unshared(x) and source(x, "Transpose"), "the heads are not split")
    joined, _ = joined_heads(build, Views(build), x) or build.decline("the heads are not split from one axis")
    _, heads, _, size = build.shape(x)
    return split_heads(build, build.like(build.result, joined, cos, sin, positions, num_heads=heads), heads, size)


def _members(build: Builder, value: Value) -> tuple[Value, Value, _Pairs]:
    """The two tensors that are concatenated, or interleaved by way of an axis of length 2, to give `value`."""
    joint = source(value, "Reshape") or value
    build.require(source(joint, "Concat") and len(operands(joint)) == 2, "it is not made of two parts")
    shape, (first, second) = build.shape(value), operands(joint)
    size, part = shape[-1] if shape else 0, build.shape(first)
    build.require(len(shape) == 4 and build.dtype(value) in FLOATS, "it is no batch of float32 or float16 heads")
    if not isinstance(size, int) or not size or size % 2:
        build.decline("a head has no fixed, even size")
    build.require(build.parameter(joint, "axis") % len(part) == len(part) - 1, "the parts are not of the features")
    build.require(part == build.shape(second) and part[-1] in (1, size // 2), "the parts are not halves")
    first, second = (source(each, *RESHAPES) or each for each in (first, second))
    return first, second, _Pairs(shape, size // 2, interleaved=part[-1] != size // 2)


def _halved(build: Builder, table: Value, pairs: _Pairs) -> Value:
    """One entry for each pair, from a table that has the same entry for both members."""
    shape = build.shape(table)
    build.require(shape[-1:] == pairs.shape[-1:], "a table has not one entry for each feature")
    lazy, row = written_out(build, table, functools.partial(_with_repeats, build, pairs)), any_index(shape)[:-1]
    same = lazy.length != 0 and lazy.at((*row, pairs.feature(0))) is lazy.at((*row, pairs.feature(1)))
    build.require(same, "the members of a pair may be turned by different angles")
    step = 2 if pairs.interleaved else 1
    return build.Slice(table, [0], [pairs.half * step], [-1], [step])


def _with_repeats(build: Builder, pairs: _Pairs, value: Value, stored: Tensor) -> Tensor:
    """A constant that has the same entry for both members of each pair, as a view that reads only the first."""
    if constant_of(value) is not None and stored.shape[-1:] == pairs.shape[-1:]:
        array, half = build.array(value), pairs.half
        if pairs.interleaved and np.array_equal(array[..., ::2], array[..., 1::2]):
            return stored.view(stored.shape, lambda index: (*index[:-1], index[-1] // 2 * 2))
        if not pairs.interleaved and np.array_equal(array[..., :half], array[..., half:]):
            return stored.view(stored.shape, lambda index: (*index[:-1], index[-1] % half))
    return stored


def _per_pair(build: Builder, table: Value, member: Value, pairs: _Pairs) -> Value:
    """A table that was multiplied by one member of each pair, without the axis of length 1 that both may end in."""
    halves = (*pairs.shape[:-1], pairs.half)
    if build.shape(member) == (*halves, 1) and build.shape(table)[-1:] == (1,):
        table = build.Squeeze(table, axes=[-1])
    else:
        build.require(build.shape(member) == halves, "a table adds an axis")
    build.require(build.shape(table)[-1:] == (pairs.half,), "a table has not one entry for each pair")
    return table


def _rotated(build: Builder, x: Value, cos: Value, sin: Value, pairs: _Pairs) -> Value:
    """The heads are along whichever of the two middle axes the tables do not vary on."""
    shapes = [((1,) * 4 + build.shape(table))[-4:] for table in (cos, sin)]
    head_axis = next((axis for axis in (1, 2) if all(shape[axis] == 1 for shape in shapes)), None)
    if head_axis is None or max(len(build.shape(table)) for table in (cos, sin)) > 4:
        build.decline("the angles differ from head to head")

    def for_each_token(table: Value) -> Value:
        """ONNX Runtime does not broadcast a table."""
        if (axis := head_axis - 4) >= -len(build.shape(table)):
            table = build.Squeeze(table, axes=[axis])
        return expanded(build, Views(build), table, [(x, 0), (x, 3 - head_axis), None])

    rotate = functools.partial(
        build.RotaryEmbedding,
        cos_cache=for_each_token(cos),
        sin_cache=for_each_token(sin),
        interleaved=int(pairs.interleaved) or None,
    )
    if head_axis == 1:
        return rotate(x)
    _, _, heads, size = pairs.shape
    build.require(isinstance(heads, int) and heads, "the number of heads is not fixed")
    return build.Reshape(rotate(build.Reshape(x, [0, 0, heads * size]), num_heads=heads), [0, 0, heads, size])
