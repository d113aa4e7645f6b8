import pytest

from tests.passes.checks import assert_becomes, assert_unchanged
from tests.passes.snippets import assert_simplifies


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [("<perm=[1,2,0]>", "<perm=[2,0,1]>", "Neg"), ("", "", "Neg"), ("", "<perm=[0,2,1]>", "Transpose Neg")],
)
def test_transposes_compose(inner, outer, expected):
    text = f"g (float[2,3,4] x) => (float[?,?,?] y) {{ a = Transpose{inner}(x)  b = Transpose{outer}(a)  y = Neg(b) }}"
    assert_becomes(text, expected)


def test_transposes_of_an_unknown_rank_stay():
    assert_unchanged(
        "g (float[2,3] x) => (float[?,?] y) { q = com.microsoft.QuickGelu(x)  a = Transpose(q)  y = Transpose(a) }"
    )


@pytest.mark.parametrize(("perm", "expected"), [("1,0,2", "Reshape"), ("0,2,1", "Reshape"), ("2,1,0", None)])
def test_a_transpose_of_unit_axes_is_a_reshape(perm, expected):
    assert_simplifies("float[N,1,3] x", f"y = Transpose<perm=[{perm}]>(x)", expected, {"N": 2}, {"N": 0})
