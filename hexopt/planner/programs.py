"""The domains and the programs that the provider would make of an optimized model for one run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.ep.placement.placing import Placement, chosen_placement, place
from hexopt.ep.programs.domains import domains_of
from hexopt.ep.programs.program import Program
from hexopt.graph import fused
from hexopt.graph.constants import constant_info
from hexopt.graph.edit import Editor
from hexopt.graph.load import load
from hexopt.kernels import Gpu
from hexopt.ops import TensorInfo
from hexopt.passes.simplify.constants import lift_constants
from hexopt.planner.regions import model_of
from hexopt.planner.sizes import Shapes, domain_inputs, shapes_from_feed
from hexopt.verifier.inputs import Feed


@dataclass(frozen=True)
class Stage:
    """A domain, and what it is given."""

    model: ir.Model
    partition: int
    inputs: Mapping[ir.Value, TensorInfo]

    @property
    def weights(self) -> dict[ir.Value, TensorInfo]:
        return {v: constant_info(v.const_value) for v in self.model.graph.initializers.values() if v.const_value}

    def program(self, gpu: Gpu) -> Program:
        return Program(self.model, self.weights, self.inputs, gpu)


def stages_of(
    model: ir.Model, gpu: Gpu, placement: str, shapes: Shapes, feed: Feed | None
) -> tuple[Placement, list[Stage]]:
    """The model's Constant nodes become initializers, as they do in ONNX Runtime."""
    fused.check(model)
    lift_constants(Editor(model))
    placed = place(model, gpu, placement)
    regions = [model_of(partition, model) for partition in placed.partitions]
    partitions = {domain: number for number, region in enumerate(regions) for domain in domains_of(region)}
    infos = domain_inputs(model, list(partitions), shapes, feed)
    return placed, [Stage(each.model, partitions[each], given) for each, given in zip(partitions, infos, strict=True)]


def programs_of(
    model: ir.Model, feed: Feed, placing: Gpu, scheduling: Callable[[ir.Model], Gpu], placement: str | None = None
) -> list[Program]:
    """In the order in which they run. `scheduling` gives the GPU that a domain's kernels are chosen for."""
    _, stages = stages_of(load(model), placing, chosen_placement(placement), shapes_from_feed(model, feed), feed)
    return [stage.program(scheduling(stage.model)) for stage in stages]
