"""Models with fused nodes, written by hand, so that a test decides what is inside each."""

import onnx
import onnx_ir as ir

from hexopt.graph.fused import DOMAIN, VERSION, Body
from tests.ep.toy import parse


def with_fused_nodes(text, bodies, **constants):
    """A graph in ONNX text. Its node `ai.hexopt.FusedMap:name(...)` gets the definition `bodies[name]`."""
    model = parse(text, **constants)
    model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, VERSION))
    functions = {}

    def define(graph):
        for node in graph.node:
            for attribute in node.attribute:
                define(attribute.g)
            if node.domain == DOMAIN:
                body = Body.define(node.op_type, ir.serde.deserialize_model(parse(bodies[node.overload])).graph)
                node.overload = body.function.overload
                node.attribute.append(onnx.helper.make_attribute("body", body.encode()))
                node.attribute.append(onnx.helper.make_attribute("precision", "fp32"))
                functions[node.overload] = body.function

    define(model.graph)
    model.functions.extend(functions.values())
    return model
