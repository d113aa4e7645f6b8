"""What is inside a model's fused nodes."""

from hexopt.graph.fused import DOMAIN, Body


def attributes(node):
    return {each.name: each.s.decode() for each in node.attribute}


def bodies(model):
    """The operators in each fused node, and the bare type of each other node."""
    return [
        " ".join(Body.decode(attributes(node)["body"]).operators) if node.domain == DOMAIN else f"({node.op_type})"
        for node in model.graph.node
    ]
