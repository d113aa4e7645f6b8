"""A model cut up as ONNX Runtime cuts it when the provider claims its partitions."""

from collections.abc import Sequence

import onnx_ir as ir

from hexopt.ep.partition import partitions
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import reads, subgraphs


class Region:
    """A partition as a model of its own, over the same nodes and values."""

    def __init__(self, whole: ir.Model, nodes: Sequence[ir.Node]) -> None:
        inside = set(nodes)
        read = {value: None for node in nodes for value in node.inputs if value and value.producer() not in inside}
        self.nodes = nodes
        self.constants = {value: tensor for value in read if (tensor := constant_of(value)) is not None}
        self.inputs = [value for value in read if value not in self.constants]
        self.outputs = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or not inside.issuperset(value.consumers())
        ]
        view = ir.GraphView(self.inputs, self.outputs, nodes=nodes, opset_imports=whole.opset_imports)
        self.model = ir.Model(view, ir_version=whole.ir_version)  # type: ignore[arg-type]


def regions_of(model: ir.Model) -> list[Region]:
    """In the order of their first nodes."""
    # To the provider, what a node's subgraphs read from outside are inputs of that node.
    own = {node: len(node.inputs) for node in model.graph if subgraphs(node)}
    for node, length in own.items():
        captured = [value for value in dict.fromkeys(reads(node)) if value.graph is model.graph]
        node.resize_inputs(length + len(captured))
        for position, value in enumerate(captured, length):
            node.replace_input_with(position, value)
    groups = partitions(model)
    for node, length in own.items():
        node.resize_inputs(length)
    return [Region(model, group) for group in groups]


def host_nodes_of(model: ir.Model, regions: Sequence[Region]) -> list[ir.Node]:
    claimed = {node for region in regions for node in region.nodes}
    return [node for node in model.graph if node not in claimed]


def transfers_between(regions: Sequence[Region], host_nodes: Sequence[ir.Node]) -> int:
    """A tensor is copied once, however many nodes on the other side read it."""
    made_on_host = {value for node in host_nodes for value in node.outputs}
    read_on_host = {value for node in host_nodes for value in reads(node)}
    up = made_on_host.intersection(value for region in regions for value in region.inputs)
    down = read_on_host.intersection(value for region in regions for value in region.outputs)
    return len(up) + len(down)
