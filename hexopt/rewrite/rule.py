"""A rule says what it matches, when it is safe, and what it builds."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, TypeAlias

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import TARGETS, Options, architecture_of, check_choice
from hexopt.ops.registry import OLDEST_OPSET
from hexopt.rewrite.builder import Builder
from hexopt.rewrite.matching import Captures
from hexopt.rewrite.pattern import AnyOf, Op, Root, Siblings, Together

# One value for each root. None declines the rewrite; in a sequence, it leaves that root as it is.
Replacement: TypeAlias = ir.Value | Sequence[ir.Value | None] | None


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    patterns: tuple[Root, ...]
    function: Callable[..., Replacement]
    opset: int = 0
    target: str | None = None
    gpus: tuple[str, ...] = ()
    file: str | None = None  # for a user's rule, whose results are checked

    @property
    def limits(self) -> str:
        """When the rule is on, as an afterthought to its summary."""
        limits = [
            f"opset {self.opset}+" if self.opset > OLDEST_OPSET else "",
            self.target and f"--target {self.target}",
        ]
        text = ", ".join(filter(None, [*limits, *self.gpus]))
        return f" ({text})" if text else ""

    def excuse(self, options: Options, opset: int) -> str | None:
        """Why the rule is off for this model, if it is."""
        if self.name in options.skip:
            return "it is skipped"
        if self.target not in (None, options.target):
            return f"it is for --target {self.target}"
        if self.gpus and not (options.gpu and {options.gpu, architecture_of(options.gpu)} & set(self.gpus)):
            return f"it is for --gpu {' or '.join(self.gpus)}"
        return f"it needs --opset {self.opset}" if opset < self.opset else None

    def rewrite(self, build: Builder, captures: Captures) -> Sequence[ir.Value | None]:
        """What is to replace each root."""
        returned = self.function(build, **{name: captures.get(name) for name in self._wanted})
        if returned is None:
            build.decline("the rule returned None")
        return returned if isinstance(returned, Sequence) else [returned]

    @cached_property
    def _wanted(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]


def rule(
    *patterns: Root | AnyOf, opset: int = 0, target: str | None = None, gpu: str | Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule of a function that takes a `Builder` and, by name, those captures that it needs.

    It is tried on each of `patterns`, from `opset` on, and only for the given `target` and `gpu` if there are any.
    """
    gpus = (gpu,) if isinstance(gpu, str) else tuple(gpu)
    check_choice("target", target or TARGETS[0], TARGETS)
    for name in gpus:
        architecture_of(name)

    def define(function: Callable[..., Any]) -> Rule:
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        return Rule(function.__name__, summary, tuple(_roots(patterns)), function, opset, target, gpus)

    return define


def _roots(patterns: Sequence[object]) -> Iterator[Root]:
    for pattern in patterns:
        if isinstance(pattern, AnyOf):
            yield from _roots(pattern.options)
        elif isinstance(pattern, Op | Together | Siblings):
            yield pattern
        else:
            raise UsageError(f"a rule's pattern must start with an operator, as in op.Add(...), not with {pattern!r}")


def rules_in(*modules: ModuleType) -> list[Rule]:
    """In the order in which they are written, which is the order in which they are tried on a node."""
    return list(
        {id(each): each for module in modules for each in vars(module).values() if isinstance(each, Rule)}.values()
    )
