"""A few nodes of a model as a model of their own, with the inputs that they had in one run."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.expr.size import Size
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import reads
from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.graph.wrapping import remove_unused_functions
from hexopt.verifier.inputs import Feed
from hexopt.verifier.runner import is_foreign, tensors_of


@dataclass(frozen=True)
class Example:
    model: ir.Model
    feed: Feed


class Excerpts:
    def __init__(self, whole: Example, operands: Collection[str] | None = None) -> None:
        """With `operands`, only the tensors of those names are recorded, and only they can enter an excerpt."""
        self._model, self._feed, self._wanted = whole.model, whole.feed, operands
        self._analysis = Analysis(whole.model)
        self._dimensions: dict[Size, str] = {}

    def around(self, seeds: Collection[ir.Node]) -> Iterator[Example]:
        """The seeds alone, then with ever more of what they read."""
        window, steps = set(seeds), 1
        while True:
            yield from filter(None, [self.of(window)])
            size = len(window)
            for _ in range(steps):
                sources = (value.producer() for node in window for value in self._operands(node))
                window |= set(filter(None, sources))
            if len(window) == size:
                return
            steps *= 2

    def of(self, window: Collection[ir.Node]) -> Example | None:
        """None if something that is no tensor enters the window."""
        graph = self._model.graph
        operands = dict.fromkeys(value for node in graph if node in window for value in self._operands(node))
        constants = {value.producer() for value in operands if constant_of(value) is not None}
        nodes = [node for node in graph if node in window or node in constants]
        weights = [value for value in operands if value.is_initializer() and value.name not in self._feed.arrays]
        inputs = [value for value in operands if value.producer() not in nodes and value not in weights]
        arrays = {value.name or "": self._recorded.get(value.name or "") for value in inputs}
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            return None
        outside = {value for node in graph if node not in window for value in reads(node)} | set(graph.outputs)
        outputs = [value for node in nodes if node in window for value in node.outputs if value in outside]
        view = ir.GraphView(
            inputs, outputs, nodes=nodes, initializers=weights, opset_imports=graph.opset_imports, name="excerpt"
        )
        functions = list(self._model.functions.values())
        model = load(ir.Model(view, ir_version=self._model.ir_version, functions=functions))  # type: ignore[arg-type]
        remove_unused_functions(model)
        for original, value in zip((*inputs, *outputs), (*model.graph.inputs, *model.graph.outputs), strict=True):
            self._declare(value, original)
        _pass_as_floats(model.graph)
        return Example(model, Feed("the recorded inputs", arrays))

    def _operands(self, node: ir.Node) -> list[ir.Value]:
        return [value for value in reads(node) if value.graph is self._model.graph]

    @functools.cached_property
    def _recorded(self) -> dict[str, Any]:
        names = {value.name or "" for node in self._model.graph for value in node.outputs if value.name}
        given = {name: np.asarray(array) for name, array in self._feed.arrays.items()}
        names = names if self._wanted is None else names.intersection(self._wanted)
        return given | (tensors_of(self._model, names, "cpu", self._feed.arrays) if names else {})

    def _declare(self, value: ir.Value, original: ir.Value) -> None:
        """Dynamic sizes stay so, since rules and kernels treat them otherwise than fixed ones."""
        if info := self._analysis.get(original):
            value.dtype, value.shape = info.dtype, ir.Shape([self._dimension(size) for size in info.shape])
        elif isinstance(array := self._recorded.get(original.name or ""), np.ndarray):
            value.dtype, value.shape = original.dtype or ir.tensor(array).dtype, ir.Shape([None] * array.ndim)

    def _dimension(self, size: Size) -> int | str:
        return size if isinstance(size, int) else self._dimensions.setdefault(size, f"d{len(self._dimensions)}")


def _pass_as_floats(graph: ir.Graph) -> None:
    """NumPy lacks some types, and their values were recorded as float32."""
    for value in [each for each in graph.inputs if is_foreign(each.dtype)]:
        stored = ir.Value(name=f"{value.name} as stored")
        value.replace_all_uses_with(stored)
        graph.insert_before(graph[0], ir.node("Cast", [value], {"to": value.dtype}, outputs=[stored]))
        value.dtype = ir.DataType.FLOAT
    for position, value in enumerate(graph.outputs):
        if is_foreign(value.dtype):
            wide = ir.Value(name=f"{value.name} as float", type=ir.TensorType(ir.DataType.FLOAT), shape=value.shape)
            graph.append(ir.node("Cast", [value], {"to": ir.DataType.FLOAT}, outputs=[wide]))
            graph.outputs[position] = wide
