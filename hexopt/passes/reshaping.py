"""Reshapes to symbolic shapes, for rules to build with."""

from collections.abc import Sequence

from onnx_ir import Value

from hexopt.expr.size import Size, is_nonzero
from hexopt.rewrite import Builder


def constant_target(before: Sequence[Size], after: Sequence[Size]) -> list[int] | None:
    """A target that takes one shape to the other for all sizes, with 0 to copy a size and -1 for what is left."""
    target = [
        size if isinstance(size, int) and size > 0 else 0 if tuple(before[axis : axis + 1]) == (size,) else -1
        for axis, size in enumerate(after)
    ]
    # A -1 has no solution beside a size that turns out to be 0.
    others = [size for size, entry in zip(after, target, strict=True) if entry != -1]
    return (
        target
        if len(others) == len(after) or (len(others) == len(after) - 1 and all(map(is_nonzero, others)))
        else None
    )


def added_axes(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """Where `long` has axes of length 1 that `short` lacks, if that is all that differs."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if tuple(short[axis - len(added) :][:1]) != (size,):
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added) else None


def reshaped(build: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """`x` in a shape that has as many elements. Declines if no node with constant operands is proved to give it."""
    before = build.shape(x)
    if tuple(shape) == before:
        return x
    if (target := constant_target(before, shape)) is not None:
        return build.Reshape(x, target)
    if axes := added_axes(before, shape):
        return build.Unsqueeze(x, axes=axes)
    if axes := added_axes(shape, before):
        return build.Squeeze(x, axes=axes)
    return build.decline(f"no constant target reshapes {list(before)} to {list(shape)}")
