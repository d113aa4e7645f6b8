"""Gathers what the page shows. `page.html` lays it out, and escapes every name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jinja2
import onnx_ir as ir

from hexopt.base import wording
from hexopt.base.errors import UsageError
from hexopt.ep.placement.optimizing import is_plain
from hexopt.graph import fused
from hexopt.graph.edit import is_standard, label
from hexopt.graph.load import load
from hexopt.passes.placement import size_arithmetic
from hexopt.planner import Report, plan
from hexopt.planner.report import Launch
from hexopt.reporting import lanes
from hexopt.request import Request
from hexopt.verifier.drawing import drawn_runs
from hexopt.verifier.inputs import Feed

_ANCHORS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_FEW = 8


@dataclass(frozen=True)
class _Row:
    name: str
    kind: str  # a type of fused node, "host" or "free"
    operators: str
    launches: list[int]
    seconds: float
    remark: str


def page_of(model: ir.Model, title: str, feeds: Sequence[Feed], gpu: str | None) -> str:
    """The page is of the first of `feeds`, or else of usual sizes. A plain model is shown as the provider fuses it."""
    if is_plain(model):
        model = Request.of(gpu=gpu).run(load(model), []).model
    report = _plan(model, feeds, gpu)
    free = size_arithmetic(model)
    nodes = [node for node in model.graph if node not in free and not is_standard(node, "Constant")]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": wording.in_bytes,
        "flops": wording.in_flops,
        "seconds": wording.in_seconds,
        "operators": _operators,
        "shapes": wording.shapes_in_words,
    }
    refusals = defaultdict(list)
    for refusal in report.refusals or ():
        refusals[refusal.reason].append(refusal)
    return environment.get_template("page.html").render(
        title=title,
        report=report,
        rows=_rows(nodes, report),
        row_height=lanes.ROW,
        drawing=lanes.draw(nodes),
        size_nodes=len(free),
        alike=_alike(report.kernels),
        refusals=sorted(refusals.items(), key=lambda item: -len(item[1])),
        sources={source: number for number, source in enumerate(dict.fromkeys(k.source for k in report.kernels))},
    )


def _plan(model: ir.Model, feeds: Sequence[Feed], gpu: str | None) -> Report:
    def on(given: Sequence[Feed]) -> Report:
        return plan(model, inputs=[feed.arrays for feed in given], gpu=gpu, why=True, program=True)

    try:
        return on(feeds)
    except UsageError:  # some size depends on data
        if feeds:
            raise
        return on(next(drawn_runs(model, {})[0]))


def _rows(nodes: Iterable[ir.Node], report: Report) -> list[_Row]:
    launches = defaultdict(list)
    for number, kernel in enumerate(report.kernels):
        launches[kernel.node].append(number)
    on_host = dict(zip(report.host_nodes, report.host_reasons, strict=True))
    rows = []
    for node in nodes:
        name, is_fused = label(node), node.domain == fused.DOMAIN
        kind = "host" if name in on_host else "free" if not launches[name] else node.op_type if is_fused else "FusedMap"
        operators = _operators(fused.operators_of(node))
        seconds = sum(report.kernels[number].modelled_seconds for number in launches[name])
        rows.append(_Row(name, kind, operators, launches[name], seconds, on_host.get(name, "")))
    return rows


def _operators(names: Sequence[str]) -> str:
    """A long list is cut off on the page, so what does the work comes first."""
    return wording.operators_in_words(sorted(names, key=lambda name: len(names) > _FEW and name not in _ANCHORS))


def _alike(kernels: Sequence[Launch]) -> list[tuple[Launch, int, float]]:
    """For each distinct kernel, the dearest first: one of its launches, their number and their time."""
    seconds = defaultdict[str, float](float)
    for kernel in kernels:
        seconds[kernel.source] += kernel.modelled_seconds
    counts, firsts = Counter(kernel.source for kernel in kernels), {each.source: each for each in reversed(kernels)}
    return sorted(((firsts[source], counts[source], seconds[source]) for source in seconds), key=lambda each: -each[2])
