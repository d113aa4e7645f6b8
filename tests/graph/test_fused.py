import base64
from pathlib import Path

import numpy as np
import onnx
import pytest

import hexopt
from hexopt.base.errors import ModelError
from hexopt.graph.fused import Body, digest
from tests.harness import assert_close, cpu_session, optimized, parse, run_on_device

TWICE = """g (float[N,8] x) => (float[N,8] b) <float c = {2}> {
    s = Softmax(x)  a = Mul(s, c)  r = LRN<size=99>(a)  t = Softmax(r)  b = Mul(t, c) }"""


def attribute(node, name):
    return next(each for each in node.attribute if each.name == name)


def test_equal_bodies_share_a_function_that_the_attribute_repeats():
    model = optimized(parse(TWICE))
    (function,) = model.functions
    assert [(node.domain, node.op_type, node.overload) for node in model.graph.node[::2]] == [
        ("ai.hexopt", "FusedReduce", function.overload)
    ] * 2
    assert digest(Body.decode(attribute(model.graph.node[0], "body").s.decode()).function) == digest(function)
    assert digest(function) == function.overload


def test_the_hash_is_part_of_the_format():
    function = onnx.parser.parse_function("""<domain: "ai.hexopt", opset_import: ["" : 23]>
        FusedReduce (sizes, operand0) => (v2) {
            v0 = Constant<value = float {2}>()  v1 = Softmax<axis = -1>(operand0)  v2 = Mul(v1, v0) }""")
    assert digest(function) == "06d7c522e9ff4790790ad3822efb2145"


def test_optimizing_again_gives_the_same_bodies():
    once = optimized(parse(TWICE))
    assert list(optimized(once).functions) == list(once.functions)
    plain = optimized(once, target="onnx")
    assert [node.op_type for node in plain.graph.node] == ["Softmax", "Mul", "LRN", "Softmax", "Mul"]


def edit_function(model):
    model.functions[0].node[-1].op_type = "Add"


def edit_attribute(model):
    body = attribute(model.graph.node[0], "body")
    body.s = base64.b64encode(base64.b64decode(body.s).replace(b"Mul", b"Add"))


def garble_attribute(model):
    attribute(model.graph.node[0], "body").s = b"not base64!"


def raise_version(model):
    next(entry for entry in model.opset_import if entry.domain == "ai.hexopt").version = 2


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [(edit_function, "edited"), (edit_attribute, "hash"), (garble_attribute, "damaged"), (raise_version, "newer")],
)
def test_a_damaged_definition_is_refused(damage, complaint):
    model = optimized(parse(TWICE))
    damage(model)
    with pytest.raises(ModelError, match=complaint):
        hexopt.optimize(model)


@pytest.mark.device
def test_a_stored_model_of_version_1_still_opens_and_runs():
    stored = onnx.load(Path(__file__).with_name("stored") / "version_1.textproto")
    feed = {"x": np.array([[1, 2, 0, 1]], np.float32), "z": np.zeros(2, np.float32)}
    weights = np.exp(np.array([[1, 1, 2, 5]], np.float32))
    expected = [weights / weights.sum(), np.array([[0.5, 1, 2, 4]] * 2, np.float32)]
    assert_close(run_on_device(stored, feed)[0], expected)
    assert_close(cpu_session(optimized(stored, target="onnx")).run(None, feed), expected)
