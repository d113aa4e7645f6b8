"""Dead-code elimination.

onnx-ir's own also trims unused outputs, and some of its versions thereby take BatchNormalization out of training mode.
"""

import onnx_ir as ir

from hexopt.graph.edit import is_used, subgraphs


def remove_dead_code(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            _release_captures(node)
            graph.remove(node, safe=True)
    for name, value in list(graph.initializers.items()):
        if not is_used(value) and not value.is_graph_input():
            del graph.initializers[name]


def _release_captures(node: ir.Node) -> None:
    for subgraph in subgraphs(node):
        for inner in subgraph.all_nodes():
            for position in range(len(inner.inputs)):
                inner.replace_input_with(position, None)
