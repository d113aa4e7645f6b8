"""New weights that fit their type, and that neither swell the file nor pile up in memory."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.graph.constants import constant_of
from hexopt.rewrite import Builder

FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)

# A changed weight exists about three times over while it is computed, and one weight is computed at a time.
_LARGEST_COPY_BYTES = 48 << 20
_LARGEST_COPY_SHARE = 1 / 16  # of all weights, which is allowed on top

# Trained models have dead channels, whose weights may vanish if they are this far below the largest one.
_NEGLIGIBLE = 2.0**-64
_LARGEST_CANCELLATION_ERROR = 1e-5


class _ScaledTensor(ir.LazyTensor):
    """A weight times some factors, computed whenever it is read. Scaling it again only changes the factors."""

    def __init__(self, base: ir.TensorProtocol, factors: Mapping[tuple[int, ...], np.ndarray]) -> None:
        self.unscaled, self.factors = base, factors
        super().__init__(self._compute, base.dtype, ir.Shape(base.shape.numpy()))

    @staticmethod
    def of(tensor: ir.TensorProtocol, factor: np.ndarray) -> "_ScaledTensor":
        base, factors = (tensor.unscaled, tensor.factors) if isinstance(tensor, _ScaledTensor) else (tensor, {})
        return _ScaledTensor(base, {**factors, factor.shape: factors.get(factor.shape, 1.0) * factor})

    def _compute(self) -> ir.TensorProtocol:
        with np.errstate(under="ignore"):
            return ir.Tensor(self.product(), self.dtype)

    def product(self) -> np.ndarray:
        array = self.unscaled.numpy().astype(np.promote_types(self.dtype.numpy(), np.float32), order="C")
        for factor in self.factors.values():
            array *= factor.astype(array.dtype)
        return array.astype(self.dtype.numpy(), copy=False)


def require_room(build: Builder, nbytes: int) -> None:
    """That a new weight of this size is worth its memory."""
    if nbytes > _LARGEST_COPY_BYTES:
        tensors = filter(None, map(constant_of, build.editor.graph.initializers.values()))
        total = sum(tensor.nbytes for tensor in tensors if tensor.dtype != ir.DataType.STRING)
        build.require(nbytes <= _LARGEST_COPY_BYTES + _LARGEST_COPY_SHARE * total, "the weight is too large to copy")


def require_precision(build: Builder, magnitudes: np.ndarray, dtype: ir.DataType) -> None:
    """That numbers of these sizes can be added early and taken away later without drowning what they are added to."""
    error = magnitudes.max(initial=0) * float(np.finfo(dtype.numpy()).eps) if dtype in FLOATS else np.inf
    build.require(error <= _LARGEST_CANCELLATION_ERROR, f"the shift is too large for the precision of {dtype}")


def scaled(build: Builder, weight: Value, factor: np.ndarray) -> Value:
    """A constant times a float64 array that broadcasts against it."""
    tensor = constant_of(weight)
    if tensor is None or tensor.dtype not in FLOATS:
        build.decline("the weight is not a constant of a float type")
    require_room(build, tensor.nbytes)
    underflows: list[object] = []
    with np.errstate(all="ignore", under="call", call=lambda *report: underflows.append(report)):
        result = _ScaledTensor.of(tensor, factor)
        array = result.product()
    peak = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    build.require(np.isfinite(peak), f"a scaled weight would overflow {tensor.dtype}")
    harmless = peak * _NEGLIGIBLE >= float(np.finfo(array.dtype).tiny)
    build.require(harmless or not underflows, f"a scaled weight would underflow {tensor.dtype}")
    return build.stored(result)


def narrowed(build: Builder, vector: np.ndarray, dtype: ir.DataType) -> Value:
    """A float64 vector as a constant of a narrower type."""
    with np.errstate(all="ignore"):
        array = vector.astype(dtype.numpy())
    build.require(np.isfinite(array).all(), f"a bias would overflow {dtype}")
    build.require(array.any() or not vector.any(), f"a bias would underflow {dtype}")
    return build.constant(array)
