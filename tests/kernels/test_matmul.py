import numpy as np
import pytest

from hexopt import sim
from hexopt.kernels import Gpu, matmul
from tests.harness import assert_close, assert_device_agrees, cpu_session, optimized, parse, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code

TYPES = {"float": np.float32, "float16": np.float16}
# (rows, columns, depth): ones, primes, one over and one under a tile, aligned, and deeper than the pipeline.
SIZES = [(1, 1, 1), (1, 7, 3), (33, 31, 37), (129, 65, 1), (17, 136, 72), (136, 40, 328)]


def product(dtype="float", left="", right=""):
    """C = A x B, where either operand may be stored transposed."""
    a, b = ("K,M" if left else "M,K"), ("N,K" if right else "K,N")
    return parse(f"""g ({dtype}[{a}] a, {dtype}[{b}] b) => ({dtype}[M,N] c) {{
        c = Gemm<transA={int(bool(left))}, transB={int(bool(right))}>(a, b) }}""")


def operands(rows, columns, depth, dtype=np.float32, left="", right=""):
    """Values that are exact in TF32 and float16, with sums that are exact in float32."""
    a, b = ((np.round(random(*shape) * 4) / 4).astype(dtype) for shape in ((rows, depth), (depth, columns)))
    feed = {"a": a.T.copy() if left else a, "b": b.T.copy() if right else b}
    return feed, (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)


@pytest.fixture(params=matmul.TILINGS, ids=lambda tiling: f"{tiling.rows}x{tiling.columns}")
def tiling(request, monkeypatch):
    monkeypatch.setattr(matmul, "TILINGS", (request.param,))


@pytest.mark.device
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("left", "right"), [("", ""), ("t", "t")])
def test_every_tiling_and_layout_is_exact_on_awkward_sizes(tiling, dtype, left, right):
    feeds, expected = zip(*(operands(*size, TYPES[dtype], left, right) for size in SIZES), strict=True)
    for (found,), wanted in zip(run_on_device(optimized(product(dtype, left, right)), *feeds), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("left", "right"), [("", ""), ("t", "t")])
@pytest.mark.parametrize("size", [(136, 136, 136), (67, 67, 67)])
def test_shared_memory_is_free_of_bank_conflicts(tiling, monkeypatch, dtype, left, right, size):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    before = sim.counters()
    run_on_device(optimized(product(dtype, left, right)), operands(*size, TYPES[dtype], left, right)[0])
    counted = sim.counters() - before
    assert counted.shared_wavefronts > 0
    assert counted.bank_conflicts == 0


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", [512, 511])
def test_machine_code_uses_tensor_cores_and_does_not_spill(tiling, dtype, size, architecture):
    (kernel,) = kernels_for(optimized(product(dtype)), (size, size), (size, size))
    code = machine_code(kernel, architecture)
    assert "HMMA" in code
    assert ("LDGSTS" in code) == (size == 512)


@pytest.mark.device
def test_tf32_operands_are_rounded_not_truncated():
    almost_two = np.full((16, 64), 2 - 2**-12, np.float32)
    ((found,),) = run_on_device(optimized(product()), {"a": almost_two, "b": np.ones((64, 8), np.float32)})
    np.testing.assert_array_equal(found, np.full((16, 8), 128))


@pytest.mark.device
def test_the_largest_floats_stay_finite():
    a = np.array([[np.finfo(np.float32).min, 0]], np.float32)
    ((found,),) = run_on_device(optimized(product()), {"a": a, "b": np.array([[0.5, 0], [0, 0]], np.float32)})
    np.testing.assert_allclose(found, [[a[0, 0] / 2, 0]], rtol=1e-3)


@pytest.mark.device
def test_bfloat16():
    model = parse("""g (float[M,K] a, float[K,N] b) => (float[M,N] c) {
        x = Cast<to=16>(a)  y = Cast<to=16>(b)  z = MatMul(x, y)  c = Cast<to=1>(z) }""")
    feed, expected = operands(40, 24, 72)
    ((found,),) = run_on_device(optimized(model), feed)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.device
