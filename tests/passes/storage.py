"""Small convolutional models, and how their optimized forms store things."""

import onnx

from tests.harness import parse, random


def weight(*shape, seed=0):
    """Scaled so that a product's results stay near 1."""
    return random(*shape, seed=seed) * (shape[0] / max(random(*shape).size, 1)) ** 0.5


def network(signature, nodes, **shapes):
    """Each keyword gives the shape of a weight."""
    weights = {name: weight(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    return parse(f"g {signature} {{ {nodes} }}", **weights)


def stored_shapes(model):
    """Of the float initializers."""
    return sorted(tuple(each.dims) for each in model.graph.initializer if each.data_type != onnx.TensorProto.INT64)


def declared_shapes(model):
    shapes = {each.name: each.type.tensor_type.shape.dim for each in model.graph.value_info}
    return {name: tuple(each.dim_param or each.dim_value for each in shape) for name, shape in shapes.items()}
