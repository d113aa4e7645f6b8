"""What is done to every part of a Split alike is done once, to the whole."""

from collections.abc import Sequence

from onnx_ir import Value

from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, Maybe, Siblings, op, rule

_PART = op.Split("x", Maybe("lengths"), axis="axis").any_attributes().all_outputs("parts").named("part").unshared()
_SHARED = ("x", "axis", "parts")


@rule(Siblings(op.Reshape(_PART, "target").any_attributes(), sharing=_SHARED), opset=7, target="onnx")
def reshape_before_split(
    build: Builder, x: Value, axis: int, parts: tuple[Value, ...], part: tuple[Value, ...]
) -> list[Value]:
    """The parts of a Split that are all reshaped alike, as into heads, are split from one Reshape."""
    build.require(len(part) == len(parts), "not every part is reshaped")
    shape, shapes = build.shape(x), [build.shape(build.results[part.index(each)]) for each in parts]
    axis %= len(shape)
    before, after = shape[:axis], shapes[0][axis + 1 :]
    alike = all(len(each) > axis and (each[:axis], each[axis + 1 :]) == (before, after) for each in shapes)
    build.require(alike, "the new shapes differ off the axis of the Split, or change an axis before it")
    lengths = [length for each in shapes if isinstance(length := each[axis], int)]
    build.require(len(lengths) == len(parts), "the length of a part is dynamic")
    return _split(build, reshaped(build, x, (*before, sum(lengths), *after)), axis, lengths, parts, part)


@rule(Siblings(op.Transpose(_PART, perm="perm"), sharing=(*_SHARED, "perm")), opset=7, target="onnx")
def transpose_before_split(
    build: Builder, x: Value, axis: int, perm: list[int] | None, parts: tuple[Value, ...], part: tuple[Value, ...]
) -> list[Value]:
    """The parts of a Split that are all transposed alike are split from one Transpose."""
    build.require(len(part) == len(parts), "not every part is transposed in this way")
    rank = len(build.shape(x))
    lengths = [length for each in parts if isinstance(length := build.shape(each)[axis], int)]
    build.require(len(lengths) == len(parts), "the length of a part is dynamic")
    moved = (perm or range(rank)[::-1]).index(axis % rank)
    return _split(build, build.Transpose(x, perm=perm), moved, lengths, parts, part)


def _split(
    build: Builder, whole: Value, axis: int, lengths: list[int], parts: Sequence[Value], order: Sequence[Value]
) -> list[Value]:
    """The successors of `parts`, in the order in which they were matched."""
    news = build.node("Split", whole, outputs=len(parts), axis=axis, split=lengths)
    return [news[parts.index(each)] for each in order]
