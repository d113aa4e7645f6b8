"""Running one node on constants, where the result is sure to be the one that a runtime would get."""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import operation_key
from hexopt.graph.parameters import parameter
from hexopt.passes.families import MEASURING, RESHAPES

# Quantized weights must stay quantized, in the form that runtimes look for.
_QUANTIZING = ("DequantizeLinear", "QuantizeLinear")
# onnx.reference and ONNX Runtime disagree on these, for some attributes or opsets.
_DISPUTED = (
    *("Attention", "BatchNormalization", "GridSample", "GroupNormalization", "GRU", "LRN", "LSTM", "RNN", "RoiAlign"),
    *("AveragePool", "ConvTranspose", "LpPool", "MaxPool", "MaxUnpool", "Resize", "Upsample", "DFT", "STFT"),
    *("DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "ImageDecoder", "NonMaxSuppression", "Unique"),
    "HammingWindow",
)
_NEED_MODEST_NUMBERS = ("ArgMax", "ArgMin", "Clip", "Hardmax", "Pow", "Shrink", "TopK")
_LARGEST_EXACT_INTEGER = 2**24  # in the floats that a runtime may compute with
_FLATTENING_UNTIL = dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], 13)

_HALVES = (np.dtype(np.float16), ir.DataType.BFLOAT16.numpy())


def can_evaluate(node: ir.Node, opset: int) -> bool:
    refused = node.op_type in _QUANTIZING + _DISPUTED or opset < _FLATTENING_UNTIL.get(node.op_type, 7)
    return not refused and operation_key(node) is not None


def rearrangement(node: ir.Node, shape: Sequence[int], opset: int) -> Callable[..., np.ndarray] | None:
    """For a node that only moves elements into the given shape, and so cannot fail, a function that does it."""
    if node.op_type in (*RESHAPES, "Identity"):
        return lambda x, *_: x.reshape(shape)
    if node.op_type == "Transpose":
        return functools.partial(np.transpose, axes=parameter(node, "perm", opset))
    if node.op_type == "Concat":
        axis = parameter(node, "axis", opset)
        return lambda *parts: np.concatenate(parts, axis)
    return None


def _is_disputed(node: ir.Node, arrays: Sequence[np.ndarray], opset: int) -> bool:
    """Whether these are operands on which runtimes differ from the evaluator."""
    if any(array.dtype.kind in "OSU" for array in arrays):
        return node.op_type not in ("Equal", *MEASURING)
    if node.op_type in _NEED_MODEST_NUMBERS or node.op_type.startswith("Reduce"):
        limit = _LARGEST_EXACT_INTEGER if arrays[0].dtype.kind in "iu" else np.inf
        if not np.all(np.abs(arrays[0].astype(np.float64)) < limit):
            return True
    if node.op_type == "OneHot":
        return bool(np.any(arrays[0] < 0))
    if node.op_type == "TopK":
        return bool(parameter(node, "sorted", opset) == 0)
    return node.op_type == "NonZero" and not arrays[0].ndim


def evaluate(node: ir.Node, inputs: Sequence[np.ndarray | None], opset: int) -> list[np.ndarray] | None:
    """The outputs, with half precision perhaps still widened. None if the node must be left to the runtime."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models never get here

    if _is_disputed(node, [array for array in inputs if array is not None], opset):
        return None
    named = {value.name or "": array for value, array in zip(node.inputs, inputs, strict=True) if value is not None}
    # The evaluator would round every partial sum.
    widen = node.op_type not in ("BitCast", "CastLike", "Clip")
    feeds = {n: a.astype(np.float32) if widen and a is not None and a.dtype in _HALVES else a for n, a in named.items()}
    try:
        # A warning means an overflow or a division by zero, where NumPy's answer need not be the runtime's.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": opset}).run(None, feeds)
    except Exception:  # the evaluator raises all kinds
        return None
    return [np.array(result, order="C") for result in results]
