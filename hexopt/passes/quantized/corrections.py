"""What the zero point of an activation adds to a product with a weight is worked out once, here.

With levels x and w, the sum of (x - zx)(w - zw) is the sum of x(w - zw), less zx times the sum of (w - zw). The kernels
would otherwise add up that last sum in every run. The rules come last, since the terms that they part cancel only in
integers or in float32.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard
from hexopt.ops.levels import BYTES
from hexopt.passes.families import one_of
from hexopt.passes.quantized.scheme import PER_AXIS_OPSET, Scheme, dequantized
from hexopt.passes.weights.layers import is_padded
from hexopt.rewrite import Builder, Const, Maybe, rule

_SAME_SCALE = 2.0**-22  # a bias's scale is a product, which its writer may have rounded otherwise

_WEIGHT = Const("weight", dtype=BYTES)


@rule(
    one_of(("Conv", "Gemm", "MatMul"), dequantized("levels", "x"), dequantized(_WEIGHT, "w"), Maybe("bias")),
    opset=PER_AXIS_OPSET,
    target="cuda",
)
def fold_zero_point_into_bias(
    build: Builder, levels: Value, x: Value, weight: Value, w: Value, bias: Value | None
) -> Value:
    """The zero point of a dequantized activation becomes a part of the bias of its product with a weight."""
    node, of_x, of_w = build.anchor, Scheme.of(build, x), Scheme.of(build, w)
    build.require(of_x.levels in BYTES and of_x.real == DataType.FLOAT, "the activation is not float32 from bytes")
    build.require(of_x.axis is None and (zero := int(of_x.zeros(build))), "the activation has no single zero point")
    channels = _channel_axis(build, node, weight)
    build.require(of_w.axis in (None, channels) and not of_w.block, "the weight's scales vary along the depth")
    correction = -zero * _sums(build.array(weight), of_w.zeros(build), channels)
    step = of_x.scales(build) * of_w.scales(build)
    build.require(np.isfinite(step).all(), "a scale is not finite")
    levels, changes = _padded(build, levels, of_x.zeros(build))
    x = build.like(x, levels, of_x.scale, build.constant(0, of_x.levels))
    if node.op_type == "MatMul":
        return build.Add(build.MatMul(x, w), _corrected(build, None, correction, step))
    is_plain = all(node.attributes.get_float(factor, 1.0) == 1 for factor in ("alpha", "beta"))
    build.require(is_plain, "the product or the bias is scaled")
    return build.like(build.result, x, w, _corrected(build, bias, correction, step), **changes)


@rule(one_of(("ConvInteger", "MatMulInteger"), "x", _WEIGHT, "zero", Maybe(Const("w_zero"))), target="cuda")
def subtract_zero_point_after(build: Builder, x: Value, weight: Value, zero: Value, w_zero: Value | None) -> Value:
    """MatMulInteger and ConvInteger leave out the activation's zero point, and its multiple of a constant follows."""
    node = build.anchor
    build.require(build.shape(zero) in ((), (1,)), "the activation has several zero points")
    build.require((tensor := constant_of(zero)) is None or tensor.numpy().any(), "the zero point is 0")
    build.require(not is_padded(node), "the padding stands for the zero point")
    channels, w_zeros = _channel_axis(build, node, weight), build.array(w_zero) if w_zero else np.zeros((), np.int8)
    build.require(w_zeros.ndim <= 1, "the weight's zero points have several axes")
    sums = _sums(build.array(weight), w_zeros, channels).astype(np.int32)  # may wrap, as the product then does
    if node.op_type == "ConvInteger":
        sums = sums.reshape(-1, *(1,) * (len(build.shape(weight)) - 2))
    excess = build.Mul(build.Cast(zero, to=int(DataType.INT32)), sums) if tensor is None else sums * tensor.numpy()
    return build.Sub(build.like(build.result, x, weight, None, w_zero), excess)


def _channel_axis(build: Builder, node: ir.Node, weight: Value) -> int:
    """The one axis of the weight that is not summed over."""
    if node.op_type.startswith("Conv"):
        # A thread of the direct schedule subtracts as it loads, which costs no more than a bias.
        build.require(node.attributes.get_int("group", 1) == 1, "the convolution has groups")
        return 0
    build.require(len(build.shape(weight)) == 2, "the weight is no matrix")
    return 0 if node.attributes.get_int("transB", 0) else 1


def _sums(weight: np.ndarray, zeros: np.ndarray, channels: int) -> np.ndarray:
    """Of each channel's levels less their zero point, in int64."""
    sums = weight.sum(tuple(axis for axis in range(weight.ndim) if axis != channels), np.int64)
    return np.asarray(sums - weight.size // max(sums.size, 1) * zeros.astype(np.int64))


def _padded(build: Builder, levels: Value, zero: np.ndarray) -> tuple[Value, dict[str, None]]:
    """A convolution pads with real zeros, and the level 0 no longer stands for one. So the bytes are padded first."""
    if not is_padded(build.anchor):
        return levels, {}
    pads = list(build.anchor.attributes.get_ints("pads", ()))
    build.require(build.parameter(build.result, "auto_pad") == "NOTSET", "the padding depends on the sizes")
    half = len(pads) // 2
    return build.Pad(levels, [0, 0, *pads[:half], 0, 0, *pads[half:]], zero), {"pads": None}


def _corrected(build: Builder, bias: Value | None, correction: np.ndarray, step: np.ndarray) -> Value:
    """The bias and `correction` steps more. Integers stay integers, which is what runtimes look for."""
    if bias is not None and constant_of(bias) is not None:
        return build.constant((build.array(bias) + correction * step).astype(np.float32))
    if bias is not None:
        node = bias.producer()
        if node is None or not is_standard(node, "DequantizeLinear") or (levels := node.inputs[0]) is None:
            build.decline("the bias is not a constant")
        scheme = Scheme.of(build, bias)
        is_in_steps = scheme.levels == DataType.INT32 and len(build.shape(bias)) == 1 and not scheme.block
        is_in_steps = is_in_steps and np.allclose(scheme.scales(build), step, rtol=_SAME_SCALE, atol=0)
        build.require(is_in_steps, "the bias is not counted in steps of the product")
        correction = correction + build.array(levels) - scheme.zeros(build)
    build.require((np.abs(correction) <= DataType.INT32.max).all(), "the bias would overflow")
    return build.DequantizeLinear(correction.astype(np.int32), step, axis=0 if step.ndim else None)
