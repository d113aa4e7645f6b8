"""A model cut up as ONNX Runtime cuts it when the provider claims its partitions."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from hexopt.ep.placement.partition import Partition
from hexopt.graph.edit import reads


def model_of(partition: Partition, whole: ir.Model) -> ir.Model:
    """A partition as a model of its own, over the same nodes and values."""
    view = ir.GraphView(partition.inputs, partition.outputs, nodes=partition.nodes, opset_imports=whole.opset_imports)
    return ir.Model(view, ir_version=whole.ir_version)  # type: ignore[arg-type]


def transfers_between(partitions: Sequence[Partition], host_nodes: Collection[ir.Node]) -> int:
    """A tensor is copied once, however many nodes on the other side read it."""
    made_on_host = {value for node in host_nodes for value in node.outputs}
    read_on_host = {value for node in host_nodes for value in reads(node)}
    up = made_on_host.intersection(value for partition in partitions for value in partition.inputs)
    down = read_on_host.intersection(value for partition in partitions for value in partition.outputs)
    return len(up) + len(down)
