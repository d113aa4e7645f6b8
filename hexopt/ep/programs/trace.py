"""A partition lowered over symbolic inputs: for each node, its outputs as lazy tensors over buffers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.index import count
from hexopt.expr.scalar import Buffer
from hexopt.graph import fused
from hexopt.graph.shapes import opset_of
from hexopt.ops import Tensor, TensorInfo, Unsupported
from hexopt.ops.results import Result, result_of


class Misfit(ModelError):
    """A node cannot take its operands. `sizes` are theirs."""

    def __init__(self, node: ir.Node, cause: Exception, infos: Mapping[ir.Value, TensorInfo]) -> None:
        super().__init__(f"node {node.name!r} cannot run on these inputs: {cause}")
        operands = [infos[value] for value in node.inputs if value is not None]
        self.sizes = [size for info in operands for size in (*info.shape, *filter(None, info.values or ()))]


@dataclass(eq=False)
class Computation:
    """A body's outputs. Nodes with equal bodies and equal operand sizes share it, and so share its kernels."""

    tensors: Sequence[Tensor]
    operands: Sequence[Buffer]
    operators: Sequence[str]
    precision: str

    @cached_property
    def results(self) -> list[Result]:
        return list(map(result_of, self.tensors))


class Trace:
    def __init__(self, model: ir.Model, given: Mapping[ir.Value, TensorInfo], facts: Facts) -> None:
        """`given` describes the inputs and the constants."""
        self.infos = {value: _decoded(info, facts) for value, info in given.items()}
        self.steps: dict[ir.Node, Computation] = {}
        self._facts, self._opset = facts, opset_of(model)
        self._known: dict[Hashable, Computation] = {}
        for node in model.graph:
            try:
                self._add(node)
            except (ShapeError, Unsupported) as error:
                raise Misfit(node, error, self.infos) from None

    def _add(self, node: ir.Node) -> None:
        operands = tuple(self.infos[value] for value in node.inputs if value is not None)
        if node.domain != fused.DOMAIN:
            buffers, given = self._stored(operands)
            tensors = dict(zip(filter(None, node.inputs), given, strict=True))
            fused.lower_into(tensors, [node], self._opset, self._facts)
            computation = Computation([tensors[value] for value in node.outputs], buffers, [node.op_type], "fp32")
        else:
            body, precision = fused.body_of(node), fused.precision_of(node)
            if (key := (body.function.overload, precision, operands)) not in self._known:
                self._known[key] = self._lower(body, precision, operands)
            computation = self._known[key]
        for value, tensor in zip(node.outputs, computation.tensors, strict=True):
            if value.dtype not in (None, tensor.dtype):
                raise ShapeError(f"it gives {tensor.dtype} where the model declares {value.dtype}")
            self.infos[value] = tensor.info
        self.steps[node] = computation

    def _lower(self, body: fused.Body, precision: str, operands: Sequence[TensorInfo]) -> Computation:
        buffers, tensors = self._stored(operands)
        return Computation(body.lower(tensors, self._facts), buffers, body.operators, precision)

    def _stored(self, operands: Sequence[TensorInfo]) -> tuple[list[Buffer], list[Tensor]]:
        buffers = [Buffer("operand", info.dtype, count(info.shape)) for info in operands]
        return buffers, [Tensor.described(self._facts, *pair) for pair in zip(operands, buffers, strict=True)]


def _decoded(info: TensorInfo, facts: Facts) -> TensorInfo:
    """Floats that were read back, such as the scales of a Resize, come as their bits. A program takes only these."""
    if info.values is None or not info.dtype.is_floating_point():
        return info
    bits = np.array(list(map(facts.fix, info.values)), np.int64).astype(f"u{info.dtype.bitwidth // 8}")
    return TensorInfo(info.dtype, info.shape, tuple(bits.view(info.dtype.numpy()).astype(float).tolist()))
