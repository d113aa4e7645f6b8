"""The target `onnx`: which standard operators take the half type."""

import numpy as np
import pytest

import hexopt
from hexopt.base.errors import UsageError
from hexopt.graph.save import to_proto
from models.synthetic import TINY
from tests.harness import op_types, parse, random
from tests.passes.precision.narrowing import narrow, operand_types, weight, weight_types

CHAIN = "g (float[N,16] x) => (float[N,16] y) { h = MatMul(x, w)  r = Relu(h)  t = Tanh(r)  y = MatMul(t, w) }"
W = weight(16, 16)


def warnings_of(result):
    return [note for note in result.notes if note.startswith("warning")]


def test_casts_are_only_at_the_ends():
    result = narrow(parse(CHAIN, w=W), target="onnx")
    assert op_types(to_proto(result.model)) == ["Cast", "MatMul", "Relu", "Tanh", "MatMul", "Cast"]
    assert not warnings_of(result)


def test_only_products_are_narrow_in_bf16_matmul():
    result = hexopt.optimize(parse(CHAIN, w=W), target="onnx", precision="bf16-matmul")
    assert (operand_types(result, "MatMul"), operand_types(result, "Tanh")) == (["BFLOAT16"] * 2, ["FLOAT"])


def test_bf16_warns_of_the_cpu_provider():
    (warning,) = warnings_of(hexopt.optimize(parse(CHAIN, w=W), target="onnx", precision="bf16"))
    assert "MatMul, Relu, Tanh in bf16" in warning
    assert not warnings_of(hexopt.optimize(parse(CHAIN, w=W), precision="bf16"))


@pytest.mark.parametrize("node", ["Softmax(h)", "ReduceSum(h)", "ReduceMean(h)", "CumSum(h, axis)", "Exp(h)"])
def test_sums_stay_float32(node):
    model = parse(f"g (float[N,16] x) => (float[?,?] y) {{ h = MatMul(x, w)  y = {node} }}", w=W, axis=np.int64(1))
    assert operand_types(narrow(model, target="onnx"), node.partition("(")[0]) == ["FLOAT"]


@pytest.mark.parametrize("name", ["minilm", "mobilenet"])
def test_architectures(name):
    result = narrow(to_proto(TINY[name].build()), TINY[name].inputs(), target="onnx", opset=23)
    assert set(weight_types(result)) == {"FLOAT16"}
    again = hexopt.optimize(result.model, target="onnx", precision="fp16")
    assert op_types(to_proto(again.model)) == op_types(to_proto(result.model))


def test_an_operator_that_has_no_bf16_yet_names_the_opset_that_does():
    model = parse("g (float[1,4,8,8] x) => (float[1,4,6,6] y) { y = Conv(x, w) }", 17, w=random(4, 4, 3, 3))
    result = hexopt.optimize(model, target="onnx", precision="bf16")
    assert any("1 Conv stay in float32" in note and "--opset 22" in note for note in result.notes)


def test_an_opset_from_before_bf16():
    with pytest.raises(UsageError, match="--opset 13"):
        hexopt.optimize(parse(CHAIN, 11, w=W), target="onnx", precision="bf16")
