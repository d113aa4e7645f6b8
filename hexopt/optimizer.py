"""`hexopt.optimize`."""

import os
from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph import fused
from hexopt.graph.load import Source, load
from hexopt.graph.save import save
from hexopt.graph.shapes import opset_of
from hexopt.passes import pipelines
from hexopt.passes.placement import size_arithmetic


@dataclass(frozen=True)
class Result:
    model: ir.Model
    nodes_before: int  # through subgraphs, without Constant
    nodes_after: int
    fused: dict[str, int]  # fused nodes, by type
    unfused: dict[str, int]  # for the target `cuda`: the nodes that are left to another provider, by operator
    opset: int
    notes: tuple[str, ...]


def optimize(
    source: Source,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: str = Options.target,
    precision: str = Options.precision,
    opset: int | None = None,
) -> Result:
    """Optimize a model, given as a path, an `onnx.ModelProto` or an `onnx_ir.Model`, which is left as it is.

    The result is written to `destination`, if there is one: whole, or not at all.
    """
    options = Options(target, precision, opset)
    model = load(source)
    nodes_before = _count(model)
    notes: list[str] = []
    model = pipelines.run(model, options, [], notes).model
    if destination is not None:
        save(model, destination)
    free = size_arithmetic(model)
    ours = Counter(node.op_type for node in model.graph if node.domain == fused.DOMAIN)
    others = Counter(node.op_type for node in model.graph if node.domain != fused.DOMAIN and node not in free)
    unfused = dict(others) if target == "cuda" else {}
    return Result(model, nodes_before, _count(model), dict(ours), unfused, opset_of(model), tuple(notes))


def _count(model: ir.Model) -> int:
    return sum(node.op_type != "Constant" for node in model.graph.all_nodes())
