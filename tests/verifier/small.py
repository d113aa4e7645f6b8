import onnx

from hexopt.graph.load import load


def model(body, inputs="float[N,4] x", outputs="y", weights=""):
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {weights} {{ {body} }}")


def loaded(inputs, body="y = Identity(x)", weights=""):
    return load(model(body, inputs, weights=weights))
