"""A program: a partition's launches, with sizes still symbolic, for all the inputs that its guards accept."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.ep.programs.assembler import Assembler
from hexopt.ep.programs.calls import Call, Storage, updating_in_place, with_tickets_cleared
from hexopt.ep.programs.plan import Argument, Code, Launch, Space, Temporary, Variant
from hexopt.ep.programs.shape_program import Operand
from hexopt.ep.programs.signature import Signature, key_of
from hexopt.ep.programs.trace import Computation, Misfit, Trace
from hexopt.expr.facts import Guards, ShapeError
from hexopt.expr.scalar import Buffer
from hexopt.graph import fused
from hexopt.kernels import Gpu, Grid, Kernel, Target, launches_for
from hexopt.kernels.candidates import tuned
from hexopt.kernels.products.tickets import Tickets
from hexopt.ops import TensorInfo
from hexopt.ops.randomness import Counters
from hexopt.ops.results import Result, storage_of

# Stands among the constants for the random operators' counters, the only memory that a run leaves changed.
COUNTERS = ir.Value(name="counters")

_MOST_SUSPECTS = 4


class Program:
    def __init__(
        self, model: ir.Model, constants: Mapping[ir.Value, TensorInfo], inputs: Mapping[ir.Value, TensorInfo], gpu: Gpu
    ) -> None:
        """Specialize the model as little as these actual inputs allow."""
        self._signature, self._guards, trace = _specialize(model, constants, inputs)
        self.symbols = self._guards.values  # on these inputs
        self.infos, self._steps, self._gpu = trace.infos, trace.steps, gpu
        self._outputs = list(model.graph.outputs)
        self._places: dict[Storage, Argument] = {v: Argument(Space.INPUT, n) for n, v in enumerate(inputs)}
        self._places |= {value: Argument(Space.WEIGHT, position) for position, value in enumerate(constants)}
        self._storage: dict[ir.Value, Storage] = {}  # of what nodes compute
        self._kernels: dict[tuple[tuple[Result, ...], bool], list[tuple[Grid, Kernel]]] = {}
        self.calls: list[Call] = []
        for node, computation in trace.steps.items():
            try:
                self._add(node, computation)
            except ShapeError as error:
                raise _blame(Misfit(node, error, trace.infos), self._signature, self._guards, inputs) from None
        self.calls = with_tickets_cleared(updating_in_place(self.calls, self._places, self._guards), self._guards)

    def variant(self) -> Variant:
        assembler = Assembler(key_of(self._signature.inputs), self._guards.answers)
        temporaries = self._temporaries(assembler)
        places = self._places | {storage: Argument(Space.POOL, n) for n, storage in enumerate(temporaries)}
        launches, codes, faults = [], dict[Code, int](), list[str]()
        for call in self.calls:
            kernel = call.kernel
            arguments = [places[storage] for storage in call.storage.values()]
            arguments += [_size_argument(assembler.operand(size)) for size in kernel.sizes]
            for each in kernel.maps:
                arguments += [Argument(Space.TENSOR_MAP, len(each.axes)), places[call.storage[each.buffer]]]
                arguments += [_size_argument(assembler.operand(size)) for size in chain([each.start], *each.axes)]
            if kernel.faults:
                arguments += [Argument(Space.FAULT, 0), Argument(Space.IMMEDIATE, len(faults) + 1)]
                faults += [f"node {call.node.name!r}: {fault}; check the inputs" for fault in kernel.faults]
            code = codes.setdefault(Code(kernel.source, kernel.name, kernel.shared_bytes), len(codes))
            geometry = assembler.operand(kernel.blocks), kernel.threads, kernel.shared_bytes
            is_dependent = self._gpu.overlaps_launches and call is not self.calls[0]
            launches.append(Launch(kernel.name, code, *geometry, tuple(arguments), is_dependent))
        shapes = tuple(tuple(map(assembler.operand, self.infos[value].shape)) for value in self._outputs)
        tables = tuple(temporaries.values()), tuple(codes), tuple(launches), tuple(faults)
        return Variant(assembler.finish(), shapes, *tables)

    def target_of(self, node: ir.Node) -> Target:
        is_first = not self._gpu.runs_excerpts and (not self.calls or self.calls[0].node is node)
        target = Target(self._guards, self._gpu, self._steps[node].precision, is_first)
        if node.domain != fused.DOMAIN or not self._gpu.winners:
            return target
        shapes = [self.infos[value].shape for value in node.inputs if value is not None]
        return tuned(target, fused.body_of(node).function.overload, shapes)

    def _temporaries(self, assembler: Assembler) -> dict[Storage, Temporary]:
        names = {storage: value.name for value, storage in reversed(self._storage.items())}
        found: dict[Storage, Temporary] = {}
        for time, call in enumerate(self.calls):
            for buffer, storage in call.storage.items():
                if storage in found:
                    found[storage] = replace(found[storage], last=time)
                elif storage not in self._places:
                    name = "tickets" if isinstance(storage, int) else names.get(storage) or f"inside {call.node.name}"
                    length, elements = assembler.factored(buffer.length)
                    found[storage] = Temporary(name, length, elements * buffer.dtype.bitwidth, time, time)
        return found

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
        if (key := (tuple(wanted), not self.calls)) not in self._kernels:
            grids = launches_for(wanted, self.target_of(node))
            self._kernels[key] = [(each, each.kernel(self._guards, computation.operators)) for each in grids]
        for grid, kernel in self._kernels[key]:
            buffers = {buffer: storage(buffer) for buffer in (*kernel.outputs, *kernel.inputs)}
            buffers |= {each: n for n, each in enumerate(b for b in buffers if isinstance(b, Tickets))}
            self.calls.append(Call(node, tuple(computation.operators), grid, kernel, buffers))


def _size_argument(size: Operand) -> Argument:
    return Argument(Space.IMMEDIATE, size) if isinstance(size, int) else Argument(Space.SIZE, size.position)


def _specialize(
    model: ir.Model, constants: Mapping[ir.Value, TensorInfo], inputs: Mapping[ir.Value, TensorInfo]
) -> tuple[Signature, Guards, Trace]:
    """Lowering discovers which input sizes must agree. Each such size is then eliminated, and lowering repeated,
    so that equal sizes are the same expression and index arithmetic cancels."""
    actual = list(inputs.values())
    signature = Signature.generalize(list(inputs), actual)
    while True:
        values = signature.bind(actual)
        assert values is not None
        guards = Guards(values)
        try:
            trace = Trace(model, {**constants, **dict(zip(inputs, signature.inputs, strict=True))}, guards)
        except Misfit as misfit:
            raise _blame(misfit, signature, guards, inputs) from None
        if not (solutions := guards.solutions()):
            return signature, guards, trace
        signature = signature.replace(solutions)


def _blame(misfit: Misfit, signature: Signature, guards: Guards, inputs: Mapping[ir.Value, TensorInfo]) -> ModelError:
    """Names the inputs' sizes in the broken guard, or else all that reach the node. An empty axis is no symbol."""
    involved = [guards.broken.zero] if guards.broken and not isinstance(guards.broken.zero, int) else misfit.sizes
    suspects = signature.sources([*involved, *(size for size in misfit.sizes if size == 0)], inputs)
    more = f" and {len(suspects) - _MOST_SUSPECTS} more" if len(suspects) > _MOST_SUSPECTS else ""
    return ModelError(f"{misfit}; check {', '.join(suspects[:_MOST_SUSPECTS])}{more}" if suspects else str(misfit))
