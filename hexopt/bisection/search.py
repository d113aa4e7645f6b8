"""The search: through the optimizer's changes if the result is wrong on the CPU, and else through the kernels."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Unpack

import onnx_ir as ir

from hexopt.base.collecting import rare_garbage_collection
from hexopt.base.errors import HexoptError
from hexopt.base.options import Options
from hexopt.base.progress import announce
from hexopt.bisection.excerpts import Example, Excerpts
from hexopt.bisection.history import History
from hexopt.ep.placement.optimizing import is_plain
from hexopt.graph import fused
from hexopt.graph.edit import is_standard, label, nodes_in
from hexopt.graph.load import Source, load
from hexopt.passes.placement import size_arithmetic
from hexopt.request import Keywords, Request
from hexopt.verifier.inputs import Feed, Inputs, given_feeds
from hexopt.verifier.runner import RunError
from hexopt.verifier.verification import Comparison, check_device

_LOCAL = 16  # a change to more nodes than this is the work of a pass, and says nothing of where it went wrong


@dataclass(frozen=True)
class Culprit:
    step: str | None  # the pass or rule; None for a kernel
    application: int | None  # which of the step's changes it was, from 1
    nodes: tuple[str, ...]  # that it changed, or whose kernels are wrong
    operators: tuple[str, ...]
    difference: str
    example: Example


@rare_garbage_collection()
def bisect(
    source: Source, *, device: str = "cpu", inputs: Inputs | Iterable[Inputs] = (), **keywords: Unpack[Keywords]
) -> Culprit | None:
    """None if the optimized model agrees with `source` on `device`. One that is optimized already is taken as it is."""
    check_device(device)
    request, original = Request.of(**keywords), load(source)
    feeds = given_feeds(inputs, original)
    request = request.changed(samples=tuple(feed.arrays for feed in feeds))
    itself = Comparison(source, original, "cpu")
    itself.run(feeds)  # raises if the original cannot run, so that any later failure is hexopt's
    result = original
    if device == "cpu" or is_plain(original):
        history = History(original, request)
        result = history.result
        if failure := _failure(original, result, "cpu", feeds, request.options):
            return _wrong_change(original, history, request, failure.feed or itself.runs[0])
    if device != "cpu":
        comparison = Comparison(original, result, device, request.options)
        if not comparison.run(feeds):
            return _wrong_kernel(Example(result, comparison.failed or comparison.runs[0]), device, comparison)
    return None


@dataclass(frozen=True)
class _Failure:
    difference: str
    feed: Feed | None = None
    comparison: Comparison | None = None


def _failure(
    a: ir.Model, b: ir.Model, device: str, feeds: Sequence[Feed], made_with: Options | None = None
) -> _Failure | None:
    try:
        comparison = Comparison(a, b, device, made_with)
        return None if comparison.run(feeds) else _Failure(comparison.differences[0], comparison.failed, comparison)
    except HexoptError as error:
        return _Failure(str(error))


def _wrong_change(original: ir.Model, history: History, request: Request, feed: Feed) -> Culprit:
    def failure_after(changes: int) -> _Failure | None:
        announce(f"checking the first {changes} of {len(history.steps)} changes")
        return _failure(original, history.after(changes), "cpu", [feed], request.options)

    changes = bisect_left(range(len(history.steps)), True, lo=1, key=lambda count: bool(failure_after(count)))
    step, before, after = history.steps[changes - 1], history.after(changes - 1), history.after(changes)
    seeds = _changed_nodes(before, after, feed)

    announce("cutting out a small model")
    example, failure = Example(original, feed), None
    for excerpt in _excerpts_around(seeds, Example(before, feed)):
        if failure := _failure_of(step, excerpt, request):
            example = excerpt
            break
    failure = failure or failure_after(len(history.steps))
    names, operators = tuple(map(label, seeds)), tuple(node.op_type for node in seeds)
    application = history.steps[:changes].count(step)
    return Culprit(step, application, names, operators, failure.difference if failure else "", example)


def _changed_nodes(before: ir.Model, after: ir.Model, feed: Feed) -> list[ir.Node]:
    """Those of the main graph of `before`; of very many, only the first whose result is wrong."""

    def key(node: ir.Node) -> Hashable:
        return tuple(
            (each.name, each.op_identifier(), *(value and value.name for value in (*each.inputs, *each.outputs)))
            for each in nodes_in([node])
        )

    kept = set(map(key, after.graph))
    changed = [node for node in before.graph if key(node) not in kept and not is_standard(node, "Constant")]
    if 0 < len(changed) <= _LOCAL:
        return changed
    failure = _failure(before, after, "cpu", [feed])
    first = failure.comparison.divergence() if failure and failure.comparison else None
    wrong = [node for node in before.graph if first and any(value.name == first.tensor for value in node.outputs)]
    return wrong or changed[:1]


def _excerpts_around(seeds: Sequence[ir.Node], whole: Example) -> Iterable[Example]:
    try:
        yield from Excerpts(whole).around(seeds) if seeds else ()
    except (HexoptError, RunError):  # the tensors could not be recorded
        return


def _failure_of(step: str, excerpt: Example, request: Request) -> _Failure | None:
    """What goes wrong when the excerpt is optimized, if `step` has a part in that."""
    feeds = [excerpt.feed]
    samples = (excerpt.feed.arrays,) if request.options.samples else ()
    try:
        history = History(excerpt.model, request.changed(dim={}, input_shape={}, samples=samples))
    except HexoptError:
        return None
    is_telling = step in history.steps and not _failure(excerpt.model, excerpt.model, "cpu", feeds)
    return _failure(excerpt.model, history.result, "cpu", feeds, request.options) if is_telling else None


def _wrong_kernel(whole: Example, device: str, comparison: Comparison) -> Culprit:
    """Each node runs by itself on the reference's tensors, so that none is blamed for the errors of another."""
    excerpts, free = Excerpts(whole), size_arithmetic(whole.model)
    nodes = [node for node in whole.model.graph if node not in free and not is_standard(node, "Constant")]
    for number, node in enumerate(nodes, 1):
        announce(f"checking node {number} of {len(nodes)}")
        if (alone := excerpts.of([node])) and (failure := _failure(alone.model, alone.model, device, [alone.feed])):
            return _kernel_culprit([node], failure.difference, alone)

    # Then the fault lies between kernels, as in memory that they share, or in small errors that add up.
    first = comparison.divergence()
    seeds = [node for node in nodes if first and any(value.name == first.tensor for value in node.outputs)]
    for excerpt in _excerpts_around(seeds, whole):
        if failure := _failure(excerpt.model, excerpt.model, device, [excerpt.feed]):
            return _kernel_culprit(list(excerpt.model.graph), failure.difference, excerpt)
    return _kernel_culprit([], comparison.differences[0], whole)


def _kernel_culprit(nodes: Sequence[ir.Node], difference: str, example: Example) -> Culprit:
    operators = tuple(operator for node in nodes for operator in fused.operators_of(node))
    return Culprit(None, None, tuple(map(label, nodes)), operators, difference, example)
