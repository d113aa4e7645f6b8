"""The largest groups of nodes that the device can run in one go, around the nodes that it cannot."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import reads
from hexopt.passes.families import MEASURING
from hexopt.passes.placement import size_arithmetic


class Wiring:
    """Who reads what in one graph. A node reads all that its subgraphs take from outside."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.operands = {
            node: [value for value in dict.fromkeys(reads(node)) if value.graph is graph and constant_of(value) is None]
            for node in graph
        }
        self.readers: defaultdict[ir.Value, list[ir.Node]] = defaultdict(list)
        for node, operands in self.operands.items():
            for value in operands:
                self.readers[value].append(node)

    def producers(self, node: ir.Node) -> list[ir.Node]:
        return [producer for value in self.operands[node] if (producer := value.producer())]

    def consumers(self, node: ir.Node) -> list[ir.Node]:
        return [reader for value in node.outputs for reader in self.readers[value]]


@dataclass(eq=False)
class Partition:
    wiring: Wiring
    nodes: Sequence[ir.Node]  # in topological order
    optimized: ir.Model | None = None  # what runs in their place, with inputs and outputs of the same names

    @cached_property
    def inputs(self) -> list[ir.Value]:
        """Without the constants."""
        inside = set(self.nodes)
        operands = (value for node in self.nodes for value in self.wiring.operands[node])
        return [value for value in dict.fromkeys(operands) if value.producer() not in inside]

    @cached_property
    def outputs(self) -> list[ir.Value]:
        inside = set(self.nodes)
        results = (value for node in self.nodes for value in node.outputs)
        return [each for each in results if each.is_graph_output() or not inside.issuperset(self.wiring.readers[each])]


def partitions(model: ir.Model, outside: Collection[ir.Node], given_on_device: Collection[ir.Value]) -> list[Partition]:
    """Connected groups of the nodes that are not `outside`, with no cycle among them or through other nodes.

    They leave out the arithmetic on sizes that the host does better.
    """
    wiring = Wiring(model.graph)
    if not outside:
        return [Partition(wiring, list(model.graph))] if len(model.graph) else []
    arithmetic = size_arithmetic(model).difference(outside)
    workers = {node for node in model.graph if node not in outside and node not in arithmetic}
    stages = _stages(wiring, workers, _wanted(wiring, arithmetic, workers, given_on_device))
    groups = _Groups(wiring, stages)
    edges = [(producer, node) for node in stages for producer in wiring.producers(node) if producer in stages]
    for producer, node in edges:
        if stages[producer] == stages[node]:
            groups.merge(producer, node)
    while any([groups.merge(*edge) for edge in edges if groups.are_apart(*edge) and not groups.has_detour(*edge)]):  # noqa: C419
        pass
    return [Partition(wiring, nodes) for nodes in groups.in_order() if not workers.isdisjoint(nodes)]


def _wanted(
    wiring: Wiring, arithmetic: set[ir.Node], workers: set[ir.Node], given_on_device: Collection[ir.Value]
) -> set[ir.Node]:
    """The arithmetic that saves a copy if a partition does it. No tensor is copied only to be measured."""
    made = {*given_on_device, *(value for node in workers for value in node.outputs)}
    present = made.union(value for node in workers for value in wiring.operands[node])
    wanted: set[ir.Node] = set()
    for node in filter(arithmetic.__contains__, reversed(wiring.graph)):
        is_needed = any(reader in workers or reader in wanted for reader in wiring.consumers(node))
        if (present if is_needed else made).issuperset(wiring.operands[node]) if _measures(node) else is_needed:
            wanted.add(node)
    return wanted


def _measures(node: ir.Node) -> bool:
    return node.op_type in MEASURING


def _stages(wiring: Wiring, workers: set[ir.Node], arithmetic: set[ir.Node]) -> dict[ir.Node, int]:
    """For each node to claim, the most times that a path to it leaves the provider. A cycle would have to leave."""
    stages: dict[ir.Node, int] = {}
    earliest: dict[ir.Node, int] = {}  # for every node, the first stage that can read its results
    for node in wiring.graph:
        producers = wiring.producers(node)
        stage = max((earliest[producer] for producer in producers), default=0)
        # Sizes that another partition has computed are data by now, and the CPU does better with them.
        at_hand = _measures(node) or all(stages.get(producer) == stage for producer in producers)
        if node in workers or (node in arithmetic and at_hand):
            stages[node] = earliest[node] = stage
        else:
            earliest[node] = max((earliest[each] + (each in stages) for each in producers), default=0)
    return stages


class _Groups:
    """Disjoint sets of nodes. A group is known by the list of its nodes, which they all share."""

    def __init__(self, wiring: Wiring, claimed: Mapping[ir.Node, int]) -> None:
        self._wiring, self._claimed = wiring, claimed
        self._group = {node: [node] for node in wiring.graph}

    def are_apart(self, a: ir.Node, b: ir.Node) -> bool:
        return self._group[a] is not self._group[b]

    def merge(self, a: ir.Node, b: ir.Node) -> bool:
        small, large = sorted((self._group[a], self._group[b]), key=len)
        if small is not large:
            large += small
            self._group.update(dict.fromkeys(small, large))
        return small is not large

    def has_detour(self, producer: ir.Node, consumer: ir.Node) -> bool:
        """Whether a path through a third group leads from the one's group to the other's."""
        start, end = self._group[producer], self._group[consumer]
        pending = [group for group in self._after(start) if group is not end]
        seen = {id(start)}
        while pending:
            if (group := pending.pop()) is end:
                return True
            if id(group) not in seen:
                seen.add(id(group))
                pending += self._after(group)
        return False

    def in_order(self) -> Iterable[list[ir.Node]]:
        """By their first nodes."""
        found: defaultdict[int, list[ir.Node]] = defaultdict(list)
        for node in self._claimed:
            found[id(self._group[node])].append(node)
        return found.values()

    def _after(self, group: list[ir.Node]) -> list[list[ir.Node]]:
        return [self._group[reader] for node in group for reader in self._wiring.consumers(node)]
