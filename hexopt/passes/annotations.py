"""The shapes that a file declares for its inner values: stale ones out, proved ones in."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from hexopt.expr.size import Size
from hexopt.graph.edit import values_in
from hexopt.graph.shapes import Analysis


def _inner_values(graph: ir.Graph) -> Iterator[ir.Value]:
    return (value for node in graph for value in node.outputs if value.name and not value.is_graph_output())


def forget_shapes(model: ir.Model) -> None:
    """Types stay: a runtime may have no other way to learn them for a custom operator."""
    for value in _inner_values(model.graph):
        value.shape = None


def declare_shapes(model: ir.Model, analysis: Analysis) -> None:
    shapes = (value.shape for value in values_in(model.graph) if value.shape is not None)
    taken = {str(dimension) for shape in shapes for dimension in shape}
    unused = (name for number in itertools.count() if (name := f"size_{number}") not in taken)
    names: defaultdict[Size, str] = defaultdict(lambda: next(unused))
    for value in _inner_values(model.graph):
        if (info := analysis.get(value)) is not None:
            value.dtype = info.dtype
            value.shape = ir.Shape([s if isinstance(s, int) else analysis.name_of(s) or names[s] for s in info.shape])
