"""Models of a node or two, whose outputs need not be declared."""

import onnx

from tests.harness import parse


def typed(text, opset=23, **weights):
    return onnx.shape_inference.infer_shapes(parse(text, opset, **weights), strict_mode=True)
