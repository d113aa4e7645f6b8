"""Each ONNX operator, once: a function from lazy tensors to lazy tensors, which is both its shape and its lowering."""

# Importing a module registers its operators.
from hexopt.ops import (  # noqa: F401
    attention,
    bitwise,
    contraction,
    convolution,
    creation,
    einsum,
    elementwise,
    gather,
    movement,
    normalization,
    ordering,
    padding,
    pooling,
    quantization,
    quantized_products,
    randomness,
    reduction,
    resizing,
    sampling,
    scatter,
    selection,
)
from hexopt.ops.registry import lower
from hexopt.ops.tensor import Ambiguous, Tensor, TensorInfo, Unsupported

__all__ = ["Ambiguous", "Tensor", "TensorInfo", "Unsupported", "lower"]
