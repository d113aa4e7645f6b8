"""An executable and its plans as the structs that the bridge replays: those of `native/plan.h` and `native/hooks.h`."""

import ctypes
import math
from collections.abc import Iterable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from itertools import islice
from typing import Any

import onnx_ir as ir

from hexopt.base.errors import DeviceError
from hexopt.ep.device import Device
from hexopt.ep.executable import Executable
from hexopt.ep.plan import Launch, Plan, Space

MOST_BLOCKS = 2**31 - 1


class NativeArgument(ctypes.Structure):
    _fields_ = (("space", c_int), ("value", c_uint64))


class NativeLaunch(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("function", c_void_p),
        ("blocks", c_uint),
        ("threads", c_uint),
        ("shared_bytes", c_uint),
        ("argument_count", c_size_t),
        ("arguments", POINTER(NativeArgument)),
    )


class NativeShape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("dims", POINTER(c_int64)))


class NativePlan(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("output_shapes", POINTER(NativeShape)),
        ("pool_bytes", c_size_t),
        ("launch_count", c_size_t),
        ("launches", POINTER(NativeLaunch)),
        ("fault_count", c_size_t),
        ("faults", POINTER(c_char_p)),
    )


class NativeProgram(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("device", c_void_p),
        ("value_input_count", c_size_t),
        ("value_inputs", POINTER(c_size_t)),
    )


class Replayable:
    """An executable that the bridge can ask for plans. A struct keeps alive the arrays that it points to."""

    def __init__(self, model: ir.Model, device: Device) -> None:
        self._counts = {
            Space.INPUT: sum(value.const_value is None for value in model.graph.inputs),
            Space.OUTPUT: len(model.graph.outputs),
        }
        self._executable = Executable(model, device)
        positions = self._executable.value_inputs
        self.native = NativeProgram(None, device.handle, len(positions), _array(c_size_t, positions))

    def plan(self, key: Iterable[int]) -> NativePlan:
        plan = self._executable.plan(*self._parse(iter(key)))
        self._check(plan)
        return NativePlan(
            output_shapes=_array(NativeShape, [(len(shape), _array(c_int64, shape)) for shape in plan.output_shapes]),
            pool_bytes=plan.pool_bytes,
            launch_count=len(plan.launches),
            launches=_array(NativeLaunch, map(_native_launch, plan.launches)),
            fault_count=len(plan.faults),
            faults=_array(c_char_p, [fault.encode() for fault in plan.faults]),
        )

    def _parse(self, key: Iterator[int]) -> tuple[list[tuple[int, ...]], dict[int, tuple[int, ...]]]:
        """A key holds, for each input, its rank, its dimensions and, if the program depends on them, its values."""
        shapes, values = [], {}
        for position, rank in enumerate(key):
            shapes.append(tuple(islice(key, rank)))
            if position in self._executable.value_inputs:
                values[position] = tuple(islice(key, math.prod(shapes[-1])))
        return shapes, values

    def _check(self, plan: Plan) -> None:
        """The bridge trusts a plan, so what would make it read past an array stops here."""
        if len(plan.output_shapes) != self._counts[Space.OUTPUT]:
            raise ValueError(f"a plan has {len(plan.output_shapes)} outputs for {self._counts[Space.OUTPUT]}")
        for launch in plan.launches:
            if launch.blocks > MOST_BLOCKS:
                raise DeviceError(f"kernel {launch.name} needs {launch.blocks} blocks, too many; use smaller inputs")
            for argument in launch.arguments:
                if argument.space in self._counts and not 0 <= argument.value < self._counts[argument.space]:
                    raise ValueError(f"kernel {launch.name} is given {argument}, which does not exist")


def _native_launch(launch: Launch) -> NativeLaunch:
    arguments = _array(NativeArgument, [(argument.space, argument.value) for argument in launch.arguments])
    name = launch.name.encode()
    return NativeLaunch(
        name, launch.function, launch.blocks, launch.threads, launch.shared_bytes, len(arguments), arguments
    )


def _array(element_type: Any, elements: Iterable[object]) -> Any:
    listed = list(elements)
    return (element_type * len(listed))(*listed)
