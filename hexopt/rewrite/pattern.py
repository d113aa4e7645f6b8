"""Patterns: trees of operators with named holes, as in `op.Transpose(op.Transpose("x", perm="inner"), perm="outer")`.

Matching is strict. A name that appears twice matches one value; an attribute that a pattern does not mention must be
at its default; a constant is compared exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from hexopt.graph.shapes import constant_of
from hexopt.ops.registry import attribute_defaults, attributes_of

Captures: TypeAlias = Mapping[str, Any]
Pattern: TypeAlias = "str | Exactly | Op"  # a string captures any value under that name

_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal"})


@dataclass(frozen=True)
class Exactly:
    """A constant with one element, which is this number. It may have any rank."""

    number: float


@dataclass(frozen=True)
class Op:
    """A standard operator's first output. Each entry of `attributes` names the capture for that attribute."""

    op_type: str
    operands: tuple[Pattern, ...]
    attributes: Mapping[str, str]


class _Operators:
    def __getattr__(self, op_type: str) -> Callable[..., Op]:
        return lambda *operands, **attributes: Op(op_type, operands, attributes)


op = _Operators()


def matches(pattern: Pattern, value: ir.Value | None, opset: int, captures: Captures) -> Iterator[Captures]:
    """Each way in which `captures` can be extended so that the pattern describes `value`."""
    if value is None:
        return
    if isinstance(pattern, str):
        yield from _capture(captures, {pattern: value})
    elif isinstance(pattern, Exactly):
        tensor = constant_of(value)
        if tensor is not None and tensor.size == 1 and np.all(tensor.numpy() == np.float64(pattern.number)):
            yield captures
    elif (node := value.producer()) is not None and node.outputs[0] is value:
        yield from _node_matches(pattern, node, opset, captures)


def _capture(captures: Captures, new: Captures) -> Iterator[Captures]:
    if all(captures.get(name, found) == found for name, found in new.items()):
        yield {**captures, **new}


def _node_matches(pattern: Op, node: ir.Node, opset: int, captures: Captures) -> Iterator[Captures]:
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    if (node.domain, node.op_type, len(inputs)) != ("", pattern.op_type, len(pattern.operands)):
        return
    attributes, defaults = attributes_of(node, opset), attribute_defaults(node.op_type, opset)
    if any(name not in pattern.attributes and value != defaults.get(name) for name, value in attributes.items()):
        return
    for start in _capture(captures, {capture: attributes.get(name) for name, capture in pattern.attributes.items()}):
        for order in itertools.permutations(inputs) if node.op_type in _COMMUTATIVE else [inputs]:
            yield from _all_match(pattern.operands, order, opset, start)


def _all_match(
    patterns: Sequence[Pattern], values: Sequence[ir.Value | None], opset: int, captures: Captures
) -> Iterator[Captures]:
    if not patterns:
        yield captures
        return
    for extended in matches(patterns[0], values[0], opset, captures):
        yield from _all_match(patterns[1:], values[1:], opset, extended)
