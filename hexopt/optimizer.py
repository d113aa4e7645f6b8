"""`hexopt.optimize`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from hexopt.base.collecting import rare_garbage_collection
from hexopt.base.errors import UsageError
from hexopt.base.options import Options, check_choice
from hexopt.graph import fused
from hexopt.graph.edit import count_nodes
from hexopt.graph.load import Source, load
from hexopt.graph.mapped import Origin
from hexopt.graph.save import save
from hexopt.graph.shapes import opset_of
from hexopt.passes import pipelines
from hexopt.passes.forecast import gain_from_a_higher_opset
from hexopt.passes.placement import size_arithmetic
from hexopt.rewrite.explaining import explanation
from hexopt.rewrite.rule import Rule
from hexopt.rewrite.rule_files import load_rules

if TYPE_CHECKING:
    from hexopt.verifier.inputs import Inputs


@dataclass(frozen=True)
class Result:
    model: ir.Model
    nodes_before: int  # through subgraphs, without Constant
    nodes_after: int
    bytes_before: int | None  # of the source's files, if it is a path
    bytes_after: int | None  # of the files written, if there is a destination
    fused: dict[str, int]  # fused nodes, by type
    unfused: dict[str, int]  # for the target `cuda`: the nodes that are left to another provider, by operator
    fired: dict[str, int]  # how many changes each pass and rule has made
    kept_wide: dict[str, float]  # the tensors that are out of range for the precision, with their largest magnitudes
    opset: int
    notes: tuple[str, ...]
    explanation: tuple[str, ...]


@rare_garbage_collection()
def optimize(
    source: Source,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: str = Options.target,
    precision: str = Options.precision,
    opset: int | None = None,
    dim: Mapping[str, int] | None = None,
    input_shape: Mapping[str, Sequence[int]] | None = None,
    rules: object = (),
    skip: str | Iterable[str] = (),
    explain: str | None = None,
    gpu: str | None = None,
    weights: str | None = None,
    keep_fp32: str | Iterable[str] = (),
    inputs: "Inputs | Iterable[Inputs]" = (),
) -> Result:
    """Optimize a model, given as a path, an `onnx.ModelProto` or an `onnx_ir.Model`, which is left as it is.

    The result is written to `destination`, if there is one: whole, or not at all.
    """
    skipped = frozenset([skip] if isinstance(skip, str) else skip)
    options = Options(
        target=target,
        precision=precision,
        opset=opset,
        dim=dim or {},
        input_shape=input_shape or {},
        skip=skipped,
        explain=explain,
        gpu=gpu,
        weights=weights,
        keep_fp32=(keep_fp32,) if isinstance(keep_fp32, str) else tuple(keep_fp32),
    )
    user_rules = load_rules(rules if isinstance(rules, list | tuple) else [rules])
    steps = pipelines.steps_by_name(user_rules)
    all_rules = {name: step for name, step in steps.items() if isinstance(step, Rule)}
    for name in sorted(skipped):
        check_choice("pass or rule", name, steps)
    if explain in steps.keys() - all_rules.keys():
        raise UsageError(f"{explain} is a pass, and only rules can be explained; --json tells how often it fired")
    if explain is not None:
        check_choice("rule", explain, all_rules)

    model = load(source)
    options = replace(options, samples=_samples(inputs, model))
    nodes_before, notes = count_nodes(model), list[str]()
    is_file = isinstance(source, str | os.PathLike)
    bytes_before = sum(file.stat().st_size for file in Origin.of(model).files) if is_file else None
    context = pipelines.run(model, options, user_rules, notes)
    model = context.model
    if target == "onnx" and opset is None:
        notes += gain_from_a_higher_opset(model, options)
    bytes_after = None if destination is None else save(model, destination)
    return Result(
        model,
        nodes_before,
        nodes_after=count_nodes(model),
        bytes_before=bytes_before,
        bytes_after=bytes_after,
        fused=dict(Counter(node.op_type for node in model.graph if node.domain == fused.DOMAIN)),
        unfused=_left_behind(model) if target == "cuda" else {},
        fired=dict(context.fired),
        kept_wide=context.kept_wide,
        opset=opset_of(model),
        notes=tuple(notes),
        explanation=() if explain is None else tuple(explanation(all_rules[explain], context)),
    )


def _samples(inputs: "Inputs | Iterable[Inputs]", model: ir.Model) -> tuple[Mapping[str, Any], ...]:
    if not (given := [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)):
        return ()
    from hexopt.verifier.inputs import given_feed  # its package is slow to import

    return tuple(given_feed(each, model).arrays for each in given)


def _left_behind(model: ir.Model) -> dict[str, int]:
    free = size_arithmetic(model)
    return dict(Counter(node.op_type for node in model.graph if node.domain != fused.DOMAIN and node not in free))
