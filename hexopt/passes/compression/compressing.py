"""`--weights`: float weights become integers, and standard operators that expand them."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import WEIGHTS, Options
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import Editor, is_standard
from hexopt.graph.pins import is_pinned
from hexopt.graph.shapes import Analysis
from hexopt.passes.compression.roles import FLOATS, Role, roles_of
from hexopt.passes.compression.rounding import Rounded, to_int4, to_int8
from hexopt.passes.simplify.constants import lift_constants
from hexopt.passes.strictness import nodes_that_decide_sizes
from hexopt.rewrite.builder import Builder
from hexopt.rewrite.context import Context

# The first opsets in which DequantizeLinear has a scale for each channel, one in float16, and blocks of 4 bits.
_CHANNELS, _HALVES, BLOCKS = 13, 19, 21
_INT4_IR_VERSION = 10
_MARK = "hexopt.weights"  # in the metadata of a model whose loss is meant

# Below these a weight costs next to nothing, and each of its few terms counts: a stem, a depthwise convolution.
_FEWEST_ELEMENTS = 1024
_SHALLOWEST = 16


def check_opset(opset: int, options: Options) -> None:
    if options.weights == "int4" and opset < BLOCKS:
        raise UsageError(
            f"--weights int4 needs opset {BLOCKS}, and the model is at opset {opset}; "
            f"add --opset {BLOCKS} or higher, or use --weights int8"
        )


def compress_weights(context: Context) -> int:
    """With --weights, the weights of products, convolutions and embeddings are rounded to integers."""
    model, kind = context.model, context.options.weights
    if kind is None:
        return 0
    count = 0
    for weight, role, rounded in _roundings(model.graph, context.analysis, kind):
        _compress(context, weight, role, rounded)
        count += 1
    if count:
        model.metadata_props[_MARK] = kind
        model.ir_version = max(model.ir_version, _INT4_IR_VERSION if kind == "int4" else 0)
    context.analysis.refresh()
    return count


def compression_of(model: ir.Model) -> str | None:
    """The `--weights` that a model was made with."""
    return kind if (kind := model.metadata_props.get(_MARK)) in WEIGHTS else None


def imitate_compression(model: ir.Model, kind: str) -> None:
    """The weights stay floats, and take the values that compression would give them. Nothing else changes."""
    lift_constants(Editor(model))
    for weight, role, rounded in _roundings(model.graph, Analysis(model), kind):
        assert weight.const_value is not None
        weight.const_value = rounded.expanded(role.depth, weight.const_value.dtype)


def _roundings(graph: ir.Graph, analysis: Analysis, kind: str) -> Iterator[tuple[ir.Value, Role, Rounded]]:
    deciding = nodes_that_decide_sizes(graph, analysis)
    for value in list(graph.initializers.values()):
        tensor = constant_of(value)
        if tensor is None or tensor.dtype not in FLOATS or tensor.size < _FEWEST_ELEMENTS:
            continue
        shape = tensor.shape.numpy()
        found = list(roles_of(value, range(len(shape))))
        roles = [role for role in found if role and shape[role.depth] >= _SHALLOWEST]
        if not roles or roles != found or any(role.reader in deciding or is_pinned(role.reader) for role in roles):
            continue
        # The CPU provider computes nothing in bfloat16.
        scale_type = ir.DataType.FLOAT if tensor.dtype == ir.DataType.BFLOAT16 else tensor.dtype
        multiplied = [role for role in roles if role.reader.op_type != "Gather"]
        role = (multiplied or roles)[0]
        # The error of an embedding is averaged over no sum, so it keeps 8 bits, also where it is tied to a product.
        if kind == "int4" and multiplied == roles:
            rounded = to_int4(tensor, role.depth, scale_type)
        else:
            rounded = to_int8(tensor, role.channels, scale_type)
        if rounded is not None:
            yield value, role, rounded


def _compress(context: Context, weight: ir.Value, role: Role, rounded: Rounded) -> None:
    assert weight.const_value is not None
    dtype, scale_type = weight.const_value.dtype, ir.DataType.from_numpy(rounded.scale.dtype)
    editor = context.editor
    levels = editor.constant(rounded.levels)
    if all(is_standard(node, "Gather") for node in weight.consumers()):  # then only those rows are expanded
        scale = editor.constant(rounded.scale)
        for node in weight.consumers():
            build = Builder(node.outputs, editor, context.analysis)
            indices = node.inputs[1]
            rows = _times(build, build.Gather(levels, indices), build.Gather(scale, indices), scale_type)
            context.replace(node.outputs[0], _as(build, rows, scale_type, dtype))
        return
    # Each graph expands the weight for itself, so that a loop's body has the levels to read.
    for graph in dict.fromkeys(node.graph for node in weight.consumers()):
        uses = [use for use in weight.uses() if use.node.graph is graph]
        build = Builder([use.node.outputs[0] for use in uses], editor, context.analysis)
        expanded = _as(build, _expanded(build, levels, rounded, role, scale_type), scale_type, dtype)
        for node, slot in uses:
            node.replace_input_with(slot, expanded)
    editor.discard([weight])


def _expanded(build: Builder, levels: ir.Value, rounded: Rounded, role: Role, dtype: ir.DataType) -> ir.Value:
    if rounded.block:
        return build.DequantizeLinear(levels, rounded.scale, rounded.zero, axis=role.depth, block_size=rounded.block)
    if len(role.channels) == 1 and build.opset >= (_CHANNELS if dtype == ir.DataType.FLOAT else _HALVES):
        return build.DequantizeLinear(levels, np.ravel(rounded.scale), axis=role.channels[0])
    if build.opset >= BLOCKS:  # a batch of matrices, each of whose columns is one block
        depth = rounded.levels.shape[role.depth]
        return build.DequantizeLinear(levels, rounded.scale, axis=role.depth, block_size=depth)
    return _times(build, levels, build.constant(rounded.scale), dtype)


def _times(build: Builder, levels: ir.Value, scale: ir.Value, dtype: ir.DataType) -> ir.Value:
    return build.Mul(build.Cast(levels, to=int(dtype)), scale)


def _as(build: Builder, value: ir.Value, own: ir.DataType, wanted: ir.DataType) -> ir.Value:
    return value if own == wanted else build.Cast(value, to=int(wanted))
