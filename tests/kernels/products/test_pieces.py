"""Split-K within one launch, and the tickets that it needs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from hexopt import sim
from hexopt.kernels import Target
from hexopt.kernels.candidates import NAMES, candidates
from hexopt.kernels.gpu import gpu_named
from hexopt.kernels.products import alternatives, tilings
from hexopt.kernels.writing import writer
from tests.harness import device_session, feeds_for, optimized, parse, random
from tests.kernels.inspection import kernels_for, machine_code, program_for
from tests.kernels.products.cases import PLAIN, TRANSPOSED, Case, force

GATED = """g (T[M,K] a, T[K,48] b) => (c) {
    p = MatMul(a, b)  gate, up = Split<axis=1, num_outputs=2>(p)  open = Relu(gate)  c = Mul(open, up) }"""
BATCHED = "g (T[2,M,K] a, T[2,K,N] b) => (c) { p = MatMul(a, b)  c = Transpose<perm=[0,2,1]>(p) }"
DEEP = 3072


def split(tiling, pieces=3):
    return replace(tiling, most_pieces=pieces)


@pytest.fixture(scope="module")
def layers():
    """Two deep products after a scan, which clears the tickets for both."""
    text = f"""g (float[M,{DEEP}] x, float[M,{DEEP}] z) => (float[M,32] y) <int64 axis = {{0}}> {{
        n = CumSum(x, axis)  p = MatMul(n, v)  t = Tile(p, times)  u = Mul(t, z)
        m = CumSum(u, axis)  y = MatMul(m, w) }}"""
    weights = {name: random(DEEP, 32, seed=seed) for seed, name in enumerate("vw")}
    model = parse(text, times=np.array([1, DEEP // 32]), **weights)
    return model, optimized(model)


@pytest.mark.device
@pytest.mark.parametrize(
    ("tiling", "text", "dtype", "precision"),
    [
        (tilings.DEEP_TILINGS[0], BATCHED, "float16", "tf32"),
        (tilings.DEEP_TILINGS[1], GATED, "float", "tf32"),
        (tilings.DEEP_TILINGS[3], PLAIN, "float16", "tf32"),
        (tilings.TILINGS[-1], TRANSPOSED, "double", "fp32"),
        (tilings.TILINGS[-1], PLAIN, "int32", "fp32"),
    ],
)
def test_pieces_add_up_exactly(tiling, text, dtype, precision, monkeypatch):
    force(split(tiling), monkeypatch)
    case = Case(text, dtype, precision)
    for depth in (808, 8):  # the second leaves pieces empty
        assert case.check(M=40, N=24, K=depth).bank_conflicts == 0
    assert case.names(M=40, N=24, K=8)[-1].endswith("_split")


@pytest.mark.device
def test_the_number_of_pieces_follows_the_rows_in_one_kernel(monkeypatch):
    force(split(tilings.DEEP_TILINGS[3]), monkeypatch)
    case = Case(PLAIN, "float16", N=320, K=16)
    programs = [program_for(case.fused, [(rows, 16), (16, 320)]).variant() for rows in (16, 48)]
    assert programs[0].kernels == programs[1].kernels
    partials_stored = [case.check(M=rows).global_store_sectors > 2 * rows * 320 // 16 for rows in (16, 48)]
    assert partials_stored == [True, False]


def test_a_split_adds_no_launch_after_the_first(layers):
    kernels = kernels_for(layers[1], (16, DEEP), (16, DEEP))
    assert sum(kernel.name.endswith("_split") for kernel in kernels) == 2
    assert not any(kernel.name == "clear_tickets" for kernel in kernels)
    code = machine_code(kernels[-1])
    assert "LDG.E.128.STRONG.GPU" in code
    assert "STG.E.128.STRONG.GPU" in code


def test_a_lone_product_is_split_only_if_that_pays_for_a_launch():
    case = Case(PLAIN, M=16, N=32)
    assert case.names(K=DEEP) == ["matmul_16x16"]
    assert case.names(K=16 * DEEP) == ["clear_tickets", "matmul_16x16_split"]


@pytest.mark.device
def test_replays_and_threads_get_the_same_bits(layers):
    model, session = layers[0], device_session(layers[1])
    feeds = [feeds_for(model, M=rows) for rows in (9, 17)]
    alone = [session.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda feed: session.run(None, feed)[0], feeds * 4))
    for found, expected in zip(together, alone * 4, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_simulator_catches_a_missing_fence(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    force(split(tilings.DEEP_TILINGS[3]), monkeypatch)
    header = writer._header
    monkeypatch.setattr(writer, "_header", lambda name: header(name).replace("__threadfence();", ""))
    with pytest.raises(Exception, match="nothing orders two blocks"):
        Case(PLAIN, "float16").check(M=16, N=16, K=16)


@pytest.mark.parametrize("size", [(32, 768, 3072), (4096, 4096, 4096)])
def test_the_runners_up_are_candidates(size):
    rows, columns, depth = size
    gpu = gpu_named("h100")
    program = program_for(Case(PLAIN).fused, [(rows, depth), (depth, columns)], gpu)
    (usual,) = program.calls[-1].grid.parts
    offered = candidates(usual, Target(usual.target.facts, gpu, "tf32"))
    assert usual.name not in offered
    assert set(offered) <= set(NAMES)
    assert {name.removesuffix("_split").rpartition("_")[2] for name in offered} >= {"shorter", "longer"}
    assert any(name.endswith("_split") for name in offered) == (rows == 32)
    assert len(offered) == len(list(alternatives.offers(usual, usual.target))) >= 7


@pytest.mark.device
def test_a_candidate_runs_when_it_is_named(monkeypatch):
    monkeypatch.setenv("HEXOPT_SCHEDULES", "matmul_32x32_shorter")
    with sim.recording() as launches:
        Case(PLAIN, "float16").check(M=24, N=24, K=120)
    assert {launch.kernel for launch in launches} <= {"matmul_32x32_shorter"}
