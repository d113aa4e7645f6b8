import os
import shlex
from pathlib import Path

import onnx
import pytest

from hexopt import HexoptError, optimize
from hexopt.graph.save import save
from hexopt.kernels.writing import spelling, writer
from models.synthetic import TINY
from tests.harness import op_types, parse

# Right for the first Softmax of the model below, and wrong for the second.
WRONG_RULE = """
from hexopt.rules import op, rule

@rule(op.Softmax(op.Relu("x")))
def forget_relu(build, x):
    "Wrong unless x is positive."
    return build.Softmax(x)
"""


@pytest.fixture
def wrong_rule(hexopt):
    Path("wrong.py").write_text(WRONG_RULE)
    model = parse("""g (float[N,8] x) => (float[N,8] y) {
        i = Identity(x)  c = Cos(i)  e = Acos(c)  r = Relu(e)  s = Softmax(r)  l = Log(s)  t = Sin(l)
        [second_relu] q = Relu(t)  [second_softmax] p = Softmax(q)  n = Tanh(p)  y = Identity(n)
    }""")
    onnx.save(model, "in.onnx")


def test_optimize_writes_nothing_that_fails_to_verify(hexopt, wrong_rule):
    Path("out.onnx").write_text("old")
    printed = hexopt("optimize in.onnx out.onnx --rules wrong.py --verify --target onnx --dump-after prepare", status=1)
    assert "Wrote nothing" in printed
    assert "first to differ  tensor 'p'" in printed
    assert hexopt("optimize in.onnx out.onnx --rules wrong.py --verify --json", status=1)["verification"]["ok"] is False
    with pytest.raises(HexoptError, match="the result differs"):
        optimize("in.onnx", "out.onnx", rules="wrong.py", verify=True)
    assert Path("out.onnx").read_text() == "old"
    assert sorted(os.listdir()) == ["in.onnx", "out.onnx", "wrong.py"]
    assert hexopt("optimize in.onnx out.onnx --verify --dim N=5 --json")["verification"]["ok"] is True


def test_a_wrong_rule_is_narrowed_to_one_application(hexopt, wrong_rule):
    found = hexopt("bisect in.onnx --rules wrong.py --json", status=1)
    assert (found["step"], found["application"]) == ("forget_relu", 2)
    assert found["nodes"] == ["second_relu", "second_softmax"]
    assert op_types(onnx.load("bisected.onnx")) == ["Relu", "Softmax"]
    assert "DIFFERS" in hexopt(shlex.split(found["command"])[1:], status=1)
    assert "change 2 of forget_relu" in hexopt("bisect in.onnx --rules wrong.py", status=1)


def test_a_right_result_leaves_nothing_to_bisect(hexopt, wrong_rule):
    assert hexopt("bisect in.onnx --json") == {"ok": True}
    assert not Path("bisected.onnx").exists()


@pytest.mark.device
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_wrong_kernel_is_narrowed_to_one_node(hexopt, monkeypatch, precision):
    device = os.environ["HEXOPT_DEVICE"]
    save(TINY["minilm"].build(), "in.onnx")
    monkeypatch.setitem(spelling._OPERATORS, "erf", "-erf({})")
    monkeypatch.setattr(writer, "forms", lambda value, is_narrow: iter(()))  # or GELU would not use that spelling
    found = hexopt(f"bisect in.onnx small.onnx --precision {precision} --device {device} --json", status=1)
    assert found["step"] is None
    assert "Gelu" in found["operators"]
    assert [each for each in op_types(onnx.load("small.onnx")) if each != "Cast"] == ["FusedMatMul"]
    assert "DIFFERS" in hexopt(shlex.split(found["command"])[1:], status=1)


@pytest.fixture
def tanh_becomes(hexopt):
    def write(expression):
        Path("tanh.onnxtxt").write_text(
            '<ir_version: 9, opset_import: ["" : 18]> g (float[N,4] x) => (y) {y = Tanh(x)}'
        )
        rule = f"@rule(op.Tanh('x'))\ndef mine(build, x):\n    return {expression}\n"
        Path("mine.py").write_text(f"from hexopt.rules import op, rule\n{rule}")

    return write


def test_a_half_type_that_was_not_asked_for_excuses_no_error(hexopt, tanh_becomes):
    tanh_becomes("build.Cast(build.Cast(build.Div(build.Sinh(x), build.Cosh(x)), to=10), to=1)")
    assert "fp32 bound" in hexopt("optimize tanh.onnxtxt out.onnx --rules mine.py --verify", status=1)
    assert hexopt("bisect tanh.onnxtxt --rules mine.py --json", status=1)["step"] == "mine"
    hexopt("optimize tanh.onnxtxt out.onnx --rules mine.py --verify --precision fp16")


def test_a_result_that_cannot_be_loaded_is_not_taken_for_the_input(hexopt, tanh_becomes):
    tanh_becomes("build.Unknown(x, domain='nobody')")
    assert "the optimized model: " in hexopt("optimize tanh.onnxtxt out.onnx --rules mine.py --verify", status=2)
