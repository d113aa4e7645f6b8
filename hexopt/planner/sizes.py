"""The sizes of one run: of the model's inputs, and from those, of what each domain is given."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from hexopt.base.errors import ModelError, UsageError
from hexopt.base.options import Options
from hexopt.ep.programs.domains import Domain
from hexopt.expr.facts import ShapeError
from hexopt.expr.size import Size
from hexopt.graph import fused
from hexopt.graph.load import load
from hexopt.graph.onnx_inference import Outline
from hexopt.graph.shapes import Analysis, name_in
from hexopt.ops import TensorInfo, Unsupported
from hexopt.ops.deciding import counted_axis
from hexopt.passes.freezing import freeze_dimensions
from hexopt.verifier.dimensions import usual_shapes
from hexopt.verifier.inputs import ASK_FOR_INPUTS, Feed
from hexopt.verifier.runner import RunError, run_once

Shapes = dict[str, tuple[int, ...]]


def shapes_of_a_run(model: ir.Model, feed: Feed | None, options: Options, notes: list[str]) -> Shapes:
    if feed and (options.dim or options.input_shape):
        raise UsageError("--inputs gives every size, so leave out --dim and --input-shape")
    return shapes_from_feed(model, feed) if feed else _shapes_from_options(model, options, notes)


def _shapes_from_options(model: ir.Model, options: Options, notes: list[str]) -> Shapes:
    """A dimension that the options leave open has the size that `verify` first draws, and a note says so."""
    tensors = [value for value in model.graph.inputs if isinstance(value.type, ir.TensorType)]
    declared = {value: value.shape for value in model.graph.inputs}
    freeze_dimensions(model, options)
    given = {
        name: size
        for value in tensors
        for dimension, size in zip(declared[value] or (), value.shape or (), strict=False)
        if (name := name_in(dimension)) and isinstance(size, int)
    }
    shapes = usual_shapes([value for value in tensors if value.const_value is None], given)
    assumed = {
        name_in(dimension) or f"axis {axis} of {value.name}": size
        for value, shape in shapes.items()
        for axis, (dimension, size) in enumerate(zip(value.shape or (), shape, strict=True))
        if dimension != size and not all(term.strip() in given for term in str(dimension).split("+"))
    }
    if assumed:
        listed = ", ".join(f"{name}={size}" for name, size in assumed.items())
        notes.append(f"assumed {listed}; choose other sizes with --dim, --input-shape or --inputs")
    for value, shape in declared.items():
        value.shape = shape
    return {value.name or "": shape for value, shape in shapes.items()}


def shapes_from_feed(model: ir.Model, feed: Feed) -> Shapes:
    """Raises where ONNX Runtime would refuse the arrays."""
    shapes = {}
    for value in model.graph.inputs:
        if value.name in feed.arrays and isinstance(value.type, ir.TensorType):
            array = np.asarray(feed.arrays[value.name])
            declared = array.shape if value.shape is None else tuple(value.shape)
            fixed = ((a, b) for a, b in zip(declared, array.shape, strict=False) if isinstance(a, int) and a >= 0)
            typed = value.type.dtype == ir.DataType.STRING or array.dtype == value.type.dtype.numpy()
            if not typed or len(declared) != array.ndim or any(a != b for a, b in fixed):
                found = f"{array.dtype}{list(array.shape)}"
                raise UsageError(f"{feed.label}: {value.name!r} is {found}, but the model takes {_declaration(value)}")
            shapes[value.name or ""] = array.shape
    return shapes


def _declaration(value: ir.Value) -> str:
    return f"{value.dtype and value.dtype.numpy()}{value.shape or ''}"


class _Run(Analysis):
    """The analysis of a model at one set of input shapes, through its fused nodes too."""

    def __init__(self, model: ir.Model, shapes: Shapes, wanted: Collection[ir.Value]) -> None:
        """It stops once it has reached all that is `wanted`."""
        self._shapes, self._nodes = shapes, list(model.graph)
        while self._nodes and not any(value in wanted for value in self._nodes[-1].outputs):
            self._nodes.pop()
        super().__init__(model)

    def refresh(self) -> None:
        for value in self._graph.inputs:
            default = None if value.const_value is None else value.const_value.shape.numpy()
            if value.dtype and (shape := self._shapes.get(value.name or "", default)) is not None:
                self._record(value, Outline(value.dtype, shape))
        self.visit(self._nodes)

    def _infer(self, node: ir.Node) -> list[Outline | None]:
        if node.domain != fused.DOMAIN:
            return super()._infer(node)
        try:
            results = fused.body_of(node).lower([self.tensor(value) for value in node.inputs if value], self.facts)
        except Unsupported:
            return [None] * len(node.outputs)
        except ShapeError as error:
            raise ModelError(f"node {node.name!r} cannot run on these inputs: {error}") from None
        return [Outline(each.dtype, each.shape, each.info.values) for each in results]


def domain_inputs(
    model: ir.Model, domains: Sequence[Domain], shapes: Shapes, feed: Feed | None
) -> list[dict[ir.Value, TensorInfo]]:
    """What the inputs of each domain's model are on this run, in numbers. Only those that it reads have values."""
    wanted = {value: None for domain in domains for value in domain.inputs}
    read = {value for domain in domains for value in domain.read}
    counts = {value: node for domain in domains for value, node in domain.counts.items()}
    run = _Run(model, shapes, wanted)
    infos = {}
    for value in wanted:
        if (info := run.get(value)) and _are_numbers(info.shape) and (value not in read or _are_numbers(info.values)):
            infos[value] = info
    if unknown := [counts[value].outputs[0] if value in counts else value for value in wanted if value not in infos]:
        if feed is None:
            cause = "depend on data, or on a node that hexopt cannot analyze"
            raise UsageError(f"the sizes of {unknown[0].name!r} {cause}; {ASK_FOR_INPUTS}")
        infos |= _measure(model, list(dict.fromkeys(unknown)), read, feed)
    for value, node in counts.items():
        infos[value] = TensorInfo(ir.DataType.INT64, (), (infos[node.outputs[0]].shape[counted_axis(node)],))
    return [
        {
            copy: TensorInfo(copy.dtype or info.dtype, info.shape, info.values if value in domain.read else None)
            for value, copy in zip(domain.inputs, domain.model.graph.inputs, strict=True)
            for info in [infos[value]]
        }
        for domain in domains
    ]


def _are_numbers(sizes: Sequence[Size] | None) -> bool:
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def _measure(
    model: ir.Model, values: Sequence[ir.Value], read: Collection[ir.Value], feed: Feed
) -> dict[ir.Value, TensorInfo]:
    """Runs the model on the CPU provider. Whatever decides a size is computed in strict float32 on the device too."""
    probed = load(model)
    by_name = ir.convenience.create_value_mapping(probed.graph)
    probed.graph.outputs.clear()
    for value in values:
        probed.graph.append(probe := ir.node("Identity" if value in read else "Shape", [by_name[value.name or ""]]))
        probed.graph.outputs.append(probe.outputs[0])
    try:
        found = run_once(probed, "cpu", feed.arrays)
    except RunError as error:
        raise ModelError(f"the model rejects {feed.label} ({error}); check their shapes and values") from error
    infos = {}
    for value, array in zip(values, found.values(), strict=True):
        if value in read:  # as the bridge reads it: a float is its bits
            words = array.view(f"i{array.itemsize}") if array.dtype.kind == "f" else array.astype(np.int64)
            infos[value] = TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape, tuple(words.ravel().tolist()))
        else:
            infos[value] = TensorInfo(value.dtype or ir.DataType.UNDEFINED, tuple(array.tolist()))
    return infos
