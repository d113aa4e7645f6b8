import itertools

import pytest

from tests.passes.snippets import assert_simplifies

REVERSAL = (-1, -99, -1)
CUTS = [(1, "END", 1), (0, -1, 1), (2, 5, 1), (-4, 99, 2), (1, -2, 3), REVERSAL, (-99, -999, -1), (5, 1, -2)]


def cut(source, start, end, step, axis=0):
    return f"Slice({source}, `[{start}]`, `[{end}]`, `[{axis}]`, `[{step}]`)"


@pytest.mark.parametrize(("first", "second"), list(itertools.product(CUTS, CUTS)))
def test_any_two_cuts_of_a_fixed_axis_are_one(first, second):
    body = f"a = {cut('x', *first)}  y = {cut('a', *second, axis=-1)}"
    assert_simplifies("float[7] x", body, "Identity" if first == second == REVERSAL else "Slice")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((1, "END", 1), (2, "END", 2), "Slice"),
        ((1, "END", 1), (0, -1, 1), "Slice"),
        ((1, -1, 1), (1, -2, 1), "Slice"),
        ((1, 6, 1), (1, 3, 1), "Slice"),
        ((1, 6, 1), (0, -1, 1), None),
        ((0, -1, 1), (0, 3, 1), None),
        ((-3, "END", 1), (1, "END", 1), None),
        ((0, "END", 2), (1, "END", 1), None),
    ],
)
def test_cuts_of_a_dynamic_axis(first, second, expected):
    body = f"a = {cut('x', *first)}  y = {cut('a', *second)}"
    assert_simplifies("float[N] x", body, expected, *({"N": n} for n in range(9)))


def test_cuts_of_different_axes_are_one():
    assert_simplifies("float[N,M] x", f"a = {cut('x', -1, -99, -1)}  y = {cut('a', 1, -1, 1, axis=1)}", "Slice")
    body = "a = Slice<starts=[1], ends=[3]>(x)  y = Slice<starts=[1], ends=[-1], axes=[1]>(a)"
    assert_simplifies("float[N,M] x", body, "Slice", opset=9)


def test_a_bound_that_is_data_stays():
    assert_simplifies("float[9] x, int64[1] i", f"a = Slice(x, i, `[8]`)  y = {cut('a', 1, 4, 1)}", None)


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("a = Pad(x, `[1, 0]`)  y = Pad(a, `[2, 1]`)", 23, "Pad"),
        ("a = Pad(x, `[1, 0]`, `2.`)  y = Pad(a, `[2, 1]`, `2.`)", 11, "Pad"),
        ("a = Pad<pads=[1,0], value=2.0>(x)  y = Pad<pads=[2,1], value=2.0>(a)", 9, "Pad"),
        ("a = Pad<pads=[1,0], value=2.0>(x)  y = Pad<pads=[2,1]>(a)", 9, None),
        ("a = Pad(x, `[1, 0]`, `2.`)  y = Pad(a, `[2, 1]`)", 23, None),
        ("a = Pad(x, `[-1, 0]`)  y = Pad(a, `[1, 0]`)", 23, None),
        ('a = Pad<mode="reflect">(x, `[1, 0]`)  y = Pad<mode="reflect">(a, `[1, 0]`)', 23, None),
    ],
)
def test_pads(body, opset, expected):
    assert_simplifies("float[N] x", body, expected, opset=opset)
