"""Which nodes the provider claims, and how they are split into partitions."""

from collections import defaultdict

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.passes.placement import MEASURING, Rehearsal


def partitions(model: ir.Model) -> list[list[ir.Node]]:
    """Connected groups of nodes, each in topological order, with no cycle among them or through other nodes."""
    fused.check_version(model)
    leaders: dict[ir.Node, ir.Node] = {}

    def leader(node: ir.Node) -> ir.Node:
        while leaders.setdefault(node, node) is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    rehearsal = Rehearsal(model)
    stages = _stages(model, rehearsal)
    for node, stage in stages.items():
        for producer in node.predecessors():
            if stages.get(producer) == stage:
                leaders[leader(node)] = leader(producer)
    groups: defaultdict[ir.Node, list[ir.Node]] = defaultdict(list)
    for node in stages:
        groups[leader(node)].append(node)
    return [group for group in groups.values() if not rehearsal.arithmetic.issuperset(group)]


def _stages(model: ir.Model, rehearsal: Rehearsal) -> dict[ir.Node, int]:
    """For each node to claim, the most times that a path to it leaves the provider. A cycle would have to leave."""
    stages: dict[ir.Node, int] = {}
    earliest: dict[ir.Node, int] = {}  # for every node, the first stage that can read its results
    for node in model.graph:
        stage = max((earliest[producer] for producer in node.predecessors()), default=0)
        producers = [value.producer() for value in node.inputs if value and constant_of(value) is None]
        # Sizes that another partition has computed are data by now, and the CPU does better with them.
        at_hand = node.op_type in MEASURING or all(producer and stages.get(producer) == stage for producer in producers)
        if node not in rehearsal.obstacles and (at_hand or node not in rehearsal.arithmetic):
            stages[node] = earliest[node] = stage
        else:
            earliest[node] = max((earliest[each] + (each in stages) for each in node.predecessors()), default=0)
    return stages
