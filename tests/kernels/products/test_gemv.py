import pytest

from tests.kernels.inspection import machine_code
from tests.kernels.products.cases import BY_DEPTH, PLAIN, TRANSPOSED, Case

NORMED = """g (T[M,K] x, T[K] gain, T[K,N] w, T[M,N] residual) => (y) {
    n = RMSNormalization(x, gain)  p = MatMul(n, w)  y = Add(p, residual) }"""
NEGATED = "g (T[M,K] x, T[N,K] w) => (y) { n = Neg(x)  t = Transpose(w)  y = MatMul(n, t) }"
LAYER_NORMED = NORMED.replace("RMSNormalization", "LayerNormalization")


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("text", [PLAIN, BY_DEPTH], ids=["by_columns", "by_depth"])
def test_exact_and_free_of_bank_conflicts_on_awkward_sizes(text, dtype):
    case = Case(text, dtype)
    for rows, columns, depth in [(1, 1, 1), (3, 37, 67), (1, 24, 2056), (5, 1736, 8)]:
        assert case.check(M=rows, N=columns, K=depth).bank_conflicts == 0
        assert case.names(M=rows, N=columns, K=depth) == ["gemv"]


@pytest.mark.device
@pytest.mark.parametrize("text", [BY_DEPTH, NEGATED], ids=["copied", "computed"])
@pytest.mark.parametrize(("columns", "depth"), [(1735, 200), (9, 2120)])
def test_halves_along_the_depth_go_through_the_tensor_cores(text, columns, depth):
    case = Case(text, "float16", N=columns, K=depth)
    assert [case.check(M=rows).bank_conflicts for rows in (1, 3, 8)] == [0, 0, 0]
    assert "HMMA" in machine_code(*case.kernels(M=3))


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["double", "int32"])
def test_other_types(dtype):
    Case(PLAIN, dtype, M=2, N=12, K=300).check()


@pytest.mark.device
@pytest.mark.parametrize("text", [PLAIN, TRANSPOSED], ids=["plain", "transposed"])
def test_few_columns_trade_places_with_the_rows(text):
    case = Case(text, M=67, N=3, K=40)
    case.check()
    assert case.names() == ["gemv"]


@pytest.mark.device
def test_batches():
    Case("g (T[B,2,K] a, T[B,K,N] b) => (c) { c = MatMul(a, b) }", N=20).check(B=3, K=33)


@pytest.mark.device
@pytest.mark.parametrize(
    ("text", "rows", "depth"),
    [(NORMED, 1, 576), (NORMED, 7, 36), (LAYER_NORMED, 3, 1100), (LAYER_NORMED, 1, 37)],
    ids=range(4),
)
def test_a_norm_of_the_rows_is_part_of_the_launch(text, rows, depth):
    counted = Case(text, N=16, K=depth).check(1e-6, M=rows)
    assert (counted.launches, counted.bank_conflicts) == (1, 0)


@pytest.mark.device
@pytest.mark.parametrize(
    "text",
    [
        "g (T[M,K] x, T[K,N] w) => (y) { n = Softmax<axis=0>(x)  y = MatMul(n, w) }",
        "g (T[M,K] x, T[K,N] w) => (y) { n = Softmax<axis=1>(w)  y = MatMul(x, n) }",
    ],
    ids=["across_rows", "of_weights"],
)
def test_any_other_reduction_is_kept_first(text):
    assert Case(text, M=3, N=16, K=20).check(1e-6).launches == 2


@pytest.mark.device
@pytest.mark.parametrize("text", [PLAIN, BY_DEPTH], ids=["by_columns", "by_depth"])
def test_each_sector_of_the_weights_is_read_once(text):
    case = Case(text, N=64, K=576)
    blocks = 8 if text is PLAIN else 16
    assert case.check(M=1).global_load_sectors == (64 + blocks) * 576 * 4 // 32


@pytest.mark.parametrize(("dtype", "rows", "architecture"), [("float", 1, "sm_80"), ("float16", 8, "sm_90")])
def test_a_small_matrix_makes_many_blocks_of_wide_loads_without_spills(dtype, rows, architecture):
    (kernel,) = Case(NORMED, dtype, M=rows, N=576, K=1536).kernels()
    assert kernel.blocks * kernel.threads >= 36 * 256
    assert machine_code(kernel, architecture).count("LDG.E.128") >= 8


@pytest.mark.parametrize(("size", "classes"), [(64, 1), (2048, 3)])
def test_dynamic_rows_fall_into_few_classes(size, classes):
    case = Case(PLAIN, N=size, K=size)
    assert len({case.kernels(M=rows)[0].source for rows in range(1, 9)}) == classes
    assert case.names(M=9) != ["gemv"]
