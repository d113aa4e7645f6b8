"""A fused node whose operands or results are stored in another order: its function rearranges them on the way.

Lowering composes such a rearrangement into index arithmetic, and a stock runtime folds it or cancels it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.edit import Editor, nodes_in


@dataclass(frozen=True)
class Step:
    """A Transpose by `perm`, a Cast `to` a type, or an operator whose other inputs are these vectors."""

    op_type: str
    vectors: tuple[tuple[int, ...], ...] = ()
    perm: tuple[int, ...] | None = None
    to: int | None = None


Steps: TypeAlias = tuple[Step, ...]


def transposing(perm: Sequence[int]) -> Steps:
    return () if list(perm) == sorted(perm) else (Step("Transpose", perm=tuple(perm)),)


def inverted(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(perm.index(axis) for axis in range(len(perm)))


@functools.lru_cache(maxsize=1024)
def wrapped(body: fused.Body, before: tuple[Steps, ...], after: tuple[Steps, ...]) -> fused.Body:
    """`before` leads from each input to what `body` takes, and `after` from each of its results to an output."""
    if not any((*before, *after)):
        return body
    old, function = body.function, onnx.FunctionProto()
    function.CopyFrom(old)
    del function.node[:]

    def apply(steps: Steps, name: str) -> str:
        for step in steps:
            tensors = (onnx.numpy_helper.from_array(np.array(vector, np.int64)) for vector in step.vectors)
            vectors = [append("Constant", [], value=tensor) for tensor in tensors]
            name = append(step.op_type, [name, *vectors], perm=step.perm, to=step.to)
        return name

    def append(op_type: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = f"{fused.STORAGE_PREFIX}{len(old.node)}_{len(function.node)}"
        function.node.append(onnx.helper.make_node(op_type, inputs, [name], **attributes))
        return name

    taken = {name: apply(steps, name) for name, steps in zip(old.input, before, strict=True)}
    for node in old.node:
        function.node.append(node)
        function.node[-1].input[:] = [taken.get(name, name) for name in node.input]
    function.output[:] = [apply(steps, name) for name, steps in zip(old.output, after, strict=True)]
    function.overload = fused.digest(function)
    return fused.Body(function)


def insert_call(
    model: ir.Model, editor: Editor, before: ir.Node, body: fused.Body, inputs: Sequence[ir.Value], precision: str
) -> ir.Node:
    """A new fused node."""
    attributes = {"body": body.encode(), "precision": precision}
    node = editor.insert(before, body.function.name, inputs, attributes, len(body.function.output))
    node.domain = fused.DOMAIN
    _call(model, node, body)
    return node


def redefine(model: ir.Model, node: ir.Node, body: fused.Body) -> None:
    node.attributes["body"] = ir.AttrString("body", body.encode())
    _call(model, node, body)


def _call(model: ir.Model, node: ir.Node, body: fused.Body) -> None:
    node.overload = body.function.overload
    if node.op_identifier() not in model.functions:
        model.functions[node.op_identifier()] = ir.serde.deserialize_function(body.function)


def restore_operands(model: ir.Model, back: Mapping[ir.Value, Steps]) -> None:
    """Each fused node that reads one of these values begins by taking its steps back to what the body expects."""
    for node in nodes_in(model.graph):
        if any(before := tuple(back.get(value, ()) if value else () for value in node.inputs)):
            redefine(model, node, wrapped(fused.body_of(node), before, ((),) * len(node.outputs)))
    remove_unused_functions(model)


def remove_unused_functions(model: ir.Model) -> None:
    called = {node.op_identifier() for graph in (model.graph, *model.functions.values()) for node in nodes_in(graph)}
    for identifier in [each for each in model.functions if each[0] == fused.DOMAIN and each not in called]:
        del model.functions[identifier]
