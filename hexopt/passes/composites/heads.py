"""The two layouts that Attention and RotaryEmbedding take: heads apart, or side by side in the last axis."""

from collections.abc import Sequence

from onnx_ir import Value

from hexopt.expr.size import Size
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


def expanded(build: Builder, x: Value, axes: Sequence[tuple[Value, int] | None]) -> Value:
    """`x` with each of its last axes as long as the given axis of another tensor. None leaves an axis as it is."""
    own = (1,) * len(axes) + build.shape(x)
    lengths: list[Value] = []
    changes = len(build.shape(x)) < len(axes)
    for size, axis in zip(own[-len(axes) :], axes, strict=True):
        if axis is None or (wanted := build.shape(axis[0])[axis[1]]) == size:
            lengths.append(build.constant([1]))
            continue
        changes = True
        if isinstance(wanted, int):
            lengths.append(build.constant([wanted]))
        else:
            lengths.append(build.Shape(axis[0], start=axis[1], end=axis[1] + 1))
    return build.Expand(x, build.Concat(*lengths, axis=0)) if changes else x
