"""What a caller asks of the optimizer: the options that every entry point takes as keywords, checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import Options, check_choice
from hexopt.passes import pipelines
from hexopt.rewrite.context import Context
from hexopt.rewrite.explaining import explanation
from hexopt.rewrite.observer import Observer
from hexopt.rewrite.rule import Rule
from hexopt.rewrite.rule_files import load_rules


class Keywords(TypedDict, total=False):
    """The command line's options. None stands for an option's default."""

    target: str | None
    precision: str | None
    weights: str | None
    keep_fp32: str | Iterable[str] | None
    opset: int | None
    dim: Mapping[str, int] | None
    input_shape: Mapping[str, Sequence[int]] | None
    rules: object
    skip: str | Iterable[str] | None
    explain: str | None
    gpu: str | None


def one_or_more(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class Request:
    options: Options
    rules: Sequence[Rule] = ()  # the user's

    @classmethod
    def of(cls, **keywords: Unpack[Keywords]) -> "Request":
        for name in keywords:
            check_choice("option", name, Keywords.__annotations__)
        given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
        rules = given.pop("rules", ())
        given |= {"skip": frozenset(one_or_more(given.get("skip", ())))}
        given |= {"keep_fp32": one_or_more(given.get("keep_fp32", ()))}
        return cls(Options(**given), load_rules(rules if isinstance(rules, list | tuple) else [rules]))

    def __post_init__(self) -> None:
        steps, explain = pipelines.steps_by_name(self.rules), self.options.explain
        for name in sorted(self.options.skip):
            check_choice("pass or rule", name, steps)
        if explain in steps and not isinstance(steps[explain], Rule):
            raise UsageError(f"{explain} is a pass, and only rules can be explained; --json tells how often it fired")
        if explain is not None:
            check_choice("rule", explain, [name for name, step in steps.items() if isinstance(step, Rule)])

    def changed(self, **options: Any) -> "Request":
        return replace(self, options=replace(self.options, **options))

    def run(self, model: ir.Model, notes: list[str], observer: Observer | None = None) -> Context:
        """`model` is used up. What the user should know goes into `notes`."""
        return pipelines.run(model, self.options, self.rules, notes, observer)

    def explanation(self, context: Context) -> tuple[str, ...]:
        step = pipelines.steps_by_name(self.rules).get(self.options.explain or "")
        return tuple(explanation(step, context)) if isinstance(step, Rule) else ()
