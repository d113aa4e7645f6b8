"""Quantized products of one input, such as Q, K and V, as a single wider product."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from hexopt.graph.constants import constant_of, lazily, operation_key
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.quantized.scheme import PER_AXIS_OPSET, Scheme, dequantized
from hexopt.passes.weights.siblings import DEEP
from hexopt.passes.weights.storage import require_room
from hexopt.rewrite import AnyOf, Builder, Const, Maybe, Siblings, op, rule

_WEIGHT = Const("weight", rank=2)
_SUMS = op.MatMulInteger("x", _WEIGHT, Maybe("zero"), Maybe(Const("weight_zero")))
_SCALED = op.Mul(op.Cast(_SUMS, to=int(DataType.FLOAT)).any_attributes(), "scale")
_INTEGER = Siblings(AnyOf(_SUMS, _SCALED, op.Add(_SCALED, Const("bias"))), sharing="x")
_REAL = dequantized(_WEIGHT, "w").unshared()


@dataclass(frozen=True)
class _Rescaling:
    """What a dynamic quantizer writes after a product: Cast(sums) * (factor * scales) + bias."""

    result: Value
    factor: Value | None
    scales: np.ndarray
    bias: np.ndarray | None


@rule(_INTEGER, target="onnx")
def combine_integer_products(build: Builder) -> list[Value | None]:
    """Deep MatMulInteger nodes of one input are one product and a Split, with their scales and biases."""
    return _combine_integer(build, for_cpu=True)


@rule(_INTEGER, target="cuda")
def combine_integer_products_on_gpu(build: Builder) -> list[Value | None]:
    """Any MatMulInteger nodes of one input are one launch."""
    return _combine_integer(build, for_cpu=False)


@rule(
    Siblings(op.MatMul("x", _REAL), sharing="x"),
    Siblings(op.Gemm("x", _REAL, Maybe("bias")).any_attributes(), sharing="x"),
    opset=PER_AXIS_OPSET,
    target="cuda",
)
def combine_dequantized_products(build: Builder, x: Value) -> list[Value | None]:
    """Products of one input with dequantized weights are one product, in which each column keeps its scale."""
    nodes = _family(build, _dequantized_kind)
    results, columns = [node.outputs[0] for node in nodes], _column_axis(nodes[0])
    weights, biases = ([value for node in nodes if (value := _input(node, at))] for at in (1, 2))
    bias = None
    if biases:
        bias = _joined_real(build, biases, 0) if biases[0].producer() else build.Concat(*biases, axis=0)
    y = build.like(results[0], x, _joined_real(build, weights, columns), bias)
    return _split(build, y, results, [_extents(build, weight)[columns] for weight in weights])


def _family(build: Builder, kind_of: Callable[[Builder, ir.Node], Hashable | None]) -> list[ir.Node]:
    """Some of the matched products that differ only in their columns."""
    kinds: defaultdict[Hashable, list[ir.Node]] = defaultdict(list)
    for node in sorted((node for each in build.results if (node := each.producer())), key=build.editor.place):
        if (kind := kind_of(build, node)) is not None:
            kinds[kind].append(node)
    families = [nodes for nodes in kinds.values() if len(nodes) > 1]
    return families[0] if families else build.decline("no two are alike and have weights of their own")


def _integer_kind(build: Builder, node: ir.Node) -> Hashable | None:
    if not is_standard(node, "MatMulInteger") or not (weight := node.inputs[1]) or not is_used_once(weight):
        return None
    (depth, width), zero = _extents(build, weight), _input(node, 3)
    fits = depth and width and (zero is None or _row(zero, width) is not None)
    return (_input(node, 2), build.dtype(weight), depth) if fits else None


def _combine_integer(build: Builder, *, for_cpu: bool) -> list[Value | None]:
    nodes = _family(build, _integer_kind)
    weights = [weight for node in nodes if (weight := node.inputs[1])]
    widths, nothing = [_extents(build, each)[1] for each in weights], np.zeros((), build.dtype(weights[0]).numpy())
    tails = [tail for node, width in zip(nodes, widths, strict=True) if (tail := _rescaling(build, node, width))]
    have_one_tail = len(tails) == len(nodes) and len({(tail.factor, tail.bias is None) for tail in tails}) == 1
    # ONNX Runtime has one kernel for a product and its rescaling, which a Split between them would undo.
    pays = _extents(build, weights[0])[0] >= DEEP and (have_one_tail or not tails)
    build.require(pays or not for_cpu, "the Split would cost more than it saves")
    zeros = [build.array(zero) if (zero := _input(node, 3)) else nothing for node in nodes]
    y = build.MatMulInteger(nodes[0].inputs[0], _joined(build, weights, 1), _input(nodes[0], 2), _spread(zeros, widths))
    if not have_one_tail:
        return _split(build, y, [node.outputs[0] for node in nodes], widths)
    scales, factor = build.constant(_spread([tail.scales for tail in tails], widths)), tails[0].factor
    y = build.Mul(build.Cast(y, to=int(DataType.FLOAT)), build.Mul(factor, scales) if factor else scales)
    if biases := [tail.bias for tail in tails if tail.bias is not None]:
        y = build.Add(y, _spread(biases, widths))
    return _split(build, y, [tail.result for tail in tails], widths)


def _rescaling(build: Builder, product: ir.Node, width: int) -> _Rescaling | None:
    cast = _only_reader(product, "Cast")
    mul = cast and _only_reader(cast, "Mul")
    if cast is None or mul is None or mul.outputs[0] not in build.results:
        return None
    factor, scale = None, _other_input(mul, cast.outputs[0])
    if scale and (inner := scale.producer()) and is_standard(inner, "Mul"):
        factor, scale = sorted(filter(None, inner.inputs), key=lambda value: constant_of(value) is not None)
    if (scales := _row(scale, width)) is None or (factor and build.shape(factor) not in ((), (1,))):
        return None
    add = _only_reader(mul, "Add")
    if add and add.outputs[0] in build.results and (bias := _row(_other_input(add, mul.outputs[0]), width)) is not None:
        return _Rescaling(add.outputs[0], factor, scales, bias)
    return _Rescaling(mul.outputs[0], factor, scales, None)


def _dequantized_kind(build: Builder, node: ir.Node) -> Hashable | None:
    weight, bias, columns = node.inputs[1], _input(node, 2), _column_axis(node)
    if weight is None or not (of_weight := _joinable_as(build, weight, columns)):
        return None
    of_bias: Hashable = "none"
    if bias is not None:
        if build.shape(bias) != (build.shape(weight)[columns],):
            return None
        of_bias = "constant" if constant_of(bias) is not None else _joinable_as(build, bias, 0)
    return of_bias and (operation_key(node), of_weight, of_bias)


def _joinable_as(build: Builder, real: Value, axis: int) -> Hashable | None:
    """Equal for dequantized constants that can be joined along an axis."""
    node = real.producer()
    if node is None or not is_standard(node, "DequantizeLinear") or not (levels := node.inputs[0]):
        return None
    if not is_used_once(levels) or any(constant_of(value) is None for value in node.inputs if value):
        return None
    scheme, shape = Scheme.of(build, real), build.shape(real)
    fits = scheme.axis != axis if scheme.block else scheme.axis in (None, axis)
    others = shape[:axis], shape[axis + 1 :]
    return (scheme.levels, scheme.real, scheme.block, others) if fits and 0 not in shape else None


def _joined_real(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    schemes, widths = [Scheme.of(build, part) for part in parts], [_extents(build, part)[axis] for part in parts]
    levels = _joined(build, [value for part in parts if (node := part.producer()) and (value := node.inputs[0])], axis)
    scales, zeros = [each.scales(build) for each in schemes], [each.zeros(build) for each in schemes]
    if schemes[0].block:
        scale, zero = np.concatenate(scales, axis), np.concatenate(zeros, axis)
        axis = schemes[0].axis or 0
    else:
        scale, zero = (np.broadcast_to(_spread(each, widths), sum(widths)) for each in (scales, zeros))
    return build.like(parts[0], levels, scale, zero if any(each.zero for each in schemes) else None, axis=axis)


def _joined(build: Builder, weights: Sequence[Value], axis: int) -> Value:
    tensors = [tensor for weight in weights if (tensor := constant_of(weight)) is not None]
    require_room(build, sum(tensor.nbytes for tensor in tensors))
    shape = _extents(build, weights[0])
    shape[axis] = sum(_extents(build, weight)[axis] for weight in weights)
    return build.stored(lazily(lambda *parts: np.concatenate(parts, axis), tensors, tensors[0].dtype, shape))


def _spread(rows: Sequence[np.ndarray], widths: Sequence[int]) -> np.ndarray:
    """A number for each column of all the products, or just one if each of them has that one."""
    if all(row.size == 1 and row.tobytes() == rows[0].tobytes() for row in rows):
        return rows[0].reshape(())
    return np.concatenate([np.broadcast_to(row, width) for row, width in zip(rows, widths, strict=True)])


def _split(build: Builder, whole: Value, results: Sequence[Value], widths: Sequence[int]) -> list[Value | None]:
    axis = len(build.shape(whole)) - 1
    parts = dict(zip(results, build.node("Split", whole, axis=axis, split=widths, outputs=len(widths)), strict=True))
    return [parts.get(result) for result in build.results]


def _column_axis(product: ir.Node) -> int:
    return 0 if product.attributes.get_int("transB", 0) else 1


def _extents(build: Builder, weight: Value) -> list[int]:
    return [extent for extent in build.shape(weight) if isinstance(extent, int)]


def _row(value: Value | None, width: int) -> np.ndarray | None:
    """A constant's contents, if it has one number, or one for each column."""
    tensor = constant_of(value) if value else None
    return tensor.numpy() if tensor is not None and tuple(tensor.shape.numpy()) in ((), (1,), (width,)) else None


def _input(node: ir.Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def _other_input(node: ir.Node, value: Value) -> Value | None:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def _only_reader(node: ir.Node, op_type: str) -> ir.Node | None:
    result = node.outputs[0]
    return reader if is_used_once(result) and is_standard(reader := result.consumers()[0], op_type) else None
