import pytest

from tests.harness import op_types, optimized, parse
from tests.passes.checks import assert_becomes, assert_unchanged


def test_equal_nodes_over_equal_constants_merge():
    assert_becomes(
        "g (float[N] x) => (float[N] y) <float c = {2}, float d = {2}> { a = Add(x, c)  b = Add(x, d)  y = Mul(a, b) }",
        "Add Mul",
    )


def test_equal_outputs_keep_both_names():
    assert_becomes("g (float[N] x) => (float[N] a, float[N] b) { a = Neg(x)  b = Neg(x) }", "Neg Identity")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("LeakyRelu<alpha=0.1>(x)", "LeakyRelu<alpha=0.2>(x)"),
        ("Div(x, zero)", "Div(x, minus_zero)"),
        ("com.microsoft.QuickGelu(x)", "com.microsoft.QuickGelu(x)"),
    ],
)
def test_lookalikes_stay(first, second):
    assert_unchanged(
        f"g (float[N] x) => (float[N] y) <float zero = {{0}}, float minus_zero = {{-0.0}}> "
        f"{{ a = {first}  b = {second}  y = Sub(a, b) }}"
    )


@pytest.mark.parametrize("op_type", ["Bernoulli", "RandomUniformLike"])
def test_random_twins_stay(op_type):
    model = parse(f"g (float[N] x) => (float[N] y) {{ a = {op_type}(x)  b = {op_type}(x)  y = Sub(a, b) }}", 18)
    assert op_types(optimized(model, target="onnx")) == op_types(model)


def test_a_size_is_computed_once_whatever_tensor_it_is_read_from():
    assert_becomes(
        "g (float[N,M] x) => (int64[2] y) { a = Shape(x)  t = Tanh(x)  b = Shape(t)  y = Mul(a, b) }", "Shape Mul"
    )


@pytest.mark.parametrize("dimension", ["?", '"?"', "-1"])
def test_two_unknown_sizes_differ(dimension):
    model = parse(
        f"""g (float[{dimension}] x, float[{dimension}] z) => (int64[1] y) {{
        a = Shape(x)  b = Shape(z)  y = Sub(a, b) }}"""
    )
    assert op_types(optimized(model, target="onnx")) == op_types(model)
