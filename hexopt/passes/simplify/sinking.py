"""Transposes are moved down, past operators that can work in any layout.

One such step seldom removes a Transpose and may add some. So the steps that could follow each Transpose are planned
first, and as many of them are taken as leave the fewest. Their number falls every time, which is why this ends.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, is_used_once, nodes_in
from hexopt.graph.parameters import UNKNOWN, parameter
from hexopt.graph.wrapping import inverted
from hexopt.passes.families import BINARY, REDUCTIONS, UNARY, VARIADIC
from hexopt.rewrite import Builder
from hexopt.rewrite.context import Context

Perm: TypeAlias = tuple[int, ...]

# How far ahead of a Transpose to look, which bounds the cost of the pass for each one.
_MOST_STEPS = 40
_BROADCASTING = (*BINARY, *VARIADIC, "Where")


@dataclass(frozen=True)
class _Step:
    """How a node works on operands that have not been transposed by `before`, for results to transpose by `after`."""

    node: ir.Node
    operands: Sequence[ir.Value]  # its first inputs: those that hold data
    before: Perm
    after: Perm
    changes: Mapping[str, Any]


def sink_transposes(context: Context) -> int:
    """Transposes move down past operators that work in any layout, as far as that makes them fewer."""
    sinker, sunk = _Sinker(context), 0
    for node in [node for node in nodes_in(context.model.graph) if is_standard(node, "Transpose")]:
        if node.graph is not None and context.analysis.opset >= 7 and (steps := sinker.plan(node.outputs[0])):
            sinker.take(steps)
            sunk += 1
    return sunk


def _composed(first: Perm, second: Perm) -> Perm:
    return tuple(first[axis] for axis in second)


def _moves(perm: Perm) -> bool:
    return perm != tuple(range(len(perm)))


class _Sinker:
    def __init__(self, context: Context) -> None:
        self._context, self._analysis, self._opset = context, context.analysis, context.analysis.opset

    def plan(self, source: ir.Value) -> list[_Step]:
        """The steps to take, in order; none unless they lower the number of Transposes."""
        steps: list[_Step] = []
        best, fewest = 0, 0
        for step in self._steps_after(source):
            steps.append(step)
            if (added := self._added_transposes(steps)) < fewest:
                best, fewest = len(steps), added
        return steps[:best]

    def take(self, steps: Sequence[_Step]) -> None:
        context, results = self._context, []
        for step in steps:
            node = step.node
            build = Builder(node.outputs, context.editor, self._analysis)
            data = [self._transposed(build, x, inverted(step.before)) for x in node.inputs[: len(step.operands)] if x]
            inputs, parameters = [*data, *node.inputs[len(data) :]], {**node.attributes, **step.changes}
            news = build.node(node.op_type, *inputs, outputs=len(node.outputs), **parameters)
            for old, new in zip(node.outputs, news, strict=True):
                results.append(build.Transpose(new, perm=step.after) if _moves(step.after) else new)
                context.editor.replace(old, results[-1])
            context.editor.discard([*node.outputs, *results[-len(news) :]])
        for result in results:
            for reader in result.consumers() if self._perm(result) else ():
                if perm := self._perm(reader.outputs[0]):
                    build = Builder(reader.outputs, context.editor, self._analysis)
                    context.replace(build.result, self._transposed(build, result, perm))

    def _steps_after(self, source: ir.Value) -> Iterator[_Step]:
        place, seen, taken = self._context.editor.place, set[ir.Node](), 0
        waiting: list[tuple[tuple[float, ...], Perm, ir.Node]] = []

        def reach(value: ir.Value, perm: Perm) -> None:
            for reader in value.consumers() if _moves(perm) else ():
                if reader.graph is source.graph and reader not in seen:
                    seen.add(reader)
                    heapq.heappush(waiting, (place(reader), perm, reader))

        reach(source, self._perm(source) or ())
        while waiting and taken < _MOST_STEPS:
            _, perm, node = heapq.heappop(waiting)
            if step := self._step(node, perm):
                yield step
                taken += 1
                for value in node.outputs:
                    reach(value, step.after)

    def _added_transposes(self, steps: Sequence[_Step]) -> int:
        """How many more there would be after these steps; negative if fewer."""
        moved = {step.node for step in steps}
        added, sources = 0, set[ir.Value]()
        for step in steps:
            for x in step.operands:
                if (producer := x.producer()) in moved:
                    arriving = next(each.after for each in steps if each.node is producer)
                    added += arriving != step.before
                elif perm := self._perm(x):
                    sources.add(x)
                    added += perm != step.before
                else:
                    added += constant_of(x) is None and not self._is_single(x)
            for value in step.node.outputs if _moves(step.after) else ():
                readers = [self._perm(reader.outputs[0]) for reader in value.consumers() if reader not in moved]
                added += value.is_graph_output() or None in readers
                added -= readers.count(inverted(step.after))
        kept = (x.is_graph_output() or not moved.issuperset(x.consumers()) for x in sources)
        return added - sum(not each for each in kept)

    def _step(self, node: ir.Node, perm: Perm) -> _Step | None:
        data = node.inputs if is_standard(node, "Concat", *_BROADCASTING) else node.inputs[:1]
        operands = [x for x in data if x is not None]
        if node.domain != "" or not all(map(self._analysis.get, [*operands, *node.outputs])):
            return None
        result = self._analysis[node.outputs[0]].shape
        if node.op_type in _BROADCASTING:
            # A Transpose after a broadcast would have more to move than one before it.
            fits = len(result) == len(perm) and all(self._can_follow(x, len(perm)) for x in operands)
            grows = result not in [self._analysis[x].shape for x in operands if constant_of(x) is None]
            return _Step(node, operands, perm, perm, {}) if fits and not grows else None
        fits = all(len(self._analysis[x].shape) == len(perm) and self._can_follow(x, len(perm)) for x in operands)
        if not fits or (changes := self._changes(node, perm)) is None:
            return None
        dropped = changes.get("axes", [changes.get("axis")]) if len(result) < len(perm) else ()
        kept = [axis for axis in perm if axis not in dropped]
        return _Step(node, operands, perm, tuple(map(sorted(kept).index, kept)), changes)

    def _changes(self, node: ir.Node, perm: Perm) -> dict[str, Any] | None:
        """The parameters that differ on the untransposed operand; None if the operator depends on its layout."""

        def given(name: str) -> Any:
            return parameter(node, name, self._opset)

        op_type = node.op_type
        if op_type in (*UNARY, "Clip"):
            return {}
        one_axis = op_type in ("LogSoftmax", "Softmax") and self._opset >= 13  # until then, every axis from it on
        if one_axis or op_type in ("ArgMax", "ArgMin", "Concat", "Split"):
            return {"axis": perm[given("axis")]}
        if op_type in (*REDUCTIONS, "Slice", "Squeeze") and (axes := given("axes")) and axes is not UNKNOWN:
            return {"axes": [perm[axis] for axis in axes]} if self._has_long_bounds(node) else None
        if op_type == "Pad" and (pads := given("pads")) is not UNKNOWN and pads and given("axes") is None:
            return {"pads": [pads[side + axis] for side in (0, len(perm)) for axis in inverted(perm)]}
        return None

    def _has_long_bounds(self, node: ir.Node) -> bool:
        """New axes are int64, and a Slice wants all its bounds in one type."""
        infos = [self._analysis.get(x) for x in node.inputs[1:] if x is not None]
        return all(info and info.dtype == ir.DataType.INT64 for info in infos)

    def _can_follow(self, x: ir.Value, rank: int) -> bool:
        """Whether an operand can be given the other layout. A constant that others read would be stored twice."""
        if self._is_single(x):
            return True
        if (tensor := constant_of(x)) is not None:
            return is_used_once(x) and tensor.dtype != ir.DataType.STRING
        return len(self._analysis[x].shape) == rank

    def _is_single(self, x: ir.Value) -> bool:
        return all(size == 1 for size in self._analysis[x].shape)

    def _perm(self, value: ir.Value) -> Perm | None:
        """How `value` is transposed, if a Transpose computes it."""
        node = value.producer()
        if node is None or not is_standard(node, "Transpose") or (info := self._analysis.get(value)) is None:
            return None
        return tuple(parameter(node, "perm", self._opset) or range(len(info.shape))[::-1])

    def _transposed(self, build: Builder, x: ir.Value, perm: Perm) -> ir.Value:
        if (first := self._perm(x)) and (node := x.producer()) and node.inputs[0]:
            x, perm = node.inputs[0], _composed(first, perm) if len(first) == len(perm) else perm
        if self._is_single(x) or not _moves(perm):
            return x
        if (tensor := constant_of(x)) is None:
            return build.Transpose(x, perm=perm)
        array = tensor.numpy()
        return build.constant(array.reshape((1,) * (len(perm) - array.ndim) + array.shape).transpose(perm))
