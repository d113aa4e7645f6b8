import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

import hexopt
from hexopt.rewrite import auditing
from hexopt.rules import Const, Rest, Siblings, Together, Var, op, rule
from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, random

ROOT = Path(__file__).parents[2]
CHAIN = "g (float[N,4] x) => (float[N,4] y) { [the_tanh] t = Tanh(x)  y = Exp(t) }"


def rewritten(model, rules, **options):
    result = optimized(model, target="onnx", rules=rules, **options)
    feed = feeds_for(model)
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))
    return op_types(result)


@pytest.fixture
def rule_file(tmp_path):
    def write(text):
        (path := tmp_path / "my rules.py").write_text(f"from hexopt.rules import *\n{text}")
        return path

    return write


def test_the_manuals_rule_emits_a_custom_op(rule_file):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "rules.md").read_text(), re.DOTALL)[1]
    model = parse("g (float[N] x) => (float[N] y) <float a = {1.7}> { m = Mul(a, x)  s = Sigmoid(m)  y = Mul(s, x) }")
    del model.opset_import[1]
    assert rewritten(model, rule_file(example)) == ["QuickGelu"]


@pytest.mark.parametrize("opset", [11, 18])
def test_the_worked_example_merges_heads(opset):
    heads = " ".join(f"g{n} = Gemm<transB=1>(x, w{n}, b{n})  y{n} = Sigmoid(g{n})" for n in (1, 2, 3))
    weights = {f"w{n}": random(n, 8) for n in (1, 2, 3)} | {f"b{n}": random(n) for n in (1, 2, 3)}
    model = parse(f"g (float[N,8] x) => (float[N,1] y1, float[N,2] y2, float[N,3] y3) {{ {heads} }}", opset, **weights)
    assert rewritten(model, ROOT / "examples" / "merge_sibling_gemms.py") == ["Gemm", "Sigmoid", "Split"]


@rule(Together(op.Add("x", "a"), op.Add("x", "b")))
def stack_sums(build, x, a, b):
    build.require(build.shape(a) == build.shape(b), "the shapes differ")
    both = build.Sum(build.Concat(x, x, axis=0), build.Concat(a, b, axis=0))
    return build.node("Split", both, axis=0, num_outputs=2, outputs=2)


@pytest.mark.parametrize(("source", "merged"), [("x", True), ("u", False)])
def test_several_roots_fire_only_without_a_cycle(source, merged):
    model = parse(f"""g (float[4] x, float[4] a) => (float[4] y) {{
        p = Add(x, a)  u = Tanh(p)  b = Exp({source})  q = Add(b, x)  y = Mul(u, q) }}""")
    assert ("Split" in rewritten(model, stack_sums)) == merged


def test_a_root_may_be_replaced_by_a_later_one():
    @rule(Together(op.Sum("x", "x"), op.Add("x", "x"), op.Sub("x", "other")))
    def share_the_double(build):
        return [build.results[1], None, None]

    model = parse("""g (float[4] x, float[4] other) => (float[4] y) {
        p = Sum(x, x)  t = Tanh(p)  q = Add(x, x)  d = Sub(x, other)  m = Mul(t, q)  y = Mul(m, d) }""")
    assert rewritten(model, share_the_double) == ["Add", "Tanh", "Sub", "Mul", "Mul"]


def test_a_root_is_not_replaced_by_one_that_needs_it():
    @rule(Together(op.Relu("x"), op.Max("x", "other")))
    def take_the_later(build):
        return [build.results[1], None]

    model = parse("g (float[4] x) => (float[4] y) { p = Relu(x)  q = Max(x, p)  y = Mul(p, q) }")
    with pytest.raises(hexopt.HexoptError, match="makes a cycle"):
        rewritten(model, take_the_later)


@pytest.mark.parametrize(
    ("pattern", "fires"),
    [
        (op.Tanh(Var("x", dtype=DataType.FLOAT, shape=["n", 4])), True),
        (op.Tanh(Var("x", dtype=[DataType.DOUBLE, DataType.FLOAT16])), False),
        (op.Tanh(Var("x", shape=["n", "n"])), False),
        (op.Tanh(Var("x", shape=[3, None])), False),
        (op.Tanh(Var("x", rank=1)), False),
        (op.Tanh(Const("x")), False),
        (op.Tanh(Rest("x")), True),
        (Siblings(op.Tanh("x"), sharing="x"), False),
    ],
)
def test_conditions(pattern, fires):
    calls = []
    hexopt.optimize(parse(CHAIN), rules=rule(pattern)(lambda build: calls.append(build)))
    assert bool(calls) == fires


@pytest.mark.parametrize(
    ("limits", "options", "fires"),
    [
        ({"target": "onnx"}, {"target": "cuda"}, False),
        ({"target": "onnx"}, {"target": "onnx"}, True),
        ({"gpu": "sm_90"}, {"gpu": "h100"}, True),
        ({"gpu": ["h100", "b200"]}, {"gpu": "h200"}, False),
        ({"gpu": "h100"}, {}, False),
        ({"opset": 24}, {}, False),
        ({}, {"skip": "sine"}, False),
    ],
)
def test_a_rule_can_be_limited(limits, options, fires):
    @rule(op.Tanh("x"), **limits)
    def sine(build, x):
        return build.Sin(x)

    result = hexopt.optimize(parse(CHAIN), rules=[sine], explain="sine", **options)
    assert ("sine" in result.fired) == fires
    assert result.explanation[0].startswith("sine fired 1" if fires else "sine is off: it ")


