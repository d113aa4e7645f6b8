"""Scales and shifts folded into the weight and the bias of the layer before them, or of the one after."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.expr.index import count
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.weights.affine import PASSABLE, Affine, affine_of, operand_of, require_inference
from hexopt.passes.weights.layers import (
    CONVOLUTIONS,
    PRODUCTS,
    Channels,
    Layer,
    along,
    layer_of,
    require_unquantized,
)
from hexopt.passes.weights.storage import FLOATS, narrowed, require_precision, scaled
from hexopt.rewrite import Builder, Const, Exactly, Rest, op, rule

_FARTHEST = 8  # how many nodes may lie between a layer and what is folded into it
_SHORT_VECTOR = 64  # about as many bytes as the node that it replaces
_LEAST_WEIGHTS_PER_BIAS = 128  # so that a new bias adds under 1% to a layer
_LARGE_SHIFT = 256

# ONNX Runtime has one kernel for a longhand GELU or norm, but only if it still ends in its scale and its shift.
_COMPOSITE_CORES = ("Erf", "Sqrt", "Tanh")
_COMPOSITE_TAIL = ("Add", "Cast", "Div", "Mul")
_LONGEST_TAIL = 4


@rule(op.BatchNormalization("x", Const("scale"), Const("bias"), Const("mean"), Const("variance")).any_attributes())
def fold_batch_norm(build: Builder) -> Value:
    """A BatchNormalization goes into the convolution, product or norm before it."""
    return _fold_backward(build)


@rule(op.Mul("x", Const("factor")), op.Div("x", Const("divisor")))
def fold_scale_backward(build: Builder) -> Value:
    """A scale for each channel goes into the weight of the layer before it, past reshapes, transposes and Relu."""
    return _fold_backward(build)


@rule(op.Add("x", Const("shift")), op.Sub("x", Const("shift")), op.Sub(Const("shift"), "x"))
def fold_shift_backward(build: Builder) -> Value:
    """A shift for each channel goes into the bias of the layer before it, past reshapes and transposes."""
    return _fold_backward(build)


@rule(
    *(getattr(op, op_type)(Rest("operands")).any_attributes() for op_type in (*CONVOLUTIONS, *PRODUCTS)),
    op.Add(op.MatMul("a", "b").unshared(), Const("bias")),
)
def fold_scale_forward(build: Builder) -> Value:
    """A scale or a shift for each channel goes into the convolution or product after it."""
    layer = layer_of(build, build.result)
    if layer is None or layer.reads is None:
        build.decline("it has no weight")
    x, between = layer.x, list[ir.Node]()
    while is_used_once(x) and len(between) < _FARTHEST and (node := x.producer()) and is_standard(node, *PASSABLE):
        x = _step(node, between)
    if (node := x.producer()) is None or (operand := operand_of(node)) is None:
        build.decline("no scale or shift comes before it")
    build.require(is_used_once(x), "the scaled value is also read elsewhere")
    build.require(not _ends_composite(node, _LONGEST_TAIL), "ONNX Runtime fuses the scale with what comes before it")
    affine = affine_of(build, node)
    for passed in reversed(between):
        affine = affine.across(build, passed, backward=False)
    bias = layer.bias_vector(build)
    if affine.shifts:
        bias = bias + layer.response(build, along(build, affine.shift, layer.reads.axis))
    weight = _scaled_weight(build, layer, layer.reads, affine)
    return layer.rebuilt(build, _replay(build, between, operand), weight, _stored_bias(build, layer, bias, affine))


@rule(op.BatchNormalization("x", Const("gain"), "bias", Const("mean"), "variance").any_attributes())
def fold_into_batch_norm(build: Builder, x: Value, gain: Value, bias: Value, mean: Value, variance: Value) -> Value:
    """A scale or a shift for each channel goes into the BatchNormalization after it."""
    if (node := x.producer()) is None or (operand := operand_of(node)) is None or not is_used_once(x):
        build.decline("no scale or shift of its own comes before it")
    require_inference(build, build.anchor)
    affine = affine_of(build, node)
    scale, shift = (along(build, term, 1 - term.ndim) for term in (affine.scale, affine.shift))
    build.require(scale.all() and build.dtype(mean) in FLOATS, "the mean cannot be divided by the scale")
    require_precision(build, np.abs(shift), build.dtype(mean))
    centre = narrowed(build, (build.array(mean) - shift) / scale, build.dtype(mean))
    return build.like(build.result, operand, scaled(build, gain, scale), bias, centre, variance)


@rule(op.Conv("x", "weight", Exactly(0)).any_attributes(), op.ConvTranspose("x", "weight", Exactly(0)).any_attributes())
def drop_zero_bias(build: Builder, x: Value, weight: Value) -> Value:
    """A convolution needs no bias of zeros."""
    return build.like(build.result, x, weight)


def _fold_backward(build: Builder) -> Value:
    x, between = operand_of(build.anchor), list[ir.Node]()
    if x is None:
        build.decline("it has no variable operand")
    while True:
        build.require(is_used_once(x), f"{x.name!r} is also read elsewhere")
        if layer := layer_of(build, x):
            break
        node = x.producer()
        if node is None or len(between) == _FARTHEST or not is_standard(node, *PASSABLE, "MatMul"):
            build.decline("no layer comes before it")
        x = _step(node, between)
    # A BatchNormalization gives way even to an Add, which is cheaper and may yet become part of a Gemm.
    is_batch_norm = build.anchor.op_type == "BatchNormalization"
    takes_shift = layer.has_room_for_bias or (is_batch_norm and layer.op_type == "MatMul")
    build.require(takes_shift or build.anchor.op_type in ("Div", "Mul"), f"a {layer.op_type} has no bias")
    require_unquantized(build, layer.weight)
    affine = affine_of(build, build.anchor)
    for passed in between:
        affine = affine.across(build, passed, backward=True)
    scale, shift = (along(build, term, layer.writes.axis) for term in (affine.scale, affine.shift))
    old = layer.bias_vector(build) * scale
    # Adding a large number and taking it away again is a way to round.
    cancels = (np.abs(old) > _LARGE_SHIFT) & (np.abs(old + shift) * _LARGE_SHIFT < np.abs(old))
    build.require(is_batch_norm or not cancels.any(), "the shift cancels a large bias")
    bias = _stored_bias(build, layer, old + shift, affine)
    weight = _scaled_weight(build, layer, layer.writes, affine)
    return _replay(build, between, layer.rebuilt(build, layer.x, weight, bias))


def _step(node: ir.Node, between: list[ir.Node]) -> Value:
    between.append(node)
    assert node.inputs[0] is not None
    return node.inputs[0]


def _replay(build: Builder, between: Sequence[ir.Node], x: Value) -> Value:
    for node in reversed(between):
        x = build.like(node.outputs[0], x, *node.inputs[1:])
    return x


def _ends_composite(node: ir.Node | None, reach: int) -> bool:
    if node is None or not reach or not is_standard(node, *_COMPOSITE_TAIL):
        return is_standard(node, *_COMPOSITE_CORES)
    return any(_ends_composite(value.producer(), reach - 1) for value in node.inputs if value is not None)


def _scaled_weight(build: Builder, layer: Layer, side: Channels, affine: Affine) -> Value:
    if not affine.scales:
        return layer.weight
    scale = along(build, affine.scale, side.axis)
    size = count(build.shape(layer.weight))
    # A norm's weight is no longer than the scale that leaves the file with this rewrite.
    is_short = layer.reads is None and isinstance(size, int) and size <= max(scale.size, _SHORT_VECTOR)
    build.require(is_used_once(layer.weight) or is_short, "the weight is shared")
    return scaled(build, layer.weight, layer.spread(build, scale, side))


def _stored_bias(build: Builder, layer: Layer, bias: np.ndarray, affine: Affine) -> Value | None:
    if layer.bias is None and not bias.any():
        return None
    dtype = build.dtype(layer.bias or layer.weight)
    build.require(dtype in FLOATS, f"the bias is {dtype}")
    if layer.reads is None:
        build.require(build.shape(layer.weight) == bias.shape, "the norm's weight is not one number a channel")
    if layer.bias is None:
        size = count(build.shape(layer.weight))
        free = max(affine.shift.size, _SHORT_VECTOR, size // _LEAST_WEIGHTS_PER_BIAS if isinstance(size, int) else 0)
        build.require(bias.size <= free, "a bias would make the file larger")
    return narrowed(build, bias, dtype)
