"""Cuts a partition into domains. All the sizes in one follow from its inputs' shapes and from a few of their values.

A size that depends on data is a barrier: one domain computes it, the host reads it back, and a later domain is planned
with it. Each node goes into the earliest domain that can run it, so that independent sizes share a barrier. Arithmetic
on sizes is repeated in each domain that needs it, where it is part of the shape program and takes no kernel.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, label
from hexopt.ops.deciding import deciding_inputs, is_counted
from hexopt.ops.registry import COUNTING_DOMAIN
from hexopt.ops.tensor import is_short
from hexopt.passes.families import MEASURING
from hexopt.passes.placement import Rehearsal

_IS_READ = "hexopt.is_read"


def is_read(value: ir.Value) -> bool:
    """Whether the values of a domain's input, and not only its shape, decide the plan."""
    return _IS_READ in value.metadata_props


@dataclass(frozen=True, eq=False)
class Domain:
    """`inputs` and `outputs` are the partition's values, or counts, in the order of the model's copies of them."""

    model: ir.Model
    inputs: Sequence[ir.Value]
    outputs: Sequence[ir.Value]
    read: Collection[ir.Value]  # the inputs whose values the host needs
    measured: Collection[ir.Value]  # those of which it needs only the shape
    counts: Mapping[ir.Value, ir.Node]  # the inputs that are counts, and the nodes whose results are that long


