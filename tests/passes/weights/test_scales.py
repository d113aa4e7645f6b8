import numpy as np
import onnx
import pytest

from tests.harness import random
from tests.passes.checks import assert_becomes, assert_unchanged


def statistics(channels, dtype=np.float32):
    names = ["gain", "shift", "mean", "variance"]
    arrays = {name: random(channels, dtype=dtype, seed=seed) for seed, name in enumerate(names, 10)}
    return arrays | {"variance": np.abs(arrays["variance"]) + dtype(0.5)}


NORMALIZE = "y = BatchNormalization<epsilon=0.25>(t, gain, shift, mean, variance)"
IMAGE = "g (float[N,4,H,W] x) => (float[N,6,P,Q] y)"
ROWS = "g (float[N,4] x) => (float[N,6] y)"
TOKENS = "g (float[N,S,4] x) => (float[N,S,6] y)"


@pytest.mark.parametrize("opset", [7, 9, 15, 23])
@pytest.mark.parametrize(
    ("signature", "layer", "shape", "expected"),
    [
        (IMAGE, "Conv(x, w)", (6, 4, 2, 2), "Conv"),
        (IMAGE, "Conv<group=2, pads=[1,0,0,1]>(x, w, b)", (6, 2, 2, 2), "Conv"),
        (IMAGE, "ConvTranspose<strides=[2,2]>(x, w)", (4, 6, 2, 2), "ConvTranspose"),
        (IMAGE, "ConvTranspose<group=2>(x, w, b)", (4, 3, 2, 2), "ConvTranspose"),
        (ROWS, "Gemm<alpha=0.5, beta=2.0>(x, w, b)", (4, 6), "Gemm"),
        (ROWS, "Gemm<transB=1>(x, w, b)", (6, 4), "Gemm"),
        (ROWS, "MatMul(x, w)", (4, 6), "Gemm"),
        ("g (float[N,4,L] x) => (float[N,6,L] y)", "MatMul(w, x)", (6, 4), "MatMul Add"),
    ],
)
def test_batch_norm_goes_into_the_layer_before_it(signature, layer, shape, expected, opset):
    text = f"{signature} {{ t = {layer} {NORMALIZE} }}"
    assert_becomes(text, expected, opset=opset, w=random(*shape), b=random(6), **statistics(6))


def test_batch_norm_of_the_rows_stays_after_a_matmul():
    text = f"g (float[N,6,4] x) => (float[N,6,6] y) {{ t = MatMul(x, w) {NORMALIZE} }}"
    assert_unchanged(text, w=random(4, 6), **statistics(6))


def test_batch_norm_in_training_mode_stays():
    text = f"""{IMAGE} {{
        t = Conv(x, w)
        y, m, v = BatchNormalization<training_mode=1>(t, gain, shift, mean, variance)
    }}"""
    assert_unchanged(text, w=random(6, 4, 1, 1), **statistics(6))


def test_a_shared_weight_is_not_duplicated():
    text = f"""g (float[1,4,3,3] x, float[1,4,3,3] z) => (float[1,6,3,3] y, float[1,6,3,3] u) {{
        t = Conv(x, w) {NORMALIZE}
        u = Conv(z, w)
    }}"""
    assert_unchanged(text, w=random(6, 4, 1, 1), **statistics(6))


def test_a_result_that_is_an_output_keeps_its_value():
    text = f"g (float[1,4,3,3] x) => (float[1,6,3,3] y, float[1,6,3,3] t) {{ t = Conv(x, w) {NORMALIZE} }}"
    assert_unchanged(text, w=random(6, 4, 1, 1), **statistics(6))


def test_a_weight_that_the_caller_may_override_is_not_scaled():
    text = f"g (float[1,4,3,3] x, float[6,4,1,1] w) => (float[1,6,3,3] y) {{ t = Conv(x, w) {NORMALIZE} }}"
    assert_unchanged(text, w=random(6, 4, 1, 1), **statistics(6))


@pytest.mark.parametrize("step", ["Mul(t, c)", "Mul(c, t)", "Div(t, c)", "Add(c, t)", "Sub(t, c)", "Sub(c, t)"])
@pytest.mark.parametrize("shape", [(), (6, 1, 1), (1, 6, 1, 1)])
def test_arithmetic_goes_into_the_convolution_before_it(step, shape):
    text = f"{IMAGE} {{ t = Conv(x, w, b) y = {step} }}"
    assert_becomes(text, "Conv", w=random(6, 4, 2, 2), b=random(6), c=np.asarray(random(*shape) + np.float32(4)))


