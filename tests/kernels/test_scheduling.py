"""Any graph can be one fused node. What no single schedule fits goes through memory, and stays right."""

import pytest

from tests.harness import assert_close, cpu_session, feeds_for, parse, run_on_device
from tests.kernels.inspection import kernels_for, ptx_of
from tests.kernels.whole import as_one_node


def launched(text, **dimensions):
    """The names of the kernels, less their variants. Small integers make TF32 exact."""
    model = parse(text)
    fused = as_one_node(model, "tf32")
    feed = {name: array.round() for name, array in feeds_for(model, **dimensions).items()}
    assert_close(*run_on_device(fused, feed), cpu_session(model).run(None, feed))
    names = [kernel.name for kernel in kernels_for(fused, *(array.shape for array in feed.values()))]
    return ["_".join(word for word in name.split("_") if word.isalpha()) for name in names]


def test_outputs_of_one_length_share_their_loads():
    assert launched("g (float[N,7] x) => (a, b) { e = Exp(x)  a = Neg(e)  b = Add(e, x) }") == ["map"]


def test_independent_outputs_run_side_by_side():
    text = "g (float[N,7] x, float[M,40] y) => (a, b, c) { a = Neg(x)  b = Softmax(y)  c = Abs(y) }"
    assert len(launched(text, N=50, M=9)) == 1


def test_sorts_side_by_side_share_their_shared_memory():
    inputs = ", ".join(f"double[2,2000] x{n}" for n in range(3))
    nodes = " ".join(f"v{n}, i{n} = TopK(x{n}, k)" for n in range(3))
    assert launched(f"g ({inputs}) => (v0, v1, v2) <int64[1] k = {{3}}> {{ {nodes} }}") == ["sort"]


@pytest.mark.parametrize(("length", "launches"), [(1000, 1), (10**7, 2)])
def test_only_a_small_map_shares_a_launch_that_takes_much_shared_memory(length, launches):
    model = as_one_node(parse("g (float[512,512] a, float[N] x) => (p, y) { p = MatMul(a, a)  y = Neg(x) }"), "tf32")
    assert len(kernels_for(model, (512, 512), (length,))) == launches


def test_a_product_of_a_product_keeps_the_inner_one():
    text = "g (float[N,40] x, float[40,40] w) => (y) { a = MatMul(x, w)  b = Sign(a)  y = MatMul(b, w) }"
    assert launched(text, N=40) == ["matmul", "matmul"]


def test_a_reduction_of_a_product_keeps_the_product():
    text = "g (float[N,40] x, float[40,40] w) => (y) { a = MatMul(x, w)  y = Softmax(a) }"
    assert launched(text, N=40) == ["matmul", "rows"]


def test_reductions_along_different_axes_take_a_launch_each():
    text = """g (float[N,90] x) => (y) <int64[1] down = {0}, int64[1] along = {1}> {
        a = ReduceMax(x, down)  b = Sub(x, a)  c = ReduceSum(b, along)  y = Mul(b, c) }"""
    assert len(launched(text, N=70)) == 2


def test_an_index_that_comes_from_a_kept_reduction():
    text = """g (int64[N,70] x, float[5,M] table) => (y) <int64[1] along = {1}> {
        a = ReduceMax<keepdims=0>(x, along)  b = Gather(table, a)  y = Softmax(b) }"""
    assert len(launched(text, N=6, M=11)) == 2


@pytest.mark.parametrize(
    ("ending", "launches"),
    [
        ("y = Transpose<perm=[0,2,1,3]>(b)", 1),
        ("c = Transpose<perm=[2,0,3,1]>(b)  y = Flatten<axis=2>(c)", 1),
        ("y = Concat<axis=1>(b, b)", 2),
    ],
)
def test_a_product_stores_straight_into_a_permutation_of_itself(ending, launches):
    text = f"""g (float[B,S,16] x, float[16,24] w) => (y) <int64[4] heads = {{0,0,3,8}}> {{
        a = MatMul(x, w)  b = Reshape(a, heads)  {ending} }}"""
    assert len(launched(text, B=3, S=13)) == launches


@pytest.mark.parametrize("columns", [1, 2, 7, 1021])
def test_a_dynamic_divisor_is_a_multiplication(columns):
    text = "g (float[N,M] x, float[M] b) => (y) { y = Add(x, b) }"
    launched(text, N=5, M=columns)
    (kernel,) = kernels_for(as_one_node(parse(text)), (5, columns), (columns,))
    assert "div." not in ptx_of(kernel)
    assert "rem." not in ptx_of(kernel)
