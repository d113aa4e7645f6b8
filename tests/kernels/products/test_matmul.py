import numpy as np
import pytest

from hexopt.kernels import Gpu
from hexopt.kernels.products import tilings
from tests.harness import assert_close, cpu_session, optimized, parse, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.products.cases import PLAIN, TRANSPOSED, Case, force

ALL_TILINGS = (*tilings.TILINGS, *tilings.DEEP_TILINGS)
# The types and precisions that take different code.
KINDS = [("float", "tf32"), ("float16", "tf32"), ("float", "fp32")]
# (rows, columns, depth): primes and one over a tile; then aligned, and deeper than the pipeline.
SIZES = [(129, 31, 37), (24, 136, 520)]


def product():
    return parse("g (float[M,K] a, float[K,N] b) => (float[M,N] c) { c = MatMul(a, b) }")


def operands(rows, columns, depth):
    """Values that are exact in TF32 and bfloat16, with sums that are exact in float32."""
    a, b = (np.round(random(*shape) * 4) / 4 for shape in ((rows, depth), (depth, columns)))
    return {"a": a, "b": b}, (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)


@pytest.mark.device
@pytest.mark.parametrize(
    ("tiling", "kind"),
    [
        pytest.param(tiling, number, id="-".join([tiling.name, *kind]))
        for tiling in ALL_TILINGS
        for number, kind in enumerate(KINDS)
        if tiling.columns > 16 or kind[1] == "tf32"  # the narrowest is only for the tensor cores
    ],
)
def test_every_tiling_is_exact_and_free_of_bank_conflicts(tiling, kind, monkeypatch):
    force(tiling, monkeypatch)
    layouts = (PLAIN, TRANSPOSED) if (ALL_TILINGS.index(tiling) + kind) % 2 else (TRANSPOSED, PLAIN)
    for text, (rows, columns, depth) in zip(layouts, SIZES, strict=True):
        counted = Case(text, *KINDS[kind]).check(M=rows, N=columns, K=depth)
        assert counted.shared_wavefronts > 0
        assert counted.bank_conflicts == 0


JOINED = "g (T[M,K] a, T[M,K] b, T[L,N] c) => (d) { x = Concat<axis=1>(a, b)  d = MatMul(x, c) }"
FOLDED = "g (T[4,M,K] a, T[L,N] b) => (c) { x = Transpose<perm=[1,0,2]>(a)  y = Flatten(x)  c = MatMul(y, b) }"


@pytest.mark.device
@pytest.mark.parametrize(
    ("name", "text", "dtype", "sizes", "steps", "periodic"),
    [
        ("32x32_deep", PLAIN, "float16", {"K": 768, "N": 64}, 6, 2),
        ("16x32", TRANSPOSED, "float", {"K": 512, "N": 72}, 4, 2),
        ("16x16", PLAIN, "float16", {"K": 520, "N": 24}, 3, 0),
        ("32x32", PLAIN, "float16", {"K": 576, "N": 32}, 1, 0),
        ("32x32", JOINED, "float16", {"K": 128, "L": 256, "N": 32}, 4, 1),
        ("32x32", FOLDED, "float16", {"K": 48, "L": 192, "N": 32}, 3, 1),
    ],
    ids=["plain", "transposed", "ragged", "long", "joined", "folded"],
)
def test_a_short_fixed_depth_is_written_out(name, text, dtype, sizes, steps, periodic, monkeypatch):
    """An operand shares its addresses among the steps only if those are whole and evenly spaced."""
    (tiling,) = (each for each in ALL_TILINGS if each.name == name)
    force(tiling, monkeypatch)
    case = Case(text, dtype, **sizes)
    assert case.check(M=40).bank_conflicts == 0
    (kernel,) = case.kernels(M=40)
    assert f"{tiling.step_bytes}, {steps}> matmul(" in kernel.source
    assert kernel.source.count("periodic(operand<") == periodic


@pytest.mark.parametrize(("architecture", "size"), [("sm_80", 4096), ("sm_90", 4095)])
@pytest.mark.parametrize(("dtype", "precision"), KINDS)
def test_the_largest_tile_does_not_spill(dtype, precision, size, architecture):
    (kernel,) = Case(PLAIN, dtype, precision).kernels(M=size, N=size, K=size)
    code = machine_code(kernel, architecture)
    assert kernel.name.endswith("128x128")
    assert ("HMMA" in code) == (precision == "tf32")
    assert ("LDGSTS" in code) == (size == 4096 or dtype == "float")


@pytest.mark.device
def test_tf32_operands_are_rounded_not_truncated():
    almost_two = np.full((16, 64), 2 - 2**-12, np.float32)
    ((found,),) = run_on_device(optimized(product()), {"a": almost_two, "b": np.ones((64, 16), np.float32)})
    np.testing.assert_array_equal(found, np.full((16, 16), 128))