@pytest.mark.parametrize("size", [(0, 4, 4), (4, 0, 4), (4, 4, 0)])
def test_empty_axes(size):
    feed, expected = operands(*size)
    assert_close(run_on_device(optimized(product()), feed)[0], [expected])


@pytest.mark.device
def test_an_infinity_stays_in_its_own_row():
    feed, _ = operands(5, 12, 36)
    feed["a"][4, 0], feed["b"][0] = np.inf, 1
    ((found,),) = run_on_device(optimized(product()), feed)
    assert np.isfinite(found[:4]).all()
    assert np.isposinf(found[4]).all()


@pytest.mark.device
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 5, 8), (2, 3, 8, 4)),
        ((2, 1, 5, 7), (3, 7, 6)),
        ((5, 8), (3, 8, 4)),
        ((8,), (2, 8, 4)),
        ((2, 3, 8), (8,)),
    ],
)
def test_batches_broadcast(a, b):
    left, right = (",".join(f"{name}{axis}" for axis in range(len(shape))) for name, shape in (("A", a), ("B", b)))
    feed = {"a": np.round(random(*a) * 4), "b": np.round(random(*b) * 4)}
    expected = feed["a"] @ feed["b"]
    model = parse(
        f"g (float[{left}] a, float[{right}] b) => (float[{','.join('?' * expected.ndim)}] c) {{ c = MatMul(a, b) }}"
    )
    result = optimized(model)
    np.testing.assert_array_equal(run_on_device(result, feed)[0][0], expected)
    assert kernels_for(result, a, b)[0].name.startswith("matmul")


HEADS = """g (float[B,S,64] q, float[B,S,64] k, float[B,1,1,S] mask) => (float[B,2,S,S] y)
    <int64[4] heads = {0,0,2,32}> {
    q4 = Reshape(q, heads)  qt = Transpose<perm=[0,2,1,3]>(q4)
    k4 = Reshape(k, heads)  kt = Transpose<perm=[0,2,3,1]>(k4)
    scores = MatMul(qt, kt)  masked = Add(scores, mask)  y = Relu(masked) }"""


@pytest.mark.device
@pytest.mark.parametrize("length", [1, 19, 40])
def test_views_and_an_epilogue_share_the_kernel(length):
    shapes = {"q": (2, length, 64), "k": (2, length, 64), "mask": (2, 1, 1, length)}
    feed = {name: np.round(random(*shape, seed=ord(name[0])) * 4) for name, shape in shapes.items()}
    result = optimized(parse(HEADS))
    assert_close(run_on_device(result, feed)[0], cpu_session(parse(HEADS)).run(None, feed), tolerance=1e-12)
    (kernel,) = kernels_for(result, *shapes.values())
    assert "copied<Major::depth>(left), copied<Major::depth>(right)" in kernel.source


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float", "double", "int64"])
def test_strict_and_other_types_stay_off_the_tensor_cores(dtype):
    model = parse(f"g ({dtype}[M,K] a, {dtype}[K,N] b) => ({dtype}[M,N] c) {{ c = MatMul(a, b) }}")
    result = assert_device_agrees(model, {"M": 5, "N": 9, "K": 33}, precision="fp32")
    assert "mma" not in kernels_for(result, (5, 33), (33, 9))[0].source


def test_tiles_grow_with_the_product_and_fit_the_card():
    def name(size, gpu=Gpu(108, 163 * 1024)):  # noqa: B008
        return kernels_for(optimized(product()), (size, size), (size, size), gpu=gpu)[0].name

    assert [name(64), name(1024), name(4096)] == ["matmul_32x32", "matmul_64x64", "matmul_128x128"]
    assert name(4096, Gpu(108, 64 * 1024)) == "matmul_64x64"
