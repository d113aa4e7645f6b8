"""ONNX Runtime's `MatMulNBits` in standard operators, over the same bytes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_used_once, nodes_in
from hexopt.passes.compression.compressing import BLOCKS
from hexopt.passes.compression.roles import FLOATS
from hexopt.rewrite.builder import Builder
from hexopt.rewrite.context import Context

_IDENTIFIER = ("com.microsoft", "MatMulNBits", "")
# `accuracy_level` only permits a loss.
_ATTRIBUTES = {"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"}
_UNSIGNED, _SIGNED = {4: DataType.UINT4, 8: DataType.UINT8}, {4: DataType.INT4, 8: DataType.INT8}
_SIGN_BITS = {4: 0x88, 8: 0x80}


@dataclass(frozen=True)
class _Format:
    depth: int
    bits: int
    block: int
    dtype: DataType
    zero_type: DataType | None  # uint8 if the zero points are packed like the levels

    @property
    def blocks(self) -> int:
        return -(-self.depth // self.block)

    @property
    def zeros_in_row(self) -> int:
        """Stored elements."""
        return -(-self.blocks * self.bits // 8) if self.zero_type == DataType.UINT8 else self.blocks


@dataclass(frozen=True)
class _Product:
    """Each of its tensors has a row for each column of the product."""

    node: ir.Node
    form: _Format
    columns: int
    levels: ir.TensorProtocol
    scales: ir.TensorProtocol
    zeros: ir.TensorProtocol | None
    bias: ir.Value | None


def standardize_nbits(context: Context) -> int:
    """For --target cuda, MatMulNBits becomes DequantizeLinear and MatMul. Those of one input become one product."""
    if context.options.target != "cuda" or context.analysis.opset < BLOCKS:
        return 0
    families: defaultdict[Hashable, list[_Product]] = defaultdict(list)
    for node in nodes_in(context.model.graph):
        if node.op_identifier() == _IDENTIFIER and (product := _product(node)):
            # A weight that another node reads would be stored twice if it became a part of a wider one.
            is_alone = node.inputs[1] is not None and is_used_once(node.inputs[1])
            families[(node.graph, node.inputs[0], product.form) if is_alone else node].append(product)
    shared: dict[Hashable, ir.Value] = {}
    for products in families.values():
        build = Builder([each.node.outputs[0] for each in products], context.editor, context.analysis)
        key = tuple((each.node.graph, each.form, *each.node.inputs[1:4]) for each in products)
        if key not in shared:
            shared[key] = _weight(build, products)
        parts = [build.MatMul(products[0].node.inputs[0], shared[key])]
        if len(products) > 1:
            widths = [each.columns for each in products]
            parts = [*build.node("Split", *parts, axis=-1, split=widths, outputs=len(widths))]
        results = [
            part
            if each.bias is None
            else Builder(each.node.outputs, context.editor, context.analysis).Add(part, each.bias)
            for each, part in zip(products, parts, strict=True)
        ]
        for each, result in zip(products, results, strict=True):
            context.replace(each.node.outputs[0], result)
    return sum(map(len, families.values()))


def _product(node: ir.Node) -> _Product | None:
    """None for a node that is better left to ONNX Runtime, which also reports one that is malformed."""
    x, levels, scales, zeros, groups, bias = (*node.inputs, *[None] * 6)[:6]
    depth, columns, block = (node.attributes.get_int(name, 0) for name in ("K", "N", "block_size"))
    bits, is_prepacked = node.attributes.get_int("bits", 4), node.attributes.get_int("weight_prepacked", 0)
    if bits not in _UNSIGNED or groups or is_prepacked or not _ATTRIBUTES.issuperset(node.attributes):
        return None
    if min(depth, columns) < 1 or block < 16 or block & (block - 1):
        return None
    packed, steps, points = (None if value is None else constant_of(value) for value in (levels, scales, zeros))
    if x is None or packed is None or steps is None or (zeros is not None and points is None):
        return None
    form = _Format(depth, bits, block, steps.dtype, None if points is None else points.dtype)
    fits = (
        (packed.dtype, packed.size) == (DataType.UINT8, columns * form.blocks * block * bits // 8)
        and (steps.dtype in FLOATS and steps.size == columns * form.blocks)
        and form.zero_type in (None, DataType.UINT8, steps.dtype)
        and (points is None or points.size == columns * form.zeros_in_row)
    )
    return _Product(node, form, columns, packed, steps, points, bias) if fits else None


def _weight(build: Builder, products: Sequence[_Product]) -> ir.Value:
    """The right operand of the MatMul. It is rearranged only once it is expanded, since 4 bits cannot be."""
    form, columns = products[0].form, sum(each.columns for each in products)
    blocks, padded = form.blocks, form.blocks * form.block

    def constant(
        field: str, dtype: DataType, shape: Sequence[int], change: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> ir.Value:
        tensors = [getattr(each, field) for each in products]

        def contents() -> ir.TensorProtocol:
            array = change(np.concatenate([tensor.numpy().ravel() for tensor in tensors]))
            if dtype.bitwidth < 8 and array.dtype == np.uint8:
                return ir.PackedTensor(array, dtype, shape=shape)
            return ir.Tensor(np.ascontiguousarray(array).view(dtype.numpy()).reshape(shape), dtype)

        return build.stored(ir.LazyTensor(contents, dtype, ir.Shape(shape)))

    def without_padding(zeros: np.ndarray) -> np.ndarray:
        """A row of an odd number of 4-bit zero points ends with a spare one."""
        unpacked = np.stack([zeros & 0xF, zeros >> 4], -1).reshape(columns, -1)
        return unpacked[:, :blocks].view(DataType.UINT4.numpy())

    if form.zero_type == form.dtype:  # which DequantizeLinear cannot take
        levels = constant("levels", _UNSIGNED[form.bits], (columns, blocks, form.block))
        zeros, scales = (constant(field, form.dtype, (columns, blocks, 1)) for field in ("zeros", "scales"))
        distances = build.Sub(build.DequantizeLinear(levels, build.constant(1, form.dtype)), zeros)
        weight = build.Reshape(build.Mul(distances, scales), [columns, padded])
    else:
        if form.zero_type is None:  # the middle of the range, from which signed levels count
            levels = constant("levels", _SIGNED[form.bits], (columns, padded), lambda b: b ^ _SIGN_BITS[form.bits])
            points = None
        else:
            levels = constant("levels", _UNSIGNED[form.bits], (columns, padded))
            unpack = without_padding if form.bits == 4 else np.asarray
            points = constant("zeros", _UNSIGNED[form.bits], (columns, blocks), unpack)
        scales = constant("scales", form.dtype, (columns, blocks))
        weight = build.DequantizeLinear(levels, scales, points, axis=1, block_size=form.block)
    return build.Transpose(weight if padded == form.depth else build.Slice(weight, [0], [form.depth], [1]), perm=[1, 0])
