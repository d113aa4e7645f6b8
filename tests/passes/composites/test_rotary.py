import numpy as np
import pytest

from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, random

INTEGERS = {"zero": [0], "one": [1], "two": [2], "four": [4], "eight": [8], "last": [-1], "flat": [0, 0, 0, 8]}
HALVES = "a = Slice(x, zero, four, last) b = Slice(x, four, eight, last) "
ALTERNATE = "a = Slice(x, zero, eight, last, two) b = Slice(x, one, eight, last, two) "
DOUBLED = "d = Concat<axis = -1>(angles, angles) cos = Cos(d) sin = Sin(d) "
REPEATED = """u = Unsqueeze(angles, last) e = Concat<axis = -1>(u, u) d = Reshape(e, flat) cos = Cos(d) sin = Sin(d) """
TURNED = "n = Neg(b) t = Concat<axis = -1>(n, a) "
SUM = "p = Mul(x, cos) q = Mul(sin, t) y = Add(p, q)"
PAIRWISE = """cos = Cos(angles) sin = Sin(angles) ac = Mul(a, cos) bs = Mul(b, sin) bc = Mul(cos, b) as = Mul(a, sin)
    first = Sub(ac, bs) second = Add(as, bc) """


def stacked(first, second, result):
    return f"""u1 = Unsqueeze({first}, last) u2 = Unsqueeze({second}, last) j = Concat<axis = -1>(u1, u2)
        {result} = Reshape(j, flat) """


def operators(body, x="b,2,s,8", angles="1,1,s,4", name="x", **weights):
    """Of the result, which is checked against the original."""
    text = f"g (float[{x}] {name}, float[{angles}] angles) => (float[{x}] {'y' if name == 'x' else 'z'}) {{ {body} }}"
    model = parse(text, **{name: np.array(value) for name, value in INTEGERS.items()}, **weights)
    result = optimized(model, target="onnx")
    for sizes in ({"b": 2, "s": 5}, {"b": 1, "s": 1}):
        feed = feeds_for(model, **sizes)
        assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))
    return op_types(result)


@pytest.mark.parametrize(
    ("x", "angles"), [("b,2,s,8", "1,1,s,4"), ("b,2,s,8", "b,1,s,4"), ("b,s,2,8", "1,s,1,4"), ("2,2,2,8", "1,1,2,4")]
)
@pytest.mark.parametrize(
    "body",
    [
        HALVES + DOUBLED + TURNED + SUM,
        "a, b = Split<axis = -1, num_outputs = 2>(x) " + DOUBLED + TURNED + SUM,
        ALTERNATE + REPEATED + "n = Neg(b) " + stacked("n", "a", "t") + SUM,
        HALVES + PAIRWISE + "y = Concat<axis = -1>(first, second)",
        ALTERNATE + PAIRWISE + stacked("first", "second", "y"),
    ],
)
def test_spellings(body, x, angles):
    found = operators(body, x, angles)
    assert "RotaryEmbedding" in found and "Mul" not in found


@pytest.mark.parametrize(
    "body",
    [
        HALVES + DOUBLED + "n = Neg(a) t = Concat<axis = -1>(n, b) " + SUM,
        HALVES + DOUBLED + "n = Neg(a) t = Concat<axis = -1>(b, n) " + SUM,
        HALVES + REPEATED + TURNED + SUM,
        ALTERNATE + DOUBLED + TURNED + SUM,
        HALVES + "o = Neg(angles) d = Concat<axis = -1>(angles, o) cos = Cos(d) sin = Sin(d) " + TURNED + SUM,
        ALTERNATE + PAIRWISE + "y = Concat<axis = -1>(first, second)",
        HALVES + PAIRWISE.replace("Mul(a, sin)", "Mul(a, angles)") + "y = Concat<axis = -1>(first, second)",
    ],
)
def test_lookalikes(body):
    assert "RotaryEmbedding" not in operators(body)


def test_angles_that_differ_by_head():
    assert "RotaryEmbedding" not in operators(HALVES + DOUBLED + TURNED + SUM, angles="1,2,s,4")


def test_constant_tables_must_repeat():
    cos, sin = (np.tile(random(3, 4, seed=seed), 2) for seed in (0, 1))
    assert "RotaryEmbedding" in operators(HALVES + TURNED + SUM, "1,2,3,8", cos=cos, sin=sin)
    assert "RotaryEmbedding" not in operators(HALVES + TURNED + SUM, "1,2,3,8", cos=cos, sin=random(3, 8))


def test_partial_rotation():
    parts = "end = Constant<value_ints = [12]>() x = Slice(w, zero, eight, last) rest = Slice(w, eight, end, last) "
    body = parts + HALVES + DOUBLED + TURNED + SUM
    assert operators(body + " z = Concat<axis = 3>(y, rest)", "b,2,s,12", name="w")[-1] == "RotaryEmbedding"
    assert operators(body + " z = Concat<axis = 3>(rest, y)", "b,2,s,12", name="w")[-1] == "Concat"
