"""Weights of 4 and 8 bits under float activations: making them, and bringing them into the form that kernels want."""

from hexopt.passes.compression.compressing import check_opset, compress_weights, compression_of, imitate_compression
from hexopt.passes.compression.nbits import standardize_nbits
from hexopt.passes.compression.storage import holds_narrowed_scales, narrow_scales, order_levels
from hexopt.passes.compression.subgraphs import respell_weights_in_subgraphs

__all__ = [
    "check_opset",
    "compress_weights",
    "compression_of",
    "holds_narrowed_scales",
    "imitate_compression",
    "narrow_scales",
    "order_levels",
    "respell_weights_in_subgraphs",
    "standardize_nbits",
]
