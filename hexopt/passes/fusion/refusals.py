"""Why two neighbours in a fused model are not one kernel."""

from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import label
from hexopt.graph.shapes import Analysis
from hexopt.ops.deciding import deciding_inputs
from hexopt.passes.fusion.grouping import is_worth_merging
from hexopt.passes.fusion.groups import Group, GroupGraph
from hexopt.passes.fusion.legality import objection
from hexopt.passes.fusion.profit import Profit
from hexopt.passes.fusion.survey import Survey


@dataclass(frozen=True)
class Refusal:
    producer: str
    consumer: str
    reason: str


def refusals(model: ir.Model, options: Options) -> list[Refusal]:
    """The questions of the fusion pass, asked again of each edge that it has left. The model is not changed."""
    graph = GroupGraph(Survey(model.graph, Analysis(model), with_fused=True))
    profit = Profit(graph, options)
    return [
        Refusal(label(producer.nodes[0]), label(consumer.nodes[0]), _reason(graph, profit, producer, consumer))
        for producer in graph.in_order()
        for consumer in graph.consumers(producer)
        if fused.DOMAIN in (producer.nodes[0].domain, consumer.nodes[0].domain)
    ]


def _reason(graph: GroupGraph, profit: Profit, producer: Group, consumer: Group) -> str:
    for group in (producer, consumer):
        if group.kind is None:
            node = group.nodes[0]
            deciding = (value for value in deciding_inputs(node).values() if constant_of(value) is None)
            if any(graph.survey.proved.values(value) is None for value in deciding):
                return f"the shape of {node.op_type} depends on data"
            return f"{node.op_type} gets no fused kernel here"
    move = graph.merged([producer, consumer])
    if reason := objection(move):
        return reason
    if graph.may_detour(producer, consumer):
        return "another path leads from one to the other, so one kernel would have to wait for itself"
    if (verdict := profit.of(move)) is None:
        return "their cost could not be modelled"
    if not verdict.saves_a_launch:
        return "no schedule does both in one launch"
    if is_worth_merging(verdict):
        return "it would pay on this GPU, but the model was fused for another or with other limits"
    return f"one kernel would take {verdict.after / verdict.before:.2f} times as long (modelled)"
