import onnx
import pytest

from tests.passes.quantized.graphs import assert_becomes, s8, steps, u8, weight

IMAGE = "uint8[n,4,6,6] x"
PER_TENSOR, PER_CHANNEL = f"r = DQ(x, `0.1`, {u8(9)})", f"r = DQ<axis=1>(x, {steps(4)})"
POOL = "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)"


@pytest.mark.parametrize(
    ("real", "moved", "sinks"),
    [
        (PER_TENSOR, "Reshape(r, `[-1, 8]`)", True),
        (PER_CHANNEL, "Reshape(r, `[0, 4, 36]`)", True),
        (PER_CHANNEL, "Reshape(r, `[0, 2, 72]`)", False),
        (PER_CHANNEL, "Reshape(r, `[0, 36, 4]`)", False),  # the same extent, but other elements
        (PER_CHANNEL, "Transpose<perm=[0,2,3,1]>(r)", True),
        (PER_CHANNEL, "Gather<axis=2>(r, `[[5, 0], [1, 1]]`)", True),
        (PER_CHANNEL, "Gather<axis=1>(r, `[3, 0, 1, 2]`)", False),
        (PER_CHANNEL, "Slice(r, `[1]`, `[4]`, `[-1]`)", True),
        (PER_CHANNEL, "Slice(r, `[1]`, `[4]`, `[-3]`)", False),
        (PER_TENSOR, POOL, True),
        (PER_CHANNEL, POOL, True),
        ("r = DQ(x, `-0.1`)", POOL, False),
        (PER_TENSOR, "AveragePool<kernel_shape=[2,2]>(r)", False),
        (PER_TENSOR, 'Resize(r, "", `[1.0, 1, 2, 2]`)', True),
        (PER_TENSOR, 'Resize<mode="linear">(r, "", `[1.0, 1, 2, 2]`)', False),
        (PER_TENSOR, "Pad(r, `[0, 0, 1, 1, 0, 0, 2, 0]`)", True),
        (PER_TENSOR, 'Pad<mode="reflect">(r, `[0, 0, 1, 1, 0, 0, 2, 0]`)', True),
        (PER_TENSOR, "Pad(r, `[0, 0, 1, 1, 0, 0, 2, 0]`, `0.25`)", False),
        (PER_CHANNEL, "Pad(r, `[0, 1, 1, 1, 0, 0, 2, 0]`)", False),
    ],
)
def test_dequantization_sinks_only_where_that_is_exact(real, moved, sinks):
    operator = moved.replace("<", "(").partition("(")[0]
    assert_becomes(IMAGE, f"{real}  y = {moved}", f"{operator} DQ" if sinks else None)


@pytest.mark.parametrize(("zero", "expected"), [(9, "Concat DQ"), (10, None)])
def test_only_parts_that_are_dequantized_alike_are_joined_as_bytes(zero, expected):
    body = f"{PER_TENSOR}  s = DQ(z, `0.1`, {u8(zero)})  y = Concat<axis=1>(r, s)"
    assert_becomes(f"{IMAGE}, uint8[n,2,6,6] z", body, expected)


@pytest.mark.parametrize(
    ("moved", "axis", "expected"),
    [
        ("Transpose<perm=[2,0,1]>(x)", 0, "Q Transpose"),
        ("Reshape(x, `[6, 4]`)", 1, "Q Reshape"),
        ("Reshape(x, `[2, 4, 3]`)", 1, None),
    ],
)
def test_quantization_rises_with_its_axis(moved, axis, expected):
    assert_becomes("float[2,3,4] x", f"m = {moved}  y = Q<axis={axis}>(m, {steps(4, 0.05)})", expected)


def test_other_runtimes_keep_their_pairs_around_each_operator():
    assert_becomes(IMAGE, f"{PER_TENSOR}  p = {POOL}  y = Q(p, `0.1`, {u8(9)})", None, target="onnx")


@pytest.mark.parametrize(
    ("scale", "zero", "expected"),
    [("0.1", u8(9), "MaxPool"), ("0.1", u8(8), "MaxPool DQ Q"), ("0.11", u8(9), "MaxPool DQ Q")],
)
def test_levels_are_not_quantized_again_in_the_same_way(scale, zero, expected):
    assert_becomes(IMAGE, f"{PER_TENSOR}  p = {POOL}  y = Q(p, `{scale}`, {zero})", expected)


def test_a_scale_whose_products_overflow_requantizes():
    assert_becomes("uint8[64] x", "r = DQ(x, `2e36`)  y = Q(r, `2e36`)", None)


def test_a_rounding_stays():
    assert_becomes("float[64] x", f"q = Q(x, `0.1`, {u8(99)})  y = DQ(q, `0.1`, {u8(99)})", None)


def test_a_weight_from_quantization_aware_training_is_stored_as_levels():
    scheme = f"{steps(8, 0.02)}, `np.zeros(8, np.int8)`"
    floats = "`np.random.default_rng(0).standard_normal((16, 8), np.float32)`"
    body = f"q = Q<axis=1>({floats}, {scheme})  w = DQ<axis=1>(q, {scheme})  y = MatMul(x, w)"
    result = assert_becomes("float[n,16] x", body, "DQ MatMul")
    assert [each.data_type for each in result.graph.initializer if len(each.dims) == 2] == [onnx.TensorProto.INT8]
    assert_becomes("float[n,16] x", body, None, target="onnx")


@pytest.mark.parametrize("level", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.INT8])
def test_a_weight_that_is_trained_in_ragged_blocks_is_stored_as_levels(level):
    floats = "`np.random.default_rng(0).standard_normal((37, 6), np.float32)`"
    scales, blocks = "`np.linspace(0.1, 0.4, 18, dtype=np.float32).reshape(3, 6)`", "axis=0, block_size=16"
    body = f"q = Q<{blocks}, output_dtype={level}>({floats}, {scales})  w = DQ<{blocks}>(q, {scales})  y = MatMul(x, w)"
    result = assert_becomes("float[n,37] x", body, "DQ MatMul")
    assert [each.data_type for each in result.graph.initializer if each.dims == [37, 6]] == [level]


@pytest.mark.parametrize(("outputs", "level"), [("", onnx.TensorProto.UINT8), ("y1 = Neg(q)", onnx.TensorProto.INT8)])
def test_signed_levels_after_a_relu_become_unsigned_if_nothing_can_tell(outputs, level):
    body = f"q = Q(x, `0.01`, {s8(-128)})  r = DQ(q, `0.01`, {s8(-128)})  y = Exp(r)  {outputs}"
    result = assert_becomes("float[64] x", body, None)
    assert level in {each.data_type for each in result.graph.initializer}


def test_a_transposed_weight_stays_bytes():
    body = f"w = DQ<axis=0>({weight('int8', 8, 16)}, {steps(8)})  t = Transpose(w)  y = MatMul(x, t)"
    result = assert_becomes("float[2,n,16] x", body, "DQ MatMul")
    assert [each.data_type for each in result.graph.initializer if len(each.dims) == 2] == [onnx.TensorProto.INT8]
