"""Where each node of a graph runs, and why. The provider and `plan` both ask here."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from hexopt.base.options import PLACEMENTS, check_choice
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.placement.partition import Partition, partitions
from hexopt.ep.placement.worth import Sides, losers
from hexopt.graph import fused
from hexopt.graph.shapes import opset_of
from hexopt.kernels import Gpu
from hexopt.passes.placement import is_device_control_flow, obstacles

ARITHMETIC = "it computes sizes, which the host does with fewer copies"
_UNREAD = "nothing reads its results"
_NO_TENSOR = "it reads or writes a sequence, a map, an optional or a string"

Optimize: TypeAlias = Callable[[Partition], ir.Model]


@dataclass(frozen=True)
class Placement:
    partitions: Sequence[Partition]
    left: Mapping[ir.Node, str]  # the nodes for other providers, in order, each with the reason
    control_flow: Sequence[ir.Node] = ()  # on the device; their bodies are placed as graphs of their own


def chosen_placement(given: str | None) -> str:
    placement = given or os.environ.get("HEXOPT_PLACEMENT") or PLACEMENTS[0]
    check_choice("placement", placement, PLACEMENTS)
    return placement


def place(
    model: ir.Model,
    gpu: Gpu,
    placement: str = "auto",
    *,
    is_body: bool = False,
    declined: Collection[ir.Node] = (),
    optimize: Optimize | None = None,
) -> Placement:
    """`declined` nodes have had their verdict before. With `optimize`, each partition runs as what that makes of it."""
    fused.check_version(model)
    opset = opset_of(model)
    control_flow = [node for node in model.graph if is_device_control_flow(node, opset) and node not in declined]
    # These are on the device without being part of a partition. The provider's own nodes come from an earlier verdict.
    resident = {*control_flow, *(node for node in model.graph if node.domain == PROVIDER_NAME)}
    on_device = {value for node in resident for value in node.outputs}.union(model.graph.inputs if is_body else ())
    settled = resident.union(declined)
    if optimize is None:
        reasons = {node: reason for node, reason in obstacles(model).items() if node not in settled}
        found = partitions(model, settled.union(reasons), on_device)
    else:
        reasons, found = _optimized_partitions(model, settled, on_device, optimize)
    dropped = {partition: _UNREAD for partition in found if not partition.outputs}
    found = [partition for partition in found if partition not in dropped]
    if placement == "auto" and found and (reasons or settled - resident):
        dropped |= losers(model, found, Sides(resident, is_body), gpu)
    reasons |= {node: reason for partition, reason in dropped.items() for node in partition.nodes}
    found = [partition for partition in found if partition not in dropped]
    placed = settled.union(node for partition in found for node in partition.nodes)
    left = {node: reasons.get(node, ARITHMETIC) for node in model.graph if node not in placed}
    return Placement(found, left, control_flow)


def _optimized_partitions(
    model: ir.Model, settled: set[ir.Node], on_device: Collection[ir.Value], optimize: Optimize
) -> tuple[dict[ir.Node, str], list[Partition]]:
    """The pipeline rewrites or removes many a node that the device could not run, so only what survives it is left."""
    reasons = {node: reason for node in model.graph if node not in settled and (reason := _out_of_sight(node))}
    known: dict[tuple[ir.Node, ...], ir.Model] = {}
    while True:
        found, before = partitions(model, settled.union(reasons), on_device), len(reasons)
        for partition in (each for each in found if each.outputs):
            if (key := tuple(partition.nodes)) not in known:
                known[key] = optimize(partition)
                for survivor, reason in obstacles(known[key]).items():
                    for node in _origins(survivor, partition):
                        reasons.setdefault(node, reason)
            partition.optimized = known[key]
        if len(reasons) == before:
            return reasons, found


def _out_of_sight(node: ir.Node) -> str | None:
    """Why the pipeline must not be given a node: ONNX Runtime does not show all of it."""
    if hidden := node.meta.get("hidden_attribute"):
        return f"hexopt cannot read its attribute {hidden!r}"
    values = (value for value in (*node.inputs, *node.outputs) if value and value.name)
    return _NO_TENSOR if any(value.dtype in (None, ir.DataType.STRING) for value in values) else None


def _origins(survivor: ir.Node, partition: Partition) -> Iterator[ir.Node]:
    """The nodes that one of the optimized model stands for, or else the first that need its result."""
    by_result = {value.name: node for node in partition.nodes for value in node.outputs if value.name}
    by_name: dict[tuple[str | None, str], ir.Node]
    by_name = {(node.name, node.op_type): node for node in partition.nodes if node.name}
    pending = [survivor]
    for node in pending:
        same = [by_name[node.name, node.op_type]] if (node.name, node.op_type) in by_name else []
        origins = same or [by_result[value.name] for value in node.outputs if value.name in by_result]
        yield from origins
        if not origins:
            pending += [reader for reader in node.successors() if reader not in pending]
