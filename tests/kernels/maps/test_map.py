import re

import numpy as np
import pytest

from hexopt import sim
from hexopt.kernels.writing import writer
from tests.harness import assert_close, assert_device_agrees, cpu_session, optimized, parse, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code

BIAS_GELU = "g ({0}[N,64] x, {0}[64] b) => ({0}[N,64] y) {{ s = Add(x, b)  y = Gelu(s) }}"


@pytest.mark.parametrize("dtype", ["float", "float16", "double"])
def test_every_access_is_128_bits(dtype):
    (kernel,) = kernels_for(optimized(parse(BIAS_GELU.format(dtype))), (7, 64), (64,))
    accesses = re.findall(r"\b(?:LDG|STG)\S*", machine_code(kernel))
    assert len(accesses) == 3
    assert all(".128" in access for access in accesses)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float", "float16", "int8", "int64"])
def test_lengths_that_fill_no_whole_vector(dtype):
    model = parse(f"g ({dtype}[N] a, {dtype}[N] b) => ({dtype}[N] y) {{ y = Max(a, b) }}")
    assert_device_agrees(model, *({"N": length} for length in (0, 1, 3, 4, 17, 1024, 1027)))


def test_an_odd_length_still_moves_each_sector_about_once(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    before = sim.counters()
    run_on_device(optimized(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")), {"x": random(4099)})
    assert (sim.counters() - before).global_sectors == 2 * 513


def test_sizes_are_arguments_not_code():
    model = optimized(parse(BIAS_GELU.format("float")))
    assert len({kernels_for(model, (rows, 64), (64,))[0].source for rows in (1, 2, 19, 4096)}) == 1


def test_no_name_from_the_model_reaches_the_source():
    model = parse(
        'g (float["secret dim"] secret_input) => (float["secret dim"] y) { [secret_node] y = Neg(secret_input) }'
    )
    (kernel,) = kernels_for(optimized(model), (5,))
    assert "secret" not in kernel.source
    assert kernel.source.startswith("// Neg\n")


def test_indices_widen_for_huge_tensors_even_if_never_stored():
    model = optimized(parse(BIAS_GELU.format("float")))
    assert "Index = int;" in kernels_for(model, (2**20, 64), (64,))[0].source
    assert "Index = long long;" in kernels_for(model, (2**26, 64), (64,))[0].source
    virtual = parse("""g (float[1,99991] x) => (float[43] y)
        <int64[2] square = {99991, 99991}, int64[1] flat = {-1}, int64[1] zero = {0}, int64[1] end = {4300000000},
         int64[1] step = {100000000}> {
        e = Expand(x, square)  f = Reshape(e, flat)  y = Slice(f, zero, end, zero, step) }""")
    assert "Index = long long;" in kernels_for(optimized(virtual), (1, 99991))[0].source


@pytest.mark.device
def test_every_schedule_works_with_wide_indices(monkeypatch):
    monkeypatch.setattr(writer, "NARROW_INDEX_LIMIT", 0)
    model = parse("""g (float16[B,S,8] x, float16[8,8] w) => (float16[8,S,B] y) {
        m = MatMul(x, w)  s = Softmax(m)  n = Neg(m)  t = Transpose(n)  u = Transpose(s)  y = Add(t, u) }""")
    feed = {"x": np.round(random(2, 5, 8)).astype(np.float16), "w": np.round(random(8, 8)).astype(np.float16)}
    assert_close(run_on_device(optimized(model), feed)[0], cpu_session(model).run(None, feed))


@pytest.mark.device
def test_constants_keep_every_bit():
    model = parse(
        "g (float[N] x, int64[N] i) => (float[N] a, float[N] b, float[N] c, int64[N] d) "
        "{ a = Mul(x, third)  b = Div(x, minus_zero)  c = Max(x, nan)  d = Sub(i, lowest) }",
        third=np.float32(1 / 3),
        minus_zero=np.float32(-0.0),
        nan=np.float32(np.nan),
        lowest=np.int64(-(2**63)),
    )
    feed = {"x": random(5), "i": np.arange(-2, 3)}
    for found, expected in zip(
        run_on_device(optimized(model), feed)[0], cpu_session(model).run(None, feed), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.device
@pytest.mark.parametrize(
    "shapes", [[(375, 640), (10, 24000)], [(12, 76800), (36, 25600)], [(6, 35), (10, 21), (14, 15), (30, 7)] * 5]
)
def test_shuffles_do_not_overflow_their_indices(shapes):
    steps = " ".join(f"r{n} = Reshape(t{n}, s{n})  t{n + 1} = Transpose(r{n})" for n in range(len(shapes)))
    targets = {f"s{n}": np.array(shape) for n, shape in enumerate(shapes)}
    assert_device_agrees(
        parse(f"g (float[{np.prod(shapes[0])}] t0) => (float[?,?] t{len(shapes)}) {{ {steps} }}", **targets)
    )


@pytest.mark.device
def test_integer_means_and_powers_do_not_lose_bits():
    model = parse("""g (int32[3] i, float[1] x, int64[1] n) => (int32[1] m, float[1] p) {
        m = ReduceMean(i)  p = Pow(x, n) }""")
    feed = {"i": np.full(3, 2**30, np.int32), "x": np.array([-1], np.float32), "n": np.array([2**24 + 1])}
    assert [each.item() for each in run_on_device(optimized(model), feed)[0]] == [2**30, -1]
