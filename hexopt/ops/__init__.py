"""Each ONNX operator, once: a function from lazy tensors to lazy tensors, which is both its shape and its lowering."""

# Importing a module registers its operators.
from hexopt.ops import attention, contraction, creation, elementwise, gather, movement, normalization, reduction  # noqa: F401
from hexopt.ops.registry import lower
from hexopt.ops.tensor import Ambiguous, Tensor, TensorInfo, Unsupported

__all__ = ["Ambiguous", "Tensor", "TensorInfo", "Unsupported", "lower"]
