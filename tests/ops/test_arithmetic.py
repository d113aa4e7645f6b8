"""Operands at which a formula is easily wrong, against NumPy."""

import numpy as np
import onnx
import pytest

from hexopt.graph.load import load
from hexopt.graph.shapes import Analysis
from hexopt.ops import Ambiguous, Unsupported
from tests.harness import op_types, optimized, parse, run_on_device
from tests.kernels.whole import as_one_node
from tests.ops.nodes import typed
from tests.passes.snippets import snippet

pytestmark = pytest.mark.device


def computed(node, opset=23, **feed):
    def declared(name, array):
        dtype = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
        return f"{dtype}{list(array.shape)} {name}"

    model = typed(f"g ({', '.join(map(declared, feed, feed.values()))}) => (y) {{ {node} }}", opset)
    return run_on_device(as_one_node(model), feed)[0][0]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_are_exact_and_wrap(dtype):
    base, exponent = np.array([[3, -3, 7, 0, 2, -2, 1, -1, -1], [39, 41, 0, 0, -1, -3, -5, -3, -2]], dtype)
    expected = [*np.power(base[:4], exponent[:4]), 0, 0, 1, -1, 1]
    np.testing.assert_array_equal(computed("y = Pow(a, b)", a=base, b=exponent), expected)


def test_a_whole_power_of_a_float_exponent_is_not_cut_down():
    roots = np.arange(1, 200)
    np.testing.assert_array_equal(computed("y = Pow(a, b)", a=roots**2, b=np.float32([0.5])), roots)
    np.testing.assert_array_equal(computed("y = Pow(a, b)", a=roots**2 - 1, b=np.float32([0.5])), roots - 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
@pytest.mark.parametrize(("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_a_long_shift_moves_every_bit_out(dtype, direction, shift):
    a, b = np.array([-3]).astype(dtype), np.array([0, 1, 7, 8, 32, 63, 64, 65], dtype)
    np.testing.assert_array_equal(computed(f'y = BitShift<direction="{direction}">(a, b)', a=a, b=b), shift(a, b))


def test_a_double_is_rounded_to_half_only_once():
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 65520]
    x = np.array([*(tie * (1 + nudge) for tie in ties for nudge in (-(2**-40), 0, 2**-40)), 1e300, np.inf, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(computed("y = Cast<to=10>(x)", x=-x), -x.astype(np.float16))


def test_gemm_of_integers_takes_whole_factors():
    a = np.arange(9).reshape(3, 3) + 2**27
    np.testing.assert_array_equal(computed("y = Gemm<alpha=2.0, beta=-3.0>(a, a, a)", a=a), 2 * a @ a - 3 * a)
    assert op_types(optimized(typed("g (int64[3,3] a) => (y) { y = Gemm<alpha=0.5>(a, a) }"))) == ["Gemm"]


def test_quantizing_saturates_and_rounds_to_even():
    x = np.float32([np.nan, np.inf, -np.inf, 2.5, 3.5, 1e20])
    found = computed("y = QuantizeLinear(x, s, z)", x=x, s=np.float32([1]), z=np.int8([3]))
    np.testing.assert_array_equal(found, [-128, 127, -128, 5, 7, 127])


def test_a_norm_computes_in_its_stash_type():
    x, one = np.float32([1e30, -1e30]), np.float32([1, 1])
    np.testing.assert_allclose(computed("y = LayerNormalization<stash_type=11>(x, s)", x=x, s=one), [1, -1])


def test_batch_norm_keeps_parameters_that_the_input_type_cannot_hold():
    x, large = np.float16([[3, 5]]), np.float32([1e6, 1e6])
    found = computed("y = BatchNormalization(x, s, b, b, v)", x=x, s=large, b=large * 0, v=large**2)
    np.testing.assert_array_equal(found, x, strict=True)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_margins_longer_than_the_axis_go_round_again(mode):
    x, node = np.float32([1, 2, 3]), f'p = Constant<value_ints=[7, 8]>()  y = Pad<mode="{mode}">(x, p)'
    np.testing.assert_array_equal(computed(node, x=x), np.pad(x, (7, 8), mode))


def float_range(*bounds):
    constants = {name: np.array(bound, np.float32) for name, bound in zip("abc", bounds, strict=True)}
    return parse("g (float[1] x) => (float[N] y) { r = Range(a, b, c)  y = Add(r, x) }", **constants)


def test_a_float_range_too_long_to_fold():
    (found,) = run_on_device(optimized(float_range(5000, -1, -0.25)), {"x": np.float32([0])})
    np.testing.assert_array_equal(found[0], np.arange(5000, -1, -0.25))


@pytest.mark.parametrize(("bounds", "refusal"), [((0, 0.5, 0.02), Ambiguous), ((0, np.inf, 1), Unsupported)])
def test_a_float_range_of_doubtful_length_is_refused(bounds, refusal):
    model = load(float_range(*bounds))
    with pytest.raises(refusal):
        Analysis(model).lower(model.graph[0])


def test_only_positions_from_zero_are_counted_in_integers():
    model = snippet("float[N] x", "s = Size(x)  n = Cast<to=1>(s)  y = Range(`0.5`, n, `1.0`)")
    assert "Range" in op_types(optimized(model))
