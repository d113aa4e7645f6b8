"""The bound on the elements that loads touch, against a count by brute force."""

import itertools

import pytest

from hexopt.expr.size import Variable, evaluate, maximum, minimum, substitute
from hexopt.kernels.memory.footprints import Footprints

ROW, HEAD, AT, OTHER = (Variable(name, extent) for name, extent in (("row", 3), ("head", 2), ("at", 8), ("other", 8)))
START = ROW * 100 + HEAD * 8 + 40


@pytest.mark.parametrize(
    "offsets",
    [
        [START + AT],
        [ROW * 100 + AT // 4],
        [ROW * 100 + maximum(AT, 5)],
        [START + AT, START + minimum(AT, 3) + 4, START + maximum(AT - 4, 0)],
        [START + AT, START + OTHER],
        [START + AT, START + 15 - AT - HEAD * 16],
        [START + AT, START + AT + 16],
        [START + AT, START + AT + 3],
        [ROW * 100 + AT * 4, ROW * 100 + AT * 4 + 1],
    ],
    ids=["one", "repeated", "clamped", "rotated", "two loops", "reversed", "disjoint", "shifted", "interleaved"],
)
def test_it_is_exact_for(offsets):
    loops = ROW, HEAD, AT, OTHER
    points = [dict(zip(loops, at, strict=True)) for at in itertools.product(*(range(v.extent) for v in loops))]
    touched = {substitute(offset, point) for offset in offsets for point in points}
    assert Footprints(lambda size: evaluate(size, {})).elements(offsets, 1000) == len(touched)
