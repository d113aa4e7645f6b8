import numpy as np
import pytest

from tests.harness import assert_close, cpu_session, op_types, optimized, parse
from tests.passes.checks import assert_becomes, assert_unchanged

NUMBERS = """
    half = 0.5, one = 1, three = 3, six = 6, zero = 0, sixth = 0.16666667, root = 1.4142135, inverse_root = 0.70710678,
    slope = 0.79788456, cubic = 0.044715, slope_cubic = 0.035677408, near_root = 1.414, quick = 1.702
"""


def formula(body, dtype="float"):
    numbers = [each.strip().split(" = ") for each in NUMBERS.split(",")]
    casts = "".join(
        f"{name}32 = Constant<value_float = {float(n)}>() {name} = CastLike({name}32, x)\n" for name, n in numbers
    )
    return f"g ({dtype}[n,8] x, {dtype}[n,8] z) => ({dtype}[n,8] y) {{ {casts} {body} }}"


def operators(body, opset=23, dtype="float"):
    return op_types(optimized(parse(formula(body, dtype), opset), target="onnx"))


ERF = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    "body",
    [
        ERF,
        "d = Mul(inverse_root, x) e = Erf(d) a = Add(one, e) h = Mul(x, half) y = Mul(a, h)",
        "d = Div(x, root) e = Erf(d) h = Mul(e, half) a = Add(h, half) y = Mul(a, x)",
        """p = Pow(x, three) c = Mul(p, cubic) s = Add(x, c) d = Mul(s, slope) t = Tanh(d) a = Add(t, one)
           h = Mul(half, x) y = Mul(h, a)""",
        """p = Mul(x, cubic) q = Mul(p, x) s = Add(q, one) r = Mul(x, slope) d = Mul(r, s) t = Tanh(d) a = Add(t, one)
           h = Mul(half, a) y = Mul(x, h)""",
        """p = Mul(x, x) q = Mul(p, slope_cubic) s = Add(q, slope) d = Mul(x, s) t = Tanh(d) a = Add(t, one)
           h = Mul(x, a) y = Mul(h, half)""",
    ],
)
def test_gelu(body, dtype):
    assert_becomes(formula(body, dtype), "Gelu")


@pytest.mark.parametrize(
    "body",
    [
        ERF.replace("root", "near_root"),
        ERF.replace("Mul(x, a)", "Mul(z, a)"),
        ERF.replace("half", "sixth"),
        ERF.replace("Add(e, one)", "Sub(e, one)"),
        ERF.replace("Erf", "Tanh"),
    ],
)
def test_gelu_lookalikes(body):
    assert "Gelu" not in operators(body)


def test_gelu_needs_its_opset_and_a_kernel():
    assert "Gelu" not in operators(ERF, opset=19)
    assert "Gelu" not in operators(ERF, dtype="double")


def test_gelu_whose_constant_adds_an_axis():
    text = f"""g (float[8] x) => (float[1,8] y)
        <float root = {{1.4142135}}, float one = {{1}}, float[1,1] half = {{0.5}}> {{ {ERF} }}"""
    assert_unchanged(text)


def test_swish():
    assert_becomes(formula("s = Sigmoid(x) y = Mul(s, x)"), "Swish", opset=24)
    assert_becomes(formula("q = Mul(x, quick) s = Sigmoid(q) y = Mul(x, s)"), "Swish", opset=24)
    assert operators("s = Sigmoid(x) y = Mul(s, x)", opset=23) == ["Sigmoid", "Mul"]
    assert operators("s = Sigmoid(z) y = Mul(s, x)", opset=24) == ["Sigmoid", "Mul"]
    assert "Swish" not in operators("q = Add(x, one) s = Sigmoid(q) y = Mul(x, s)", opset=24)


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
        "a = Add(x, three) c = Clip(a, zero, six) m = Mul(c, sixth) y = Mul(x, m)",
        "m = Div(x, six) a = Add(m, half) c = Clip(a, zero, one) y = Mul(c, x)",
        "c = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, c)",
    ],
)
def test_hard_swish(body):
    assert_becomes(formula(body), "HardSwish")


def test_hard_sigmoid_keeps_its_own_slope():
    assert_becomes(formula("a = Add(x, one) c = Clip(a, zero, three) y = Div(c, three)"), "HardSigmoid", opset=15)
    assert operators("c = HardSigmoid(x) y = Mul(x, c)") == ["HardSigmoid", "Mul"]
    assert "HardSigmoid" not in operators("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, three)")
    assert "HardSigmoid" not in operators("a = Add(x, three) c = Clip(a, one, six) y = Div(c, six)")


@pytest.mark.parametrize("body", [ERF, "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)"])
def test_nan_and_infinity(body):
    model = parse(formula(body))
    feed = dict.fromkeys("xz", np.array([[np.nan, np.inf, -np.inf, 0, -3, 3, 1e30, -1e30]], np.float32))
    assert_close(cpu_session(optimized(model, target="onnx")).run(None, feed), cpu_session(model).run(None, feed))
