"""A partition, or a single fused node, ready to run on a device: its weights there, and a way to compile variants."""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from hexopt.ep.device import Device, DeviceBuffer
from hexopt.ep.programs.domains import is_read
from hexopt.ep.programs.plan import Variant
from hexopt.ep.programs.program import COUNTERS, Program
from hexopt.ep.weights import weight_on
from hexopt.expr.interning import forget
from hexopt.graph import fused
from hexopt.graph.constants import RANDOM, constant_info
from hexopt.kernels import Gpu
from hexopt.ops import TensorInfo
from hexopt.ops.tensor import is_short


class Executable:
    def __init__(self, model: ir.Model, device: Device, gpu: Gpu) -> None:
        self._model, self._device, self._gpu = model, device, gpu
        self._inputs = [value for value in model.graph.inputs if value.const_value is None]
        calls = [node for node in model.graph if node.domain == fused.DOMAIN]
        for node in calls:
            fused.body_of(node)  # a damaged body fails the session, not its first run
        sizes = {node.inputs[0] for node in calls}
        # The inputs whose values, and not only their shapes, decide a plan.
        self.value_inputs = tuple(n for n, value in enumerate(self._inputs) if value in sizes or is_read(value))
        self._buffers: list[DeviceBuffer | None] = []  # for each constant
        self._constants = {value: self._take(value) for value in model.graph.initializers.values()}
        if any(not RANDOM.isdisjoint(fused.operators_of(node)) for node in model.graph):
            counters = ir.tensor(np.array([0, secrets.randbits(64)], np.uint64))
            self._constants[COUNTERS] = self._take(ir.Value(const_value=counters))
        self.addresses = [buffer.address if buffer else 0 for buffer in self._buffers]

    def specialize(self, shapes: Sequence[tuple[int, ...]], values: Mapping[int, tuple[int, ...]]) -> Variant:
        inputs = {}
        for position, (value, shape) in enumerate(zip(self._inputs, shapes, strict=True)):
            assert value.dtype is not None
            inputs[value] = TensorInfo(value.dtype, shape, values.get(position))
        variant = Program(self._model, self._constants, inputs, self._gpu).variant()
        forget()
        return variant

    def _take(self, value: ir.Value) -> TensorInfo:
        """Move a constant to the device. Its host memory is ONNX Runtime's, and is about to be freed."""
        tensor = value.const_value
        assert tensor is not None
        if not is_short(tensor):  # a short one is a copy, and a lowering may need it as a setting
            value.const_value = None
        info = constant_info(tensor)
        self._buffers.append(weight_on(self._device, tensor) if info.values is None else None)
        return info
