"""A whole graph as one fused node, so that a test of a schedule does not depend on what the fusion pass chooses."""

import onnx
import onnx_ir as ir

from hexopt.graph.fused import DOMAIN, VERSION, Body


def as_one_node(model, precision="fp32"):
    """Nothing is simplified. Short initializers go into the function, and the others become operands."""
    inner = onnx.ModelProto.FromString(model.SerializeToString())
    graph, helper = inner.graph, onnx.helper
    weights = [tensor for tensor in model.graph.initializer if onnx.numpy_helper.to_array(tensor).size > 8]
    for tensor in model.graph.initializer:
        if tensor in weights:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        else:
            graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del graph.initializer[:]
    graph.input.insert(0, helper.make_tensor_value_info("sizes", onnx.TensorProto.INT64, [0]))
    del inner.opset_import[1:]
    body = Body.define("FusedMap", ir.serde.deserialize_model(inner).graph)
    names = ([value.name for value in values] for values in (graph.input, graph.output))
    attributes = {"body": body.encode(), "precision": precision}
    node = helper.make_node("FusedMap", *names, "whole", domain=DOMAIN, overload=body.function.overload, **attributes)
    sizes = helper.make_tensor("sizes", onnx.TensorProto.INT64, [0], [])
    outer = helper.make_graph([node], "whole", model.graph.input, model.graph.output, [sizes, *weights])
    opsets = [*inner.opset_import, helper.make_opsetid(DOMAIN, VERSION)]
    return helper.make_model(outer, opset_imports=opsets, functions=[body.function], ir_version=model.ir_version)
