import pytest

from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Where(`True`, x, z)  y = Tanh(a)", "Tanh"),
        ("a = Where(`[False] * 3`, z, x)  y = Tanh(a)", "Tanh"),
        ("a = Where(`False`, x, z)  y = Tanh(a)", None),
        ("a = Where(`[True, False, True]`, x, z)  y = Tanh(a)", None),
        ("a = Where(c, x, x)  y = Tanh(a)", "Tanh"),
        ("a = Where(c, z, z)  y = Tanh(a)", None),
        ("n = Not(c)  y = Where(n, x, z)", "Where"),
        ("y = Where(c, `1.`, `0.`)", "Cast"),
        ("y = Where(c, `0.`, `1.`)", None),
        ("n = Not(c)  m = Not(n)  a = And(m, `True`)  b = Or(a, a)  y = Where(b, x, z)", "Where"),
        ("a = And(c, `np.zeros((2, 3), bool)`)  y = Where(a, z, x)", "Identity"),
        ("y = Or(c, `True`)", None),
        ("y = Xor(c, c)", None),
        ("m = Cast<to=1>(c)  a = Mul(m, x)  y = Mul(a, m)", "Cast Mul"),
        ("a = Mul(z, x)  y = Mul(a, z)", None),
        ("l = Less(i, `2`)  y = Not(l)", "GreaterOrEqual"),
        ("l = Less(x, z)  y = Not(l)", None),
    ],
)
def test_conditions(body, expected):
    assert_simplifies("float[2,3] x, float[3] z, bool[2,3] c, int64[9] i", body, expected)


def test_a_comparison_stays_negated_where_the_opset_lacks_its_opposite():
    assert_simplifies("int64[9] i", "l = Less(i, `2`)  y = Not(l)", None, opset=11)
