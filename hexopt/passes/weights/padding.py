"""Pad folded into the window operator that reads it."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from hexopt.expr.size import is_nonzero
from hexopt.graph.edit import is_standard
from hexopt.passes.weights.layers import require_unquantized
from hexopt.rewrite import Builder, Maybe, Rest, op, rule

_PAD = op.Pad("x", Rest("rest"), mode=None).any_attributes().named("padded")
_SPATIAL = 2  # the first axis after the batch and the channels


@dataclass(frozen=True)
class _Border:
    """What a Pad and the window operator after it add together."""

    pads: list[int]  # as a window operator spells them
    own: list[int]  # the operator's share
    fill: float


@rule(op.Conv(_PAD, "weight", Maybe("bias")).any_attributes())
def fold_pad_into_conv(build: Builder, x: Value, padded: Value, weight: Value, bias: Value | None) -> Value:
    """A border of zeros is a Conv's own padding."""
    require_unquantized(build, weight)
    kernel = [size for size in build.shape(weight)[_SPATIAL:] if isinstance(size, int)]
    border = _border(build, x, padded, kernel)
    build.require(border.fill == 0, "the border is not zero")
    return build.like(build.result, x, weight, bias, pads=border.pads, auto_pad=None)


@rule(op.AveragePool(_PAD).any_attributes(), opset=7)
def fold_pad_into_average_pool(build: Builder, x: Value, padded: Value) -> Value:
    """A border of zeros is an AveragePool's own padding, if that counts towards the average."""
    border = _pool_border(build, x, padded)
    build.require(border.fill == 0, "the border is not zero")
    counts_own = build.parameter(build.result, "count_include_pad")
    build.require(counts_own or not any(border.own), "the pool leaves its own padding out of the average")
    return build.like(build.result, x, pads=border.pads, auto_pad=None, count_include_pad=1)


@rule(op.MaxPool(_PAD).any_attributes())
def fold_pad_into_max_pool(build: Builder, x: Value, padded: Value) -> Value:
    """A border that no element lies below, such as -inf, or zero after a Relu, is a MaxPool's own padding."""
    border, dtype = _pool_border(build, x, padded), build.dtype(x)
    least = 0 if is_standard(x.producer(), "Relu") else np.iinfo(dtype.numpy()).min if dtype.is_integer() else -np.inf
    build.require(border.fill <= least, "the border may be the maximum of a window")
    return build.like(build.result, x, pads=border.pads, auto_pad=None)


def _pool_border(build: Builder, x: Value, padded: Value) -> _Border:
    require_unquantized(build, padded, x)
    kernel = build.parameter(build.result, "kernel_shape")
    border = _border(build, x, padded, kernel)
    build.require(not build.parameter(build.result, "ceil_mode"), "ceil_mode drops windows that start in the padding")
    build.require(set(build.parameter(build.result, "dilations") or [1]) == {1}, "a window may miss the input")
    narrow = all(pad < size for pad, size in zip(border.pads, kernel * 2, strict=True))
    build.require(narrow, "ONNX Runtime needs a pool's pads to be smaller than its kernel")
    return border


def _border(build: Builder, x: Value, padded: Value, kernel: list[int]) -> _Border:
    shape = build.shape(x)
    build.require(len(kernel) == len(shape) - _SPATIAL, "the size of the kernel is not fixed")
    build.require(build.parameter(build.result, "auto_pad") in ("NOTSET", "VALID"), "auto_pad depends on the size")
    given, axes = build.parameter(padded, "pads"), build.parameter(padded, "axes")
    build.require(given, "it pads nothing")
    added = np.zeros((2, len(shape)), np.int64)
    added[:, slice(None) if axes is None else axes] = np.reshape(given, (2, -1))
    build.require(added.min() >= 0, "the Pad crops")
    build.require(not added[:, :_SPATIAL].any(), "the Pad adds to the batch or the channels")
    is_valid = build.parameter(build.result, "auto_pad") == "VALID"
    own = (None if is_valid else build.parameter(build.result, "pads")) or [0] * 2 * len(kernel)
    total = added[:, _SPATIAL:] + np.reshape(own, (2, -1))
    # Window operators refuse an empty image, which the Pad may have made large enough for them.
    dilations = build.parameter(build.result, "dilations") or [1] * len(kernel)
    for size, pad, extent, dilation in zip(shape[_SPATIAL:], total.sum(0), kernel, dilations, strict=True):
        build.require(is_nonzero(size) or pad <= (extent - 1) * dilation, "the image may be nothing but border")
    fill = build.parameter(padded, "constant_value") or build.parameter(padded, "value") or 0
    return _Border(total.reshape(-1).tolist(), own, np.asarray(fill).item())
