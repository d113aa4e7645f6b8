"""Weights of 4 and 8 bits under float activations: making them, and bringing them into the form that kernels want."""

from hexopt.passes.compression.compressing import check_opset, compress_weights
from hexopt.passes.compression.nbits import standardize_nbits
from hexopt.passes.compression.storage import narrow_scales, order_levels

__all__ = ["check_opset", "compress_weights", "narrow_scales", "order_levels", "standardize_nbits"]
