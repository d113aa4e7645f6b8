"""The fused nodes of a model that have candidates, each cut out with the operands that it has in one run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from hexopt.bisection.excerpts import Example, Excerpts
from hexopt.ep.programs.program import Program
from hexopt.expr.size import Size, evaluate
from hexopt.graph import fused
from hexopt.graph.constants import RANDOM
from hexopt.graph.edit import label
from hexopt.kernels.candidates import candidates
from hexopt.kernels.gpu import Winner


@dataclass
class Site:
    """One node stands for all that have its function and its class of sizes."""

    node: str
    operators: tuple[str, ...]
    key: Winner  # with no schedules
    offered: list[str]
    shapes: list[tuple[Size, ...]]  # of the operands, as the program has them
    result: str  # names the node in the model
    nodes: set[ir.Node] = field(default_factory=set)
    is_first: bool = True  # whether each of them opens a program, so that no earlier launch can clear its tickets


def sites_in(programs: Sequence[Program]) -> list[Site]:
    """The programs must have been made with no preference."""
    sites: dict[Winner, Site] = {}
    for program in programs:
        asked = set()
        for call in program.calls:
            node = call.node
            if node.domain != fused.DOMAIN or not RANDOM.isdisjoint(call.operators):
                continue
            shapes = [program.infos[value].shape for value in node.inputs if value is not None]
            key = _key_of(node, shapes, program)
            site = sites.setdefault(key, Site(label(node), call.operators, key, [], shapes, node.outputs[0].name or ""))
            site.nodes.add(node)
            site.is_first &= program.target_of(node).is_first
            if call.grid not in asked:
                asked.add(call.grid)
                names = (name for part in call.grid.parts for name in candidates(part, program.target_of(node)))
                site.offered = list(dict.fromkeys([*site.offered, *names]))
    return [site for site in sites.values() if site.offered]


def _key_of(node: ir.Node, shapes: Sequence[Sequence[Size]], program: Program) -> Winner:
    classes = [[_class_of(size, program) for size in shape] for shape in shapes]
    least, most = (tuple(tuple(limits[side] for limits in shape) for shape in classes) for side in (0, 1))
    return Winner(fused.body_of(node).function.overload, fused.precision_of(node), least, most, ())


def _class_of(size: Size, program: Program) -> tuple[int, int]:
    """A fixed size is a class of its own. A dynamic one goes with all between the same two powers of two."""
    if isinstance(size, int):
        return size, size
    number = evaluate(size, program.symbols)
    most = number and 1 << (number - 1).bit_length()
    return min(most // 2 + 1, number), most


def examples_of(sites: Sequence[Site], whole: Example) -> Iterator[Example | None]:
    """A site has none if its node is not one of the main graph's, over tensors."""
    producers = {value.name: node for node in whole.model.graph for value in node.outputs}
    nodes = [producers.get(site.result) for site in sites]
    excerpts = Excerpts(whole, {value.name or "" for node in nodes if node for value in node.inputs if value})
    for site, node in zip(sites, nodes, strict=True):
        example = excerpts.of([node]) if node else None
        if node and example:
            _declare(example.model, dict(zip((v.name for v in node.inputs if v), site.shapes, strict=True)))
        yield example


def _declare(model: ir.Model, shapes: dict[str | None, tuple[Size, ...]]) -> None:
    """So that the same sizes are fixed, and the same ones equal, as in the whole model's kernels."""
    names: dict[Size, str] = {}
    for value in model.graph.inputs:
        sizes = shapes[value.name]
        value.shape = ir.Shape([s if isinstance(s, int) else names.setdefault(s, f"size{len(names)}") for s in sizes])
    for value in model.graph.outputs:
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
