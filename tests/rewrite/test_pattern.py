import pytest

from hexopt.graph.edit import Editor
from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.rewrite import Exactly, apply_rules, op, rule
from hexopt.rewrite.pattern import matches
from tests.harness import parse


def model_of(nodes):
    return load(
        parse(f"g (float[2] a, float[2] b) => (float[2] y) <float two = {{2}}, float tiny = {{1e-9}}> {{ {nodes} }}")
    )


def captures(pattern, nodes):
    found = matches(pattern, model_of(nodes).graph.outputs[0], 23, {})
    return [{name: getattr(value, "name", value) for name, value in each.items()} for each in found]


@pytest.mark.parametrize(
    ("pattern", "nodes", "expected"),
    [
        (op.Mul("x", Exactly(2)), "y = Mul(two, a)", [{"x": "a"}]),
        (op.Sub("x", Exactly(2)), "y = Sub(two, a)", []),
        (op.Add("x", Exactly(0)), "y = Add(a, tiny)", []),
        (op.Sub("x", "x"), "y = Sub(a, a)", [{"x": "a"}]),
        (op.Sub("x", "x"), "y = Sub(a, b)", []),
        (op.Softmax("x", axis="axis"), "y = Softmax(a)", [{"x": "a", "axis": -1}]),
        (op.Softmax("x"), "y = Softmax<axis=-1>(a)", [{"x": "a"}]),
        (op.Softmax("x"), "y = Softmax<axis=0>(a)", []),
        (op.Gelu("x"), "y = com.microsoft.Gelu(a)", []),
        (op.Clip("x"), "y = Clip(a, two)", []),
        (op.Neg(op.Dropout("x")), "d, m = Dropout(a)  y = Neg(m)", []),
    ],
)
def test_matching_is_strict(pattern, nodes, expected):
    assert captures(pattern, nodes) == expected


def test_a_rewrite_lets_its_neighbours_match():
    @rule(op.Abs("x"))
    def to_neg(build, x):
        return build.Neg(x)

    @rule(op.Neg(op.Neg("x")))
    def cancel(build, x):
        return x

    model = model_of("p = Neg(a)  q = Abs(p)  y = Exp(q)")
    assert apply_rules([to_neg, cancel], Editor(model.graph), Analysis(model))
    assert model.graph.outputs[0].producer().inputs[0].name == "a"
    assert not apply_rules([to_neg, cancel], Editor(model.graph), Analysis(model))
