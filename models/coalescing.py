"""How a convolutional network uses memory, by the simulator's counters: the check of its layouts and packed weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt import sim
from hexopt.ep.programs.calls import Call
from hexopt.ep.programs.program import Program
from hexopt.graph import fused
from hexopt.graph.constants import constant_info
from hexopt.kernels import Gpu
from hexopt.ops import TensorInfo
from models.synthetic.builder import Arrays

LEAST_UTILIZATION = 0.9
MOST_CONVERSIONS = 1


@dataclass(frozen=True)
class Coalescing:
    convolutions: sim.Traffic
    packed_weights: sim.Traffic
    conversions: int  # kernels that only change a layout

    @classmethod
    def of(cls, model: ir.Model, feed: Arrays, launches: Sequence[sim.Launch]) -> "Coalescing":
        """For an optimized model that is one partition, and the launches of one run."""
        convolutions, weights, conversions = sim.Traffic(), sim.Traffic(), 0
        for call, launch in zip(calls_of(model, feed), launches, strict=True):
            convolutions += launch.traffic if call.node.op_type == "FusedConv" else sim.Traffic()
            weights = sum((launch.loads[position] for position in _packed_parameters(call)), weights)
            conversions += fused.body_of(call.node).operators == ["Transpose"]
        return cls(convolutions, weights, conversions)

    def faults(self) -> Iterator[str]:
        if self.convolutions.utilization < LEAST_UTILIZATION:
            yield f"convolutions use only {self.convolutions.utilization:.1%} of the sectors that they touch"
        if not self.packed_weights.used_bytes:
            yield "no packed weight is read"
        if self.packed_weights.narrow_bytes:
            yield f"{self.packed_weights.narrow_bytes} bytes of packed weights are read in less than 128 bits"
        if self.conversions > MOST_CONVERSIONS:
            yield f"{self.conversions} kernels only change a layout"


def calls_of(model: ir.Model, feed: Arrays) -> list[Call]:
    weights = {value: value.const_value for value in model.graph.initializers.values()}
    constants = {value: constant_info(tensor) for value, tensor in weights.items() if tensor is not None}
    given = {value: feed[value.name or ""] for value in model.graph.inputs}
    inputs = {value: TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape) for value, array in given.items()}
    return Program(model, constants, inputs, Gpu()).calls


def _packed_parameters(call: Call) -> list[int]:
    body = fused.body_of(call.node)
    packed = {
        value
        for position, value in enumerate(call.node.inputs)
        if value and value.is_initializer() and any(fused.is_for_storage(node) for node, _ in body.uses_of(position))
    }
    return [position for position, storage in enumerate(call.storage.values()) if storage in packed]