@pytest.mark.parametrize(
    ("step", "shape", "result"),
    [
        ("Mul(t, c)", (6,), "1,6,6,6"),
        ("Add(t, c)", (6, 1), "1,6,6,6"),
        ("Mul(t, c)", (1, 1, 6, 1, 1), "1,1,6,6,6"),
        ("Div(c, t)", (6, 1, 1), "1,6,6,6"),
    ],
)
def test_arithmetic_that_is_no_map_of_the_channels_stays(step, shape, result):
    text = f"g (float[1,4,6,6] x) => (float[{result}] y) {{ t = Conv(x, w) y = {step} }}"
    assert_unchanged(text, w=random(6, 4, 1, 1), c=random(*shape))


def test_integer_division_stays():
    text = "g (int32[N,4] x) => (int32[N,6] y) <int32 c = {2}> { t = MatMul(x, w) y = Div(t, c) }"
    assert_unchanged(text, w=random(4, 6, dtype=np.int32))


def test_a_shift_that_rounds_stays():
    text = f"{TOKENS} <float c = {{12582912}}> {{ t = MatMul(x, w) u = Add(t, c) y = Sub(u, c) }}"
    assert_unchanged(text, w=random(4, 6))


def test_a_matmul_and_its_bias_take_in_a_chain():
    text = f"{TOKENS} {{ t = MatMul(x, w) u = Add(b, t) v = Mul(u, c) y = Sub(v, d) }}"
    weights = {name: random(6, seed=seed) for seed, name in enumerate("bcd")}
    assert_becomes(text, "MatMul Add", {"N": 0}, {"S": 1}, w=random(4, 6), **weights)


HEADS = """g (float[N,S,4] x) => (float[N,2,S,3] y) <int64[4] heads = {0,0,2,3}> {
    t = MatMul(x, w)
    r = Reshape(t, heads)
    p = Transpose<perm=[0,2,1,3]>(r)
    y = Mul(p, c)
}"""


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 1), (2, 1, 3)])
def test_a_scale_passes_a_reshape_and_a_transpose(shape):
    assert_becomes(HEADS, "MatMul Reshape Transpose", {"S": 1}, {"S": 5}, w=random(4, 6), c=random(*shape))


def test_a_scale_stays_after_a_reshape_that_mixes_rows_into_it():
    text = """g (float[2,4] x) => (float[3,4] y) <int64[2] target = {3,4}> {
        t = MatMul(x, w) r = Reshape(t, target) y = Mul(r, c)
    }"""
    assert_unchanged(text, w=random(4, 6), c=random(4))


def test_the_scale_of_scores_goes_into_the_queries():
    text = """g (float[N,S,4] x, float[N,6,S] k) => (float[N,S,S] y) {
        q = MatMul(x, w) s = MatMul(q, k) y = Div(s, c)
    }"""
    assert_becomes(text, "MatMul MatMul", opset=13, w=random(4, 6), c=np.array(3, np.float32))


@pytest.mark.parametrize(("factor", "expected"), [(2, "Conv Relu"), (-2, "Conv Relu Mul")])
def test_only_a_positive_scale_passes_a_relu(factor, expected):
    text = f"{IMAGE} {{ t = Conv(x, w) r = Relu(t) y = Mul(r, c) }}"
    assert_becomes(text, expected, w=random(6, 4, 1, 1), c=np.float32([1, 2, 3, 4, 5, factor]).reshape(6, 1, 1))


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        ("LayerNormalization(x, w)", (5,)),
        ("LayerNormalization(x, w, b)", (5,)),
        ("InstanceNormalization(x, w, b)", (4, 1)),
        ("GroupNormalization<num_groups=2>(x, w, b)", (4, 1)),
        ("BatchNormalization(x, w, b, mean, variance)", (4, 1)),
    ],
)
def test_a_norm_takes_in_a_scale_and_a_shift(norm, shape):
    text = f"g (float[N,4,5] x) => (float[N,4,5] y) {{ t = {norm} u = Mul(t, c) y = Add(u, d) }}"
    weights = {"w": random(shape[0]), "b": random(shape[0], seed=1), "c": random(*shape, seed=2)}
    assert_becomes(text, norm.split("(")[0].split("<")[0], d=random(*shape, seed=3), **weights, **statistics(4))


