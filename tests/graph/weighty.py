"""A model with weights in every place that one can be."""

import numpy as np
import onnx
from onnx import numpy_helper

from hexopt.graph.load import load
from hexopt.graph.skeleton import replace_tensors

TEXT = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1], doc_string: "about", metadata_props: ["key" : "value"]>
g (float[N,512] x, bool flag) => (float[N,512] y) <float[1] w = {0}, float[1] small = {2}> {
    c = Constant<value = float[1] {0}>()
    a = Sum(x, w, c, small)
    b = local.Shift(a)
    y = If(flag) <
        then_branch = t () => (float[N,512] p) <float[1] inner = {0}> { p = Mul(b, inner) },
        else_branch = e () => (float[N,512] q) { q = Neg(b) }
    >
}
<domain: "local", opset_import: ["" : 21]>
Shift (a) => (b) {
    k = Constant<value = float[1] {0}>()
    b = Add(a, k)
}
"""


def weighty(seed=0):
    model = onnx.parser.parse_model(TEXT)
    rng = np.random.default_rng(seed)
    for tensor in (
        model.graph.initializer[0],
        model.graph.node[0].attribute[0].t,
        model.graph.node[-1].attribute[0].g.initializer[0],
        model.functions[0].node[0].attribute[0].t,
    ):
        tensor.CopyFrom(numpy_helper.from_array(rng.standard_normal(512, np.float32), tensor.name))
    return model


def write(path, seed=0, data=None):
    """Saves the model with ONNX's own writer, its weights in the file `data` if that is given."""
    onnx.save(weighty(seed), path, save_as_external_data=bool(data), location=data, convert_attribute=True)
    return path


def tensors(model):
    found = []
    replace_tensors(model, lambda tensor: found.append(tensor) or tensor)
    return found


def numbers(source):
    return [tensor.numpy().tolist() for tensor in tensors(load(source))]
