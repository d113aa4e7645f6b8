"""How the tiled schedule comes by its operands."""

import re

import pytest

from tests.kernels.inspection import machine_code, ptx_of
from tests.kernels.products.cases import Case

CHANNELS_LAST = """g (T[B,H,W,C] x, T[N,3,3,C] w) => (y) {
    image = Transpose<perm=[0,3,1,2]>(x)  kernel = Transpose<perm=[0,3,1,2]>(w)
    p = Conv<pads=[1,1,1,1], strides=[2,1]>(image, kernel)  r = Relu(p)  y = Transpose<perm=[0,2,3,1]>(r) }"""
CHANNELS_FIRST = 'g (T[B,C,H,W] x, T[N,C,F,F] w) => (y) { y = Conv<auto_pad="SAME_UPPER">(x, w) }'
# 37 by 21 weights in tiles of 16 columns by 8 of depth, which are padded with whatever the feed holds.
PACKED = """g (T[M,21] x, T[3,3,16,8] tiles) => (y)
    <int64[2] padded = {24,48}, int64[2] from = {0,0}, int64[2] to = {21,37}> {
    t = Transpose<perm=[1,3,0,2]>(tiles)  whole = Reshape(t, padded)  w = Slice(whole, from, to)  y = MatMul(x, w) }"""
SCALED = "g (T[M,K] x, T[K] gain, T[K,N] w) => (y) { s = Mul(x, gain)  y = MatMul(s, w) }"


def fetches(kernel):
    return re.findall(r"operand<Major::\w+, Fetch::(\w+)>", kernel.source)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_channels_last_convolution_takes_only_wide_copies(dtype):
    case, sizes = Case(CHANNELS_LAST, dtype, C=16, N=40), {"B": 2, "H": 7, "W": 5}
    assert case.check(**sizes).bank_conflicts == 0
    (kernel,) = case.kernels(**sizes)
    assert fetches(kernel) == ["copies", "copies"]
    code = machine_code(kernel)
    assert "LDG.E" not in code.replace("LDGSTS", "")


def test_the_main_loop_of_a_convolution_divides_by_no_dynamic_size():
    (kernel,) = Case(CHANNELS_LAST, C=64, N=64).kernels(B=8, H=56, W=56)
    before, loop = ptx_of(kernel).split("cp.async.wait_group")
    loop = loop[: loop.rindex("mma.sync")]
    assert "mul.hi.u64" in before
    assert not re.search(r"mul\.hi\.u64|div\.|rem\.", loop)


@pytest.mark.device
def test_padding_that_changes_within_a_chunk_is_copied_by_element():
    case, sizes = Case(CHANNELS_LAST, C=6, N=12), {"B": 1, "H": 7, "W": 5}
    case.check(**sizes)
    assert fetches(*case.kernels(**sizes)) == ["element_copies", "element_copies"]


@pytest.mark.device
@pytest.mark.parametrize("taps", [1, 3])
def test_a_channels_first_convolution_stores_whole_sectors(taps):
    counted = Case(CHANNELS_FIRST, C=8, N=24, F=taps).check(B=2, H=4, W=10)
    assert (counted.global_store_sectors, counted.bank_conflicts) == (2 * 24 * 40 * 4 // 32, 0)


@pytest.mark.device
@pytest.mark.parametrize("rows", [2, 11])
def test_padded_tiles_are_copied_and_their_padding_is_ignored(rows):
    case = Case(PACKED, M=rows)
    case.check()
    assert "ragged_copies" in fetches(*case.kernels())


@pytest.mark.device
def test_a_concatenation_is_copied_from_either_part():
    case = Case("g (T[M,8] a, T[7,8] b, T[8,12] w) => (y) { x = Concat<axis=0>(a, b)  y = MatMul(x, w) }")
    case.check(M=30)
    assert fetches(*case.kernels(M=30)) == ["copies", "copies"]


@pytest.mark.device
def test_a_cheap_prologue_is_computed_in_chunks():
    case = Case(SCALED, M=33, N=40, K=36)
    case.check()
    assert fetches(*case.kernels()) == ["chunks", "copies"]


def test_a_prologue_that_many_tiles_would_repeat_is_kept():
    first, second = Case(SCALED, N=4096, K=1024).kernels(M=2048)
    assert (first.name, fetches(second)) == ("map", ["copies", "copies"])


@pytest.mark.device
def test_a_norm_that_is_too_long_to_repeat_is_kept():
    text = "g (T[M,K] x, T[K] gain, T[K,N] w) => (y) { n = RMSNormalization(x, gain)  y = MatMul(n, w) }"
    case = Case(text, precision="fp32", N=16, K=4096)
    case.check(1e-6, M=20)
    first, second = case.kernels(M=20)
    assert (first.name, fetches(second)) == ("rows", ["copies", "copies"])
