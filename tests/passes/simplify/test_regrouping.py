import pytest

from tests.passes.snippets import assert_simplifies

SWAP = "t = Transpose<perm=[0,2,1]>(a)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"a = Reshape(x, `[-1, 4, 6]`)  {SWAP}  y = Reshape(t, `[-1, 3, 6, 4]`)", "Transpose"),
        (f"a = Reshape(x, `[0, 6, 12]`)  {SWAP}  y = Reshape(t, `[0, 3, 4, 1, 6]`)", "Reshape Transpose"),
        (f"a = Reshape(x, `[0, 12, 6]`)  {SWAP}  y = Reshape(t, `[0, 8, 9]`)", "Transpose Reshape"),
        (f"a = Reshape(x, `[0, 8, 9]`)  {SWAP}  y = Reshape(t, `[0, 6, 12]`)", None),
        ("a = Flatten<axis=2>(x)  y1 = Transpose(a)  y = Unsqueeze(y1, `[0]`)", None),
        ("t = Transpose(x)  r = Unsqueeze(t, `[1]`)  y = Transpose(r)", "Reshape"),
        (
            "t = Transpose<perm=[0,3,1,2]>(x)  a = Reshape(t, `[0, 6, 12]`)  y = Transpose<perm=[0,2,1]>(a)",
            "Reshape",
        ),
        ("t = Transpose<perm=[0,3,1,2]>(x)  a = Reshape(t, `[0, 9, 8]`)  y = Transpose<perm=[0,2,1]>(a)", None),
    ],
)
def test_reshapes_change_places_with_transposes(body, expected):
    assert_simplifies("float[N,3,4,6] x", body, expected, {"N": 2}, {"N": 1}, {"N": 0})


def test_a_computed_size_that_could_be_zero_is_no_obstacle():
    body = f"""x = Concat<axis=2>(past, new)  n = Shape<start=2, end=3>(x)  b = Shape<end=1>(x)
        merged = Concat<axis=0>(`[-1]`, n, `[4]`)  a = Reshape(x, merged)  {SWAP}
        split = Concat<axis=0>(b, `[3, 4]`, n)  y = Reshape(t, split)"""
    assert_simplifies("float[2,3,P,4] past, float[2,3,S,4] new", body, "Concat Transpose", {"P": 0}, {"P": 5})