def test_what_a_declining_rule_has_built_is_removed():
    @rule(op.Tanh("x"))
    def hesitant(build, x):
        build.Add(build.Neg(x), np.float32(1))
        build.require(False, "second thoughts")

    result = hexopt.optimize(parse(CHAIN), target="onnx", rules=hesitant, explain="hesitant")
    assert (result.nodes_after, len(result.model.graph.initializers)) == (2, 0)
    assert result.explanation == ("hesitant fired 0 time(s)", "not at Tanh node 'the_tanh': second thoughts")


def test_explain_puts_the_nearest_miss_first():
    @rule(op.Exp(op.Tanh(op.Neg("x"))))
    def picky(build, x):
        return x

    model = parse("g (float[N] x) => (float[N] a, float[N] b) { [far] a = Exp(x)  t = Tanh(x)  [near] b = Exp(t) }")
    assert hexopt.optimize(model, rules=picky, explain="picky").explanation[1:] == (
        "not at Exp node 'near': 'x' does not come from Neg",
        "not at Exp node 'far': 'x' does not come from Tanh",
    )


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("return 1 / 0", "'the_tanh', raised ZeroDivisionError on line 4"),
        ("return 5", "must return 1 value"),
        ("return build.Neg(build.result)", "cycle"),
        ("return build.Tanj(x)", "no operator Tanj"),
        ("return build.Add(x)", "Add is invalid"),
        ("return build.Add(x, [1, 2, 3, 4])", "Add is invalid"),
        ("return build.Add(x, [1.0, 2.0])", "cannot be broadcast"),
        ("return build.Relu(x, colour=3)", "Relu is invalid"),
        ("return build.Cast(x, to=11)", "FLOAT.* became DOUBLE"),
        ("return build.Unsqueeze(x, axes=[0])", "became"),
        ("return build.Tanh(x)", "forever"),
        ("return build.Add(build.Tanh(build.Sin(x)), build.Tanh(build.Cos(x)))", "forever"),
        ("while True: pass", "loop forever"),
    ],
)
def test_a_bad_rule_is_named_and_nothing_is_written(rule_file, tmp_path, monkeypatch, body, complaint):
    monkeypatch.setattr(auditing, "LONGEST_CALL_SECONDS", 1.0)
    path = rule_file(f"@rule(op.Tanh('x'))\ndef culprit(build, x):\n    {body}\n")
    with pytest.raises(hexopt.HexoptError, match=f"(?=.*culprit).*{complaint}"):
        hexopt.optimize(parse(CHAIN), tmp_path / "out.onnx", rules=[path])
    assert not (tmp_path / "out.onnx").exists()


def test_a_rule_that_fights_a_built_in_one_is_named(rule_file):
    path = rule_file(
        "@rule(op.Exp(op.Tanh('x').named('t')))\ndef pad(build, t):\n    return build.Exp(build.Identity(t))"
    )
    with pytest.raises(hexopt.HexoptError, match=r"forever.*pad"):
        hexopt.optimize(parse(CHAIN), rules=path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("x = (", "SyntaxError"),
        ("import no_such_module", "ModuleNotFoundError on line 2"),
        ("op.Nge('x')", "no operator Nge"),
        ("x = 1", "gives no rules"),
        ("@rule('x')\ndef f(build): pass", "must start with an operator"),
        ("@rule(op.Neg('x'))\ndef drop_identity(build): pass", "named 'drop_identity'"),
    ],
)
def test_a_bad_file_is_refused(rule_file, text, complaint):
    with pytest.raises(hexopt.HexoptError, match=complaint):
        hexopt.optimize(parse(CHAIN), rules=rule_file(text))


ONNXSCRIPT = """
from onnxscript.rewriter import pattern

def halve(op, x):
    return op.Mul(x, op.Constant(value_float=0.5))

halves = pattern.RewriteRule(lambda op, x: op.Div(x, 2.0), halve, lambda context, x: x.shape[-1] == 4)
others = pattern.RewriteRuleSet(
    [pattern.RewriteRule(lambda op, x: op.Gelu(x), lambda op, x: op.Gelu(x, _domain="com.microsoft"), name="contrib")]
)
"""


def test_onnxscript_rules_see_proved_shapes_and_only_real_constants(rule_file):
    text = "g (float[N,4] x {}) => (float[N,4] y) {} {{ t = Gelu(x)  y = Div(t, two) }}"
    model = parse(text.format("", "<float two = {2}>"))
    assert rewritten(model, rule_file(ONNXSCRIPT)) == ["Gelu", "Mul"]
    assert {"halves": 1, "contrib": 1}.items() <= hexopt.optimize(model, rules=rule_file(ONNXSCRIPT)).fired.items()
    overridable = parse(text.format(", float two = {2}", ""))
    assert rewritten(overridable, rule_file(ONNXSCRIPT)) == ["Gelu", "Div"]
    onnx.checker.check_model(optimized(model, rules=rule_file(ONNXSCRIPT)))
