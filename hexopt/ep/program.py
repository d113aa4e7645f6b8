"""A program: a partition's launches, with sizes still symbolic, for all the inputs that its guards accept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.ep.plan import Argument, Launch, Plan, Space
from hexopt.ep.pool import Lifetime, pack
from hexopt.ep.signature import Signature
from hexopt.ep.trace import Computation, Step, Trace
from hexopt.expr.facts import Guards, ShapeError
from hexopt.expr.index import count, loop_index
from hexopt.expr.scalar import Load
from hexopt.expr.size import Size, Symbol, evaluate
from hexopt.kernels import Gpu, Kernel, schedule
from hexopt.ops import TensorInfo


@dataclass(frozen=True)
class Constant:
    info: TensorInfo
    address: int | None  # on the device; None if its values are in `info`


@dataclass(frozen=True)
class Call:
    node: ir.Node
    kernel: Kernel
    output: ir.Value
    inputs: tuple[ir.Value, ...]  # the owners of the storage that it reads


class Program:
    def __init__(
        self, model: ir.Model, constants: Mapping[ir.Value, Constant], inputs: Mapping[ir.Value, TensorInfo], gpu: Gpu
    ) -> None:
        """Specialize the model as little as these actual inputs allow."""
        self._signature, self._guards, trace = _specialize(model, constants, inputs)
        self._infos = trace.infos
        self._outputs = list(model.graph.outputs)
        self._places = {value: Argument(Space.INPUT, position) for position, value in enumerate(inputs)}
        self._places |= {v: Argument(Space.IMMEDIATE, c.address) for v, c in constants.items() if c.address is not None}
        self._owners: dict[ir.Value, ir.Value] = {}  # for a view, the value whose storage it shares
        self.calls: list[Call] = []
        kernel_of = cache(lambda work: schedule(work.tensor, gpu, work.precision, work.operators))
        for step in trace.steps:
            try:
                self._add(step, kernel_of)
            except ShapeError as error:
                raise ModelError(f"node {step.node.name!r} cannot run on these inputs: {error}") from None

    def accepts(self, inputs: Sequence[TensorInfo]) -> dict[Symbol, int] | None:
        """The values of the program's symbols, if it is right for these inputs."""
        values = self._signature.bind(inputs)
        return values if values is not None and self._guards.hold_for(values) else None

    def plan(self, values: Mapping[Symbol, int], load: Callable[[Kernel], int]) -> Plan:
        number: Callable[[Size], int] = cache(lambda size: evaluate(size, values))
        offsets, pool_bytes = pack(self._lifetimes(number))
        places = self._places | {value: Argument(Space.POOL, offset) for value, offset in offsets.items()}
        launches, faults = [], list[str]()
        for call in self.calls:
            kernel = call.kernel
            arguments = [places[value] for value in (call.output, *call.inputs)]
            arguments += [Argument(Space.IMMEDIATE, number(size)) for size in kernel.sizes]
            if kernel.faults:
                arguments += [Argument(Space.FAULT, 0), Argument(Space.IMMEDIATE, len(faults) + 1)]
                faults += [f"node {call.node.name!r}: {fault}; check the inputs" for fault in kernel.faults]
            geometry = number(kernel.blocks), kernel.threads, kernel.shared_bytes
            launches.append(Launch(kernel.name, load(kernel), *geometry, tuple(arguments)))
        shapes = tuple(tuple(map(number, self._infos[value].shape)) for value in self._outputs)
        return Plan(shapes, pool_bytes, tuple(launches), tuple(faults))

    def _add(self, step: Step, kernel_of: Callable[[Computation], Kernel]) -> None:
        info, owner = self._infos[step.output], step.output
        is_output = step.output in self._outputs
        # Whatever reads known values has them written into its code, and nothing ever reads an empty tensor.
        if count(info.shape) == 0 or (info.values is not None and not is_output):
            return
        viewed = self._viewed(step)
        # An output can be a view only of a temporary, which then moves into the output's memory.
        if viewed is not None and not (is_output and viewed in self._places):
            owner = self._owners[step.output] = viewed
        else:
            kernel = kernel_of(step.computation)
            inputs = tuple(self._owner(step.operand(buffer)) for buffer in kernel.inputs)
            self.calls.append(Call(step.node, kernel, step.output, inputs))
        if is_output:
            self._places[owner] = Argument(Space.OUTPUT, self._outputs.index(step.output))

    def _owner(self, value: ir.Value) -> ir.Value:
        return self._owners.get(value, value)

    def _viewed(self, step: Step) -> ir.Value | None:
        """The owner of the storage that already holds the step's result, if it only reshapes."""
        tensor = step.computation.tensor
        element = tensor.flat(offset := loop_index("i", tensor.length))
        if not isinstance(element, Load) or element.offset != offset:
            return None
        whole = (element.buffer.dtype, element.buffer.length) == (tensor.dtype, tensor.length)
        return self._owner(step.operand(element.buffer)) if whole else None

    def _lifetimes(self, number: Callable[[Size], int]) -> dict[ir.Value, Lifetime]:
        last_reads = {value: time for time, call in enumerate(self.calls) for value in call.inputs}
        lifetimes = {}
        for time, call in enumerate(self.calls):
            if call.output not in self._places:
                info = self._infos[call.output]
                size = number(count(info.shape)) * info.dtype.bitwidth // 8
                lifetimes[call.output] = Lifetime(size, time, last_reads.get(call.output, time))
        return lifetimes


def _specialize(
    model: ir.Model, constants: Mapping[ir.Value, Constant], inputs: Mapping[ir.Value, TensorInfo]
) -> tuple[Signature, Guards, Trace]:
    """Lowering discovers which input sizes must agree. Each such size is then eliminated, and lowering repeated,
    so that equal sizes are the same expression and index arithmetic cancels."""
    actual = list(inputs.values())
    signature = Signature.generalize(list(inputs), actual)
    while True:
        values = signature.bind(actual)
        assert values is not None
        guards = Guards(values)
        given = {value: constant.info for value, constant in constants.items()}
        trace = Trace(model, given | dict(zip(inputs, signature.inputs, strict=True)), guards)
        if not (solutions := guards.solutions()):
            return signature, guards, trace
        signature = signature.replace(solutions)
