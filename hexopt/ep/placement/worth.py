"""Which partitions of a split model save more time than the copies around them take.

Sizes are not known when a session is created, so dynamic ones are taken to be ample. All rates are nominal.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.ep.placement.partition import Partition
from hexopt.expr.facts import Guesses
from hexopt.graph import fused
from hexopt.graph.shapes import Analysis
from hexopt.kernels import Gpu
from hexopt.ops import Tensor, TensorInfo
from hexopt.passes.estimating import Describe, estimate, scenarios

# A copy over PCIe, with the wait for it and the staging in pinned memory.
COPY_SECONDS = 10e-6
COPY_BYTES_PER_SECOND = 12e9
# ONNX Runtime's CPU provider on eight cores.
HOST_OPERATOR_SECONDS = 1e-6
HOST_BYTES_PER_SECOND = 25e9
HOST_FLOPS = 300e9


@dataclass(frozen=True)
class Sides:
    """Where things are, apart from the partitions."""

    nodes_on_device: Collection[ir.Node]
    interface_on_device: bool  # the graph's inputs and outputs


def losers(model: ir.Model, partitions: Sequence[Partition], sides: Sides, gpu: Gpu) -> dict[Partition, str]:
    """The partitions that are better left to the host, each with the reason."""
    savings: dict[Partition, float] = {}
    sizes: dict[ir.Value, int] = {}
    whole = None
    for partition in partitions:
        if partition.optimized is None:
            whole = pricer = whole or _Pricer(model, gpu)
        else:
            pricer = _Pricer(partition.optimized, gpu)
        nodes = partition.nodes if partition.optimized is None else partition.optimized.graph
        savings[partition] = sum(map(pricer.saving, nodes))
        sizes |= {value: pricer.bytes_of(value.name) for value in _boundary(partition)}

    kept = set(partitions)
    owners = {node: partition for partition in partitions for node in partition.nodes}

    def copy_seconds(group: Collection[Partition], on_device: Collection[Partition]) -> float:
        def place_of(node: ir.Node) -> bool:
            return node in sides.nodes_on_device or owners.get(node) in on_device

        readers = partitions[0].wiring.readers
        values = {value for partition in group for value in _boundary(partition)}
        copied = (value for value in values if _is_copied(value, readers[value], place_of, sides))
        return sum(COPY_SECONDS + sizes[value] / COPY_BYTES_PER_SECOND for value in copied)

    # Partitions that share tensors may each seem to pay only because the others stay, so they are also tried together.
    reasons: dict[Partition, str] = {}
    while True:
        before = len(kept)
        for group in [*_clusters([each for each in partitions if each in kept]), *([each] for each in partitions)]:
            if kept.issuperset(group):
                saving = sum(savings[partition] for partition in group)
                if (copies := copy_seconds(group, kept) - copy_seconds(group, kept.difference(group))) > saving:
                    kept.difference_update(group)
                    reasons |= dict.fromkeys(group, _reason(saving, copies))
        if len(kept) == before:
            return reasons


def _reason(saving: float, copies: float) -> str:
    gain = f"save {saving * 1e6:.1f} us" if saving > 0 else f"lose {-saving * 1e6:.1f} us"
    cost = f"add {max(copies, 0) * 1e6:.1f} us of copies"
    return f"its partition would {gain} and {cost} (modelled); placement=all keeps it"


def _boundary(partition: Partition) -> list[ir.Value]:
    return [*partition.inputs, *partition.outputs]


def _is_copied(value: ir.Value, readers: Sequence[ir.Node], place_of: Callable[[ir.Node], bool], sides: Sides) -> bool:
    """ONNX Runtime copies a tensor once, however many nodes on the other side read it."""
    if (producer := value.producer()) is None and (value.const_value is not None or value.meta.get("has_default")):
        return False  # an initializer that a caller may override, but seldom does
    places = set(map(place_of, [*readers, producer] if producer else readers))
    if producer is None or value.is_graph_output():
        places.add(sides.interface_on_device)
    return len(places) > 1


def _clusters(partitions: Sequence[Partition]) -> Iterator[list[Partition]]:
    """The connected sets, where two partitions are connected if a tensor touches both."""
    touching: dict[ir.Value, list[Partition]] = {}
    for partition in partitions:
        for value in _boundary(partition):
            touching.setdefault(value, []).append(partition)
    seen: set[Partition] = set()
    for first in partitions:
        if first not in seen:
            seen.add(first)
            cluster = [first]
            for partition in cluster:
                near = {other: None for value in _boundary(partition) for other in touching[value] if other not in seen}
                seen.update(near)
                cluster += near
            yield cluster


class _Pricer:
    def __init__(self, model: ir.Model, gpu: Gpu) -> None:
        self._analysis, self._gpu = Analysis(model), gpu
        self._guesses: Guesses = scenarios(self._analysis)[0]
        self._values: Mapping[str, ir.Value] = ir.convenience.create_value_mapping(model.graph)
        self._savings: dict[Hashable, float] = {}

    def bytes_of(self, name: str | None) -> int:
        return self._bytes(self._analysis.get(self._values[name or ""]))

    def saving(self, node: ir.Node) -> float:
        """The host's time less the device's. A node that cannot be priced is given the benefit of the doubt."""
        analysis = self._analysis
        if all(analysis.values(value) is not None for value in node.outputs):
            return 0
        infos = {value: analysis.get(value) for value in node.inputs if value is not None}
        if not all(infos.values()):
            return math.inf
        key = (fused.body_of(node) if node.domain == fused.DOMAIN else node, *infos.values())
        if key not in self._savings:
            self._savings[key] = self._saving(node)
        return self._savings[key]

    def _saving(self, node: ir.Node) -> float:
        analysis, guesses, is_fused = self._analysis, self._guesses, node.domain == fused.DOMAIN

        def lower(describe: Describe) -> Sequence[Tensor]:
            def operand(value: ir.Value) -> Tensor:
                return Tensor.described(guesses, describe(analysis[value]))

            return fused.lower_any(node, operand, analysis.opset, guesses)

        if (cost := estimate(lower, guesses, self._gpu, fused.precision_of(node) if is_fused else "fp32")) is None:
            return math.inf if is_fused else 0  # what fusion leaves alone is light, such as NonZero
        # On the host, each operator but the last writes a result for the next one to read.
        operators = max(len(fused.body_of(node).operators), 1) if is_fused else 1
        result = max(self._bytes(analysis.get(value)) for value in node.outputs)
        moved = cost.dram_bytes + 2 * (operators - 1) * result if cost.launches else 0
        host = operators * HOST_OPERATOR_SECONDS + max(moved / HOST_BYTES_PER_SECOND, cost.flops / HOST_FLOPS)
        return host - cost.seconds

    def _bytes(self, info: TensorInfo | None) -> int:
        with contextlib.suppress(ZeroDivisionError):
            if info is not None:
                return math.prod(max(self._guesses.number(size), 0) for size in info.shape) * info.dtype.bitwidth // 8
        return 0
