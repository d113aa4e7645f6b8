import pytest

from tests.harness import op_types
from tests.passes.quantized.graphs import assert_becomes, rewritten, steps, u8, weight

X, Y = f"x, `0.02`, {u8(0)}", f"`0.05`, {u8(120)}"
W = f"{steps(8, 0.002)}, `np.zeros(8, np.int8)`"
Z = f"z, `0.01`, {u8(130)}"
IMAGES, ROWS = "uint8[2,4,5,5] x, uint8[2,4,5,5] z", "uint8[6,16] x"
BIAS = weight("int32", 8)


@pytest.mark.parametrize(
    ("inputs", "node", "expected"),
    [
        (IMAGES, f"QLinearConv({X}, {weight('int8', 8, 4, 3, 3)}, {W}, {Y}, {BIAS})", "DQ DQ DQ Conv Q"),
        (ROWS, f"QLinearMatMul({X}, {weight('int8', 16, 8)}, {W}, {Y})", "DQ DQ MatMul Q"),
        (ROWS, f"com.microsoft.QGemm<transB=1>({X}, {weight('int8', 8, 16)}, {W}, {BIAS}, {Y})", "DQ DQ DQ Gemm Q"),
        (ROWS, f"com.microsoft.QGemm<alpha=0.5>({X}, {weight('int8', 16, 8)}, {W}, {BIAS})", "DQ DQ DQ Gemm"),
        (IMAGES, f"com.microsoft.QLinearAdd({X}, {Z}, {Y})", "DQ DQ Add Q"),
        (IMAGES, f"com.microsoft.QLinearMul({X}, {Z}, {Y})", "DQ DQ Mul Q"),
        (IMAGES, f"com.microsoft.QLinearConcat<axis=1>({Y}, {X}, {Z})", "DQ DQ Concat Q"),
        (IMAGES, f"com.microsoft.QLinearSigmoid({Z}, `0.004`, {u8(0)})", "DQ Sigmoid Q"),
        (IMAGES, f"com.microsoft.QLinearLeakyRelu<alpha=0.3>({Z}, {Y})", "DQ LeakyRelu Q"),
        (IMAGES, f"com.microsoft.QLinearAveragePool<kernel_shape=[2,2]>({X}, {Y})", "DQ AveragePool Q"),
        (IMAGES, f"com.microsoft.QLinearGlobalAveragePool({X}, {Y})", "DQ GlobalAveragePool Q"),
        (IMAGES, f"com.microsoft.QLinearGlobalAveragePool<channels_last=1>({X}, {Y})", None),
        (IMAGES, f"com.microsoft.QLinearSoftmax<axis=1, opset=13>({Z}, `1 / 256`, {u8(0)})", "DQ Softmax Q"),
        (IMAGES, f"com.microsoft.QLinearSoftmax<axis=3, opset=11>({Z}, `1 / 256`, {u8(0)})", "DQ Softmax Q"),
        (IMAGES, f"com.microsoft.QLinearSoftmax<axis=2, opset=11>({Z}, `1 / 256`, {u8(0)})", None),
        (ROWS, f"com.microsoft.DequantizeLinear({X})", "DQ"),
    ],
)
def test_operators_on_levels_are_spelled_in_qdq_form(inputs, node, expected):
    assert_becomes(inputs, f"y = {node}", expected, most_steps=1)


def test_they_stay_for_other_runtimes():
    assert_becomes(ROWS, f"y = QLinearMatMul({X}, {weight('int8', 16, 8)}, {W}, {Y})", None, target="onnx")


def test_the_runtimes_own_dynamic_product_is_the_standard_one():
    body = f"y = com.microsoft.DynamicQuantizeMatMul(x, {weight('int8', 16, 8)}, {W}, {steps(8)})"
    _, result = rewritten("float[6,16] x", body)
    assert {"DynamicQuantizeLinear", "MatMulInteger"} <= set(op_types(result))
    assert not any(node.domain for node in result.graph.node)
