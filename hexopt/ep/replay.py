"""An executable as the bridge sees it: the `Program` of `native/hooks.h`, which it asks for variants."""

import ctypes
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_size_t, c_void_p
from itertools import islice

import onnx_ir as ir

from hexopt.base.collecting import rare_garbage_collection
from hexopt.ep.caching.stored_variants import StoredVariants
from hexopt.ep.device import Device
from hexopt.ep.executable import Executable
from hexopt.ep.native_variant import array, link
from hexopt.ep.programs.plan import Space, Variant
from hexopt.ep.winners import gpu_for


class NativeProgram(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("device", c_void_p),
        ("value_input_count", c_size_t),
        ("value_inputs", POINTER(c_size_t)),
    )


class LoadedVariant:
    """Its kernels stay on the device while it lives."""

    def __init__(self, variant: Variant, device: Device, weights: Sequence[int]) -> None:
        self.shapes = variant.shapes
        self._kernels = device.load_all(variant.kernels)
        self.native = link(variant, [kernel.function for kernel in self._kernels], weights)


class Replayable:
    def __init__(self, model: ir.Model, device: Device) -> None:
        self._counts = {
            Space.INPUT: sum(value.const_value is None for value in model.graph.inputs),
            Space.OUTPUT: len(model.graph.outputs),
        }
        gpu = gpu_for(model, device)
        self._stored = StoredVariants(model, gpu)
        self._executable, self._device = Executable(model, device, gpu), device
        self._variants: weakref.WeakSet[LoadedVariant] = weakref.WeakSet()  # the bridge decides which to keep
        self._lock = threading.Lock()
        positions = self._executable.value_inputs
        self.native = NativeProgram(None, device.handle, len(positions), array(c_size_t, positions))

    @rare_garbage_collection()
    def specialize(self, key: Sequence[int]) -> LoadedVariant:
        """A variant that accepts the key. Threads that wait here for the same one compile it once."""
        with self._lock:
            found = next((each for each in self._variants if each.shapes.accepts(key)), None)
            if found is None:
                variant = self._stored.find_or_make(key, lambda: self._executable.specialize(*self._parse(iter(key))))
                self._check(variant)
                self._variants.add(found := LoadedVariant(variant, self._device, self._executable.addresses))
            return found

    def _parse(self, key: Iterator[int]) -> tuple[list[tuple[int, ...]], dict[int, tuple[int, ...]]]:
        """A key holds, for each input, its rank, its dimensions and, if the program depends on them, its values."""
        shapes, values = [], {}
        for position, rank in enumerate(key):
            shapes.append(tuple(islice(key, rank)))
            if position in self._executable.value_inputs:
                values[position] = tuple(islice(key, math.prod(shapes[-1])))
        return shapes, values

    def _check(self, variant: Variant) -> None:
        """The bridge trusts a variant, so what would make it read past an array stops here."""
        if len(variant.output_shapes) != self._counts[Space.OUTPUT]:
            raise ValueError(f"a variant has {len(variant.output_shapes)} outputs for {self._counts[Space.OUTPUT]}")
        counts = self._counts | {Space.POOL: len(variant.temporaries), Space.SIZE: len(variant.shapes.instructions)}
        for launch in variant.launches:
            for argument in launch.arguments:
                if argument.space in counts and not 0 <= argument.value < counts[argument.space]:
                    raise ValueError(f"kernel {launch.name} is given {argument}, which does not exist")
