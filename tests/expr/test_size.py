import itertools
import math
import operator
import random

import pytest

from hexopt.expr.index import flatten, loop_index, unflatten
from hexopt.expr.size import Symbol, Variable, bounds, evaluate, if_zero, is_nonnegative, maximum, minimum, upper_bound


def test_equal_sizes_are_one_object():
    a, b = Symbol("a"), Symbol("b")
    assert (a + b) * (a - b) is a * a - b * b
    assert a * 12 // 4 is a * 3
    assert (a * b + a) // a is b + 1
    assert a - a == 0


def test_symbols_of_one_name_differ():
    assert Symbol("n") != Symbol("n")


def test_a_slice_may_be_shorter_than_its_end():
    n = Symbol("n")
    assert minimum(n, 5) not in (n, 5)
    assert minimum(n + 5, 5) == 5


def test_a_choice_disappears_only_if_both_sides_agree():
    n, m = Symbol("n"), Symbol("m")
    assert if_zero(n, n * m, n) is n
    assert if_zero(n - 1, minimum(n, 512), n) is n
    assert if_zero(n - 1, m, n) not in (n, m)


@pytest.mark.parametrize("dynamic", [False, True])
def test_reshaping_and_back_leaves_no_division(dynamic):
    batch, length = (Symbol(name, (1, math.inf)) for name in "bs") if dynamic else (3, 19)
    for shape in [(batch, 12, length, 32), (batch * length, 1, 384), (batch, length + 7, 6)]:
        offset = loop_index("i", math.prod(shape))
        assert flatten(unflatten(offset, shape), shape) is offset


def test_a_lane_stays_out_of_divisions():
    length = Symbol("s", (1, math.inf))
    row, chunk, lane = Variable("row", 12), Variable("chunk", length // 4), Variable("lane", 4)
    assert divmod_(row * length + chunk * 4 + lane, length) == (row, chunk * 4 + lane)
    assert divmod_(chunk * 4 + lane, 32) == (chunk // 8, chunk % 8 * 4 + lane)


def divmod_(dividend, divisor):
    return dividend // divisor, dividend % divisor


def _random_expression(generator, leaves, divisors, depth):
    """A symbolic size, and the same as a plain function of the symbols' values."""
    if not depth:
        leaf = generator.choice([*leaves, *leaves, generator.randint(-4, 12)])
        return leaf, lambda values: values.get(leaf, leaf)
    a, f = _random_expression(generator, leaves, divisors, depth - 1)
    b, g = _random_expression(generator, leaves, divisors, generator.randrange(depth))
    divisor, factor = generator.choice(divisors), generator.choice(divisors)
    match generator.randrange(8):
        case 0 | 1:
            return a * factor + b, lambda values: f(values) * evaluate(factor, values) + g(values)
        case 2 | 3 | 4:
            divide = generator.choice([operator.floordiv, operator.mod])
            return divide(a, divisor), lambda values: divide(f(values), evaluate(divisor, values))
        case 5:
            symbolic, plain = generator.choice([(minimum, min), (maximum, max), (operator.sub, operator.sub)])
            return symbolic(a, b), lambda values: plain(f(values), g(values))
        case 6:
            return if_zero(b, a, factor), lambda values: evaluate(factor, values) if g(values) else f(values)
    shape = (10**6, divisor, factor)
    return flatten(unflatten(a % 1000, shape)[::-1], shape[::-1]), lambda values: _reversed_offset(
        f(values) % 1000, [evaluate(extent, values) for extent in shape]
    )


def _reversed_offset(offset, shape):
    outer, middle, inner = offset // (shape[1] * shape[2]), offset // shape[2] % shape[1], offset % shape[2]
    return (inner * shape[1] + middle) * shape[0] + outer


@pytest.mark.parametrize("seed", range(8))
def test_simplifying_and_proving_agree_with_plain_arithmetic(seed):
    generator = random.Random(seed)
    n, m = Symbol("n", (1, math.inf)), Symbol("m")
    i, j = Variable("i", n * 2), Variable("j", 4)
    points = [
        {n: a, m: b, i: c, j: d}
        for a, b, d in itertools.product((1, 2, 5), (0, 3), (0, 1, 3))
        for c in {0, a, 2 * a - 1}
    ]
    for _ in range(120):
        size, plain = _random_expression(generator, [n, m, i, j], [2, 3, 4, 8, 12, n, n * 2, n * 4, m + 1], 3)
        (low, high), highest = bounds(size), upper_bound(size)
        for values in generator.sample(points, 8):
            value = plain(values)
            assert evaluate(size, values) == value, size
            assert low <= value <= high, size
            assert highest is None or value <= evaluate(highest, values), size
            assert value >= 0 or not is_nonnegative(size), size
