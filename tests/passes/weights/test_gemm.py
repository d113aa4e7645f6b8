import numpy as np
import pytest

from tests.harness import random
from tests.passes.checks import assert_becomes, assert_unchanged

SIZES = [{}, {"M": 1}, {"M": 0}, {"K": 0}, {"N": 0}]


@pytest.mark.parametrize("opset", [7, 13])
@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize("bias", ["[1]", "[N]", "[1,N]", "[M,1]", "[M,N]"])
def test_a_product_of_matrices_and_an_add_are_a_gemm(bias, dtype, opset):
    text = f"""g ({dtype}[M,K] a, {dtype}[K,N] b, {dtype}{bias} c) => ({dtype}[M,N] y) {{
        t = MatMul(a, b) y = Add(c, t)
    }}"""
    assert_becomes(text, "Gemm", *SIZES, opset=opset)


@pytest.mark.parametrize(
    "signature",
    [
        "(float[B,M,K] a, float[K,N] b, float[N] c) => (float[B,M,N] y)",
        "(float[K] a, float[K,N] b, float[N] c) => (float[N] y)",
        "(float[1,K] a, float[K,N] b, float[M,N] c) => (float[M,N] y)",
        "(float[M,K] a, float[K,N] b, float[1,1,N] c) => (float[1,M,N] y)",
        "(int32[M,K] a, int32[K,N] b, int32[N] c) => (int32[M,N] y)",
        "(float[M,K] a, float[K,N] b, float[N] c) => (float[M,N] y, float[M,N] t)",
    ],
)
def test_what_gemm_cannot_compute_stays(signature):
    assert_unchanged(f"g {signature} {{ t = MatMul(a, b) y = Add(t, c) }}")


def test_a_gemm_takes_in_a_bias_without_its_old_beta():
    text = """g (float[K,M] a, float[K,N] b, float[N] c) => (float[M,N] y) {
        t = Gemm<transA=1, alpha=2.0, beta=3.0>(a, b) y = Add(t, c)
    }"""
    assert_becomes(text, "Gemm")


def test_a_quantized_product_stays():
    text = """g (float[M,4] a) => (float[M,6] y) <float step = {0.1}> {
        b = DequantizeLinear(packed, step) t = MatMul(a, b) y = Add(t, c)
    }"""
    assert_unchanged(text, packed=random(4, 6, dtype=np.int8), c=random(6))


@pytest.mark.parametrize("product", ["MatMul(s, t)", "Gemm<transA=1, beta=0.5>(s, t, c)", "Gemm<transB=1>(s, t)"])
def test_transposes_become_flags(product):
    text = f"""g (float[N,N] a, float[N,N] b, float[N] c) => (float[N,N] y) {{
        s = Transpose(a) t = Transpose<perm=[1,0]>(b) y = {product}
    }}"""
    assert_becomes(text, "Gemm")


def test_a_transpose_stays_where_gemm_would_need_a_bias():
    assert_unchanged("g (float[K,M] a, float[K,N] b) => (float[M,N] y) { t = Transpose(a) y = MatMul(t, b) }", opset=10)


@pytest.mark.parametrize(("opset", "operands"), [(10, 3), (11, 2)])
def test_a_bias_of_zeros_is_dropped_where_it_is_optional(opset, operands):
    text = "g (float[M,K] a, float[K,2] b) => (float[M,2] y) <float[2] c = {0,0}> { y = Gemm(a, b, c) }"
    assert len(assert_unchanged(text, opset=opset).graph.node[0].input) == operands
