"""Layers that read one input, as a single wider layer."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from onnx_ir import Value

from hexopt.expr.index import count
from hexopt.graph.constants import constant_of, operation_key
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.weights.layers import PRODUCTS, Layer, layer_of, require_unquantized
from hexopt.passes.weights.storage import narrowed, require_room
from hexopt.rewrite import AnyOf, Builder, Const, Maybe, Rest, Siblings, op, rule

# On ONNX Runtime's CPU provider a Split copies its input. As measured there, that is lost in the cost of a product
# which sums this many terms, and in the cost of a call if it is of this few elements.
DEEP = 256
_FEW_ELEMENTS = 1024
# That provider pads a convolution's channels to a whole block, so narrower ones are cheaper together.
_CHANNEL_BLOCK = 16
# It applies these as a part of the Conv or Gemm before them.
_ACTIVATIONS = ("Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh")

_MATMUL = op.MatMul("x", Const("weight"))
_GEMM = op.Gemm("x", Const("weight"), Maybe(Const("bias"))).any_attributes()
_CONV = op.Conv("x", Const("weight"), Maybe(Const("bias"))).any_attributes()
_MATMULS = Siblings(AnyOf(_MATMUL, op.Add(_MATMUL.unshared(), Const("bias"))), sharing="x")
_GEMMS = Siblings(AnyOf(_GEMM, op.Relu(_GEMM.unshared())), sharing="x")
_CONVS = Siblings(AnyOf(_CONV, op.Relu(_CONV.unshared())), sharing="x")


@dataclass(frozen=True)
class _Branch:
    layer: Layer
    result: Value  # the layer's own, or that of a Relu after it

    @property
    def has_relu(self) -> bool:
        return self.result is not self.layer.result

    @property
    def nodes(self) -> int:
        return len({self.layer.node.outputs[0], self.layer.result, self.result})


@rule(_MATMULS, _GEMMS)
def combine_products(build: Builder) -> list[Value | None]:
    """Products of one input, such as Q, K and V or gate and up, are one product and a Split, if that costs no time."""
    return _combine(build, _pays_for_products)


@rule(_MATMULS, _GEMMS, target="cuda")
def combine_products_on_gpu(build: Builder) -> list[Value | None]:
    """Any products of one input are one launch, since there a Split is free."""
    return _combine(build, lambda build, branches: _nodes_saved(branches) >= 0)


@rule(_CONVS)
def combine_convolutions(build: Builder) -> list[Value | None]:
    """Narrow convolutions of one input with equal windows are one convolution and a Split."""
    return _combine(build, _pays_for_convolutions)


@rule(op.Concat(Rest("parts"), axis="axis"))
def combine_concatenated_layers(build: Builder, parts: tuple[Value, ...], axis: int) -> Value:
    """Products or convolutions of one input whose channels are concatenated are one wider layer."""
    branches = {part: _branch(build, part) if is_used_once(part) else None for part in parts}
    merged: list[Value] = []
    for kind, neighbours in groupby(parts, lambda part: (branch := branches[part]) and _kind(build, branch)):
        run = list(neighbours)
        alike = [branch for part in run if (branch := branches[part])]
        joins = kind and len(alike) > 1 and alike[0].layer.writes.axis in (axis, axis - len(build.shape(run[0])))
        merged += [_widened(build, alike)] if joins else run
    build.require(len(merged) < len(parts), "no two neighbours are layers of one kind on one input")
    return build.Concat(*merged, axis=axis) if len(merged) > 1 else merged[0]


def _pays_for_products(build: Builder, branches: Sequence[_Branch]) -> bool:
    if _nodes_saved(branches) < 0 or any(map(_fuses_with_reader, branches)):
        return False
    depth = _depth(build, branches[0].layer)
    # Adding all biases at once saves about as much as the Split costs, unless the result is much wider than the input.
    adds = sum(branch.layer.op_type == "MatMul" and branch.layer.bias is not None for branch in branches)
    is_repaid = adds > 1 and all(branch.layer.width(build) <= depth for branch in branches)
    return depth >= DEEP or (_nodes_saved(branches) > 0 and (is_repaid or _is_tiny(build, branches)))


def _pays_for_convolutions(build: Builder, branches: Sequence[_Branch]) -> bool:
    if any(map(_fuses_with_reader, branches)):
        return False
    widths = [branch.layer.width(build) for branch in branches]
    is_narrow = max(widths) < _CHANNEL_BLOCK and sum(widths) <= _depth(build, branches[0].layer)
    fills_fewer_blocks = -(-sum(widths) // _CHANNEL_BLOCK) < len(widths)
    return (is_narrow and fills_fewer_blocks) or (_nodes_saved(branches) > 0 and _is_tiny(build, branches))


def _nodes_saved(branches: Sequence[_Branch]) -> int:
    nodes = [branch.nodes for branch in branches]
    return sum(nodes) - max(nodes) - 1


def _depth(build: Builder, layer: Layer) -> int:
    """The number of terms in each sum."""
    assert layer.reads is not None
    shape = build.shape(layer.weight)
    depth = shape[layer.reads.weight_axis] if layer.op_type in PRODUCTS else count(shape[1:])
    assert isinstance(depth, int)
    return depth


def _is_tiny(build: Builder, branches: Sequence[_Branch]) -> bool:
    elements = sum(count(build.shape(branch.result)) for branch in branches)
    return isinstance(elements, int) and elements <= _FEW_ELEMENTS


def _fuses_with_reader(branch: _Branch) -> bool:
    """Whether a Split would come between the layer and an activation."""
    if branch.has_relu or branch.layer.op_type == "MatMul" or not is_used_once(branch.result):
        return False
    return is_standard(branch.result.consumers()[0], *_ACTIVATIONS)


def _combine(build: Builder, pays: Callable[[Builder, Sequence[_Branch]], bool]) -> list[Value | None]:
    # A layer matches once more with each node that follows it, and the longest match is the one to replace.
    found = filter(None, (_branch(build, result) for result in build.results))
    longest = {branch.layer.node: branch for branch in sorted(found, key=lambda branch: branch.nodes)}
    kinds: defaultdict[Hashable, list[_Branch]] = defaultdict(list)
    for branch in sorted(longest.values(), key=lambda branch: build.editor.place(branch.layer.node)):
        kinds[_kind(build, branch)].append(branch)
    families = [branches for branches in kinds.values() if len(branches) > 1]
    build.require(families, "no two are alike and have weights of their own")
    if (branches := next((each for each in families if pays(build, each)), None)) is None:
        build.decline("the Split would cost more than it saves")
    axis = len(build.shape(branches[0].result)) + branches[0].layer.writes.axis
    widths = [branch.layer.width(build) for branch in branches]
    parts = build.node("Split", _widened(build, branches), axis=axis, split=widths, outputs=len(widths))
    replacements = {branch.result: part for branch, part in zip(branches, parts, strict=True)}
    return [replacements.get(result) for result in build.results]


def _branch(build: Builder, result: Value) -> _Branch | None:
    """None unless `result` comes from a layer that can be widened."""
    node, end = result.producer(), result
    if node and is_standard(node, "Relu") and node.inputs[0] and is_used_once(node.inputs[0]):
        end = node.inputs[0]
    layer = layer_of(build, end)
    if layer is None or layer.reads is None or layer.groups > 1 or not is_used_once(layer.weight):
        return None
    weight, bias = constant_of(layer.weight), constant_of(layer.bias) if layer.bias else None
    if weight is None or not weight.size or not weight.dtype.is_floating_point() or (layer.bias and bias is None):
        return None
    if bias is not None and count(bias.shape.numpy()[:-1]) != 1:
        return None
    return _Branch(layer, result) if layer.op_type != "MatMul" or layer.writes.axis == -1 else None


def _kind(build: Builder, branch: _Branch) -> Hashable:
    """Equal for branches that differ only in their channels."""
    layer = branch.layer
    shape = list(build.shape(layer.weight))
    del shape[layer.writes.weight_axis]
    return layer.x, operation_key(layer.node), tuple(shape), branch.has_relu


def _widened(build: Builder, branches: Sequence[_Branch]) -> Value:
    layers = [branch.layer for branch in branches]
    first, dtype = layers[0], build.dtype(layers[0].weight)
    require_unquantized(build, first.x)
    require_room(build, sum(tensor.nbytes for layer in layers if (tensor := constant_of(layer.weight))))
    weight = build.Concat(*(layer.weight for layer in layers), axis=first.writes.weight_axis)
    bias = None
    if any(layer.bias for layer in layers):
        bias = narrowed(build, np.concatenate([layer.bias_vector(build) for layer in layers]), dtype)
    result = first.rebuilt(build, first.x, weight, bias)
    return build.Relu(result) if branches[0].has_relu else result
