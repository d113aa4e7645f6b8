"""Operators that only move or choose elements work on the levels: DequantizeLinear sinks, and QuantizeLinear rises.

Other runtimes look for both around each operator, so none of this is for `--target onnx`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.expr.index import Shape, count
from hexopt.graph.edit import is_standard
from hexopt.ops.levels import BYTES
from hexopt.passes.families import RESHAPES, one_of
from hexopt.passes.quantized.scheme import PER_AXIS_OPSET, Scheme, dequantized, quantized
from hexopt.rewrite import Builder, Exactly, Maybe, Rest, op, rule

_REARRANGING = (*RESHAPES, "Transpose")
# Each element of a result is an element of the first operand. MaxPool needs the order of the levels to be kept.
CHOOSING = (*_REARRANGING, "Expand", "Gather", "GatherElements", "GatherND", "MaxPool", "Slice", "Split", "Tile")

_REAL = dequantized("levels", "real")
_UNEVEN = "the scales would no longer run along one axis"


@rule(one_of((*CHOOSING, "Resize"), _REAL, Rest("others"), outputs_name="results"), opset=PER_AXIS_OPSET, target="cuda")
def sink_dequantization(
    build: Builder, levels: Value, real: Value, others: Sequence[Value | None], results: Sequence[Value]
) -> Value:
    """Reshapes, slices, gathers, nearest resizes and max pools of dequantized bytes work on the bytes."""
    node, scheme = build.anchor, _of_bytes(build, real)
    if node.op_type == "MaxPool":
        build.require(len(results) == 1, "the indices are wanted")
        build.require(set(node.attributes.get_ints("dilations", ())) <= {1}, "a window may hold only padding")
        build.require((scheme.scales(build) > 0).all(), "a scale is not positive")
    if node.op_type == "Resize":
        build.require(copies_elements(node), "it interpolates or extrapolates")
    axis = None if scheme.axis is None else _axis_after(build, build.shape(real), scheme.axis)
    attributes: dict[str, Any] = dict(node.attributes)
    moved = build.node(node.op_type, levels, *others, outputs=len(results), **attributes)
    return scheme.applied(build, moved[results.index(build.result)], axis)


@rule(op.Pad(_REAL, "pads", Maybe(Exactly(0)), Maybe("axes"), mode="mode"), opset=PER_AXIS_OPSET, target="cuda")
def sink_dequantization_past_pad(
    build: Builder, levels: Value, real: Value, pads: Value, axes: Value | None, mode: str
) -> Value:
    """Dequantized bytes that are padded with zeros are bytes that are padded with the zero point."""
    scheme = _of_bytes(build, real)
    build.require(scheme.axis is None, "there is more than one zero point")
    build.require(np.isfinite(scheme.scales(build)), "the scale is not finite")
    filler = scheme.zeros(build) if mode == "constant" else None
    return scheme.applied(build, build.like(build.result, levels, pads, filler, axes), None)


@rule(op.Concat(_REAL, Rest("others"), axis="axis"), opset=PER_AXIS_OPSET, target="cuda")
def sink_dequantization_past_concat(build: Builder, real: Value, others: Sequence[Value], axis: int) -> Value:
    """Parts that are all dequantized alike are joined as bytes."""
    scheme, nodes = _of_bytes(build, real), [part.producer() for part in (real, *others)]
    build.require(all(is_standard(node, "DequantizeLinear") for node in nodes), "a part is not dequantized")
    is_alike = all(scheme.equals(build, Scheme.of(build, part)) for part in others)
    build.require(is_alike, "the scales or the zero points may differ")
    build.require(scheme.axis != axis % len(build.shape(real)), _UNEVEN)
    return scheme.applied(build, build.Concat(*(node.inputs[0] for node in nodes if node), axis=axis), scheme.axis)


@rule(
    quantized(one_of(_REARRANGING, "x", Rest("others"), name="moved", is_unshared=True)),
    opset=PER_AXIS_OPSET,
    target="cuda",
)
def raise_quantization(build: Builder, x: Value, others: Sequence[Value | None], moved: Value) -> Value:
    """What is reshaped or transposed only to be quantized is quantized first."""
    scheme, axis = _of_bytes(build, build.result), None
    if scheme.axis is not None and is_standard(moved.producer(), "Transpose"):
        axis = _perm(build, moved)[scheme.axis]
    elif scheme.axis is not None:
        axis = _reshaped_axis(build, build.shape(moved), build.shape(x), scheme.axis)
    return build.like(moved, scheme.applied(build, x, axis), *others)


def copies_elements(resize: ir.Node) -> bool:
    crops = resize.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
    return resize.attributes.get_string("mode", "nearest") == "nearest" and not crops


def _of_bytes(build: Builder, result: Value) -> Scheme:
    scheme = Scheme.of(build, result)
    build.require(scheme.levels in BYTES and not scheme.block, "the levels are not bytes, or are in blocks")
    return scheme


def _axis_after(build: Builder, shape: Shape, axis: int) -> int:
    """Where an axis of the matched node's operand is in its result. Declines unless it is there whole and in order."""
    result, rank = build.result, len(shape)
    added = len(build.shape(result)) - rank
    match build.anchor.op_type:
        case "Transpose":
            return _perm(build, result).index(axis)
        case op_type if op_type in RESHAPES:
            return _reshaped_axis(build, shape, build.shape(result), axis)
        case "Expand":
            return axis + added
        case "Gather" | "Split" if (cut := build.parameter(result, "axis") % rank) != axis:
            return axis if axis < cut else axis + added
        case "Slice" if axis not in [each % rank for each in build.parameter(result, "axes") or range(rank)]:
            return axis
        case "MaxPool" if axis < 2:
            return axis
    return build.decline(_UNEVEN)


def _perm(build: Builder, transposed: Value) -> list[int]:
    return build.parameter(transposed, "perm") or list(range(len(build.shape(transposed))))[::-1]


def _reshaped_axis(build: Builder, before: Shape, after: Shape, axis: int) -> int:
    wanted = count(before[:axis]), before[axis]
    found = [at for at, extent in enumerate(after) if (count(after[:at]), extent) == wanted]
    return found[0] if found else build.decline(_UNEVEN)
