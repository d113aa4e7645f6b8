import pytest

from tests.passes.checks import assert_becomes, assert_unchanged

DIVIDED = "y = Div(e, t)"
LOGARITHM = "l = Log(t) y = Sub(s, l)"


def longhand(ending, axes="-1", peak_axes=None, opset=13):
    total = "ReduceSum(e, axes)" if opset >= 13 else f"ReduceSum<axes = [{axes}]>(e)"
    return f"""g (float[n,4,4] x) => (float[n,4,4] y) <int64[{axes.count(",") + 1}] axes = {{{axes}}}> {{
        m = ReduceMax<axes = [{peak_axes or axes}]>(x) s = Sub(x, m) e = Exp(s) t = {total} {ending}
    }}"""


@pytest.mark.parametrize(("axes", "opset"), [("-1", 13), ("1", 13), ("2", 11), ("1, 2", 11)])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [(DIVIDED, "Softmax"), ("r = Reciprocal(t) y = Mul(r, e)", "Softmax"), (LOGARITHM, "LogSoftmax")],
)
def test_softmax(ending, expected, axes, opset):
    assert_becomes(longhand(ending, axes, opset=opset), expected, {"n": 2}, {"n": 1}, opset=opset)


@pytest.mark.parametrize(("axes", "peak_axes", "opset"), [("1", None, 11), ("1, 2", None, 13), ("2", "1", 13)])
def test_axes_that_the_operator_cannot_take(axes, peak_axes, opset):
    assert_unchanged(longhand(DIVIDED, axes, peak_axes, opset), opset=opset)


def shifted_softmax(peak, axis):
    return f"""g (float[n,3,3] x) => (float[n,3,3] y) {{
        m = ReduceMax<{peak}>(x)  d = Sub(x, m)  y = Softmax<axis={axis}>(d)
    }}"""


@pytest.mark.parametrize(("peak", "axis", "opset"), [("axes=[2]", -1, 13), ("axes=[1]", 1, 13), ("axes=[1,2]", -2, 11)])
def test_a_softmax_needs_no_shift(peak, axis, opset):
    assert_becomes(shifted_softmax(peak, axis), "Softmax", opset=opset)


@pytest.mark.parametrize("peak", ["axes=[1]", "axes=[2], keepdims=0"])
def test_a_shift_that_varies_along_the_row_stays(peak):
    assert_unchanged(shifted_softmax(peak, 2).replace("n,3", "3,3"), opset=13)
