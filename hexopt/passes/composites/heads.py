"""The two layouts that Attention and RotaryEmbedding take: heads apart, or side by side in the last axis."""

import functools
from collections.abc import Sequence

from onnx_ir import Value

from hexopt.expr.facts import Facts
from hexopt.expr.size import Size
from hexopt.ops.tensor import broadcast_shapes
from hexopt.passes.composites.formulas import operands, source
from hexopt.passes.composites.views import Views
from hexopt.rewrite import Builder


def joined_heads(build: Builder, views: Views, x: Value, scaled: bool = False) -> tuple[Value, float] | None:
    """The [batch, sequence, width] tensor that `x`, of shape [batch, head, sequence, size], was split from."""
    batch, heads, length, size = build.shape(x)
    if not isinstance(heads, int) or not isinstance(size, int):
        return None
    return views.origin(x, (batch, length, heads * size), lambda b, h, s, d: (b, s, h * size + d), scaled)


def split_heads(build: Builder, x: Value, heads: Size, size: Size) -> Value:
    """The inverse of `joined_heads`. It cancels against the model's own joining of the heads."""
    return build.Transpose(build.Reshape(x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def expanded(build: Builder, views: Views, x: Value, axes: Sequence[tuple[Value, int] | None]) -> Value:
    """`x` with each of its last axes broadcast against the given axis of another tensor. None leaves one as it is."""
    own = ((1,) * len(axes) + views.shape(x))[-len(axes) :]
    lengths: list[Value | list[int]] = []
    for size, axis in zip(own, axes, strict=True):
        if axis is None or broadcast_shapes(Facts(), (size,), (wanted := views.shape(axis[0])[axis[1]],)) == (size,):
            lengths.append([1])
        elif isinstance(wanted, int):
            lengths.append([wanted])
        else:
            lengths.append(_length(build, *views.first_with_axis(*axis)))
    fits = len(build.shape(x)) >= len(axes) and lengths == [[1]] * len(axes)
    return x if fits else build.Expand(x, build.Concat(*lengths, axis=0))


def _length(build: Builder, x: Value, axis: int) -> Value:
    """Of a Concat it is read from the parts, since the operator that needs it may come to compute the whole."""
    is_joined = source(x, "Concat") and build.parameter(x, "axis") % len(build.shape(x)) == axis
    parts = operands(x) if is_joined else [x]
    return functools.reduce(build.Add, (build.Shape(part, start=axis, end=axis + 1) for part in parts))
