"""Changing a graph without disturbing its interface or the names in its subgraphs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type is ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type is ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def values_in(graph: ir.Graph) -> Iterator[ir.Value]:
    """Every value that the graph or one of its subgraphs defines."""
    yield from (*graph.inputs, *graph.initializers.values())
    for node in graph:
        yield from node.outputs
        for subgraph in subgraphs(node):
            yield from values_in(subgraph)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


class Editor:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        taken = {value.name for value in values_in(graph)} | {node.name for node in graph}
        self._names = (name for number in itertools.count() if (name := f"hexopt_{number}") not in taken)

    def constant(self, contents: np.ndarray | ir.TensorProtocol) -> ir.Value:
        name = next(self._names)
        tensor = ir.tensor(contents, name=name) if isinstance(contents, np.ndarray) else contents
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        outputs: int = 1,
    ) -> ir.Node:
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        node = ir.node(op_type, inputs, attributes, outputs=results, name=results[0].name)
        self.graph.insert_before(before, node)
        return node

    def replace(self, old: ir.Value, new: ir.Value) -> bool:
        """Use `new` wherever `old` was used. It must be defined by then. Returns whether anything changed."""
        uses = tuple(old.uses())
        for node, position in uses:
            node.replace_input_with(position, new)
        if not old.is_graph_output():
            return bool(uses)
        producer = old.producer()
        assert producer is not None
        # An output keeps its name, and only a node's result that is no output yet is free to take it.
        if new.producer() is None or new.is_graph_output():
            if producer.op_identifier() == ("", "Identity", "") and producer.inputs[0] is new:
                return bool(uses)
            new = self.insert(producer, "Identity", [new]).outputs[0]
        self.supersede(old, new)
        return True

    def supersede(self, old: ir.Value, new: ir.Value) -> None:
        """`new` takes over all that `old` had: its uses, its name and what is declared of it."""
        new.name, old.name = old.name, next(self._names)
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
