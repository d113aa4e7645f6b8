"""Matching is strict. A name that appears twice matches one thing; an attribute that a pattern does not mention must be
at its default; a constant is compared exactly; a condition holds only if it is proved.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_unshared, is_used
from hexopt.graph.parameters import UNKNOWN, default, input_positions, parameter
from hexopt.graph.shapes import Analysis
from hexopt.rewrite.pattern import AnyOf, Const, Exactly, Maybe, Op, Pattern, Rest, Siblings, Together, Var

Captures: TypeAlias = Mapping[str, Any]

_ANYWHERE = "*"
_COMMUTATIVE = frozenset(["Add", "Mul", "And", "Or", "Xor", "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor"])
_COMMUTATIVE_PAIRS = frozenset(["Sum", "Max", "Min", "Mean"])


@dataclass(frozen=True)
class Match:
    results: Sequence[ir.Value]  # what the rule is to replace, one for each root
    captures: Captures


class Matcher:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._depth = 0  # how many parts of the pattern have matched on the way here
        self.obstacle: tuple[int, str] = (-1, "")  # where the attempt that came furthest failed, and why

    def matches(self, pattern: Op | Together | Siblings, node: ir.Node) -> Iterator[Match]:
        first = first_root(pattern)
        for value in node.outputs if first.outputs_name else node.outputs[:1]:
            for captures in self._operand(first, value, {}) if is_used(value) else ():
                if isinstance(pattern, Siblings):
                    yield from self._siblings(pattern, value, captures)
                else:
                    yield from self._together(
                        pattern.roots[1:] if isinstance(pattern, Together) else (), [value], captures
                    )

    def _together(self, roots: Sequence[Op], results: list[ir.Value], captures: Captures) -> Iterator[Match]:
        if not roots:
            yield Match(results, captures)
            return
        for value in _candidates(roots[0], captures):
            if value not in results and value.graph is results[0].graph:
                for extended in self._operand(roots[0], value, captures):
                    yield from self._together(roots[1:], [*results, value], extended)
        self._fail(f"no other {roots[0].op_type} goes with it")

    def _siblings(self, pattern: Siblings, first: ir.Value, captures: Captures) -> Iterator[Match]:
        names = [pattern.sharing] if isinstance(pattern.sharing, str) else pattern.sharing
        shared = {name: captures[name] for name in names}
        found = {first: captures}
        for value in _candidates(pattern.root, shared):
            if value.graph is first.graph and (other := next(self._operand(pattern.root, value, shared), None)):
                found.setdefault(value, other)
        if len(found) < 2:
            self._fail("it has no sibling")
            return
        captured = dict.fromkeys(name for one in found.values() for name in one)
        each = {name: tuple(one.get(name) for one in found.values()) for name in captured}
        yield Match(list(found), each | shared)

    def _fail(self, reason: str) -> tuple[()]:
        self.obstacle = max(self.obstacle, (self._depth, reason), key=lambda obstacle: obstacle[0])
        return ()

    def _capture(self, captures: Captures, name: str | None, found: Any) -> Sequence[Captures]:
        if name is None:
            return [captures]
        if name in captures and captures[name] != found:
            return self._fail(f"{name!r} would be both {_show(captures[name])} and {_show(found)}")
        return [{**captures, name: found}]

    def _operand(self, pattern: Pattern, value: ir.Value | None, captures: Captures) -> Iterator[Captures]:
        """Each way in which `captures` can be extended so that the pattern describes `value`."""
        if isinstance(pattern, Maybe):
            yield from [captures] if value is None else self._operand(pattern.pattern, value, captures)
        elif value is None:
            self._fail("an operand is omitted")
        elif isinstance(pattern, str):
            yield from self._capture(captures, pattern, value)
        elif isinstance(pattern, Op):
            yield from self._node(pattern, value, captures)
        elif isinstance(pattern, AnyOf):
            yield from (found for option in pattern.options for found in self._operand(option, value, captures))
        elif isinstance(pattern, Var):
            yield from self._variable(pattern, value, captures)
        elif isinstance(pattern, Exactly):
            exact = _holds_only(constant_of(value), pattern.value)
            yield from [captures] if exact else self._fail(f"{_show(value)} is not exactly {pattern.value}")
        else:
            raise TypeError(f"{pattern!r} is not a pattern for an operand")

    def _variable(self, pattern: Var, value: ir.Value, captures: Captures) -> Sequence[Captures]:
        if isinstance(pattern, Const) and constant_of(value) is None:
            return self._fail(f"{_show(value)} is not a constant")
        rank = pattern.rank if pattern.shape is None else len(pattern.shape)
        if pattern.dtype is not None or rank is not None:
            if (info := self._analysis.get(value)) is None:
                return self._fail(f"the type and shape of {_show(value)} are unknown")
            dtypes = pattern.dtype if isinstance(pattern.dtype, Sequence) else [pattern.dtype or info.dtype]
            if info.dtype not in dtypes or rank not in (None, len(info.shape)):
                return self._fail(f"{_show(value)} is {info.dtype} of rank {len(info.shape)}")
            for wanted, size in zip(pattern.shape or (), info.shape, strict=False):
                if isinstance(wanted, str):
                    captures = {wanted: size, **captures}
                if wanted is not None and size != (captures[wanted] if isinstance(wanted, str) else wanted):
                    return self._fail(f"{_show(value)} has the shape {list(info.shape)}")
        where = pattern.where if isinstance(pattern, Const) else None
        if where and value.const_value is not None and not np.all(np.asarray(where(value.const_value.numpy()))):
            return self._fail(f"the contents of {_show(value)} do not meet the condition")
        return self._capture(captures, pattern.name, value)

    def _node(self, pattern: Op, value: ir.Value, captures: Captures) -> Iterator[Captures]:
        node = value.producer()
        if node is None or node.op_type != pattern.op_type or node.domain != pattern.domain:
            self._fail(f"{_show(value)} does not come from {pattern.op_type}")
            return
        self._depth += 1
        for start in self._around(pattern, node, value, captures):
            inputs = _operands_of(pattern, node, self._analysis.opset)
            pair = node.op_type in _COMMUTATIVE or (node.op_type in _COMMUTATIVE_PAIRS and len(inputs) == 2)
            for order in [inputs, inputs[::-1]] if pair and node.domain == "" and len(set(inputs)) > 1 else [inputs]:
                yield from self._operands(pattern.operands, order, start)
        self._depth -= 1

    def _around(self, pattern: Op, node: ir.Node, value: ir.Value, captures: Captures) -> Sequence[Captures]:
        """All of a node but its operands."""
        opset = self._analysis.opset
        if not pattern.outputs_name and (node.outputs[0] is not value or any(map(is_used, node.outputs[1:]))):
            return self._fail(f"other outputs of the {node.op_type} are used")
        if pattern.is_unshared and not is_unshared(value):
            return self._fail(f"{_show(value)} is also read elsewhere")
        wanted = {} if pattern.ignores_attributes else dict.fromkeys(node.attributes)
        bound = [(pattern.name, value), (pattern.outputs_name, tuple(node.outputs))]
        for name, expected in (wanted | dict(pattern.parameters)).items():
            if (found := parameter(node, name, opset)) is UNKNOWN:
                return self._fail(f"{name} of the {node.op_type} is not a constant")
            if isinstance(expected, str):
                bound.append((expected, found))
            elif not _same_parameter(found, default(node, name, opset) if expected is None else expected):
                return self._fail(f"{name} of the {node.op_type} is {found}")
        for capture, found in bound:
            if not (extended := self._capture(captures, capture, found)):
                return ()
            captures = extended[0]
        return [captures]

    def _operands(
        self, patterns: Sequence[Pattern], values: Sequence[ir.Value | None], captures: Captures
    ) -> Iterator[Captures]:
        if not patterns:
            yield from self._fail("there are more operands") if any(values) else [captures]
        elif isinstance(patterns[0], Rest):
            yield from self._capture(captures, patterns[0].name, tuple(values))
        else:
            for extended in self._operand(patterns[0], values[0] if values else None, captures):
                yield from self._operands(patterns[1:], values[1:], extended)


def sources(node: ir.Node) -> set[str]:
    """Where a node's operands come from: the operators, and "" for anything else."""
    return {producer.op_type if (producer := value.producer()) else "" for value in node.inputs if value is not None}