@dataclass(eq=False)
class _Step:
    """A node, or the counting that precedes one."""

    node: ir.Node
    domain: str
    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value]
    deciding: Collection[ir.Value]
    is_arithmetic: bool = False  # on shapes and constants
    is_foldable: bool = False  # into the shape program, where a size is wanted of it
    stage: int = 0  # the first domain that can run it

    @property
    def operands(self) -> list[ir.Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def is_measuring(self) -> bool:
        return is_standard(self.node, *MEASURING)


def domains_of(model: ir.Model) -> list[Domain]:
    """In the order in which they run. The model is left as it is."""
    rehearsal = Rehearsal(model)
    steps = [step for node in model.graph for step in _steps_of(node, rehearsal)]
    _find_foldable(steps, rehearsal)
    stages = _assign_stages(steps)
    wanted, contents = dict.fromkeys(model.graph.outputs), []
    for stage in reversed(range(max(stages.values(), default=0) + 1)):
        if outputs := [value for value in wanted if stages.get(value) == stage]:
            chosen, known = _choose(steps, stage, outputs)
            wanted |= dict.fromkeys(_taken_by(chosen))
            contents.append((chosen, outputs, known))

    # A weight is uploaded once, so one that several domains read is an input of each.
    weights = [v for chosen, _, _ in contents for v in _taken_by(chosen) if (t := constant_of(v)) and not is_short(t)]
    seen: set[ir.Value] = set()
    shared = {weight for weight in weights if weight in seen or seen.add(weight)}  # type: ignore[func-returns-value]
    return [_assemble(model, rehearsal, shared, *each) for each in reversed(contents)]


def _steps_of(node: ir.Node, rehearsal: Rehearsal) -> Iterator[_Step]:
    first = node.inputs[0] if node.inputs else None
    if node.domain == fused.DOMAIN:
        yield _Step(node, node.domain, node.inputs, node.outputs, [first] if first else [])
    elif first and is_counted(node, rehearsal.dtype_of(first) or ir.DataType.UNDEFINED):
        count = ir.val(f"count of {label(node)}", ir.DataType.INT64)
        yield _Step(node, COUNTING_DOMAIN, node.inputs, [count], [])
        yield _Step(node, node.domain, [*node.inputs, count], node.outputs, [count])
    else:
        is_arithmetic = node in rehearsal.arithmetic or is_standard(node, *MEASURING)
        yield _Step(node, node.domain, node.inputs, node.outputs, deciding_inputs(node).values(), is_arithmetic)


def _find_foldable(steps: Sequence[_Step], rehearsal: Rehearsal) -> None:
    """Rather than have a kernel compute a size from a few integers, the host reads those."""
    wanted: set[ir.Value] = set()
    for step in reversed(steps):
        wanted.update(step.deciding)
        if step.is_arithmetic or (step.domain != COUNTING_DOMAIN and not wanted.isdisjoint(step.outputs)):
            step.is_foldable = step.is_arithmetic or rehearsal.is_foldable(step.node)
            wanted.update(step.operands if step.is_foldable and not step.is_measuring else ())


def _assign_stages(steps: Sequence[_Step]) -> dict[ir.Value, int]:
    """For each result, the first domain that can compute it."""
    computed: dict[ir.Value, int] = {}
    known: dict[ir.Value, int] = {}  # the first domain for which the host can have its values
    for step in steps:
        stages = [(known if value in step.deciding else computed).get(value, 0) for value in step.operands]
        step.stage = max(stages, default=0)
        if step.is_foldable and not step.is_measuring:
            on_host = max((known.get(value, 0) for value in step.operands), default=0)
        else:
            on_host = step.stage + (not step.is_measuring)
        computed |= dict.fromkeys(step.outputs, step.stage)
        known |= dict.fromkeys(step.outputs, on_host)
    return computed


def _choose(steps: Sequence[_Step], stage: int, outputs: Sequence[ir.Value]) -> tuple[list[_Step], set[ir.Value]]:
    """The steps of one domain, and the values that the host must know for it."""
    needed, known, chosen = set(outputs), set[ir.Value](), []
    for step in reversed(steps):
        if needed.isdisjoint(step.outputs):
            continue
        is_folded = step.is_arithmetic or (step.is_foldable and not known.isdisjoint(step.outputs))
        if is_folded or step.stage == stage:
            chosen.append(step)
            needed.update(step.operands)
            known.update(step.operands if is_folded and not step.is_measuring else step.deciding)
    return chosen[::-1], known


def _taken_by(steps: Sequence[_Step]) -> list[ir.Value]:
    made = {value for step in steps for value in step.outputs}
    return list({value: None for step in steps for value in step.operands if value not in made})


def _assemble(
    whole: ir.Model,
    rehearsal: Rehearsal,
    shared: Collection[ir.Value],
    steps: Sequence[_Step],
    outputs: Sequence[ir.Value],
    known: Collection[ir.Value],
) -> Domain:
    copies: dict[ir.Value, ir.Value] = {}

    def copy(value: ir.Value) -> ir.Value:
        dtype, info = rehearsal.dtype_of(value), rehearsal.get(value)
        # A program takes the numbers in a declared shape as constants wherever an input bears them out.
        sizes = [size if isinstance(size, int) else None for size in info.shape] if info else None
        shape = value.shape if value.shape is not None or sizes is None else ir.Shape(sizes)
        copies[value] = ir.Value(name=value.name, type=ir.TensorType(dtype) if dtype else None, shape=shape)
        return copies[value]

    places = {value: place for place, value in enumerate(whole.graph.inputs)}
    taken = sorted(_taken_by(steps), key=lambda value: places.get(value, len(places)))
    inputs = [value for value in taken if constant_of(value) is None or value in shared]
    graph = ir.Graph(list(map(copy, inputs)), [], nodes=[], opset_imports=dict(whole.opset_imports), name="domain")
    for value in taken:
        if value not in copies:
            copy(value).const_value = constant_of(value)
            graph.register_initializer(copies[value])
        elif value in known:
            copies[value].metadata_props[_IS_READ] = ""
    for step in steps:
        node, operands = step.node, [value and copies[value] for value in step.inputs]
        same = {"name": node.name, "overload": node.overload, "outputs": list(map(copy, step.outputs))}
        graph.append(ir.Node(step.domain, node.op_type, operands, node.attributes.values(), **same))  # type: ignore[arg-type]
    graph.outputs.extend(copies[value] for value in outputs)

    loaded = {value for step in steps if not step.is_measuring for value in step.operands}
    counts = {step.operands[-1]: step.node for step in steps if len(step.inputs) > len(step.node.inputs)}
    read = [value for value in inputs if value in known]
    return Domain(ir.Model(graph, ir_version=whole.ir_version), inputs, outputs, read, set(inputs) - loaded, counts)