def test_rms_norm_takes_in_a_scale_but_has_no_bias():
    text = "g (float[N,5] x) => (float[N,5] y) { t = RMSNormalization(x, w) u = Mul(t, c) y = Add(u, d) }"
    assert_becomes(text, "RMSNormalization Add", w=random(5), c=random(5, seed=1), d=random(5, seed=2))


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        ("Conv(t, w)", (6, 4, 2, 2), "Conv"),
        ("Conv<group=2>(t, w, b)", (6, 2, 2, 2), "Conv"),
        ("Conv<pads=[1,1,1,1]>(t, w)", (6, 4, 2, 2), "Add Conv"),
        ('Conv<auto_pad="SAME_UPPER">(t, w)', (6, 4, 2, 2), "Add Conv"),
        ("ConvTranspose(t, w)", (4, 6, 2, 2), "Add ConvTranspose"),
        ("ConvTranspose<group=2>(t, w)", (4, 3, 2, 2), "Add ConvTranspose"),
    ],
)
def test_a_scale_goes_into_the_next_convolution_and_a_shift_does_unless_it_pads(layer, shape, expected):
    text = f"{IMAGE} {{ s = Add(x, d) t = Mul(s, c) y = {layer} }}"
    assert_becomes(text, expected, w=random(*shape) / 2, b=random(6), c=random(4, 1, 1), d=random(4, 1, 1, seed=1))


def test_batch_norm_goes_through_a_flatten_into_the_next_gemm():
    text = """g (float[N,3,2,2] x) => (float[N,6] y) {
        t = BatchNormalization(x, gain, shift, mean, variance)
        f = Flatten(t)
        y = Gemm<transB=1, alpha=0.5>(f, w, b)
    }"""
    assert_becomes(text, "Flatten Gemm", w=random(6, 12), b=random(6), **statistics(3))


@pytest.mark.parametrize(("mean", "expected"), [(0.5, "MatMul Add"), (1e4, "Sub MatMul Add")])
def test_a_shift_goes_into_the_next_bias_unless_precision_would_be_lost(mean, expected):
    text = f"{TOKENS} {{ t = Sub(x, c) u = MatMul(t, w) y = Add(u, b) }}"
    assert_becomes(text, expected, w=random(4, 6), b=random(6), c=random(4) + np.float32(mean))


def test_a_scale_of_the_rows_stays_before_a_matmul():
    assert_unchanged(
        "g (float[4,4] x) => (float[4,6] y) { t = Mul(x, c) y = MatMul(t, w) }", w=random(4, 6), c=random(4, 1)
    )


def test_a_longhand_gelu_keeps_its_half():
    text = f"""{TOKENS} <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}> {{
        a = Div(x, root) e = Erf(a) s = Add(e, one) m = Mul(x, s) h = Mul(m, half)
        y = MatMul(h, w)
    }}"""
    assert_unchanged(text, opset=17, w=random(4, 6))


@pytest.mark.parametrize(("zero", "expected"), [(1, "BatchNormalization"), (0, "Mul BatchNormalization")])
def test_a_scale_without_zeros_goes_into_the_next_batch_norm(zero, expected):
    text = f"g (float[N,3,L] x) => (float[N,3,L] y) {{ s = Mul(x, c) t = Add(s, d) {NORMALIZE} }}"
    assert_becomes(text, expected, c=np.float32([[2], [-3], [zero]]), d=random(3, 1), **statistics(3))


@pytest.mark.parametrize(("bias", "operands"), [(0, 2), (1e-30, 3)])
def test_only_a_bias_of_zeros_is_dropped(bias, operands):
    result = assert_unchanged(f"{IMAGE} {{ y = Conv(x, w, b) }}", w=random(6, 4, 1, 1), b=np.float32([0] * 5 + [bias]))
    assert len(result.graph.node[0].input) == operands


def test_a_quantized_convolution_takes_nothing_in():
    text = f"""{IMAGE} <float step = {{0.1}}> {{
        w = DequantizeLinear(packed, step) t = Conv(x, w) y = Add(t, c)
    }}"""
    assert_unchanged(text, packed=random(6, 4, 1, 1, dtype=np.int8), c=random(6, 1, 1))


def test_a_scale_is_folded_inside_a_branch():
    text = """g (float[N,4] x, bool flag) => (float[N,4] y) {
        y = If<
            then_branch = yes () => (float[N,4] a) { t = MatMul(x, w) a = Mul(t, c) },
            else_branch = no () => (float[N,4] b) { b = Neg(x) }
        >(flag)
    }"""
    result = assert_unchanged(text, w=random(4, 4), c=random(4))
    branch = onnx.helper.get_node_attr_value(result.graph.node[0], "then_branch")
    assert [node.op_type for node in branch.node] == ["MatMul"]
