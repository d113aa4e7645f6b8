"""A program: a partition's launches, with sizes still symbolic, for all the inputs that its guards accept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.ep.plan import Argument, Launch, Plan, Space
from hexopt.ep.pool import Lifetime, pack
from hexopt.ep.signature import Signature
from hexopt.ep.trace import Computation, Trace
from hexopt.expr.facts import Guards, ShapeError
from hexopt.expr.scalar import Buffer
from hexopt.expr.size import Size, Symbol, evaluate
from hexopt.kernels import Gpu, Grid, Kernel, Target, launches_for
from hexopt.ops import TensorInfo
from hexopt.ops.randomness import Counters
from hexopt.ops.results import Result, storage_of


@dataclass(frozen=True)
class Constant:
    info: TensorInfo
    address: int | None  # on the device; None if its values are in `info`


# Stands among the constants for the random operators' counters, the only memory that a run leaves changed.
COUNTERS = ir.Value(name="counters")

# A piece of device memory: an input, a constant, or a buffer that a node fills. Views share one.
Storage: TypeAlias = ir.Value | tuple[ir.Node, Buffer]


@dataclass(frozen=True)
class Call:
    node: ir.Node
    grid: Grid
    kernel: Kernel
    storage: Mapping[Buffer, Storage]  # for each of the kernel's buffers, in order


class Program:
    def __init__(
        self, model: ir.Model, constants: Mapping[ir.Value, Constant], inputs: Mapping[ir.Value, TensorInfo], gpu: Gpu
    ) -> None:
        """Specialize the model as little as these actual inputs allow."""
        self._signature, self._guards, trace = _specialize(model, constants, inputs)
        self._infos, self._gpu = trace.infos, gpu
        self._outputs = list(model.graph.outputs)
        self._places: dict[Storage, Argument] = {v: Argument(Space.INPUT, n) for n, v in enumerate(inputs)}
        self._places |= {v: Argument(Space.IMMEDIATE, c.address) for v, c in constants.items() if c.address is not None}
        self._storage: dict[ir.Value, Storage] = {}  # of what nodes compute
        self._kernels: dict[tuple[Result, ...], list[tuple[Grid, Kernel]]] = {}
        self.calls: list[Call] = []
        for node, computation in trace.steps.items():
            try:
                self._add(node, computation)
            except ShapeError as error:
                raise ModelError(f"node {node.name!r} cannot run on these inputs: {error}") from None

    def accepts(self, inputs: Sequence[TensorInfo]) -> dict[Symbol, int] | None:
        """The values of the program's symbols, if it is right for these inputs."""
        values = self._signature.bind(inputs)
        return values if values is not None and self._guards.hold_for(values) else None

    def plan(self, values: Mapping[Symbol, int], load: Callable[[Kernel], int]) -> Plan:
        number: Callable[[Size], int] = cache(lambda size: evaluate(size, values))
        offsets, pool_bytes = pack(self.lifetimes(number))
        places = self._places | {storage: Argument(Space.POOL, offset) for storage, offset in offsets.items()}
        launches, faults = [], list[str]()
        for call in self.calls:
            kernel = call.kernel
            arguments = [places[storage] for storage in call.storage.values()]
            arguments += [Argument(Space.IMMEDIATE, number(size)) for size in kernel.sizes]
            if kernel.faults:
                arguments += [Argument(Space.FAULT, 0), Argument(Space.IMMEDIATE, len(faults) + 1)]
                faults += [f"node {call.node.name!r}: {fault}; check the inputs" for fault in kernel.faults]
            geometry = number(kernel.blocks), kernel.threads, kernel.shared_bytes
            launches.append(Launch(kernel.name, load(kernel), *geometry, tuple(arguments)))
        shapes = tuple(tuple(map(number, self._infos[value].shape)) for value in self._outputs)
        return Plan(shapes, pool_bytes, tuple(launches), tuple(faults))

    def lifetimes(self, number: Callable[[Size], int]) -> dict[Storage, Lifetime]:
        """Of all that lives in the pool."""
        lifetimes: dict[Storage, Lifetime] = {}
        for time, call in enumerate(self.calls):
            for buffer, storage in call.storage.items():
                if storage not in self._places:
                    first = lifetimes[storage].first if storage in lifetimes else time
                    lifetimes[storage] = Lifetime(number(buffer.length) * buffer.dtype.bitwidth // 8, first, time)
        return lifetimes

    def _add(self, node: ir.Node, computation: Computation) -> None:
        operands = dict(zip(computation.operands, filter(None, node.inputs), strict=False))

        def storage(buffer: Buffer) -> Storage:
            if isinstance(buffer, Counters):
                return COUNTERS
            return (node, buffer) if (value := operands.get(buffer)) is None else self._storage.get(value, value)

        wanted: dict[Result, None] = {}
        for value, tensor, result in zip(node.outputs, computation.tensors, computation.results, strict=True):
            is_output = value in self._outputs
            # Whatever reads known values has them written into its code, and nothing ever reads an empty tensor.
            if tensor.length == 0 or (tensor.info.values is not None and not is_output):
                continue
            # An output can be a view only of a temporary, which then moves into the output's memory.
            if (buffer := storage_of(tensor)) is None or (is_output and storage(buffer) in self._places):
                buffer = result
            if isinstance(buffer, Result):
                wanted[buffer] = None
            self._storage[value] = storage(buffer)
            if is_output:
                self._places[storage(buffer)] = Argument(Space.OUTPUT, self._outputs.index(value))
        if (key := tuple(wanted)) not in self._kernels:
            grids = launches_for(wanted, Target(self._guards, self._gpu, computation.precision))
            self._kernels[key] = [(each, each.kernel(self._guards, computation.operators)) for each in grids]
        for grid, kernel in self._kernels[key]:
            self.calls.append(Call(node, grid, kernel, {b: storage(b) for b in (*kernel.outputs, *kernel.inputs)}))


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
