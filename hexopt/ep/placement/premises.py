"""The shapes that the pipeline took a partition's inputs to have, for `native/premises.c` to check on every run.

ONNX Runtime checks only the numbers that the model's own inputs declare: not a size that a provider option fixes, nor
that dimensions of one name are equal, nor the rank of an inner value, which a file may declare wrongly.
"""

import ctypes
from collections.abc import Collection, Sequence
from ctypes import POINTER, c_char_p, c_int64, c_size_t
from typing import Any

import onnx_ir as ir

from hexopt.ep.native_variant import array
from hexopt.graph.shapes import name_in

_ANY_SIZE = -1


class NativeAxisPremise(ctypes.Structure):
    _fields_ = (("size", c_int64), ("name", c_char_p), ("first_input", c_size_t), ("first_axis", c_size_t))


class NativePremise(ctypes.Structure):
    _fields_ = (("input", c_char_p), ("rank", c_size_t), ("axes", POINTER(NativeAxisPremise)))


def premises_of(inputs: Sequence[ir.Value], believed: Collection[ir.Value]) -> Any:
    """An array with one for each input. Those that are not `believed` may have any shape."""
    firsts: dict[str, tuple[int, int]] = {}

    def of_axis(place: tuple[int, int], size: int | ir.SymbolicDim) -> NativeAxisPremise:
        if (name := name_in(size)) and firsts.setdefault(name, place) != place:
            return NativeAxisPremise(_ANY_SIZE, repr(name).encode(), *firsts[name])
        return NativeAxisPremise(size if isinstance(size, int) else _ANY_SIZE)

    def of_input(position: int, value: ir.Value) -> NativePremise:
        if value.shape is None or value not in believed:
            return NativePremise()
        axes = array(NativeAxisPremise, (of_axis((position, axis), size) for axis, size in enumerate(value.shape)))
        return NativePremise(repr(value.name).encode(), len(axes), axes)

    return array(NativePremise, (of_input(*each) for each in enumerate(inputs)))
