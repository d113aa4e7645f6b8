import pytest

from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Shape(x)  e = Expand(row, s)  y = Sub(x, e)", "Sub"),
        ("s = Shape(x)  e = Expand(c, s)  y = Where(e, row, x)", "Where"),
        ("s = Shape(x)  e = ConstantOfShape<value=float[1] {2}>(s)  y = Div(e, x)", "Div"),
        ("s = Shape(x)  e = ConstantOfShape(s)  a = Add(e, x)  y = Tanh(a)", "Tanh"),
        ("e = Expand(row, `[2, 3]`)  y = Expand(e, `[4, 2, 1]`)", "Expand"),
        ("e = Expand(row, `[2, 3]`)  y = Expand(e, `[4, 1, 1]`)", None),
        ("s = Shape(x)  e = Expand(row, s)  y = Mul(e, row)", None),
        ("s = Shape(other)  e = Expand(row, s)  y = Mul(e, x)", None),
        ("s = Shape(x)  z = ConstantOfShape(s)  n = Neg(z)  e = Exp(n)  a = Mul(x, e)  y = Tanh(a)", "Tanh"),
        ("s = Shape(x)  e = Expand(c, s)  f = Cast<to=1>(e)  a = Sub(`1.`, f)  y = Add(x, a)", "Cast Sub Add"),
        ("s = Shape(x)  e = Expand(c, s)  m = Where(e, `[0.]`, `-9.`)  y = Add(x, m)", "Where Add"),
        ("s = Shape(x)  y1 = Expand(row, s)  y = Tanh(y1)", None),
        ("s = Shape(x)  e = Expand(row, s)  y = Softmax<axis=0>(e)", None),
    ],
)
def test_a_broadcast_is_put_off_until_a_reader_does_it_anyway(body, expected):
    inputs = "float[N,3] x, float[M,3] other, float[3] row, bool[3] c"
    assert_simplifies(inputs, body, expected, {"N": 1, "M": 4}, {"N": 0, "M": 1})
