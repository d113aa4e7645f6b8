"""`hexopt.plan`."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from hexopt.base.collecting import rare_garbage_collection
from hexopt.base.errors import ModelError, UsageError
from hexopt.base.options import Options
from hexopt.ep.placement.optimizing import is_plain, precision_of
from hexopt.ep.placement.placing import chosen_placement
from hexopt.ep.programs.calls import Call
from hexopt.ep.programs.trace import Trace
from hexopt.expr.facts import Guards
from hexopt.expr.size import evaluate
from hexopt.graph import fused
from hexopt.graph.edit import label, nodes_in, subgraphs
from hexopt.graph.load import Source, describe, load
from hexopt.kernels import Gpu
from hexopt.kernels.cost import Cost, Number, cost_of
from hexopt.kernels.gpu import gpu_named, model_named
from hexopt.passes.fusion import refusals
from hexopt.planner.listing import listing_of
from hexopt.planner.programs import Stage, stages_of
from hexopt.planner.quantization import FloatProducts, SlowWeights
from hexopt.planner.regions import transfers_between
from hexopt.planner.report import Launch, Listing, Report, Totals
from hexopt.planner.sizes import shapes_of_a_run
from hexopt.planner.unfused import Unfused
from hexopt.request import Keywords, Request
from hexopt.verifier.inputs import Inputs, given_feeds


@rare_garbage_collection()
def plan(
    source: Source,
    *,
    inputs: Inputs | Iterable[Inputs] = (),
    dim: Mapping[str, int] | None = None,
    input_shape: Mapping[str, Sequence[int]] | None = None,
    gpu: str | None = None,
    precision: str | None = None,
    weights: str | None = None,
    keep_fp32: str | Iterable[str] = (),
    opset: int | None = None,
    rules: object = (),
    skip: str | Iterable[str] = (),
    placement: str | None = None,
    why: bool = False,
    program: bool = False,
) -> Report:
    """The launches of one run, whose sizes come from `inputs`, or else from `dim` and `input_shape`.

    A model with no fused node is first optimized in memory, with the other options, and keeps its dynamic dimensions.
    """
    options = Options(dim=dim or {}, input_shape=input_shape or {}, gpu=gpu)
    placement = chosen_placement(placement)
    model, notes = load(source), list[str]()
    feed = next(iter(given_feeds(inputs, model)), None)
    shapes = shapes_of_a_run(model, feed, options, notes)
    assumptions = list(notes)
    asked = Keywords(precision=precision, weights=weights, keep_fp32=keep_fp32, opset=opset, rules=rules, skip=skip)
    if is_plain(model):
        request = Request.of(**asked).changed(gpu=gpu, samples=() if feed is None else (feed.arrays,))
        model = request.run(model, notes).model
    elif flags := [f"--{name.replace('_', '-')}" for name, value in asked.items() if value]:
        raise UsageError(f"{describe(source)} is optimized already; plan the original to see {', '.join(flags)}")
    try:
        placed, stages = stages_of(model, gpu_named(gpu), placement, shapes, feed)
        tally = _Tally(gpu_named(gpu))
        for stage in stages:
            tally.add(stage)
    except ModelError as error:
        raise ModelError("; ".join([f"{describe(source)}: {error}", *assumptions])) from error

    host_nodes, made_with = placed.left, Options(precision=precision_of(model) or Options.precision, gpu=gpu)
    if any(node.domain == fused.DOMAIN for node in nodes_in(filter(subgraphs, model.graph))):
        notes.append("the fused nodes inside control flow are not counted")
    return Report(
        **vars(_totals(tally.cost)),
        unfused=_totals(tally.unfused.cost),
        kernels=tuple(tally.launches),
        partitions=len(placed.partitions),
        pool_bytes=max((each.pool_bytes for each in tally.listings), default=0),
        peak_live_bytes=max((each.peak_live_bytes for each in tally.listings), default=0),
        transfers=transfers_between(placed.partitions, host_nodes),
        host_nodes=tuple(label(node) for node in host_nodes),
        host_reasons=tuple(host_nodes.values()),
        programs=tuple(tally.listings) if program else None,
        refusals=tuple(refusals(model, made_with)) if why else None,
        gpu=model_named(gpu),
        input_shapes=shapes,
        notes=(*notes, *tally.float_products.notes(), *tally.slow_weights.notes()),
    )


class _Tally:
    def __init__(self, gpu: Gpu) -> None:
        self.cost, self.unfused, self.float_products = Cost(), Unfused(gpu), FloatProducts()
        self.slow_weights = SlowWeights()
        self.launches: list[Launch] = []
        self.listings: list[Listing] = []
        self._gpu = gpu

    def add(self, stage: Stage) -> None:
        domain, inputs, weights, program = stage.model, stage.inputs, stage.weights, stage.program(self._gpu)
        number: Number = functools.cache(lambda size: evaluate(size, program.symbols))
        price = functools.cache(lambda grid: cost_of([grid], self._gpu, number))
        for call in program.calls:
            self._add_launch(call, price(call.grid), number, stage.partition)
            self.slow_weights.add(call, weights)

        self.listings.append(listing_of(program.variant(), domain.graph, inputs))
        trace = Trace(domain, weights | dict(inputs), Guards({}))
        self.float_products.add(trace)
        for node in domain.graph:
            if node.domain == fused.DOMAIN:
                self.unfused.add(node, trace.infos)

    def _add_launch(self, call: Call, cost: Cost, number: Number, partition: int) -> None:
        node, kernel = call.node, call.kernel
        what = label(node), partition, call.grid.name, call.operators
        geometry = number(kernel.blocks), kernel.threads, kernel.shared_bytes
        self.launches.append(Launch(*what, *geometry, cost.dram_bytes, cost.flops, cost.seconds, kernel.source))
        self.cost += cost


def _totals(cost: Cost) -> Totals:
    return Totals(cost.launches, cost.dram_bytes, cost.flops, cost.seconds)
