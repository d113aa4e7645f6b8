"""Changing a model while it stays sorted, free of dead nodes, and the same at its interface."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.graph.pins import is_pinned, pin


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():  # the plain dict, as every sweep asks this of every node
        # In a function, an attribute may only refer to the caller's, and hold no graph itself.
        if attribute.type is ir.AttributeType.GRAPH and not attribute.is_ref():
            found.append(attribute.value)
        elif attribute.type is ir.AttributeType.GRAPHS and not attribute.is_ref():
            found += attribute.value
    return found


def nodes_in(graph: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """Each node, and after it those of its subgraphs. The graph may be edited meanwhile."""
    for node in graph:
        yield node
        if node.attributes.data and node.graph is not None:
            for subgraph in subgraphs(node):
                yield from nodes_in(subgraph)


def values_in(graph: ir.Graph) -> Iterator[ir.Value]:
    """Every value that the graph or one of its subgraphs defines, the graph's own first."""
    yield from dict.fromkeys([*graph.inputs, *graph.initializers.values()])
    yield from (value for node in graph for value in node.outputs)
    yield from (value for node in graph for subgraph in subgraphs(node) for value in values_in(subgraph))


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and those of every node inside it."""
    return [value for each in nodes_in([node]) for value in each.inputs if value is not None]


def label(node: ir.Node) -> str:
    """What a message calls a node."""
    return node.name or node.outputs[0].name or ""


def _uses(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    # `uses()` makes a copy, which takes quadratic time over all the readers of a widely shared constant.
    return getattr(value, "_uses", None) or value.uses()


def is_used(value: ir.Value) -> bool:
    return bool(_uses(value)) or value.is_graph_output()


def is_used_once(value: ir.Value) -> bool:
    return len(_uses(value)) == 1 and is_unshared(value)


def is_unshared(value: ir.Value) -> bool:
    """Whether just one node reads the value, though perhaps as several of its operands.

    A reader in a subgraph does not count: merging the two nodes would move work into a loop.
    """
    readers = (node for node, _ in _uses(value))
    if (first := next(readers, None)) is None or value.is_graph_output():
        return False
    return all(node is first for node in readers) and (value.producer() is None or first.graph is value.graph)


def count_operators(model: ir.Model) -> Counter[str]:
    """Through subgraphs, without Constant."""
    return Counter(node.op_type for node in nodes_in(model.graph) if not is_standard(node, "Constant"))


def count_nodes(model: ir.Model) -> int:
    return count_operators(model).total()


def is_standard(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


class Editor:
    """Makes every name unique across subgraphs, so that a value can be used or moved anywhere that it is defined."""

    def __init__(self, model: ir.Model) -> None:
        self.graph = model.graph
        values = [value for value in values_in(self.graph) if value.name]
        nodes = list(nodes_in(self.graph))
        self._taken = {value.name for value in values} | {node.name for node in nodes}
        self._numbers = itertools.count()
        # Tuples that sort as the nodes of a graph do, and between any two of which there is room for another.
        self._places: dict[ir.Node, tuple[float, ...]] = {node: (n, math.inf) for n, node in enumerate(nodes)}
        self._original_names = {value: value.name for value in values}
        self.pins_removed = 0  # with the nodes that had them
        owners: dict[str | None, ir.Value] = {}
        for value in values:
            if owners.setdefault(value.name, value) is not value:
                value.name = self.fresh_name()

    def fresh_name(self, stem: str = "v") -> str:
        return next(name for number in self._numbers if (name := f"{stem}{number}") not in self._taken)

    def original_name(self, value: ir.Value) -> str | None:
        """What the model called this value, or one that it has replaced."""
        return self._original_names.get(value)

    def constant(self, contents: np.ndarray | ir.TensorProtocol, name: str | None = None) -> ir.Value:
        """A new initializer. All of them live in the main graph, where every subgraph can see them."""
        name = name or self.fresh_name("c")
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
        results = [ir.Value(name=self.fresh_name()) for _ in range(outputs)]
        node = ir.node(op_type, inputs, attributes, outputs=results, name=results[0].name)
        self.move(node, before)
        return node

    def move(self, node: ir.Node, before: ir.Node) -> None:
        """Put a node, new or from any graph, right in front of another."""
        if node.graph is not None:
            if node.graph is not before.graph:
                node.name = self.fresh_name("n")  # node names are unique only within a graph
            node.graph.remove(node)
        assert before.graph is not None
        before.graph.insert_before(before, node)
        self._places[node] = (*self._places[before][:-1], next(self._numbers), math.inf)

    def place(self, node: ir.Node) -> tuple[float, ...]:
        """Orders the nodes of one graph."""
        return self._places[node]

    def replace(self, old: ir.Value, new: ir.Value) -> bool:
        """Use `new` wherever `old` was used. It must be defined by then. Returns whether anything changed."""
        if name := self._original_names.get(old):
            self._original_names.setdefault(new, name)
        if is_pinned(old.producer()) and (heir := new.producer()):
            pin(heir)
        uses = tuple(old.uses())
        for node, position in uses:
            node.replace_input_with(position, new)
        if not old.is_graph_output():
            return bool(uses)
        producer = old.producer()
        assert producer is not None
        # An output keeps its name, and only a result from its own graph that is no output yet is free to take it.
        if new.producer() is None or new.graph is not old.graph or new.is_graph_output():
            if is_standard(producer, "Identity") and producer.inputs[0] is new:
                return bool(uses)
            new = self.insert(producer, "Identity", [new]).outputs[0]
        self.supersede(old, new)
        return True

    def supersede(self, old: ir.Value, new: ir.Value) -> None:
        """`new` takes over all that `old` had: its uses, its name and what is declared of it."""
        new.name, old.name = old.name, self.fresh_name()
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def discard(self, values: Iterable[ir.Value]) -> int:
        """Remove what defines these values if nothing uses it, and so on upstream. Returns how many nodes went."""
        pending, removed = list(values), 0
        while pending:
            value = pending.pop()
            if (node := value.producer()) is None:
                if value.is_initializer() and not is_used(value) and not value.is_graph_input():
                    assert value.graph is not None and value.name is not None
                    del value.graph.initializers[value.name]
            elif node.graph is not None and not any(map(is_used, node.outputs)):
                pending += reads(node)
                for each in list(nodes_in([node])):
                    for position in range(len(each.inputs)):
                        each.replace_input_with(position, None)
                node.graph.remove(node)
                removed += 1
                self.pins_removed += is_pinned(node)
        return removed
