import numpy as np
import pytest

from hexopt import sim
from tests.harness import assert_close, assert_device_agrees, optimized, parse, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.whole import as_one_node

# Part of a warp, a warp, several warps, the most that registers hold, and more than that; aligned and not.
LENGTHS = [1, 2, 3, 19, 32, 128, 129, 384, 1021, 2052, 8192, 8196, 2049]

SOFTMAX = "g ({0}[R,{1}] x) => ({0}[R,{1}] y) {{ y = Softmax(x) }}"
LAYER_NORM = "g ({0}[R,{1}] x, {0}[{1}] w, {0}[{1}] b) => ({0}[R,{1}] y) {{ y = LayerNormalization(x, w, b) }}"


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, w, b):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5)) * w + b


def check(text, reference, dtype, lengths):
    model = optimized(parse(text))
    shapes = [{"x": (5, length), "w": (length,), "b": (length,)} for length in lengths]
    feeds = [
        {v.name: random(*shape[v.name], dtype=dtype, seed=ord(v.name)) for v in model.graph.input} for shape in shapes
    ]
    for feed, (found,) in zip(feeds, run_on_device(model, *feeds), strict=True):
        expected = reference(*(array.astype(np.float64) for array in feed.values()))
        np.testing.assert_allclose(
            found, expected, rtol=8 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps * expected.max()
        )
        assert [kernel.name for kernel in kernels_for(model, *(a.shape for a in feed.values()))] in (["rows"], ["map"])


@pytest.mark.device
@pytest.mark.parametrize(("text", "reference"), [(SOFTMAX, softmax), (LAYER_NORM, layer_norm)], ids=["softmax", "norm"])
class TestAgainstFloat64:
    def test_dynamic_length(self, text, reference):
        check(text.format("float", "C"), reference, np.float32, LENGTHS)

    @pytest.mark.parametrize("length", LENGTHS)
    def test_static_length(self, text, reference, length):
        check(text.format("float", length), reference, np.float32, [length])

    @pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
    def test_other_types(self, text, reference, name, dtype):
        check(text.format(name, "C"), reference, dtype, [19, 1024])


@pytest.mark.parametrize("text", [SOFTMAX, LAYER_NORM], ids=["softmax", "norm"])
@pytest.mark.parametrize(("dtype", "length"), [("float", 384), ("float", 8192), ("float16", 16384)])
def test_one_kernel_with_shuffles_and_wide_accesses(text, dtype, length):
    model = optimized(parse(text.format(dtype, length)))
    (kernel,) = kernels_for(model, *[(7, length), (length,), (length,)][: len(model.graph.input)])
    code = machine_code(kernel)
    assert all(instruction in code for instruction in ("SHFL.BFLY", "LDG.E.128", "STG.E.128"))


def test_a_row_is_read_once(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    x, before = random(8, 1024), sim.counters()
    run_on_device(optimized(parse(SOFTMAX.format("float", 1024))), {"x": x})
    counted = sim.counters() - before
    assert (counted.launches, counted.global_sectors * 32) == (1, 2 * x.nbytes)


@pytest.mark.device
def test_softmax_of_huge_and_masked_scores():
    model = parse("g (float[R,C] x) => (float[R,C] y) <float scale = {0.7}> { s = Mul(x, scale)  y = Softmax(s) }")
    x = np.array([[1e12, 3e12, 2e12], [-3e38, -3e38, -3e38], [-np.inf, 0, -np.inf], [-np.inf] * 3], np.float32)
    expected = np.array([[0, 1, 0], [1 / 3] * 3, [0, 1, 0], [np.nan] * 3], np.float32)
    assert_close(run_on_device(optimized(model), {"x": x})[0], [expected])


@pytest.mark.device
@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("y = Softmax<axis=0>(x)", "A,B,C"),
        ("y = LogSoftmax<axis=1>(x)", "A,B,C"),
        ("m = ReduceMax(x, outer)  y = Sub(x, m)", "A,B,C"),
        ("y = ReduceSum<keepdims=0>(x, outer)", "B"),
        ("m = ReduceMean(x)  y = Div(x, m)", "A,B,C"),
        ("s = Softmax(x)  y = Transpose(s)", "C,B,A"),
    ],
)
def test_any_axes_take_one_row_kernel(nodes, shape):
    model = parse(f"g (float[A,B,C] x) => (float[{shape}] y) <int64[2] outer = {{0, 2}}> {{ {nodes} }}")
    assert_device_agrees(model, {"A": 3, "B": 5, "C": 8}, {"A": 1, "B": 2, "C": 131})
    assert [kernel.name for kernel in kernels_for(as_one_node(model), (3, 5, 8))] in (["rows"], ["columns"])


@pytest.mark.device
def test_many_rows_side_by_side_get_a_thread_each():
    model = parse("g (float[A,B] x) => (float[1,B] y) <int64[1] first = {0}> { y = ReduceSum(x, first) }")
    result = assert_device_agrees(model, {"A": 3, "B": 5000}, {"A": 0, "B": 2})
    assert kernels_for(result, (3, 5000))[0].name == "map"


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["int8", "int64", "bool"])
def test_integer_reductions(dtype):
    model = parse(f"g ({dtype}[A,B] x) => ({dtype}[A,1] y) <int64[1] last = {{1}}> {{ y = ReduceMin(x, last) }}")
    assert_device_agrees(model, {"A": 9, "B": 2}, {"A": 2, "B": 640})
