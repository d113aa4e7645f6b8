"""QuantizeLinear nodes that need not run. DequantizeLinear of QuantizeLinear rounds, so that pair always stays."""

import numpy as np
from onnx_ir import DataType, Value

from hexopt.expr.scalar import NIBBLES
from hexopt.graph.constants import constant_of, lazily
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.ops.levels import BYTES
from hexopt.passes.quantized.scheme import Scheme, dequantized, quantized
from hexopt.rewrite import Builder, Const, rule

_LEVELS = (*BYTES, DataType.INT16, DataType.UINT16)


@rule(quantized(dequantized("levels", "real")))
def drop_requantization(build: Builder, levels: Value, real: Value) -> Value:
    """Levels that are dequantized and quantized again in the same way are the same levels."""
    scheme = Scheme.of(build, build.result)
    build.require(scheme.equals(build, Scheme.of(build, real)), "the scales or the zero points may differ")
    build.require(scheme.levels in _LEVELS, f"{scheme.levels} is no integer of 8 or 16 bits")
    # A level is off by two roundings, each of half an epsilon, and must stay nearer to itself than to a neighbour.
    span, real_type = 2**scheme.levels.bitwidth, scheme.real
    build.require(span * float(real_type.eps) < 0.5, f"{real_type} cannot tell all levels apart")
    steps = np.abs(scheme.scales(build).astype(np.float64))
    is_normal = (steps >= float(real_type.tiny)) & (steps * span <= float(real_type.max))
    build.require(is_normal.all(), f"the scale is too small or too large for {real_type}")
    return levels


@rule(quantized(Const("weight", dtype=DataType.FLOAT)), target="cuda")
def quantize_weight(build: Builder, weight: Value) -> Value:
    """A float weight that the model quantizes, as after quantization-aware training, is stored quantized."""
    scheme, tensor = Scheme.of(build, build.result), constant_of(weight)
    assert tensor is not None
    build.require(scheme.levels in (*_LEVELS, *NIBBLES), f"{scheme.levels} is no integer of 4, 8 or 16 bits")
    readers = (is_standard(reader, "QuantizeLinear") for reader in weight.consumers())
    build.require(is_used_once(weight) or all(readers), "the float weight would be stored too")
    scales, zeros = scheme.scales(build), scheme.zeros(build).astype(np.float32)
    build.require(np.isfinite(scales).all() and scales.all(), "a scale is 0 or not finite")
    build.require(not np.isnan(tensor.numpy()).any(), "runtimes differ on the level of NaN")

    def compute(array: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            levels = np.rint(array / scheme.spread(scales, array.shape)) + scheme.spread(zeros, array.shape)
        return np.asarray(np.clip(levels, scheme.levels.min, scheme.levels.max)).astype(scheme.levels.numpy())

    return build.stored(lazily(compute, [tensor], scheme.levels, tensor.shape.numpy()))
