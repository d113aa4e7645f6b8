from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from hexopt.kernels.attention.alternatives import NAMES
from hexopt.kernels.gpu import gpu_named
from hexopt.kernels.writing import writer
from tests.harness import cpu_session, parse
from tests.kernels.attention.cases import (
    ADDED,
    FILLED,
    NAN_GUARD,
    assert_near,
    in_float64,
    kernels,
    longhand,
    masked_rows,
    names,
    operands,
    run,
)
from tests.kernels.inspection import assert_not_serialized, assert_runs, h100, machine_code

SHORT, TALL = "wgmma_attention_64x64", "wgmma_attention_128x64"
halves = partial(operands, dtype="float16")


def check(name, model, feed, expected, tolerance=1.5e-3, **options):
    assert_runs(name, lambda: assert_near(*run(model, feed, **options), expected, tolerance))


@pytest.mark.sm_90
@pytest.mark.parametrize(
    ("name", "size", "value_size"),
    [(SHORT, 64, 64), (TALL, 64, 40), (SHORT, 128, 128), (SHORT, 80, 41), (SHORT, 5, 192)],
)
def test_wgmma_on_awkward_sizes(force, name, size, value_size):
    force(name)
    model = longhand(dtype="float16", size=size, value_size=value_size)
    for queries, keys in [(2, 3), (129, 64), (63, 211)]:
        feed = halves(queries, keys, size, value_size)
        check(name, model, feed, in_float64(feed))


@pytest.mark.sm_90
def test_wgmma_on_transposed_operands(force):
    force(SHORT)
    model = parse("""g (float16[128,S] q, float16[128,T] k, float16[128,T] v) => (float16[S,128] y) {
        st = Gemm<transA=1>(k, q)  s = Transpose(st)  p = Softmax(s)  y = Gemm<transB=1>(p, v) }""")
    feed = halves(24, 136, 128, heads=1)
    check(SHORT, model, {name: array[0, 0].T.copy() for name, array in feed.items()}, in_float64(feed)[0, 0])


@pytest.mark.sm_90
def test_wgmma_on_computed_operands_in_bfloat16(force):
    force(SHORT)
    model = parse("""g (float[B,H,S,64] q, float[B,H,T,64] k, float[B,H,T,64] v) => (float[B,H,S,64] y) {
        a = Cast<to=16>(q)  b = Cast<to=16>(k)  c = Cast<to=16>(v)  bt = Transpose<perm=[0,1,3,2]>(b)
        s = MatMul(a, bt)  wide = Cast<to=1>(s)  w = Softmax(wide)  p = Cast<to=16>(w)
        o = MatMul(p, c)  y = Cast<to=1>(o) }""")
    feed = operands(17, 83, 64)
    check(SHORT, model, feed, in_float64(feed), 8e-3, precision="fp32")


@pytest.mark.sm_90
@pytest.mark.parametrize("weights", [FILLED, ADDED, NAN_GUARD], ids=["filled", "added", "guarded"])
def test_wgmma_under_masks_and_nan_is_as_the_original(force, weights):
    force(SHORT)
    feed = masked_rows(67) if weights is NAN_GUARD else operands(150, 157)
    feed |= {"mask": np.zeros((1, 1, 150, 157))} if weights is ADDED else {}
    feed = {name: np.maximum(array, -65504, where=np.isfinite(array), out=array) for name, array in feed.items()}
    feed["v"][0, 0, -1, 3] = np.nan  # under a causal mask, the first head then takes the hidden keys after all
    (expected,) = cpu_session(longhand(weights)).run(None, {name: a.astype(np.float32) for name, a in feed.items()})
    narrow = {name: array.astype(np.float16) for name, array in feed.items()}
    check(SHORT, longhand(weights, "float16"), narrow, expected, 4e-3)


def test_the_simulator_would_notice_writes_that_wgmma_cannot_see(force, monkeypatch):
    force(SHORT)
    header = writer._header
    monkeypatch.setattr(writer, "_header", lambda name: header(name).replace("Products::publish();", ""))
    with pytest.raises(Exception, match="race in shared"):
        run(longhand(dtype="float16", size=5), halves(3, 9, 5))


@pytest.mark.parametrize(("name", "size"), [(SHORT, 64), (TALL, 64), (SHORT, 128)])
def test_the_assembler_neither_spills_nor_serializes(name, size):
    feed = halves(1000, 1000, size, batch=8) | {"mask": np.empty((8, 1, 1000, 1000), np.float16)}
    (kernel,) = kernels(longhand(NAN_GUARD, "float16", size), feed, gpu=h100(name))
    assert_not_serialized(kernel)
    assert "HGMMA.64x64x16.F32" in machine_code(kernel, "sm_90a")


def test_a_candidate_is_taken_only_where_it_is_asked_for_and_can_run():
    def taken(gpu, dtype="float16", size=64):
        return names(longhand(dtype=dtype, size=size), operands(300, 300, size, dtype=dtype, heads=64), gpu=gpu)

    assert [taken(h100(name)) for name in NAMES] == [[name] for name in NAMES]
    assert taken(h100()) == taken(replace(gpu_named("b200"), preferred=(SHORT,))) == ["attention_128x64"]
    assert taken(h100(SHORT), "float") == taken(h100(), "float")
    assert taken(h100(SHORT), size=256) == taken(h100(), size=256)