@pytest.mark.device
def test_the_largest_floats_stay_finite():
    a = np.eye(16, dtype=np.float32) * np.finfo(np.float32).min
    ((found,),) = run_on_device(optimized(product()), {"a": a, "b": np.eye(16, dtype=np.float32) / 2})
    np.testing.assert_allclose(found, a / 2, rtol=1e-3)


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
@pytest.mark.parametrize("rows", [5, 13])
def test_an_infinity_stays_in_its_own_row(rows):
    feed, _ = operands(rows, 12, 36)
    feed["a"][-1, 0], feed["b"][0] = np.inf, 1
    ((found,),) = run_on_device(optimized(product()), feed)
    assert np.isfinite(found[:-1]).all()
    assert np.isposinf(found[-1]).all()


@pytest.mark.device
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 9, 8), (2, 3, 8, 12)),
        ((2, 1, 11, 7), (3, 7, 10)),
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
    assert kernels_for(result, a, b)[0].name.startswith(("matmul", "gemv"))


HEADS = """g (float[B,S,64] q, float[B,S,64] k, float[B,1,1,S] mask) => (float[B,2,S,S] y)
    <int64[4] heads = {0,0,2,32}> {
    q4 = Reshape(q, heads)  qt = Transpose<perm=[0,2,1,3]>(q4)
    k4 = Reshape(k, heads)  kt = Transpose<perm=[0,2,3,1]>(k4)
    scores = MatMul(qt, kt)  masked = Add(scores, mask)  y = Relu(masked) }"""


@pytest.mark.device
@pytest.mark.parametrize("length", [9, 40])
def test_views_and_an_epilogue_share_the_kernel(length):
    shapes = {"q": (2, length, 64), "k": (2, length, 64), "mask": (2, 1, 1, length)}
    feed = {name: np.round(random(*shape, seed=ord(name[0])) * 4) for name, shape in shapes.items()}
    result = optimized(parse(HEADS))
    assert_close(run_on_device(result, feed)[0], cpu_session(parse(HEADS)).run(None, feed), tolerance=1e-12)
    (kernel,) = kernels_for(result, *shapes.values())
    assert kernel.source.count("operand<Major::depth, Fetch::copies>") == 2


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["double", "int32", "int64"])
def test_other_types_are_tiled_on_the_ordinary_units(dtype):
    case = Case(PLAIN, dtype, M=35, N=36, K=33)
    case.check()
    assert case.names() == ["exact_matmul_32x32"]


@pytest.mark.device
def test_strict_float32_keeps_every_bit():
    a = np.full((16, 64), 2 - 2**-12, np.float32)
    ((found,),) = run_on_device(optimized(product(), precision="fp32"), {"a": a, "b": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(found, a)


@pytest.mark.parametrize(
    ("size", "tile"),
    [
        ((64, 64, 64), "32x32"),
        ((1024, 1024, 1024), "64x64"),
        ((4096, 4096, 4096), "128x128"),
        ((50000, 64, 576), "128x64"),
        ((50000, 24, 576), "64x32"),
        ((32, 512, 1024), "16x16"),
        ((128, 768, 1024), "32x32_deep"),
    ],
)
def test_tiles_follow_the_shape_of_the_product(size, tile):
    assert Case(PLAIN).names(**dict(zip("MNK", size, strict=True))) == [f"matmul_{tile}"]


def test_tiles_fit_the_card():
    (kernel,) = kernels_for(Case(PLAIN).fused, (4096, 4096), (4096, 4096), gpu=Gpu(108, 64 * 1024))
    assert kernel.name == "matmul_64x64"


@pytest.mark.device
@pytest.mark.parametrize(("rows", "depth"), [(1, 60001), (9, 5480)])
def test_a_very_deep_product_with_few_sums_is_split(rows, depth):
    case = Case("g (T[M,K] a, T[K,N] b) => (c) { p = MatMul(a, b)  c = Relu(p) }", M=rows, N=12)
    assert case.check(K=depth).launches == 2
    assert any("Fetch::copies>(left)" in kernel.source for kernel in case.kernels(K=depth)) == (depth % 8 == 0)
    assert len(case.names(K=depth // 4)) == 1


def test_a_very_deep_product_with_many_sums_is_not():
    assert Case(PLAIN).names(M=128, N=8192, K=60000) == ["matmul_64x64"]


@pytest.mark.device
def test_many_tiny_products_are_plain_loops():
    case = Case("g (T[B,3,3] a, T[B,3,3] b) => (c) { c = MatMul(a, b) }")
    case.check(B=200)
    assert (case.names(B=200), case.names(B=2)) == (["map"], ["gemv"])
