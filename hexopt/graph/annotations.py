"""The shapes that a file declares: stale ones out, proved ones in."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from hexopt.expr.size import Size
from hexopt.graph.edit import nodes_in, values_in
from hexopt.graph.shapes import Analysis
from hexopt.graph.skeleton import graphs


def _inner_values(graph: ir.Graph) -> Iterator[ir.Value]:
    return (value for node in nodes_in(graph) for value in node.outputs if value.name and not value.is_graph_output())


def forget_shapes(model: ir.Model) -> None:
    """Types stay: a runtime may have no other way to learn them for a custom operator."""
    for value in _inner_values(model.graph):
        value.shape = None


def declare_shapes(model: ir.Model, analysis: Analysis, *, everywhere: bool) -> None:
    """For every inner value, or else only where a runtime could not work it out, or the file had a declaration."""
    shapes = (value.shape for value in values_in(model.graph) if value.shape is not None)
    taken = {str(dimension) for shape in shapes for dimension in shape}
    unused = (name for number in itertools.count() if (name := f"size_{number}") not in taken)
    names: defaultdict[Size, str] = defaultdict(lambda: next(unused))
    for value in _inner_values(model.graph):
        node, info = value.producer(), analysis.get(value)
        if node and info and node.graph is model.graph and (everywhere or value.type is not None or node.domain):
            value.dtype = info.dtype
            value.shape = ir.Shape([s if isinstance(s, int) else analysis.name_of(s) or names[s] for s in info.shape])


def correct_outputs(model: ir.Model, analysis: Analysis, *, fill_in: bool) -> None:
    """A wrong declaration could now fail ONNX's checker. With `fill_in`, every known size is declared."""
    for graph in graphs(model):
        for value in graph.outputs:
            if (info := analysis.get(value)) is None or value.shape is None or value.producer() is None:
                continue
            proved = [size if isinstance(size, int) else None for size in info.shape]
            declared = list(value.shape) if len(value.shape) == len(proved) else proved
            pairs = zip(proved, declared, strict=True)
            value.shape = ir.Shape([a if a is not None and (fill_in or isinstance(b, int)) else b for a, b in pairs])
