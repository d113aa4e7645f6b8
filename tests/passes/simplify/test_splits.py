import pytest

from tests.passes.snippets import assert_simplifies

HEADS = "y = Reshape(b, `[0, 3, 4, 2]`)  y1 = Reshape(a, `[0, 3, 2, 2]`)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (HEADS, "Reshape Split"),
        (f"{HEADS}  y2 = Tanh(a)", None),
        ("y = Reshape(b, `[0, 3, 2, 4]`)  y1 = Reshape(a, `[0, 3, 2, 2]`)", None),
        ("y = Reshape(b, `[0, 6, 2, 2]`)  y1 = Reshape(a, `[0, 6, 1, 2]`)", None),
        ("y = Transpose(b)  y1 = Transpose(a)", "Transpose Split"),
        ("y = Transpose<perm=[2,0,1]>(a)  y1 = Transpose<perm=[2,0,1]>(b)", "Transpose Split"),
        ("y = Transpose<perm=[2,0,1]>(a)  y1 = Transpose<perm=[0,2,1]>(b)", None),
    ],
)
def test_parts_that_are_treated_alike(body, expected):
    assert_simplifies("float[N,3,12] x", f"a, b = Split<axis=-1>(x, `[4, 8]`)  {body}", expected, {"N": 2}, {"N": 0})
