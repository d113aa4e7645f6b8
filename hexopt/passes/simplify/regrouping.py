"""Transposes and reshapes in turn. A reshape that only splits or only merges axes can change places with a Transpose.

An empty tensor is right whenever its shape is, so axes are matched as they are when none of them is empty.
"""

import math
from collections.abc import Collection, Sequence

from onnx_ir import Value

from hexopt.expr.index import Shape
from hexopt.expr.size import OPERATIONS, Call, Size, Sum
from hexopt.passes.families import RESHAPES, one_of
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, Maybe, op, rule

_RESHAPED = one_of(RESHAPES, "x", Maybe("first"), name="inner", is_unshared=True)
_SANDWICH = one_of(RESHAPES, op.Transpose(_RESHAPED, perm="perm").unshared(), Maybe("second"))
_TRANSPOSED = op.Transpose("x", perm="first").named("inner").unshared()


@rule(_SANDWICH, opset=7)
def reshape_once_before(build: Builder, x: Value, inner: Value, perm: list[int] | None) -> Value:
    """A reshape that splits the axes of a Transpose joins the reshape before it."""
    return _reshape_first(build, x, build.shape(inner), perm, build.shape(build.result))


@rule(_SANDWICH, opset=7)
def reshape_once_after(build: Builder, x: Value, inner: Value, perm: list[int] | None) -> Value:
    """A reshape that merges axes for a Transpose joins the reshape after it."""
    return _transpose_first(build, x, build.shape(inner), perm)


@rule(
    op.Transpose(one_of(RESHAPES, _TRANSPOSED, Maybe("target"), name="between", is_unshared=True), perm="second"),
    opset=7,
)
def merge_transposes_around(
    build: Builder, x: Value, inner: Value, between: Value, first: list[int] | None, second: list[int] | None
) -> Value:
    """Transposes on both sides of a reshape that only splits or only merges axes are one."""
    if len(shape := build.shape(between)) < len(build.shape(x)):
        return _transpose_first(build, inner, shape, second)
    return build.Transpose(_reshape_first(build, x, build.shape(x), first, shape), perm=second)


def _reshape_first(build: Builder, x: Value, coarse: Shape, perm: Sequence[int] | None, fine: Shape) -> Value:
    """`x` in the shape `coarse`, transposed, and split into `fine`."""
    perm = perm or range(len(coarse))[::-1]
    runs = dict(zip(perm, _runs(build, [coarse[axis] for axis in perm], fine, build.shape(x)), strict=True))
    order = [axis for source in range(len(coarse)) for axis in runs[source]]
    split = reshaped(build, x, [fine[axis] for axis in order])
    return build.Transpose(split, perm=[order.index(axis) for axis in range(len(fine))])


def _transpose_first(build: Builder, x: Value, coarse: Shape, perm: Sequence[int] | None) -> Value:
    """`x` merged into the shape `coarse`, transposed, and in the shape of the result."""
    runs = _runs(build, coarse, build.shape(x), build.shape(build.result))
    order = [axis for source in perm or range(len(coarse))[::-1] for axis in runs[source]]
    return reshaped(build, build.Transpose(x, perm=order), build.shape(build.result))


def _runs(build: Builder, coarse: Sequence[Size], fine: Shape, other: Shape) -> list[range]:
    """For each axis of `coarse`, the axes of `fine` that make it up. `other` is a third shape of the same tensor."""
    build.require(coarse and fine and 0 not in fine, "it is a scalar, or empty")
    runs, end = [], 0
    for size in coarse:
        start, wanted = end, _unless_empty(size, {*fine, *other})
        while math.prod(fine[start:end]) not in (size, wanted):
            build.require(end < len(fine), "the reshape both splits and merges axes")
            end += 1
        runs.append(range(start, end))
    return [*runs[:-1], range(runs[-1].start, len(fine))]


def _unless_empty(size: Size, extents: Collection[Size]) -> Size:
    """`size` without the cases in which one of `extents` is 0."""
    if isinstance(size, Sum):
        products = ((factor, [_unless_empty(atom, extents) for atom in atoms]) for atoms, factor in size.terms.items())
        return sum(math.prod(atoms, start=factor) for factor, atoms in products)
    if not isinstance(size, Call):
        return size
    operands = [_unless_empty(operand, extents) for operand in size.operands]
    if size.name == "if_zero" and operands[0] in extents:
        return operands[-1]
    return size if size.name in ("div", "mod") and operands[-1] == 0 else OPERATIONS[size.name](*operands)
