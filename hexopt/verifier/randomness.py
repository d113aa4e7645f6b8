"""Two models that draw random numbers can be compared once each draw is pinned to one number."""

import pickle

import onnx
import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import RANDOM
from hexopt.graph.edit import nodes_in
from hexopt.graph.load import load
from hexopt.graph.wrapping import redefine, remove_unused_functions
from hexopt.verifier.agreement import all_nodes
from hexopt.verifier.inputs import Feed
from hexopt.verifier.runner import RunError, Runner

# Where in its distribution a draw is pinned. Off the middle, a wrong spread shows as well as a wrong mean.
_QUANTILE = 0.7
_NO_SPREAD = 1e-30  # ONNX Runtime aborts on a scale of 0
_REPEATS = 8


def is_random(model: ir.Model) -> bool:
    """A Dropout is random only if it can be put in training mode."""
    nodes = (node for node in all_nodes(model) if node.domain == "" and node.op_type in RANDOM)
    return any(node.op_type != "Dropout" or any(node.inputs[2:]) for node in nodes)


def pinned(model: ir.Model) -> ir.Model:
    """A copy in which uniform and normal draws have no spread. The other random operators stay as they are."""
    copy = load(model)
    own = [function for function in copy.functions.values() if function.domain != fused.DOMAIN]
    for node in [node for graph in (copy.graph, *own) for node in nodes_in(graph)]:
        if node.domain != fused.DOMAIN:
            _pin(node)
        elif not RANDOM.isdisjoint((body := fused.body_of(node)).operators):
            redefine(copy, node, _pinned_body(body))
    remove_unused_functions(copy)
    return copy


def varying_outputs(runner: Runner, feed: Feed) -> list[str]:
    """The outputs that change from run to run. None are known of a model that fails."""
    try:
        first, *others = (runner.run(feed.arrays) for _ in range(_REPEATS))
    except RunError:
        return []
    return [name for name in first if any(pickle.dumps(first[name]) != pickle.dumps(each[name]) for each in others)]


def _pinned_body(body: fused.Body) -> fused.Body:
    graph = ir.serde.deserialize_function(body.function)
    for node in graph:
        _pin(node)
    function: onnx.FunctionProto = ir.serde.serialize_function(graph)
    function.ClearField("value_info")
    function.overload = fused.digest(function)
    return fused.Body(function)


def _pin(node: ir.Node) -> None:
    attributes = node.attributes
    if node.domain != "" or any(attribute.is_ref() for attribute in attributes.values()):
        return
    if node.op_type.startswith("RandomNormal"):
        attributes.add(
            ir.AttrFloat32("mean", attributes.get_float("mean", 0) + _QUANTILE * attributes.get_float("scale", 1))
        )
        attributes.add(ir.AttrFloat32("scale", _NO_SPREAD))
    elif node.op_type.startswith("RandomUniform"):
        point = (1 - _QUANTILE) * attributes.get_float("low", 0) + _QUANTILE * attributes.get_float("high", 1)
        attributes.add(ir.AttrFloat32("low", point))
        attributes.add(ir.AttrFloat32("high", point))
