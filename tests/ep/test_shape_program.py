"""Shape programs and pools: what the assembler emits, and the bridge's evaluation against its twin in Python."""

import ctypes
import itertools
import math
import random

import numpy as np
import pytest

from hexopt.ep import bridge
from hexopt.ep.native_variant import NativePlan, array, link
from hexopt.ep.programs.assembler import Assembler
from hexopt.ep.programs.plan import Argument, Launch, Space, Temporary, Variant
from hexopt.ep.programs.pool import ALIGNMENT, pack, peak
from hexopt.ep.programs.shape_program import ShapeProgram
from hexopt.expr.facts import at_least, divisible, equal
from hexopt.expr.size import Symbol, evaluate, if_zero, maximum, minimum
from tests.ep.fused_models import with_fused_nodes
from tests.harness import optimized, parse
from tests.kernels.inspection import program_for

N, M = Symbol("n", (1, math.inf)), Symbol("m", (1, math.inf))
EVALUATED, REFUSED, FAILED = range(3)


class Key(ctypes.Structure):
    _fields_ = (("words", ctypes.POINTER(ctypes.c_int64)), ("length", ctypes.c_size_t))


def in_the_bridge(shapes, key, sizes=(), temporaries=()):
    """The verdict and, for a plan, the values of the sizes, the offsets of the temporaries and the size of the pool."""
    arguments = tuple(Argument(Space.POOL, position) for position in range(len(temporaries)))
    variant = Variant(shapes, (tuple(sizes),), tuple(temporaries), (), (Launch("k", 0, 1, 1, 0, arguments),))
    native, made = link(variant, [0], []), ctypes.POINTER(NativePlan)()
    words = Key(array(ctypes.c_int64, key), len(key))
    if verdict := bridge.library().hexopt_make_plan(ctypes.byref(native), words, ctypes.byref(made)):
        return verdict, None, None, None
    plan = made.contents
    offsets = [each.value for each in plan.launches[0].arguments[: len(temporaries)]]
    found = verdict, plan.output_shapes[0].dims[: len(sizes)], offsets, plan.pool_bytes
    ctypes.CDLL(None).free(made)
    return found


def random_size(chance, depth=3):
    if depth == 0:
        return chance.choice([N, M, N, M, chance.randint(-9, 9)])
    a, b, c = (random_size(chance, chance.randrange(depth)) for _ in range(3))
    divisor = chance.choice([N, M, 3, 8])
    return chance.choice(
        [a + b, a - b, a * b, a // divisor, a % divisor, minimum(a, b), maximum(a, b), if_zero(a, b, c)]
    )


@pytest.mark.parametrize("seed", range(20))
def test_both_evaluators_give_what_the_expressions_and_the_guards_say(seed):
    chance = random.Random(seed)
    sizes = [maximum(random_size(chance) + 10_000, 0) for _ in range(10)]
    a, b = random_size(chance, 2), random_size(chance, 2)
    conditions = [at_least(a, b), at_least(40, 3 * N), equal(2 * M, 6), divisible(a, 2)]
    answers = {each: each.holds({N: 5, M: 7}) for each in conditions if each.truth is None}
    assembler = Assembler([2, N, M], answers)
    operands = list(map(assembler.operand, sizes))
    shapes = assembler.finish()
    for n, m in itertools.product(range(16), range(9)):
        values, key = {N: n, M: m}, [2, n, m]
        accepted = n > 0 and m > 0 and all(each.holds(values) == answer for each, answer in answers.items())
        verdict, numbers, *_ = in_the_bridge(shapes, key, operands)
        assert (shapes.accepts(key), verdict) == (accepted, EVALUATED if accepted else REFUSED)
        if accepted:
            assert numbers == list(map(shapes.evaluate(key), operands)) == [evaluate(size, values) for size in sizes]


@pytest.mark.parametrize(
    ("size", "complaint"), [(N * N, "output 0 overflows"), (N * N * N, "a size overflows"), (5 - N, "is negative")]
)
def test_a_size_that_no_tensor_can_have_is_an_error(size, complaint):
    assembler = Assembler([N], {})
    operand = assembler.operand(size)
    assert in_the_bridge(assembler.finish(), [2**62], [operand])[0] == FAILED
    assert complaint in bridge.library().hexopt_failure().decode()


def test_an_expression_is_computed_once_and_its_multiples_share_it():
    assembler = Assembler([N, M], {})
    for size in (N * M, M * N, 384 * N * M, 1536 * N * M, 384 * N * M + 127):
        assembler.operand(size)
    assert len(assembler.finish().instructions) == 2 + 4


def test_a_chain_of_1000_operators_has_the_shape_program_of_a_chain_of_10():
    def shapes(length):
        nodes = " ".join(f"v{n + 1} = {('Softmax', 'Tanh')[n % 2]}(v{n})" for n in range(length))
        model = optimized(parse(f"g (float[N,64] v0) => (float[N,64] v{length}) {{ {nodes} }}"))
        return program_for(model, [(5, 64)]).variant().shapes

    assert len(shapes(1000).instructions) <= len(shapes(10).instructions) < 16


def test_1000_launches_have_the_shape_program_and_the_pool_of_10():
    bodies = {"step": "f (int64[0] sizes, float[n,64] x) => (float[n,64] y) { y = Softmax(x) }"}

    def variant(length):
        nodes = " ".join(f"v{n + 1} = ai.hexopt.FusedReduce:step(none, v{n})" for n in range(length))
        text = f"g (float[N,64] v0) => (float[N,64] v{length}) {{ {nodes} }}"
        return program_for(with_fused_nodes(text, bodies, none=np.zeros(0, np.int64)), [(5, 64)]).variant()

    long = variant(1000)
    assert (len(long.launches), long.shapes) == (1000, variant(10).shapes)
    assert in_the_bridge(long.shapes, [2, 6, 64], temporaries=long.temporaries)[3] == 2 * 6 * 64 * 4


def test_both_packers_start_again_where_the_largest_first_leads_nowhere():
    lives = [(4, 0, 2), (3, 1, 4), (2, 2, 5), (3, 3, 6), (2, 4, 6), (2, 5, 6), (4, 6, 7), (1, 7, 9)]
    temporaries = [Temporary("t", lines * ALIGNMENT, 8, first, last) for lines, first, last in lives]
    sizes = [each.length for each in temporaries]
    offsets, pool_bytes = pack(temporaries, sizes)
    assert in_the_bridge(ShapeProgram((), (), (), 0), [], temporaries=temporaries)[2:] == (offsets, pool_bytes)
    assert pool_bytes == peak(temporaries, sizes)


@pytest.mark.parametrize("seed", range(20))
def test_both_packers_agree_and_keep_apart_what_is_live_together(seed):
    chance = random.Random(seed)
    sizes = [chance.choice([1, 100, 128, 4096, chance.randrange(1, 50_000)]) for _ in range(60)]
    temporaries = [
        Temporary("t", size, 8, n // 2, n // 2 + chance.choice([0, 1, 1, 2, 9])) for n, size in enumerate(sizes)
    ]
    offsets, pool_bytes = pack(temporaries, sizes)
    assert in_the_bridge(ShapeProgram((), (), (), 0), [], temporaries=temporaries)[2:] == (offsets, pool_bytes)
    assert all(offset % ALIGNMENT == 0 for offset in offsets)
    assert pool_bytes == max(map(sum, zip(offsets, sizes, strict=True))) <= 1.1 * peak(temporaries, sizes)
    for (a, start), (b, other) in itertools.combinations(zip(temporaries, offsets, strict=True), 2):
        assert a.last < b.first or start + a.length <= other or other + b.length <= start
