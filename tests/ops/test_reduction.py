import numpy as np
import pytest

from tests.harness import assert_device_agrees, random
from tests.ops.exact import assert_kernels_give
from tests.ops.nodes import typed

pytestmark = pytest.mark.device

NAN, INF = np.nan, np.inf
SPECIAL = np.array(
    [
        [NAN, 1, 3, 2],
        [1, NAN, 3, 3],
        [-INF, NAN, -INF, -INF],
        [INF, 1, INF, 0],
        [0, -0.0, 0, -0.0],
        [-INF] * 4,
        [900] * 4,
    ],
    np.float32,
)


@pytest.mark.parametrize(
    "node",
    [
        "ArgMax<axis=1>(x)",
        "ArgMin<axis=1, select_last_index=1, keepdims=0>(x)",
        "Hardmax(x)",
        "ReduceLogSumExp(x, last)",
    ],
)
def test_ties_infinities_and_nan(node):
    model = typed(f"g (float[R,C] x) => (y) <int64[1] last = {{1}}> {{ y = {node} }}")
    arrays = [SPECIAL, SPECIAL[:, :1], SPECIAL[:0], random(2, 32771).round()]
    assert_kernels_give(model, [{"x": x} for x in arrays])


@pytest.mark.parametrize("dtype", ["int8", "int64", "double"])
def test_the_place_of_a_maximum_along_a_middle_axis(dtype):
    model = typed(f"g ({dtype}[A,B,C] x) => (y) {{ y = ArgMax<axis=1, select_last_index=1>(x) }}")
    assert_kernels_give(model, [{"x": random(2, 67, 9, dtype=np.dtype(dtype))}])


def test_fusing_breaks_no_tie_between_halves():
    model = typed("g (float16[2] x, float16[2] b) => (y) { s = Add(x, b)  y = ArgMax(s) }")
    feed = {"x": np.array([1, 1], np.float16), "b": np.array([0, 1e-4], np.float16)}
    assert_kernels_give(model, [feed], lambda x, b: [np.array([0])])


def test_an_empty_axis_has_no_maximum():
    with pytest.raises(Exception, match="axis to search is empty"):
        assert_kernels_give(typed("g (float[R,C] x) => (y) { y = ArgMax<axis=1>(x) }"), [{"x": random(2, 0)}])


@pytest.mark.parametrize("name", ["L1", "LogSum", "LogSumExp"])
@pytest.mark.parametrize("use", ["(a, last)", "<noop_with_empty_axes=1>(a)"])
def test_empty_sets_and_no_axes(name, use):
    model = typed(f"g (float[R,C] x) => (y) <int64[1] last = {{1}}> {{ a = Exp(x)  y = Reduce{name}{use} }}")
    assert_device_agrees(model, {"C": 0}, {"C": 7})


def test_the_norm_of_integers_whose_squares_do_not_fit():
    model = typed("g (int32[R,C] x) => (y) <int64[1] last = {1}> { y = ReduceL2(x, last) }")
    assert_kernels_give(model, [{"x": np.array([[2**30] * 3, [2**31 - 1] * 3, [-(2**24) - 1, 0, 0]], np.int32)}])


def test_hardmax_flattened_its_input_before_opset_13():
    assert_kernels_give(typed("g (float[2,3,4] x) => (y) { y = Hardmax(x) }", 11), [{"x": random(2, 3, 4)}])