def needed_sources(pattern: Op) -> list[frozenset[str]]:
    """A node can match only if its `sources` include one of each of these sets. That is much quicker to test."""

    def options(operand: Pattern) -> list[str]:
        if isinstance(operand, AnyOf):
            return [each for option in operand.options for each in options(option)]
        return [
            operand.op_type if isinstance(operand, Op) else "" if isinstance(operand, Const | Exactly) else _ANYWHERE
        ]

    return [frozenset(each) for each in map(options, pattern.operands) if _ANYWHERE not in each]


def first_root(pattern: Op | Together | Siblings) -> Op:
    root = pattern.root if isinstance(pattern, Siblings) else pattern
    first = root.roots[0] if isinstance(root, Together) else root.options[0] if isinstance(root, AnyOf) else root
    assert isinstance(first, Op), "a pattern starts with an operator"
    return first


def _operands_of(pattern: Op, node: ir.Node, opset: int) -> list[ir.Value | None]:
    """The inputs that the pattern does not name as parameters."""
    if not pattern.parameters or node.domain != "":
        return list(node.inputs)
    named = {position for name, position in input_positions(node.op_type, opset).items() if name in pattern.parameters}
    return [value for position, value in enumerate(node.inputs) if position not in named]


def _candidates(pattern: Pattern, captures: Captures) -> list[ir.Value]:
    """The values that may match, found by walking forward from a value that is already captured."""
    name = pattern if isinstance(pattern, str) else getattr(pattern, "name", None)
    if name is not None and isinstance(known := captures.get(name), ir.Value):
        return [known]
    if isinstance(pattern, AnyOf):
        return list(dict.fromkeys(itertools.chain(*(_candidates(option, captures) for option in pattern.options))))
    if not isinstance(pattern, Op):
        return []
    below = next(filter(None, (_candidates(operand, captures) for operand in pattern.operands)), [])
    readers = dict.fromkeys(node for value in below for node in value.consumers())
    nodes = (node for node in readers if node.op_type == pattern.op_type)
    return [value for node in nodes for value in (node.outputs if pattern.outputs_name else node.outputs[:1])]


@functools.lru_cache(maxsize=1024)
def _rounded(number: float | str, dtype: ir.DataType) -> Any:
    with np.errstate(over="ignore"):
        return np.float64(number).astype(dtype.numpy()) if dtype.is_floating_point() else number


def _holds_only(tensor: ir.TensorProtocol | None, number: float | str) -> bool:
    if tensor is None or not tensor.size or tensor.dtype == ir.DataType.STRING:
        return False
    array = tensor.numpy()
    wanted = _rounded(number, tensor.dtype)
    return bool(array.flat[0] == wanted and np.all(array == wanted))  # the first test spares reading a weight


def _same_parameter(found: Any, expected: Any) -> bool:
    expected = expected.value if isinstance(expected, Exactly) else expected
    if isinstance(found, float) and isinstance(expected, float):
        return bool(np.float32(found) == np.float32(expected))  # an attribute is stored as a float32
    return bool(found == (list(expected) if isinstance(expected, tuple) else expected))


def _show(found: Any) -> str:
    return repr(found.name if isinstance(found, ir.Value) else found)
