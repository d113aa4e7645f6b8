"""The values that constants push out of a half type's range: masks, epsilons, extreme weights and what they lead to.

Each value gets a scale, which is 1 for ordinary data. That is an estimate, and only sample inputs can tell more.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.passes.families import PRODUCTS
from hexopt.passes.precision.dataflow import Dataflow, Step
from hexopt.passes.precision.operators import BOUNDED, STASHING_NORMS, factor_count

ORDINARY = 256  # factors within this much of 1 are usual in trained weights, and even out over the layers
_HEADROOM = 8  # for the data that a scale multiplies
_LEAST_NORMALS = 4  # below this many times the smallest normal number, most of a tensor would be subnormal
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Range:
    """The largest magnitudes at which a tensor fits a type."""

    least: float
    most: float

    @staticmethod
    def of(dtype: ir.DataType) -> "Range":
        return Range(float(dtype.tiny) * _LEAST_NORMALS, float(dtype.max))

    def holds(self, peak: float, headroom: float = 1) -> bool:
        return peak == 0 or self.least <= peak <= self.most / headroom


def peak_of(array: np.ndarray) -> float:
    """The largest finite magnitude. Infinities and NaNs survive any rounding."""
    peak = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    if math.isfinite(peak):
        return peak
    parts = (np.abs(array.flat[start : start + _CHUNK]) for start in range(0, array.size, _CHUNK))
    return max(float(part.max(initial=0, where=np.isfinite(part))) for part in parts)


def out_of_range(flow: Dataflow, peaks: dict[ir.Value, float], limits: Range) -> set[ir.Value]:
    """The computed values that may not fit, given the peaks of the constants."""
    scales = {value: _scale(peak) for value, peak in peaks.items()}
    computed: set[ir.Value] = set()
    for step in flow.steps:
        scale = _result(step, scales, peaks)
        scales |= dict.fromkeys(step.outputs, scale)
        computed.update(() if limits.holds(scale, _HEADROOM) else step.outputs)
    return computed


def _scale(peak: float) -> float:
    return 1 if 1 / ORDINARY <= peak <= ORDINARY else peak


def _result(step: Step, scales: dict[ir.Value, float], peaks: dict[ir.Value, float]) -> float:
    operands = [scales.get(value, 1.0) for value in step.inputs]
    if (node := step.node) is None:
        return max(operands, default=1)
    match step.op, operands:
        case "ConstantOfShape", _ if step.outputs and "value" in node.attributes:
            return _scale(peak_of(node.attributes["value"].as_tensor().numpy()))
        case "DequantizeLinear", [_]:
            return _scale(peaks[step.inputs[0]] * _farthest_level(node)) if step.inputs[0] in peaks else 1
        case "Attention", [_, _, values, *_]:
            return values
        case "Mul", _:
            return math.prod(operands)
        case "Div", [dividend, divisor]:
            return dividend / divisor if divisor else 1
        case "Reciprocal", [divisor]:
            return 1 / divisor if divisor else 1
        case "Sqrt", [square]:
            return math.sqrt(square)
        case "Clip", [x, *bounds]:
            return min(x, max(bounds)) if len(bounds) == 2 else x
        case op, [_, *gains] if op in STASHING_NORMS:
            return max(gains, default=1)
        case op, _ if op in BOUNDED or op in ("BatchNormalization", "Exp", "Log"):
            return 1
        case "Gemm", [a, b, *biases]:
            alpha, beta = (_scale(abs(node.attributes.get_float(name, 1.0))) for name in ("alpha", "beta"))
            return max([alpha * a * b, *(beta * bias for bias in biases)])
        case op, _ if op in PRODUCTS:
            return max([math.prod(operands[: factor_count(op)]), *operands[factor_count(op) :]])
    return max(operands, default=1)


def _farthest_level(dequantize: ir.Node) -> float:
    """That of a byte, unless wider ones are stored."""
    levels = constant_of(value) if (value := dequantize.inputs[0]) else None
    if levels is None or levels.dtype.bitwidth <= 8:
        return ORDINARY
    return max(peak_of(levels.numpy().astype(np.float32)), ORDINARY)
