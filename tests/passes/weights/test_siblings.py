import numpy as np
import pytest

from tests.harness import assert_device_agrees, op_types, parse, random
from tests.passes.checks import assert_becomes, assert_unchanged

SIZES = [{}, {"N": 0}, {"S": 1}]


def projections(depth, widths, biased="qkv", dtype="float"):
    """The text and the weights of Q, K and V."""
    lines, weights, numpy_type = [], {}, {"float": np.float32, "double": np.float64, "float16": np.float16}[dtype]
    for seed, (name, width) in enumerate(zip("qkv", widths, strict=False)):
        weights[f"w{name}"] = random(depth, width, seed=seed, dtype=numpy_type) / depth
        weights[f"b{name}"] = random(width, seed=seed, dtype=numpy_type)
        lines.append(f"{name} = MatMul(x, w{name})")
        if name in biased:
            lines[-1] = f"t{name} = MatMul(x, w{name}) {name} = Add(b{name}, t{name})"
    outputs = ", ".join(f"{dtype}[N,S,{width}] {name}" for name, width in zip("qkv", widths, strict=False))
    return f"g ({dtype}[N,S,{depth}] x) => ({outputs}) {{ {' '.join(lines)} }}", weights


@pytest.mark.parametrize("opset", [7, 13, 18])
@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize("biased", ["qkv", "qv"])
def test_projections_with_biases_are_one(biased, dtype, opset):
    text, weights = projections(8, [8, 4, 4], biased, dtype)
    assert_becomes(text, "MatMul Add Split", *SIZES, opset=opset, **weights)


@pytest.mark.parametrize(("depth", "expected"), [(256, "MatMul Split"), (16, "MatMul MatMul MatMul")])
def test_projections_without_biases_are_one_if_the_copy_is_lost_in_the_product(depth, expected):
    text, weights = projections(depth, [8, 4, 4], biased="")
    assert_becomes(text, expected, *SIZES, **weights)


def test_a_shallow_pair_stays_apart():
    text, weights = projections(64, [8, 8], biased="")
    assert_unchanged(text, **weights)


@pytest.mark.device
def test_gate_and_up_are_two_launches_with_their_activation():
    text = """g (float[N,S,16] x) => (float[N,S,8] y) {
        gate = MatMul(x, a) up = MatMul(x, b) s = Sigmoid(gate) t = Mul(gate, s) y = Mul(t, up)
    }"""
    result = assert_device_agrees(parse(text, a=random(16, 8), b=random(16, 8, seed=1)))
    assert sum(node.op_type == "MatMul" for function in result.functions for node in function.node) == 1
    assert len(op_types(result)) <= 2


@pytest.mark.parametrize(("depth", "expected"), [(256, "MatMul Split Sigmoid Mul"), (16, "MatMul MatMul Sigmoid Mul")])
def test_gate_and_up_combine_in_standard_operators_only_if_the_split_is_lost_in_the_product(depth, expected):
    text = f"""g (float[N,S,{depth}] x) => (float[N,S,8] y) {{
        gate = MatMul(x, a) up = MatMul(x, b) s = Sigmoid(gate) y = Mul(s, up) }}"""
    assert_becomes(text, expected, a=random(depth, 8) / 16, b=random(depth, 8, seed=1) / 16)


def test_a_product_whose_weight_is_shared_stays_apart():
    text, weights = projections(8, [8, 8, 8])
    text = text.replace("x) => (", "x, float[N,S,8] z) => (float[N,S,8] u, ").replace("}", "u = MatMul(z, wk) }")
    assert_becomes(text, "MatMul Add Split MatMul Add MatMul", **weights)


def test_a_product_that_is_also_read_without_its_bias_keeps_it_apart():
    text, weights = projections(8, [8, 8, 8])
    assert_becomes(text.replace("=> (", "=> (float[N,S,8] tk, "), "MatMul Add Split Add", **weights)


@pytest.mark.parametrize(("batch", "expected"), [(2, "MatMul Split"), (1, "MatMul MatMul MatMul")])
def test_batched_products_are_one_if_their_batches_are_equal(batch, expected):
    text = """g (float[2,3,4] x) => (float[2,3,5] p, float[2,3,5] q, float[2,3,6] r) {
        p = MatMul(x, a) q = MatMul(x, b) r = MatMul(x, c)
    }"""
    assert_becomes(text, expected, a=random(2, 4, 5), b=random(batch, 4, 5, seed=1), c=random(2, 4, 6))


GEMMS = """g (float[2,4] x) => (float[2,5] p, float[2,3] q, float[2,4] r) {{
    a = Gemm<transB=1>(x, wa, ba) b = Gemm<transB=1>(x, wb, bb) c = Gemm<transB=1{}>(x, wc)
    p = {}(a) q = {}(b) r = {}(c)
}}"""
GEMM_WEIGHTS = {"wa": random(5, 4), "ba": random(1, 5), "wb": random(3, 4), "bb": random(1), "wc": random(4, 4)}


@pytest.mark.parametrize(
    ("change", "readers", "expected"),
    [
        ("", "Sin Cos Exp", "Gemm Split Sin Cos Exp"),
        ("", "Relu Relu Relu", "Gemm Relu Split"),
        ("", "Sin Cos Tanh", None),
        (", alpha=2.0", "Sin Cos Exp", None),
    ],
)
def test_gemms_are_one_if_they_are_alike_and_keep_their_activations(change, readers, expected):
    assert_becomes(GEMMS.format(change, *readers.split()), expected, **GEMM_WEIGHTS)


@pytest.mark.parametrize(
    ("attributes", "shape", "expected"),
    [
        ("", (2, 4, 3, 3), "Conv Split"),
        ("", (32, 4, 3, 3), None),
        ("", (2, 4, 1, 1), None),
        ("<strides=[2,2]>", (2, 4, 3, 3), None),
        ("<group=2>", (2, 2, 3, 3), None),
    ],
)
def test_narrow_convolutions_with_equal_windows_are_one(attributes, shape, expected):
    text = f"""g (float[N,4,H,W] x) => (float[N,3,A,B] p, float[N,{shape[0]},C,D] q) {{
        p = Conv(x, a, bias) q = Conv{attributes}(x, b)
    }}"""
    assert_becomes(text, expected, a=random(3, 4, 3, 3), bias=random(3), b=random(*shape))


@pytest.mark.parametrize(
    ("parts", "axis", "expected"),
    [("p, q", 1, "Conv Relu"), ("q, p, x", -3, "Conv Relu Concat"), ("p, x, q", 1, None), ("p, q", 2, None)],
)
def test_convolutions_whose_channels_are_concatenated_are_one(parts, axis, expected):
    text = f"""g (float[N,4,H,W] x) => (float[N,C,P,W] y) {{
        s = Conv(x, a, bias) p = Relu(s) t = Conv(x, b) q = Relu(t) y = Concat<axis={axis}>({parts})
    }}"""
    assert_becomes(text, expected, a=random(32, 4, 1, 1), bias=random(32), b=random(32, 4, 1, 1, seed=1))
