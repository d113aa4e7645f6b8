"""What no real model comes near, and what would exhaust time, memory or the stack. docs/limits.md states them."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator

import onnx

from hexopt.base.errors import ModelError
from hexopt.graph.skeleton import graphs_in

HIGHEST_RANK = 64  # NumPy's
DEEPEST_SUBGRAPH = 30  # about what protobuf can read
DEEPEST_CALL = 100
MOST_INLINED_NODES = 1_000_000

TOO_DEEP = f"its subgraphs are nested more than {DEEPEST_SUBGRAPH} deep, which is hexopt's limit; flatten them"

Name = tuple[str, str, str]


def check_rank(name: str | None, rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise ModelError(f"tensor {name!r} has {rank} axes, and hexopt's limit is {HIGHEST_RANK}; merge some")


def check_nesting(model: onnx.ModelProto) -> None:
    """Of subgraphs and of functions, as they would be once the functions are inlined."""
    bodies: dict[Name | None, Iterable[onnx.NodeProto]] = {None: model.graph.node}
    bodies |= {(function.domain, function.name, function.overload): function.node for function in model.functions}
    nodes = {name: Counter(_nodes(body, 0)) for name, body in bodies.items()}
    callees = {name: {callee for callee, _ in found if callee in bodies} for name, found in nodes.items()}
    sizes: dict[Name | None, int] = {}
    calls: dict[Name | None, int] = {}
    depths: dict[Name | None, int] = {}
    try:
        for name in graphlib.TopologicalSorter(callees).static_order():
            sizes[name] = sum(count * sizes.get(callee, 1) for (callee, _), count in nodes[name].items())
            calls[name] = max((calls[callee] + 1 for callee in callees[name]), default=0)
            depths[name] = max((depth + depths.get(callee, 0) for callee, depth in nodes[name]), default=0)
    except graphlib.CycleError as error:
        raise ModelError(f"its function {error.args[1][0][1]!r} calls itself; export the model again") from None
    if depths[None] > DEEPEST_SUBGRAPH:
        raise ModelError(TOO_DEEP)
    if calls[None] > DEEPEST_CALL:
        raise ModelError(
            f"its functions call each other {calls[None]} deep, and hexopt's limit is {DEEPEST_CALL}; inline some"
        )
    if calls[None] and sizes[None] > MOST_INLINED_NODES:
        raise ModelError(f"its functions expand to more than {MOST_INLINED_NODES:,} nodes, hexopt's limit; use a Loop")


def _nodes(body: Iterable[onnx.NodeProto], depth: int) -> Iterator[tuple[Name, int]]:
    """Each node's operator, and how many subgraphs enclose it."""
    if depth > DEEPEST_SUBGRAPH:
        raise ModelError(TOO_DEEP)
    for node in body:
        yield (node.domain, node.op_type, node.overload), depth
        for graph in graphs_in(node):
            yield from _nodes(graph.node, depth + 1)
