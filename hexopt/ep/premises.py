"""The shapes that the pipeline took a partition's inputs to have, for `native/provider.c` to check on every run.

ONNX Runtime checks only what the model's own inputs declare: not a size that a provider option fixes, nor the rank
of an inner value, which a file may declare wrongly.
"""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int64, c_size_t
from typing import Any

import onnx_ir as ir

from hexopt.ep.native_variant import array

_ANY_SIZE = -1


class NativePremise(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("position", c_size_t), ("rank", c_size_t), ("dims", POINTER(c_int64)))


def premises_of(inputs: Sequence[ir.Value]) -> Any:
    """An array that ends with a premise that has no name."""
    premises = []
    for position, value in enumerate(inputs):
        if value.shape is not None:
            dims = array(c_int64, (size if isinstance(size, int) else _ANY_SIZE for size in value.shape))
            premises.append(NativePremise(repr(value.name).encode(), position, len(dims), dims))
    return array(NativePremise, [*premises, NativePremise()])
