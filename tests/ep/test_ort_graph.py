"""ONNX Runtime's graph, as hexopt's partitioner and compiler get it."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from hexopt.ep.placement import claims
from hexopt.ep.placement.placing import Placement
from tests.ep.toy import open_session, parse, ramp

pytestmark = [pytest.mark.usefixtures("toy_compiler")]


@pytest.fixture
def rebuild(monkeypatch):
    """Gives each graph of a model by name. `inspect` sees them while their constants can be read."""

    def rebuild(model, inspect=lambda _: None):
        models = {}

        def record(model, *_, **__):
            inspect(model)
            models[model.graph.name] = model
            return Placement([], {})

        monkeypatch.setattr(claims, "place", record)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        open_session(model, options)
        return models

    return rebuild


def names(values):
    return [value and value.name for value in values]


def test_nodes_types_and_shapes(rebuild):
    model = rebuild("""g (float[batch, ?, 3] x, float16[] u) => (y, v) <float high = {6}> {
        c = Clip(x, , high)
        y = Transpose<perm = [2, 0, 1]>(c)
        v = Identity(u)
    }""")["g"]
    assert model.opset_imports[""] == 23
    assert (names(model.graph.inputs), names(model.graph.outputs)) == (["x", "u"], ["y", "v"])
    x, u = model.graph.inputs
    assert (x.dtype, x.shape[0], x.shape[1].value, x.shape[2]) == (ir.DataType.FLOAT, "batch", None, 3)
    assert (u.dtype, u.shape) == (ir.DataType.FLOAT16, None)
    transpose = model.graph.outputs[0].producer()
    clip = transpose.inputs[0].producer()
    assert list(model.graph).index(clip) < list(model.graph).index(transpose)
    assert names(clip.inputs) == ["x", None, "high"]
    assert clip.inputs[2].const_value.numpy() == 6
    assert transpose.outputs[0].shape[:2] == (3, "batch")


def test_attributes(rebuild):
    model = rebuild("""g (float[2, 1, 4] x, float[1, 3, 4] w, float[1, 3, 3] r, int64[1] s) => (y, z) {
        y = RNN<hidden_size = 3, activations = ["LeakyRelu"], activation_alpha = [0.5], direction = "reverse",
                clip = 1.5>(x, w, r)
        t = ConstantOfShape<value = int32[1] {7}>(s)
        z = Transpose<perm = [0]>(t)
    }""")["g"]
    attributes = {name: attribute.value for node in model.graph for name, attribute in node.attributes.items()}
    assert_array_equal(attributes.pop("value").numpy(), np.array([7], np.int32), strict=True)
    assert {name: list(value) if isinstance(value, tuple) else value for name, value in attributes.items()} == {
        "hidden_size": 3,
        "layout": 0,
        "activations": ["LeakyRelu"],
        "activation_alpha": [0.5],
        "direction": "reverse",
        "clip": 1.5,
        "perm": [0],
    }


def test_an_attribute_of_strings_is_left_out(rebuild):
    model = parse("""g (string[2] x) => (y) {
        y = ai.onnx.ml.LabelEncoder<keys_tensor = string[1] {"a"}, values_int64s = [1]>(x)
    }""")
    model.opset_import.add(domain="ai.onnx.ml", version=4)
    assert "keys_tensor" not in rebuild(model)["g"].graph[0].attributes


def test_control_flow_and_sequences(rebuild):
    models = rebuild(
        parse(
            """g (float[2] x, bool c) => (y) {
                list = SequenceConstruct(x, x)
                outer = ConcatFromSequence<axis = 0>(list)
                y = If(c) <then_branch = yes () => (float[4] a) { a = Mul(outer, w) },
                           else_branch = no () => (float[4] b) { b = Abs(outer) }>
            }""",
            w=ramp(4),
        )
    )
    construct, concat, branch = models["g"].graph
    assert concat.inputs == tuple(construct.outputs)
    assert construct.outputs[0].type is None
    assert names(branch.inputs)[0] == "c"
    assert sorted(names(branch.inputs)[1:]) == ["outer", "w"]
    assert names(models["yes"].graph.inputs) == ["outer"]
    assert_array_equal(models["yes"].graph.initializers["w"].const_value.numpy(), ramp(4))


def test_an_overridable_initializer_has_no_value(rebuild):
    graph = rebuild(parse("g (float[3] x, float[3] w) => (y) { y = Mul(x, w) }", w=ramp(3)))["g"].graph
    assert [(value.name, value.const_value) for value in graph.inputs] == [("x", None), ("w", None)]
    assert not graph.initializers


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int64, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("length", [0, 5, 5001])
def test_constants(rebuild, dtype, length):
    weights = (np.arange(length) % 3).astype(dtype)

    def inspect(model):
        assert_array_equal(model.graph.initializers["w"].const_value.numpy(), weights, strict=True)

    assert rebuild(parse("g () => (float[N] y) { y = Cast<to = 1>(w) }", w=weights), inspect)


def test_a_large_constant_is_borrowed(rebuild):
    def inspect(model):
        first, second = (model.graph.initializers["w"].const_value.numpy() for _ in range(2))
        assert np.shares_memory(first, second)
        assert not first.flags.writeable

    model = rebuild(parse("g () => (y) { y = Abs(w) }", w=ramp(5000)), inspect)["g"]
    with pytest.raises(RuntimeError, match="took its memory back"):
        model.graph.initializers["w"].const_value.numpy()


@pytest.mark.device
def test_external_data(tmp_path):
    model = parse("g (float[5000] x) => (y) { y = Add(x, w) }", w=ramp(5000))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    add = ort.InferenceSession(tmp_path / "model.onnx", providers=["HexoptExecutionProvider"])
    assert_array_equal(add.run(None, {"x": ramp(5000)})[0], 2 * ramp(5000))
