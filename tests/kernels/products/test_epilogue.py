"""What every schedule of products can store in the launch that computes the sums."""

import pytest

from hexopt.kernels.products import tilings
from tests.kernels.products.cases import Case, force

pytestmark = pytest.mark.device

GATED = """g (T[M,K] x, T[K,N] w) => (y) {
    p = MatMul(x, w)  gate, up = Split<axis=1, num_outputs=2>(p)
    s = Sigmoid(gate)  a = Mul(gate, s)  y = Mul(a, up) }"""
GATED_BY_DEPTH = GATED.replace("T[K,N] w", "T[N,K] v").replace("p = MatMul", "w = Transpose(v)  p = MatMul")
SIBLINGS = """g (T[M,K] x, T[K,N] v, T[K,N] w) => (y, gate) {
    gate = MatMul(x, v)  up = MatMul(x, w)  a = Relu(gate)  y = Sub(a, up) }"""
THREE_STRANDS = """g (T[M,K] x, T[K,N] w) => (y) {
    p = MatMul(x, w)  a, b, c = Split<axis=1, num_outputs=3>(p)  d = Max(c, b)  y = Sub(d, a) }"""
HEADS = """g (T[B,S,K] x, T[K,72] w, T[72] bias) => (q, k, v)
    <int64[3] cuts = {40,16,16}, int64[4] heads = {0,0,-1,8}> {
    p = MatMul(x, w)  biased = Add(p, bias)  a, b, v = Split<axis=2>(biased, cuts)
    a4 = Reshape(a, heads)  q = Transpose<perm=[0,2,1,3]>(a4)
    b4 = Reshape(b, heads)  k = Transpose<perm=[0,2,3,1]>(b4) }"""


@pytest.mark.parametrize(
    ("text", "columns"), [(GATED, 80), (GATED_BY_DEPTH, 48), (SIBLINGS, 24), (THREE_STRANDS, 72)], ids=range(4)
)
@pytest.mark.parametrize("rows", [3, 33])
def test_sums_that_meet_in_one_element_take_one_launch(text, columns, rows):
    case = Case(text, N=columns, K=44)
    counted = case.check(1e-6, M=rows)
    assert (counted.launches, counted.bank_conflicts) == (1, 0)
    assert "copies>(right)" in case.kernels(M=rows)[0].source


@pytest.mark.parametrize("tiling", [tilings.TILINGS[0], tilings.DEEP_TILINGS[2]], ids=["wide", "low"])
def test_strands_are_interleaved_in_the_widest_and_the_lowest_tile(tiling, monkeypatch):
    force(tiling, monkeypatch)
    counted = Case(GATED, "float16", N=144, K=24).check(2e-3, M=19)
    assert (counted.launches, counted.bank_conflicts) == (1, 0)


def test_strands_of_weights_that_are_kept():
    text = GATED.replace("T[K,N] w", "T[K,N] v").replace("p = MatMul", "w = Softmax(v)  p = MatMul")
    assert Case(text, M=3, N=32, K=12).check(1e-6).launches > 1


def test_a_range_is_stored_beside_the_whole_of_dynamic_columns():
    text = """g (T[M,K] x, T[K,N] w) => (y, p) <int64[1] from = {0}, int64[1] to = {16}, int64[1] axis = {1}> {
        p = MatMul(x, w)  y = Slice(p, from, to, axis) }"""
    assert Case(text, M=3, K=8).check(N=24).launches == 1


def test_strands_of_channels_that_come_first():
    text = """g (T[B,8,S] x, T[48,8,3] w) => (y) {
        p = Conv<pads=[1,1]>(x, w)  a, b = Split<axis=1, num_outputs=2>(p)  c = Tanh(a)  y = Mul(c, b) }"""
    assert Case(text).check(1e-6, B=2, S=21).launches == 1


@pytest.mark.parametrize(
    "text",
    [
        GATED.replace("N", "20"),  # strands that are no whole granules
        SIBLINGS.replace("up = MatMul(x, w)", "z = Abs(x)  up = MatMul(z, w)").replace("N", "16"),
        "g (T[M,K] x, T[K,16] w) => (y) { p = MatMul(x, w)  a, b = Split<axis=0, num_outputs=2>(p)  y = Mul(a, b) }",
        "g (T[M,K] x, T[K,12] w) => (y) { p = MatMul(x, w)  t = Transpose(p)  y = Sub(p, t) }",
    ],
    ids=["narrow", "other left", "other rows", "transposed"],
)
def test_sums_that_cannot_meet_go_through_memory(text):
    assert Case(text, M=12, K=8).check(1e-6).launches > 1


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (2, 19)])
def test_the_parts_of_a_split_share_one_product(batch, length):
    case = Case(HEADS, K=20)
    assert case.check(B=batch, S=length).launches == 1
    assert "_and_" not in case.names(B=batch, S=length)[0]


def test_only_the_columns_that_are_stored_are_computed():
    text = """g (T[M,K] x, T[K,640] w) => (y) <int64[1] from = {321}, int64[1] to = {350}, int64[1] axis = {1}> {
        p = MatMul(x, w)  y = Slice(p, from, to, axis) }"""
    case = Case(text, M=20, K=8)
    assert case.check().launches == 1
    assert case.kernels()[0].blocks == 1
