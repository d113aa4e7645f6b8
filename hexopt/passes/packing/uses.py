"""The order in which a fused node's kernel reads one of its operands, if that is a weight of a product."""

import math
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from hexopt.graph.edit import is_standard
from hexopt.graph.fused import Body
from hexopt.kernels.maps import direct
from hexopt.passes.packing.tiles import Packing

_Axes = tuple[tuple[int, ...], tuple[int, ...]]  # across the lines, and along them


def packing_for(body: Body, position: int, shape: tuple[int, ...], itemsize: int) -> Packing | None:
    """None unless products alone read the operand, and all in one order."""
    orders = {_axes(node, slot, shape) for node, slot in _past_dequantization(body.uses_of(position))}
    if len(orders) != 1 or (axes := orders.pop()) is None or body.function.name == "FusedAttention":
        return None
    return Packing(shape, itemsize, *axes)


def _past_dequantization(uses: Iterable[tuple[ir.Node, int]]) -> Iterator[tuple[ir.Node, int]]:
    """Levels are wanted in the order in which the real numbers are."""
    for node, slot in uses:
        if slot == 0 and node.op_type in ("DequantizeLinear", "Cast"):
            yield from _past_dequantization(node.outputs[0].uses())
        else:
            yield node, slot


def _axes(node: ir.Node, slot: int, shape: tuple[int, ...]) -> _Axes | None:
    """A line runs along the depth, which is what tensor cores load without transposing."""
    rank = len(shape)
    match node.op_type, slot:
        case ("MatMul" | "MatMulInteger" | "Gemm", 0 | 1) if rank >= 2:
            is_transposed = node.attributes.get_int(("transA", "transB")[slot], 0)
            depth = rank - 1 if bool(is_transposed) == (slot == 1) else rank - 2
            return tuple(axis for axis in range(rank) if axis != depth), (depth,)
        case ("Conv" | "ConvInteger" | "ConvTranspose", 1) if rank >= 3:
            return _of_convolution(node, shape)
    return None


def _of_convolution(node: ir.Node, shape: tuple[int, ...]) -> _Axes:
    """The direct schedule's threads take neighbouring output channels, so for it a line runs along those."""
    groups, taps = node.attributes.get_int("group", 1), tuple(range(2, len(shape)))
    sources = (value.producer() if value else None for value in node.inputs[:2])
    of_bytes = node.op_type == "ConvInteger" or all(is_standard(each, "DequantizeLinear") for each in sources)
    if node.op_type != "ConvTranspose":
        is_direct = direct.is_narrow(shape[1], shape[0] // groups, math.prod(shape[1:]), phases=1, of_bytes=of_bytes)
        return ((), (*taps, 1, 0)) if is_direct else ((0,), (*taps, 1))
    strides, inputs = node.attributes.get_ints("strides") or [1] * len(taps), shape[0] // groups
    depth = inputs * math.prod(math.ceil(size / stride) for size, stride in zip(shape[2:], strides, strict=True))
    is_direct = direct.is_narrow(inputs, shape[1], depth, math.prod(strides))
    return ((), (*taps, 0, 1)) if is_direct else ((*taps, 1), (0,))
