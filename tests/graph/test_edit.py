import onnx_ir as ir

from hexopt.graph.edit import nodes_in


def test_a_reference_to_the_callers_graph_is_no_subgraph():
    branches = [ir.RefAttr(name, "branch", ir.AttributeType.GRAPH) for name in ("then_branch", "else_branch")]
    node = ir.Node("", "If", [condition := ir.Value(name="c")], branches)
    assert list(nodes_in(ir.Graph([condition], node.outputs, nodes=[node]))) == [node]
