"""A fused node whose operands, results or products are narrow. Its function casts, and computes in float32.

So masks, epsilons and all that stays in registers keep their range and precision, and a runtime that has no arithmetic
in the half type can still run the function.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType

from hexopt.graph import fused
from hexopt.passes.families import MEASURING, PRODUCTS
from hexopt.passes.precision.operators import ALIASING, factor_count

Halves: TypeAlias = tuple[DataType | None, ...]  # None for what stays as it is

_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "precision")


@functools.lru_cache(maxsize=1024)
def with_halves(body: fused.Body, inputs: Halves, products: Halves, outputs: Halves) -> fused.Body:
    """The half type that each input and output is stored in, and that each product rounds its operands to.

    Arithmetic that the body did in bfloat16 becomes float32 too.
    """
    old, function = body.function, onnx.FunctionProto()
    function.CopyFrom(old)
    del function.node[:]
    versions, remaining = _Versions(function), iter(products)
    for name, half in zip(old.input, inputs, strict=True):
        versions.declare(name, half)
    for original in old.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        half = next(remaining) if node.op_type in PRODUCTS else None
        multiplied = 0 if half is None else factor_count(node.op_type)
        if node.op_type not in (*MEASURING, "Cast"):
            node.input[:] = [
                versions.wide(name, half if at < multiplied else None) for at, name in enumerate(node.input)
            ]
        if node.op_type == "Attention" and half is not None:
            _set(node, "softmax_precision", int(half))
        if node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == DataType.BFLOAT16:
            versions.declare(node.output[0], DataType.BFLOAT16)
        _widen_attributes(node)
        function.node.append(node)
    function.output[:] = [versions.narrow(n, half) if half else n for n, half in zip(old.output, outputs, strict=True)]
    function.overload = fused.digest(function)
    return fused.Body(function)


def aliases(body: fused.Body) -> list[tuple[int, int]]:
    """The positions of each input and output that are one buffer, as long as they have one type."""
    sources = {name: position for position, name in enumerate(body.function.input)}
    for node in body.function.node:
        if node.op_type in ALIASING and node.input[0] in sources:
            sources[node.output[0]] = sources[node.input[0]]
    return [(sources[name], position) for position, name in enumerate(body.function.output) if name in sources]


class _Versions:
    """Each value in the types that it is needed in. A cast is appended when it is first asked for."""

    def __init__(self, function: onnx.FunctionProto) -> None:
        self._function = function
        self._halves: dict[str, DataType] = {}
        self._casts: dict[tuple[str, DataType], str] = {}
        self._numbers = itertools.count()

    def declare(self, name: str, half: DataType | None) -> None:
        self._halves |= {name: half} if half else {}

    def narrow(self, name: str, half: DataType) -> str:
        return name if self._halves.get(name) == half else self._cast(name, half)

    def wide(self, name: str, rounded_to: DataType | None) -> str:
        if rounded_to is not None:
            return self._cast(self.narrow(name, rounded_to), DataType.FLOAT)
        return self._cast(name, DataType.FLOAT) if name in self._halves else name

    def _cast(self, name: str, dtype: DataType) -> str:
        if (name, dtype) not in self._casts:
            result = self._casts[name, dtype] = f"{fused.STORAGE_PREFIX}_{next(self._numbers)}"
            self._function.node.append(onnx.helper.make_node("Cast", [name], [result], to=int(dtype)))
        return self._casts[name, dtype]


def _set(node: onnx.NodeProto, name: str, value: int) -> None:
    others: Sequence[onnx.AttributeProto] = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend(sorted([*others, onnx.helper.make_attribute(name, value)], key=lambda each: each.name))


def _widen_attributes(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.type == attribute.TENSOR and attribute.t.data_type == DataType.BFLOAT16:
            array = ir.serde.deserialize_tensor(attribute.t).numpy().astype(np.float32)
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(array))
        elif attribute.name in _TYPE_ATTRIBUTES and attribute.i == DataType.BFLOAT16:
            attribute.i = DataType.FLOAT
