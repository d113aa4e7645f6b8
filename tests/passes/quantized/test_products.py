"""Zero points that are worked out ahead, and products that are merged."""

import onnx
import pytest

from tests.harness import op_types, optimized
from tests.passes.quantized.graphs import assert_becomes, rewritten, s8, spelled, steps, u8, weight
from tests.passes.snippets import snippet

IMAGE, ROWS = "uint8[n,4,5,5] x", "uint8[2,n,16] x"
REAL = f"r = DQ(x, `0.5`, {u8(131)})"
KERNEL = f"w = DQ<axis=0>({weight('int8', 8, 4, 3, 3)}, {steps(8)}, `np.arange(8, dtype=np.int8)`)"
BIAS = f"b = DQ<axis=0>({weight('int32', 8)}, {steps(8, 0.005)})"


def zero_point_of_the_activation(model):
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    (node,) = (
        each for each in model.graph.node if each.op_type == "DequantizeLinear" and each.input[0] not in constants
    )
    return int(constants[node.input[2]])


@pytest.mark.parametrize(
    ("inputs", "body", "folds"),
    [
        (IMAGE, f"{KERNEL}  y = Conv(r, w)", True),
        (IMAGE, f"{KERNEL}  {BIAS}  y = Conv<pads=[1,0,2,1], strides=[2,1]>(r, w, b)", True),
        (IMAGE, f"{KERNEL}  y = Conv(r, w, {steps(8, 9)})", True),
        (IMAGE, f'{KERNEL}  y = Conv<auto_pad="SAME_UPPER">(r, w)', False),
        (IMAGE, f"{KERNEL}  b = DQ({weight('int32', 8)}, `0.3`)  y = Conv(r, w, b)", False),
        (IMAGE, f"w = DQ<axis=1>({weight('int8', 8, 4, 3, 3)}, {steps(4)})  y = Conv(r, w)", False),
        (ROWS, f"w = DQ({weight('uint8', 16, 8)}, `0.1`, {u8(120)})  y = MatMul(r, w)", True),
        (ROWS, f"w = DQ<axis=0>({weight('int8', 16, 8)}, {steps(16)})  y = MatMul(r, w)", False),
        (
            "uint8[16,3] x",
            f"w = DQ<axis=0>({weight('int8', 8, 16)}, {steps(8)})  y = Gemm<transA=1, transB=1>(r, w)",
            True,
        ),
        ("uint8[3,16] x", f"w = DQ({weight('int8', 16, 8)}, `0.1`)  y = Gemm<alpha=2.0>(r, w)", False),
    ],
)
def test_the_zero_point_of_an_activation_goes_into_the_bias(inputs, body, folds):
    _, result = rewritten(inputs, f"{REAL}  {body}")
    assert zero_point_of_the_activation(result) == (0 if folds else 131)


@pytest.mark.parametrize(
    ("inputs", "node", "expected"),
    [
        (ROWS, f"MatMulInteger(x, {weight('int8', 16, 8)}, {u8(7)}, {s8(-3)})", "MatMulInteger Sub"),
        (f"{ROWS}, uint8 z", f"MatMulInteger(x, {weight('int8', 16, 8)}, z)", "Cast Mul MatMulInteger Sub"),
        (IMAGE, f"ConvInteger(x, {weight('uint8', 8, 4, 3, 3)}, {u8(7)}, {u8(128)})", "ConvInteger Sub"),
        (IMAGE, f"ConvInteger<pads=[1,1,1,1]>(x, {weight('uint8', 8, 4, 3, 3)}, {u8(7)})", None),
    ],
)
def test_an_integer_product_subtracts_a_multiple_of_a_constant(inputs, node, expected):
    assert_becomes(inputs, f"y = {node}", expected)


def test_other_runtimes_get_the_zero_point_as_it_was():
    assert_becomes(IMAGE, f"{REAL}  {KERNEL}  {BIAS}  y = Conv<pads=[1,1,1,1]>(r, w, b)", None, target="onnx")


def projections(depth, *zeros):
    """As a dynamic quantizer writes Q, K and V."""
    return "q, s, z = DynamicQ(x)  " + "  ".join(
        f"p{n} = MatMulInteger(q, {weight('int8', depth, 8 + n, seed=n)}, {zero}, {s8(n)})  c{n} = Cast<to=1>(p{n})  "
        f"s{n} = Mul(s, {steps(8 + n)})  m{n} = Mul(c{n}, s{n})  y{n} = Add(m{n}, {steps(8 + n, 3)})"
        for n, zero in enumerate(zeros)
    )


@pytest.mark.parametrize(
    ("target", "depth", "zeros", "products"),
    [
        ("cuda", 16, ("z", "z", "z"), 1),
        ("cuda", 16, ("z", "z", u8(5)), 2),
        ("onnx", 256, ("z", "z", "z"), 1),
        ("onnx", 16, ("z", "z", "z"), 3),
    ],
)
def test_integer_projections_of_one_input_are_one_product(target, depth, zeros, products):
    _, result = rewritten(f"float[2,n,{depth}] x", projections(depth, *zeros), target=target)
    assert op_types(result).count("MatMulInteger") == products


@pytest.mark.parametrize(
    ("second", "target", "products"),
    [
        (f"DQ({weight('int8', 16, 4)}, `0.1`, {s8(3)})", "cuda", 1),
        (f"DQ({weight('int8', 16, 4)}, `0.1`, {s8(3)})", "onnx", 2),
        (f"DQ({weight('uint8', 16, 4)}, `0.1`, {u8(128)})", "cuda", 2),
        (f"DQ<axis=0>({weight('int8', 16, 4)}, {steps(16)})", "cuda", 2),
    ],
)
def test_dequantized_projections_keep_the_scale_of_each_column(second, target, products):
    first = f"DQ<axis=1>({weight('int8', 16, 8)}, {steps(8)})"
    body = f"{REAL}  v = {first}  w = {second}  y = MatMul(r, v)  y1 = MatMul(r, w)"
    _, result = rewritten(ROWS, body, target=target)
    assert op_types(result).count("MatMul") == products


def test_the_kernel_that_finds_the_range_stores_the_levels():
    model = snippet("float[n,m,16] x", spelled(projections(16, "z")))
    assert op_types(optimized(model)) == ["FusedReduce", "FusedMatMul"]
