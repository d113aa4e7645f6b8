"""`hexopt.optimize`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import onnx_ir as ir

from hexopt.base.collecting import rare_garbage_collection
from hexopt.base.errors import UsageError, VerificationError
from hexopt.base.options import Options
from hexopt.base.progress import announce
from hexopt.dumping import Dumps
from hexopt.graph import fused
from hexopt.graph.edit import count_operators
from hexopt.graph.likeness import are_alike, is_only_regrouped
from hexopt.graph.load import Source, describe, load
from hexopt.graph.mapped import Origin
from hexopt.graph.save import check_destination, is_among, save_together
from hexopt.graph.shapes import opset_of
from hexopt.passes.forecast import gain_from_a_higher_opset
from hexopt.passes.placement import is_device_control_flow, obstacles
from hexopt.passes.precision import is_better_left
from hexopt.request import Keywords, Request, one_or_more

if TYPE_CHECKING:  # the verifier and the planner are slow to import, so that waits until they are needed
    from hexopt.verifier import Verification
    from hexopt.verifier.inputs import Feed, Inputs


@dataclass(frozen=True)
class Result:
    model: ir.Model
    nodes_before: int  # through subgraphs, without Constant
    nodes_after: int
    operators_before: dict[str, int]  # the same nodes, by operator
    operators_after: dict[str, int]
    bytes_before: int | None  # of the source's files, if it is a path
    bytes_after: int | None  # of the files written, if there is a destination
    fused: dict[str, int]  # fused nodes, by type
    unfused: dict[str, int]  # for the target `cuda`: the nodes that are left to another provider, by operator
    fired: dict[str, int]  # how many changes each pass and rule has made
    kept_wide: dict[str, float]  # the tensors that are out of range for the precision, with their largest magnitudes
    opset: int
    verification: Verification | None
    dumps: tuple[str, ...]  # the files written for `dump_after`
    notes: tuple[str, ...]
    explanation: tuple[str, ...]


@rare_garbage_collection()
def optimize(
    source: Source,
    destination: str | os.PathLike[str] | None = None,
    *,
    inputs: Inputs | Iterable[Inputs] = (),
    verify: bool = False,
    device: str = "cpu",
    dump_after: str | Iterable[str] = (),
    report: str | os.PathLike[str] | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """Optimize a model, given as a path, an `onnx.ModelProto` or an `onnx_ir.Model`, which is left as it is.

    The keywords are the options of `hexopt optimize`. The result is written to `destination`, if there is one: whole,
    or not at all. With `verify`, a result that differs from the source on `device` raises instead.
    """
    request = Request.of(**keywords)
    dumps = Dumps(dump_after := one_or_more(dump_after), request.rules)
    if dump_after and destination is None:
        raise UsageError("dumps are written beside the destination; give one")
    if device != "cpu" and not verify:
        raise UsageError("--device says where --verify runs the result; add that, or leave it out")

    model_file, page_file = (None if each is None else Path(each) for each in (destination, report))
    for file in filter(None, (model_file, page_file)):
        check_destination(file)

    announce("reading the model")
    model, notes = load(source), list[str]()
    feeds = _feeds(inputs, model)
    if page_file and is_among(page_file, *Origin.of(model).files, *filter(None, [model_file])):
        raise UsageError(f"the report would replace the model's file {page_file}; give it another name")
    before = count_operators(model)
    is_file = isinstance(source, str | os.PathLike)
    bytes_before = sum(file.stat().st_size for file in Origin.of(model).files) if is_file else None

    was_fused = fused.DOMAIN in model.opset_imports
    context = request.changed(samples=tuple(feed.arrays for feed in feeds)).run(model, notes, dumps)
    model, options = context.model, context.options
    original = load(source) if was_fused and not request.rules else None
    if original is not None and _should_stand(original, model, options):
        model = original
        context.fired.clear()
    if options.target == "onnx" and options.opset is None:
        notes += gain_from_a_higher_opset(model, options)
    verification = _verified(source, model, options, device, feeds) if verify else None

    outputs: dict[Path, ir.Model | bytes] = {}
    if page_file:
        outputs[page_file] = _page(model, Path(describe(destination or source)).name, feeds, options.gpu)
    dumped = dumps.beside(model_file, notes) if model_file else {}
    outputs |= dumped | ({model_file: model} if model_file else {})
    announce("writing the model")
    sizes = save_together(outputs)
    after = count_operators(model)
    return Result(
        model,
        nodes_before=before.total(),
        nodes_after=after.total(),
        operators_before=dict(before.most_common()),
        operators_after=dict(after.most_common()),
        bytes_before=bytes_before,
        bytes_after=sizes[model_file] if model_file else None,
        fused=dict(Counter(node.op_type for node in model.graph if node.domain == fused.DOMAIN)),
        unfused=_left_behind(model) if options.target == "cuda" else {},
        fired=dict(context.fired),
        kept_wide=context.kept_wide,
        opset=opset_of(model),
        verification=verification,
        dumps=tuple(map(os.fspath, dumped)),
        notes=tuple(notes),
        explanation=request.explanation(context),
    )


def _should_stand(original: ir.Model, again: ir.Model, options: Options) -> bool:
    """Whether optimizing a fused model `again` has gained nothing."""
    asks_for_other_groups = options.gpu or options.skip or options.keep_fp32
    return (
        are_alike(again, original)
        or (not asks_for_other_groups and is_only_regrouped(again, original))
        or is_better_left(original, again, options)
    )


def _feeds(inputs: Inputs | Iterable[Inputs], model: ir.Model) -> list[Feed]:
    if inputs in ((), []):
        return []
    from hexopt.verifier.inputs import given_feeds

    return given_feeds(inputs, model)


def _verified(source: Source, model: ir.Model, options: Options, device: str, feeds: list[Feed]) -> Verification:
    from hexopt.verifier.verification import Comparison

    comparison = Comparison(source, model, device, options)
    comparison.run(feeds)
    if not (found := comparison.summary()):
        cure = "`hexopt bisect` with the same options finds the cause"
        raise VerificationError(f"{describe(source)}: the result differs ({found.differences[0]}); {cure}", found)
    return found


def _page(model: ir.Model, title: str, feeds: list[Feed], gpu: str | None) -> bytes:
    from hexopt.reporting import page_of

    announce("making the report")
    return page_of(model, title, feeds, gpu).encode()


def _left_behind(model: ir.Model) -> dict[str, int]:
    opset = opset_of(model)
    return dict(Counter(node.op_type for node in obstacles(model) if not is_device_control_flow(node, opset)))
