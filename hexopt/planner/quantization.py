"""Tells of the quantized products that the kernels compute correctly, but not in the way that is fast."""

from collections import defaultdict
from collections.abc import Container

from hexopt.ep.programs.calls import Call
from hexopt.ep.programs.trace import Computation, Trace
from hexopt.expr.anchors import Contraction, anchors
from hexopt.graph.edit import label
from hexopt.kernels.products.compressed import Compressed, levels_in
from hexopt.kernels.products.gemv import Gemv
from hexopt.kernels.products.matmul import Matmul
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


class SlowWeights:
    def __init__(self) -> None:
        self._nodes: dict[str, None] = {}

    def add(self, call: Call, constants: Container[object]) -> None:
        products = [part for part in call.grid.parts if isinstance(part, Gemv | Matmul)]
        operands = [part.right for part in products] + [part.left for part in products if isinstance(part, Matmul)]
        levels = (buffer for each in operands if not isinstance(each, Compressed) for buffer in levels_in(each))
        if any(call.storage.get(buffer) in constants for buffer in levels):
            self._nodes[label(call.node)] = None

    def notes(self) -> list[str]:
        if not self._nodes:
            return []
        first, *others = self._nodes
        return [
            f"{first}{f' and {len(others)} more' if others else ''}: a compressed weight is expanded element by "
            "element, since it is not stored in aligned runs of 16 along the summed axis that share one scale"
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
