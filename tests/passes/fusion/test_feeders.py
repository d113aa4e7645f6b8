"""What is quantized in the model is quantized in memory."""

import numpy as np

from tests.harness import optimized, parse, random
from tests.passes.fusion.bodies import bodies

WEIGHTS = {"w": random(48, 48, dtype=np.int8), "s": np.float32(0.1), "z": np.uint8(0)}


def fused(nodes, outputs="float[N,48] y"):
    return bodies(optimized(parse(f"g (float[N,48] x) => ({outputs}) {{ {nodes} }}", **WEIGHTS)))


def test_each_reader_dequantizes_a_shared_weight():
    nodes = "d = DequantizeLinear(w, s)  a = MatMul(x, d)  y = MatMul(a, d)"
    assert fused(nodes) == ["DequantizeLinear MatMul"] * 2


def test_arithmetic_on_a_weight_is_not_stored():
    (body,) = fused("d = DequantizeLinear(w, s)  t = Tanh(d)  y = MatMul(x, t)")
    assert body == "DequantizeLinear Tanh MatMul"


def test_a_weight_for_another_provider_is_left_to_it():
    nodes = "d = DequantizeLinear(w, s)  y = com.microsoft.FusedMatMul(x, d)"
    assert fused(nodes) == ["(DequantizeLinear)", "(FusedMatMul)"]


def test_a_result_is_quantized_where_it_is_made_and_dequantized_where_it_is_read():
    nodes = """d = DequantizeLinear(w, s)  a = MatMul(x, d)  q = QuantizeLinear(a, s, z)  b = DequantizeLinear(q, s, z)
        y = Softmax(b)  y1 = Softmax<axis=0>(b)"""
    first, *others = fused(nodes, "float[N,48] y, float[N,48] y1")
    assert first == "DequantizeLinear MatMul QuantizeLinear"
    assert others and all(body.startswith("DequantizeLinear Softmax") for body in others)
