import pytest

from tests.passes.snippets import assert_simplifies

HALVES = "a = Slice(x, `[0]`, `[2]`, `[1]`)  b = Slice(x, `[2]`, `[END]`, `[-1]`)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Concat<axis=1>(x, z)  y = Concat<axis=-1>(z, a)", "Concat"),
        ("a = Concat<axis=1>(x, z)  b = Concat<axis=1>(z, a, x)  y = Concat<axis=1>(b, z)", "Concat"),
        ("a = Concat<axis=1>(z, z)  y = Concat<axis=0>(x, a)", None),
        ("y1 = Concat<axis=1>(x, z)  y = Concat<axis=1>(z, y1)", None),
        ("e = Slice(x, `[0]`, `[0]`, `[1]`)  a = Concat<axis=1>(e, z)  y = Tanh(a)", "Tanh"),
        ("a, b = Split<axis=1>(x, `[1, 3]`)  c = Concat<axis=1>(a, b)  y = Tanh(c)", "Tanh"),
        ("a, b = Split<axis=1>(x, `[1, 3]`)  y = Concat<axis=1>(z, a, b)", "Concat"),
        ("a, b = Split<axis=1>(x, `[1, 3]`)  y = Concat<axis=1>(b, a)", None),
        ("a, b = Split<axis=1>(x, `[2, 2]`)  y = Concat<axis=0>(a, b)", None),
        ("a, b, c = Split<axis=1>(x, `[1, 2, 1]`)  y = Concat<axis=1>(a, b)", None),
        (f"{HALVES}  c = Concat<axis=1>(a, b)  y = Tanh(c)", "Tanh"),
        ("c = Concat<axis=1>(x, z)  a = Slice(c, `[-2]`, `[END]`, `[1]`)  y = Tanh(a)", "Tanh"),
        ("c = Concat<axis=1>(x, z)  a = Slice(c, `[3]`, `[5]`, `[1]`)  y = Tanh(a)", None),
        ("c = Concat<axis=1>(x, z)  a, b = Split<axis=1>(c, `[4, 2]`)  y = Tanh(a)  y1 = Abs(b)", "Tanh Abs"),
        ("c = Concat<axis=1>(x, z)  y, y1 = Split<axis=1>(c, `[2, 4]`)", None),
        ("u = Unsqueeze(z, `[0]`)  c = Concat<axis=0>(u, u)  a = Gather(c, `-1`)  y = Tanh(a)", "Tanh"),
        (f"{HALVES}  y = Sub(b, a)", "Split Sub"),
        (f"y1 = Slice(x, `[1]`, `[3]`, `[1]`)  {HALVES}  y = Sub(b, a)", "Split Slice Sub"),
        ("y = Slice(x, `[0]`, `[2]`, `[1]`)  y1 = Slice(x, `[2]`, `[3]`, `[1]`)", None),
        ("y = Slice(x, `[0]`, `[1]`, `[0]`)  y1 = Slice(x, `[1]`, `[END]`, `[0]`)", None),
        ("y = Slice(x, `[0]`, `[4]`, `[1]`, `[2]`)  y1 = Slice(x, `[2]`, `[4]`, `[1]`)", None),
        ("y = Gather<axis=1>(x, `[0]`)  y1 = Gather<axis=1>(x, `[-3, -2, -1]`)", "Split"),
        ("y = Gather<axis=1>(x, `[0]`)  y1 = Gather<axis=1>(x, `[1, 3, 2]`)", None),
        ("y = Gather<axis=1>(z, `0`)  y1 = Gather<axis=1>(z, `1`)", None),
        ("a = Gather<axis=1>(z, `0`)  b = Gather<axis=1>(z, `1`)  y = Unsqueeze(a, `[1]`)  y1 = Flatten(b)", "Split"),
    ],
)
def test_cutting_and_joining(body, expected):
    assert_simplifies("float[N,4] x, float[N,2] z", body, expected, {"N": 3}, {"N": 0})


def test_the_new_end_of_a_cache_is_taken_from_where_it_came():
    body = "c = Concat<axis=0>(past, new)  n = Shape<end=1>(past)  a = Slice(c, n, `[END]`)  y = Tanh(a)"
    assert_simplifies("float[P,2] past, float[S,2] new", body, "Tanh", {"P": 0}, {"S": 0}, {"P": 2, "S": 5})


def test_a_split_takes_its_lengths_as_the_opset_wants():
    body = "y = Slice<starts=[0], ends=[1]>(x)  y1 = Slice<starts=[1], ends=[9]>(x)"
    assert_simplifies("int32[4] x", body, "Split", opset=9)
