"""Common-subexpression elimination. onnx-ir's own would merge random operators of other domains, and Bernoulli."""

from collections import ChainMap, defaultdict
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import SMALL_BYTES, constants_in, contents_key, operation_key
from hexopt.graph.edit import is_standard, subgraphs
from hexopt.rewrite.context import Context

_SAMPLE = 16  # elements from each end of a weight
_BIAS_BYTES = 1 << 16  # rules make equal biases and zero points, which are cheap enough to look at in every round


def merge_weights(context: Context) -> int:
    """Weights with equal bits are stored once."""
    return _merge_equal(context, constants_in(context.model.graph))


def _merge_equal(context: Context, weights: list[tuple[ir.Value, ir.TensorProtocol]]) -> int:
    alike: defaultdict[Hashable, list[tuple[ir.Value, np.ndarray]]] = defaultdict(list)
    merged = 0
    for value, tensor in weights:
        if tensor.dtype != ir.DataType.STRING and tensor.nbytes > SMALL_BYTES:
            # Only weights that agree at both ends are read whole.
            flat = tensor.numpy().reshape(-1)
            rivals = alike[tensor.dtype, *tensor.shape.numpy(), flat[:_SAMPLE].tobytes(), flat[-_SAMPLE:].tobytes()]
            bits = flat.view(np.uint8)
            if (twin := next((other for other, theirs in rivals if np.array_equal(bits, theirs)), None)) is None:
                rivals.append((value, bits))
            else:
                merged += context.replace(value, twin)
    return merged


def merge_duplicates(context: Context) -> int:
    """Equal small constants, equal nodes, and sizes that are proved equal are each computed once."""
    first: dict[Hashable, ir.Value] = {}
    graph = context.model.graph
    merged = _merge_equal(context, [each for each in constants_in(graph) if each[1].nbytes <= _BIAS_BYTES])
    for value, tensor in constants_in(graph):
        if (original := first.setdefault(contents_key(tensor), value)) is not value:
            merged += context.replace(value, original)
    return merged + _merge_nodes(context, graph, ChainMap())


def _merge_nodes(context: Context, graph: ir.Graph, first: ChainMap[Hashable, ir.Value]) -> int:
    analysis, merged = context.analysis, 0
    for node in graph:
        merged += sum(_merge_nodes(context, subgraph, first.new_child()) for subgraph in subgraphs(node))
        # An Identity that is still here only gives an output its name.
        if is_standard(node, "Identity") or (operation := operation_key(node)) is None:
            continue
        inputs = frozenset(node.inputs) if is_standard(node, "Add", "Mul") else node.inputs
        for position, value in enumerate(node.outputs):
            key = (operation, inputs, position) if analysis.values(value) is None else analysis[value]
            if (original := first.get(key)) is None or original.graph is None:
                first[key] = value
            elif node.graph is not None:
                merged += context.replace(value, original)
    return merged
