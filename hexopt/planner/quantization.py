"""Tells of the products that a model has in QDQ form, and that the kernels nevertheless sum as floats."""

from collections import defaultdict

from hexopt.ep.trace import Computation, Trace
from hexopt.expr.anchors import Contraction, anchors
from hexopt.graph.edit import label
from hexopt.ops.levels import reason_for_floats
from hexopt.ops.results import sample


class FloatProducts:
    def __init__(self) -> None:
        self._nodes: defaultdict[str, list[str]] = defaultdict(list)  # by the reason

    def add(self, trace: Trace) -> None:
        reasons = {computation: _reasons(computation) for computation in set(trace.steps.values())}
        for node, computation in trace.steps.items():
            for reason in reasons[computation]:
                self._nodes[reason].append(label(node))

    def notes(self) -> list[str]:
        return [
            f"{first}{f' and {len(others)} more' if others else ''}: a quantized product runs in floats, since {reason}"
            for reason, (first, *others) in self._nodes.items()
        ]


def _reasons(computation: Computation) -> list[str]:
    if "DequantizeLinear" not in computation.operators:
        return []
    found = (
        reason_for_floats(anchor.family, tensor.facts)
        for tensor in computation.tensors
        if tensor.length != 0
        for anchor in anchors(sample(tensor), nested=True)
        if isinstance(anchor.family, Contraction)
    )
    return list(dict.fromkeys(filter(None, found)))
