"""Converts a model to a newer opset, or refuses: it never changes a result."""

from hexopt.passes.opset.convert import convert_opset
from hexopt.passes.opset.site import ConversionError

__all__ = ["ConversionError", "convert_opset"]
