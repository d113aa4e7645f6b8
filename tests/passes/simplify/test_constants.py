import numpy as np
import pytest

from tests.harness import op_types, optimized, parse, random
from tests.passes.checks import assert_becomes, assert_unchanged


def test_work_on_weights_is_done_now():
    text = """g (float[N,64] x) => (float[N,32] y) {
        c = Constant<value_float=0.5>()  t = Transpose(w)  s = Mul(t, c)  y = MatMul(x, s) }"""
    assert len(assert_becomes(text, "MatMul", w=random(32, 64)).graph.initializer) == 1


def test_static_sizes_fold_and_dynamic_ones_stay():
    assert_becomes(
        "g (float[N,3] x) => (int64[1] a, int64[1] b) { a = Shape<start=1>(x)  b = Shape<end=1>(x) }", "Identity Shape"
    )


def test_a_tied_weight_is_not_stored_twice():
    text = "g (int64[N,S] i) => (float[N,S,64] y) { e = Gather(w, i)  t = Transpose(w)  y = MatMul(e, t) }"
    assert_unchanged(text, w=random(64, 32))


@pytest.mark.parametrize("node", ["ConstantOfShape(square)", "Expand(seed, square)", "Tile(seed, square)"])
def test_folding_never_swells_the_file(node):
    assert_unchanged(
        f"g (float[256] x) => (float[256] y) <int64[2] square = {{256, 256}}, float[1,1] seed = {{2}}> "
        f"{{ w = {node}  y = MatMul(x, w) }}"
    )


def test_quantized_weights_stay_quantized():
    text = "g (float[N,4] x) => (float[N,4] y) <float s = {0.5}> { d = DequantizeLinear(w, s)  y = MatMul(x, d) }"
    assert_unchanged(text, w=random(4, 4, dtype=np.int8))


def test_integer_division_rounds_toward_zero_and_is_exact():
    assert_becomes(
        "g (int64[3] x) => (int64[3] y) <int64[3] a = {-7, 7, 27021597764222979}, int64[3] b = {2, -2, 3}> "
        "{ q = Div(a, b)  r = Mod(a, b)  s = Add(q, r)  y = Add(x, s) }",
        "Add",
    )


@pytest.mark.parametrize("node", ["Div(a, zero)", "Gather(a, far)"])
def test_what_fails_at_run_time_still_does(node):
    model = parse(
        f"g () => (int64[1] y) <int64[1] a = {{4}}, int64[1] zero = {{0}}, int64[1] far = {{5}}> {{ y = {node} }}"
    )
    assert op_types(optimized(model, target="onnx")) == op_types(model)


def test_an_old_softmax_keeps_its_meaning():
    assert_unchanged(
        "g (float[2,3,4] x) => (float[2,3,4] y) { s = Softmax(w)  y = Add(x, s) }", opset=11, w=random(2, 3, 4)
    )


def test_where_runtimes_disagree_nothing_is_assumed():
    assert_unchanged(
        "g (float[3] x) => (int64[1] y) <int64[1] back = {-1}, int64[1] end = {9223372036854775807}> "
        "{ s = Slice(x, back, end, back, back)  y = Shape(s) }"
    )
