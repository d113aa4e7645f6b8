"""One view of every operator that multiplies by a weight and adds a bias, channel by channel."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.weights.storage import require_precision, require_room
from hexopt.rewrite import Builder

CONVOLUTIONS = ("Conv", "ConvTranspose")
PRODUCTS = ("Gemm", "MatMul")
_CHANNEL_NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
NORMS = (*_CHANNEL_NORMS, "LayerNormalization", "RMSNormalization")


@dataclass(frozen=True)
class Channels:
    """Where one side of a layer has its channels."""

    axis: int  # of the activation, counted from the end
    weight_axis: int


@dataclass(frozen=True)
class Layer:
    """A MatMul has no operand for a bias, so the Add of a constant that follows it counts as a part of it."""

    node: ir.Node
    result: Value
    x: Value
    weight: Value
    bias: Value | None
    writes: Channels
    reads: Channels | None  # a norm has none, as it is not linear in its input

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def has_room_for_bias(self) -> bool:
        return self.bias is not None or self.op_type not in ("MatMul", "RMSNormalization")

    def width(self, build: Builder) -> int:
        """The number of output channels."""
        width = build.shape(self.result)[self.writes.axis]
        return width if isinstance(width, int) else build.decline("the number of channels is not fixed")

    def bias_vector(self, build: Builder) -> np.ndarray:
        """What is added to each channel, in float64."""
        if self.bias is None:
            return np.zeros(self.width(build))
        bias = build.array(self.bias)
        vector = along(build, bias, self.writes.axis if self.op_type in PRODUCTS else -1).astype(np.float64)
        build.require(vector.size in (1, self.width(build)), "the bias is not one number a channel")
        return np.broadcast_to(vector * self.node.attributes.get_float("beta", 1.0), self.width(build))

    def spread(self, build: Builder, vector: np.ndarray, side: Channels) -> np.ndarray:
        """One number for each channel of a side, as an array that broadcasts against the weight."""
        shape = build.shape(self.weight)
        if vector.size == 1:
            return vector.reshape((1,) * len(shape))
        # A convolution's second axis counts the channels of one group, and its first axis tells which group.
        groups = self.groups if side.weight_axis == 1 else 1
        build.require(shape[side.weight_axis] * groups == vector.size, "the weight is not laid out by channel")
        if groups == 1:
            return vector.reshape([-1 if axis == side.weight_axis else 1 for axis in range(len(shape))])
        by_group = vector.reshape(groups, -1, *(1,) * (len(shape) - 2))
        return np.repeat(by_group, len(build.array(self.weight)) // groups, axis=0)

    def response(self, build: Builder, shift: np.ndarray) -> np.ndarray:
        """What a shift of the input's channels adds to each channel of the result, and a bias can add instead."""
        assert self.reads is not None
        reads_zeros = is_padded(self.node) or self.op_type == "ConvTranspose"
        build.require(not reads_zeros, "the zeros around its input are not shifted")
        build.require(self.has_room_for_bias, "a MatMul has no bias")
        weight = build.array(self.weight)
        build.require(self.op_type != "MatMul" or weight.ndim == 2, "the weight is a batch")
        require_room(build, weight.size * shift.itemsize)
        terms = weight * self.spread(build, shift * self.node.attributes.get_float("alpha", 1.0), self.reads)
        summed = tuple(axis for axis in range(weight.ndim) if axis != self.writes.weight_axis)
        response = np.asarray(terms.sum(summed))
        require_precision(build, np.abs(terms, out=terms).sum(summed), build.dtype(self.weight))
        return response

    def rebuilt(self, build: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
        """The same operator on other operands. The bias is a vector."""
        product = self.node.outputs[0]
        if self.op_type != "MatMul":
            return build.like(product, x, weight, bias, *self.node.inputs[3:], beta=None)
        if self.writes.axis == -1:
            product = build.MatMul(x, weight)
            return product if bias is None else build.Add(product, bias)
        product = build.MatMul(weight, x)
        return product if bias is None else build.Add(product, build.Reshape(bias, [-1, 1]))


def layer_of(build: Builder, value: Value) -> Layer | None:
    """The layer whose result is `value`. Its weight need not be a constant, unless it is a MatMul."""
    node = value.producer()
    if node is None or not is_standard(node, "Add", *CONVOLUTIONS, *PRODUCTS, *NORMS):
        return None
    if node.op_type == "Add":
        return _biased_product(build, node)
    x, weight, bias, *_ = *node.inputs, None
    if x is None or weight is None or len(node.outputs) > 1 or not all(map(build.analysis.get, (value, x, weight))):
        return None
    rank, weight_rank = len(build.shape(x)), len(build.shape(weight))
    if node.op_type in NORMS:
        axis = 1 - rank if node.op_type in _CHANNEL_NORMS else -1
        return Layer(node, value, x, weight, bias, Channels(axis, 0), None) if weight_rank == 1 else None
    if node.op_type in CONVOLUTIONS:
        first, second = Channels(1 - rank, 0), Channels(1 - rank, 1)
        return Layer(node, value, x, weight, bias, *((first, second) if node.op_type == "Conv" else (second, first)))
    if node.op_type == "Gemm":
        a, b = (int(bool(node.attributes.get_int(flag, 0))) for flag in ("transA", "transB"))
        return Layer(node, value, x, weight, bias, Channels(-1, 1 - b), Channels(-1 - a, b))
    if constant_of(weight) is not None and weight_rank >= 2:
        return Layer(node, value, x, weight, None, Channels(-1, weight_rank - 1), Channels(-1, weight_rank - 2))
    if constant_of(x) is not None and min(rank, weight_rank) >= 2:
        return Layer(node, value, weight, x, None, Channels(-2, rank - 2), Channels(-2, rank - 1))
    return None


def _biased_product(build: Builder, add: ir.Node) -> Layer | None:
    for product, bias in (add.inputs, add.inputs[::-1]):
        if product and bias and constant_of(bias) is not None and is_standard(product.producer(), "MatMul"):
            layer, result = layer_of(build, product), add.outputs[0]
            if layer and is_used_once(product) and build.analysis.get(result) == build.info(product):
                return Layer(layer.node, result, layer.x, layer.weight, bias, layer.writes, layer.reads)
    return None


def along(build: Builder, array: np.ndarray, axis: int) -> np.ndarray:
    """As a vector, an array that extends only along an axis counted from the end. A single number stays one."""
    build.require(
        array.size == (array.shape[axis] if array.ndim >= -axis else 1), "a constant varies off the channels' axis"
    )
    return array.reshape(-1)


def is_padded(node: ir.Node) -> bool:
    return any(node.attributes.get_ints("pads", ())) or node.attributes.get_string("auto_pad", "").startswith("SAME")


def require_unquantized(build: Builder, *operands: Value) -> None:
    """Runtimes replace an operator whose operands are dequantized with an integer kernel, if it is left as it is."""
    quantized = any(is_standard(operand.producer(), "DequantizeLinear") for operand in operands)
    build.require(not quantized, "an operand is quantized")
