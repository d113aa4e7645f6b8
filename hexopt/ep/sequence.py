"""A partition's domains and the tensors between them, as the structs of `native/sequence.h`."""

import ctypes
from collections.abc import Collection
from ctypes import POINTER, c_bool, c_int64, c_size_t, c_uint64, c_void_p

import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.ep.device import Device, DeviceBuffer
from hexopt.ep.native_variant import array
from hexopt.ep.placement.premises import NativePremise, premises_of
from hexopt.ep.programs.domains import domains_of
from hexopt.ep.replay import NativeProgram, Replayable
from hexopt.ep.weights import weight_on
from hexopt.graph.constants import constant_of


class NativeSlot(ctypes.Structure):
    _fields_ = (
        ("is_signed", c_bool),
        ("bits", c_size_t),
        ("last_reader", c_size_t),
        ("weight", c_uint64),
        ("rank", c_size_t),
        ("dims", POINTER(c_int64)),
    )


class NativeDomain(ctypes.Structure):
    _fields_ = (
        ("program", POINTER(NativeProgram)),
        ("input_count", c_size_t),
        ("output_count", c_size_t),
        ("slots", POINTER(c_size_t)),
    )


class NativeSequence(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("device", c_void_p),
        ("input_count", c_size_t),
        ("output_count", c_size_t),
        ("slot_count", c_size_t),
        ("slots", POINTER(NativeSlot)),
        ("premises", POINTER(NativePremise)),
        ("domain_count", c_size_t),
        ("domains", POINTER(NativeDomain)),
    )


class Sequence:
    """All that the bridge needs to run a partition, or a single fused node. It keeps nothing of the model given."""

    def __init__(self, model: ir.Model, device: Device, believed: Collection[ir.Value] = ()) -> None:
        """Each run checks the shapes of the `believed` inputs, whose declarations the optimizer has relied on."""
        domains = domains_of(model)
        inputs, outputs = [value for value in model.graph.inputs if value.const_value is None], model.graph.outputs
        dtypes: dict[ir.Value, ir.DataType | None] = {value: value.dtype for value in (*inputs, *outputs)}
        last_readers: dict[ir.Value, int] = {}
        for number, domain in enumerate(domains):
            copies = (*domain.model.graph.inputs, *domain.model.graph.outputs)
            dtypes |= {value: copy.dtype for value, copy in zip((*domain.inputs, *domain.outputs), copies, strict=True)}
            last_readers |= {v: number for v in (*domain.inputs, *domain.outputs) if v not in domain.measured}
        places = {value: place for place, value in enumerate(dtypes)}

        self._weights: list[DeviceBuffer] = []
        self._programs = [Replayable(domain.model, device) for domain in domains]
        slots = [self._slot(value, dtype, last_readers.get(value, 0), device) for value, dtype in dtypes.items()]
        stages = []
        for domain, program in zip(domains, self._programs, strict=True):
            program.native.owner = id(program)  # which this object keeps alive
            used = array(c_size_t, [places[value] for value in (*domain.inputs, *domain.outputs)])
            stages.append(NativeDomain(ctypes.pointer(program.native), len(domain.inputs), len(domain.outputs), used))
        self.native = NativeSequence(
            device=device.handle,
            input_count=len(inputs),
            output_count=len(outputs),
            slot_count=len(slots),
            slots=array(NativeSlot, slots),
            premises=premises_of(inputs, believed) if believed else None,
            domain_count=len(stages),
            domains=array(NativeDomain, stages),
        )

    def _slot(self, value: ir.Value, dtype: ir.DataType | None, last_reader: int, device: Device) -> NativeSlot:
        if dtype is None:
            raise ModelError(f"the type of {value.name!r} is not declared; optimize the original model again")
        slot = NativeSlot(dtype.is_integer() and dtype.is_signed(), dtype.bitwidth, last_reader)
        if (tensor := constant_of(value)) is not None:
            self._weights.append(weight_on(device, tensor))
            slot.weight, slot.rank = self._weights[-1].address, len(tensor.shape)
            slot.dims = array(c_int64, tensor.shape.numpy())
        return slot
