import numpy as np
import pytest

from hexopt.verifier import verify
from hexopt.verifier.drawing import drawn_runs
from hexopt.verifier.wide import widened
from tests.harness import optimized, parse, random
from tests.verifier.small import loaded, model

LIMITS = "<float zero = {0}, float six = {6}, float eight = {8}>"


@pytest.mark.parametrize("inputs", ["float[N,3,8,8] x", "float[N,4] x", "float x"])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("y = Clip(x, zero, six)", "y = Relu(x)"),
        ("y = Greater(x, six)", "y = Greater(x, huge)"),
        ("y = Softplus(x)", "c = Min(x, eight)  y = Softplus(c)"),
    ],
)
def test_a_threshold_that_a_standard_normal_never_reaches(inputs, right, wrong):
    right, wrong = (model(body, inputs, weights=LIMITS[:-1] + ", float huge = {99}>") for body in (right, wrong))
    assert verify(right, right).ok
    (difference,) = verify(right, wrong).differences
    assert "scaled up" in difference


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_lost_threshold_shows_in_half_precision(precision):
    def layer(activation):
        text = f"""g (float[N,16] x) => (float[N,16] y) {LIMITS} {{
            p = MatMul(x, w)  a = {activation}  y = MatMul(a, w) }}"""
        return parse(text, w=random(16, 16) / 4)

    right = layer("Clip(p, zero, six)")
    assert verify(right, optimized(right, precision=precision)).differences == ()
    (difference,) = verify(right, optimized(layer("Relu(p)"), precision=precision)).differences
    assert "scaled up" in difference


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("last", ["Sin(p)", "Softmax(p)", "Exp(p)", "Floor(p)"])
def test_what_large_inputs_make_ill_conditioned_is_no_difference(precision, last):
    text = f"g (float[N,64] x) => (float[N,64] y) {{ p = MatMul(x, w)  y = {last} }}"
    original = parse(text, w=random(64, 64) / 4)
    found = verify(original, optimized(original, precision=precision))
    assert found.differences == ()
    assert found.runs[-1].endswith("scaled up")


@pytest.mark.parametrize("last", ["Identity", "Reciprocal"])
def test_an_overflow_of_float16_is_only_a_note(last):
    """Its reciprocal is finite."""
    first = "a = Abs(x)  s = Add(a, six)  square = Mul(s, s)  big = Mul(square, square)"
    original = model(f"{first}  y = {last}(big)", "float x", weights=LIMITS)
    narrow = model(f"{first}  h = Cast<to=10>(big)  f = Cast<to=1>(h)  y = {last}(f)", "float x", weights=LIMITS)
    found = verify(original, narrow)
    assert found.differences == ()
    (note,) = found.notes
    assert "float16 may overflow" in note


@pytest.mark.parametrize("last", ["y = Identity(i)", "y = GatherElements<axis=1>(x, i)"])
def test_ties_of_a_saturated_tanh_are_only_a_note(last):
    """The second model differs in the last bits, as another Tanh would. The Min makes the ties exact in the first."""

    def best(scores):
        text = f"""g (float[8,64] x) => (v, y) {{
            t = Tanh(x)  c = Min(t, top)  {scores}  v, i = TopK(s, five)  {last} }}"""
        return parse(text, five=np.array([5]), top=np.float32(0.9999), tiny=np.float32(4e-9))

    found = verify(best("s = Identity(c)"), best("bit = Mul(x, tiny)  s = Add(c, bit)"))
    assert found.differences == ()
    (note,) = found.notes
    assert "output 'y' differs, but such inputs may tie" in note


def test_a_lost_threshold_shows_in_a_ranking():
    right, wrong = (
        model(f"c = {first}  y = ArgMax<axis=1>(c)", "float[8,64] x", weights=LIMITS)
        for first in ("Clip(x, zero, six)", "Relu(x)")
    )
    (difference,) = verify(right, wrong).differences
    assert "scaled up" in difference


def test_an_overflow_of_float32_is_a_difference():
    stable = model("m = Mul(x, eight)  y = Softmax(m)", weights=LIMITS)
    naive = model(
        "m = Mul(x, eight)  e = Exp(m)  at = Constant<value_ints=[1]>()  s = ReduceSum(e, at)  y = Div(e, s)",
        weights=LIMITS,
    )
    assert any("scaled up" in each and "nan" in each for each in verify(stable, naive).differences)


def test_only_data_is_scaled():
    of = loaded("float[N,S] x, float[N,S] mask, float[5] scales, int64[N,S] counts")
    feed, _ = next(drawn_runs(of, {})[0])
    wide = widened(feed, of).arrays
    assert [name for name in wide if not np.array_equal(wide[name], feed.arrays[name])] == ["x"]
    assert widened(next(drawn_runs(integers := loaded("int64[N] x"), {})[0])[0], integers) is None
