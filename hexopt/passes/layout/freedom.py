"""Which values may change their layout, and for which of them that is worth asking."""

from collections.abc import Iterator

import onnx_ir as ir

from hexopt.expr.scalar import TYPES
from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.graph.shapes import Analysis

_RANKS = range(3, 6)
_INDIFFERENT = ("FusedConv", "FusedMap", "FusedReduce")  # a convolution's wish passes through these


def is_private(value: ir.Value) -> bool:
    """Whether nothing but fused nodes of its own graph can tell how a value is stored."""
    producer = value.producer()
    is_ours = constant_of(value) is not None if producer is None else producer.domain == fused.DOMAIN
    readers = (use.node for use in value.uses())
    is_seen = value.is_graph_output() or any(n.domain != fused.DOMAIN or n.graph is not value.graph for n in readers)
    return is_ours and not is_seen


def near_convolutions(graph: ir.Graph, analysis: Analysis) -> set[ir.Value]:
    """The values with two layouts that convolutions read or write, and those that maps and reductions link to them."""
    pending = [node for node in graph if node.domain == fused.DOMAIN and node.op_type == "FusedConv"]
    seen, found = set(pending), set()
    while pending:
        for value in _with_two_layouts(pending.pop(), analysis):
            found.add(value)
            for node in (value.producer(), *value.consumers()):
                if node and node.domain == fused.DOMAIN and node.op_type in _INDIFFERENT and node not in seen:
                    seen.add(node)
                    pending.append(node)
    return found


def _with_two_layouts(node: ir.Node, analysis: Analysis) -> Iterator[ir.Value]:
    """A constant counts if it is laid over an image, unlike a convolution's weights, and if no other node needs it."""
    infos = {value: info for value in (*node.inputs, *node.outputs) if value and (info := analysis.get(value))}
    images = {info.shape[1:] for value, info in infos.items() if constant_of(value) is None}
    for value, info in infos.items():
        if len(info.shape) not in _RANKS or info.values is not None or info.dtype not in TYPES or 0 in info.shape:
            continue
        if info.shape[1] == 1 or set(info.shape[2:]) == {1}:
            continue
        if constant_of(value) is None or (
            info.shape[1:] in images and is_private(value) and len(value.consumers()) == 1
        ):
            yield value
