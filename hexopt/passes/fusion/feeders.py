"""The nodes that every reader computes for itself, so that what is quantized in the model is quantized in memory."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.ops.kind import Kind

_LONGEST_RUN = 8  # of feeders in a row, which must leave their reader room in a kernel
_MOST_OPERANDS = 4


def feeders_among(members: Mapping[ir.Node, tuple[Kind, Sequence[ir.Value]]]) -> dict[ir.Node, bool]:
    """Each DequantizeLinear, the views and casts of its result, and what is computed from a weight's without a loop.

    `members` gives each node's kind and operands, in order. The result tells which feeders depend on constants alone.
    """
    feeders: dict[ir.Node, bool] = {}
    runs: dict[ir.Node | None, int] = {}
    for node, (kind, operands) in members.items():
        sources = [source for value in operands if (source := value.producer()) and source in feeders]
        is_weight = all(map(feeders.get, sources)) and len(sources) == sum(constant_of(v) is None for v in operands)
        only_moves = (kind == Kind.VIEW or node.op_type == "Cast") and len(sources) == len(operands)
        follows = sources and len(operands) <= _MOST_OPERANDS and (only_moves or (is_weight and kind <= Kind.INJECTIVE))
        run = 1 + max(map(runs.__getitem__, sources), default=0)
        if (node.op_type == "DequantizeLinear" or follows or _pads_levels(node)) and run <= _LONGEST_RUN:
            feeders[node], runs[node] = is_weight, run
    return feeders


def _pads_levels(node: ir.Node) -> bool:
    """As for a convolution, whose own padding cannot be a zero point."""
    readers = (reader.op_type for value in node.outputs for reader in value.consumers())
    return node.op_type == "Pad" and set(readers) == {"DequantizeLinear"}
