"""Patterns: trees of operators with named holes, as in `op.Transpose(op.Transpose("x", perm="inner"), perm="outer")`.

They are plain data; `matching` gives them their meaning. docs/rules.md is their manual.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir


@dataclass(frozen=True)
class Var:
    """Any value that is proved to meet the conditions. A bare string is short for one with none."""

    name: str
    _: KW_ONLY
    dtype: ir.DataType | Sequence[ir.DataType] | None = None
    rank: int | None = None
    shape: Sequence[int | str | None] | None = None  # a string captures a size; None matches any


@dataclass(frozen=True)
class Const(Var):
    """A constant. An initializer that the caller may override is none."""

    _: KW_ONLY
    where: Callable[[np.ndarray], object] | None = None


@dataclass(frozen=True)
class Exactly:
    """As an operand, a constant of any shape that holds only this number, rounded to its type if that is a float.
    As a parameter, this value; which is how to ask for a string."""

    value: float | str


@dataclass(frozen=True)
class Maybe:
    """An operand that may be omitted. Its names are then not captured, and reach the rule as None."""

    pattern: Pattern


@dataclass(frozen=True)
class Rest:
    """As the last operand, all that remain, as a tuple."""

    name: str


class AnyOf:
    def __init__(self, *options: Pattern) -> None:
        self.options = options


@dataclass(frozen=True)
class Op:
    """The first output of an operator. Its other outputs must be unused, or captured with `all_outputs`."""

    op_type: str
    operands: tuple[Pattern, ...]
    parameters: Mapping[str, Any]
    domain: str = ""
    name: str | None = None
    outputs_name: str | None = None
    is_unshared: bool = False
    ignores_attributes: bool = False

    def named(self, name: str) -> Op:
        """Capture the result."""
        return replace(self, name=name)

    def all_outputs(self, name: str) -> Op:
        """Match any of the node's outputs, and capture them all as a tuple."""
        return replace(self, outputs_name=name)

    def unshared(self) -> Op:
        """Only one node may read the result, so that a rewrite makes it dead."""
        return replace(self, is_unshared=True)

    def any_attributes(self) -> Op:
        """The attributes that are not mentioned need not be at their defaults."""
        return replace(self, ignores_attributes=True)


class Together:
    """Several roots, each of which shares a captured value with those before it."""

    def __init__(self, *roots: Op) -> None:
        self.roots = roots


@dataclass(frozen=True)
class Siblings:
    """Two or more roots of one pattern that agree on the `sharing` names. Every other name captures a tuple.

    Of several options, at least one root must match the first.
    """

    root: Op | AnyOf
    _: KW_ONLY
    sharing: str | Sequence[str]


@dataclass(frozen=True)
class External:
    """A root that another library matches, given declared shapes. It finds the values to replace, and the captures."""

    op_type: str | None  # None for any
    find: Callable[[ir.Model, ir.Node], tuple[Sequence[ir.Value], Mapping[str, Any]] | None]


Pattern: TypeAlias = str | Var | Exactly | Maybe | Rest | AnyOf | Op
Root: TypeAlias = Op | Together | Siblings | External


class _Operators:
    """`op.Add(a, b)`, or `op["com.microsoft"].Gelu(x)` for another domain."""

    def __init__(self, domain: str = "") -> None:
        self._domain = domain

    def __getitem__(self, domain: str) -> _Operators:
        return _Operators(domain)

    def __getattr__(self, op_type: str) -> Callable[..., Op]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if self._domain == "" and not onnx.defs.has(op_type):
            raise AttributeError(f'ONNX has no operator {op_type}; write op["domain"].{op_type} for a custom one')
        return lambda *operands, **parameters: Op(op_type, operands, parameters, self._domain)


op = _Operators()
