import pytest

from hexopt.expr.facts import Guards
from hexopt.expr.size import Symbol
from hexopt.kernels.gpu import gpu_named
from hexopt.kernels.nominal import nominal, roughly_at_least
from tests.harness import optimized, parse, random
from tests.kernels.inspection import program_for

N = Symbol("n")


@pytest.mark.parametrize(
    ("size", "value", "expected"),
    [(N, 9, 32), (N, 64, 32), (N, 65, 128), (N, 10**6, 1024), (49 * N, 1, 49), (49 * N, 3, 196), (8 * N + 1, 9, 129)],
)
def test_a_size_stands_for_its_class(size, value, expected):
    assert nominal(size, Guards({N: value}), least=64, most=1000) == expected


def test_a_threshold_moves_to_a_power_of_two():
    batch = Symbol("batch")
    found = [roughly_at_least(528, 7 * batch * N, Guards({batch: 2, N: n})) for n in (1, 37, 38, 64, 65)]
    assert found == [True, True, True, True, False]
    assert not roughly_at_least(528, 7 * N + batch, Guards({batch: 2, N: 76}))  # no function of one product


def test_products_of_many_widths_change_their_tiles_together():
    widths = (48, 80, 112, 208, 336, 560)
    text = "".join(f"x{n + 1} = MatMul(t{n}, w{n})  t{n + 1} = Relu(x{n + 1})  " for n in range(len(widths) - 1))
    weights = {f"w{n}": random(*widths[n : n + 2]) for n in range(len(widths) - 1)}
    model = optimized(parse(f"g (float[M,48] t0) => (float[M,560] t5) {{ {text} }}", **weights))
    variants = []
    for rows in range(9, 1025):
        if not variants or not variants[-1].shapes.accepts([2, rows, 48]):
            variants.append(program_for(model, [(rows, 48)], gpu_named("h100")).variant())
    assert len(variants) <= 5  # up to 64, 128, 256, 512 and 1,024
