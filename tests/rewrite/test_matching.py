import pytest

from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.rewrite import Exactly, op
from hexopt.rewrite.matching import Matcher
from tests.harness import parse


def model_of(nodes):
    return load(
        parse(f"g (float[2] a, float[2] b) => (float[2] y) <float two = {{2}}, float tiny = {{1e-9}}> {{ {nodes} }}")
    )


def captures(pattern, nodes):
    model = model_of(nodes)
    found = [match.captures for match in Matcher(Analysis(model)).matches(pattern, model.graph[-1])]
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
