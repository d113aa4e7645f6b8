"""Arithmetic on sizes, simplified while the sizes stay dynamic.

Shape analysis knows each size's value, so these rules need not look at how it was computed. Sizes that are proved
equal are merged with other duplicates.
"""

import contextlib
import itertools
from collections.abc import Sequence

from onnx_ir import DataType, Value

from hexopt.expr.size import Size, Symbol
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, nodes_in
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, op, rule
from hexopt.rewrite.builder import Declined
from hexopt.rewrite.context import Context

_SHAPE_TAKES_A_RANGE = 15


@rule(op.Reshape("x", "shape").any_attributes())
def constant_reshape_target(build: Builder, x: Value, shape: Value) -> Value:
    """A computed target becomes a constant in which 0 copies a size and -1 takes what is left."""
    build.require(constant_of(shape) is None, "the target is a constant already")
    return reshaped(build, x, build.shape(build.result))


def read_sizes_at_source(context: Context) -> int:
    """A dimension is read from the tensor that first has it, so that no later tensor is needed just for its shape."""
    changes = 0
    for node in list(nodes_in(context.model.graph)):
        if node.graph is not None and len(node.outputs) == 1 and context.analysis.values(node.outputs[0]):
            with contextlib.suppress(Declined):
                new = _from_source(Builder(node.outputs, context.editor, context.analysis))
                changes += context.replace(node.outputs[0], new)
    return changes


def _from_source(build: Builder) -> Value:
    build.require(not is_standard(build.anchor, "Identity"), "it gives an output its name")
    info = build.info(build.result)
    sizes = info.values or ()
    build.require(sizes and info.dtype == DataType.INT64 and len(info.shape) <= 1, "it is no size or shape")
    build.require(all(isinstance(size, int | Symbol) for size in sizes), "a size is computed from others")
    origins = [build.analysis.origins[size][0] for size in sizes if isinstance(size, Symbol)]
    build.require(origins and all(_is_visible(build, origin) for origin in origins), "no earlier tensor has the sizes")
    measured = _measured(build.result)
    for origin in origins:
        if all(size in build.shape(origin) for size in sizes):
            build.require(measured is not origin or _has_shorter_form(build, origin, sizes), "it is in that form")
            return _dimensions(build, origin, sizes, scalar=not info.shape)
    build.require(measured is not None and measured.producer() and measured not in origins, "it reads no inner tensor")

    def origin_of(size: Size) -> Value | None:
        return build.analysis.origins[size][0] if isinstance(size, Symbol) else None

    runs = ((origin, list(run)) for origin, run in itertools.groupby(sizes, origin_of))
    return build.Concat(*(run if origin is None else _dimensions(build, origin, run) for origin, run in runs), axis=0)


def _is_visible(build: Builder, value: Value) -> bool:
    return value.graph is build.anchor.graph or value.graph is build.editor.graph


def _measured(value: Value) -> Value | None:
    """The tensor that `value` is the shape of, or a part of the shape of."""
    node = value.producer()
    if node is not None and is_standard(node, "Gather", "Slice") and node.inputs[0] is not None:
        node = node.inputs[0].producer()
    return node.inputs[0] if node is not None and is_standard(node, "Shape") else None


def _as_range(build: Builder, x: Value, sizes: Sequence[Size]) -> range | None:
    """The axes, if one Shape node can give these sizes."""
    shape = build.shape(x)
    starts = range(len(shape)) if build.opset >= _SHAPE_TAKES_A_RANGE else [0] if len(sizes) == len(shape) else []
    return next((range(at, at + len(sizes)) for at in starts if shape[at : at + len(sizes)] == tuple(sizes)), None)


def _has_shorter_form(build: Builder, x: Value, sizes: Sequence[Size]) -> bool:
    return build.anchor.op_type != "Shape" and bool(build.shape(build.result)) and bool(_as_range(build, x, sizes))


def _dimensions(build: Builder, x: Value, sizes: Sequence[Size], scalar: bool = False) -> Value:
    shape = build.shape(x)
    if not scalar and (axes := _as_range(build, x, sizes)):
        return build.Shape(x, start=axes.start or None, end=axes.stop if axes.stop < len(shape) else None)
    positions = [shape.index(size) for size in sizes]
    return build.Gather(build.Shape(x), positions[0] if scalar else positions)
