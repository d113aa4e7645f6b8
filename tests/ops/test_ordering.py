import numpy as np
import pytest

from hexopt import sim
from tests.harness import assert_device_agrees, op_types, optimized, random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.whole import as_one_node
from tests.ops.exact import assert_kernels_give
from tests.ops.nodes import typed


def scan(dtype="float", shape="A,B,C", node="CumSum"):
    return typed(f"g ({dtype}[{shape}] x) => (y) <int64 axis = {{1}}> {{ y = {node}(x, axis) }}", 26)


def top(k, dtype="float", shape="A,B,C", largest=1):
    node = f"v, i = TopK<axis=1, largest={largest}>(x, k)"
    return typed(f"g ({dtype}[{shape}] x) => (v, i) <int64[1] k = {{{k}}}> {{ {node} }}")


def whole_numbers(*shapes, dtype=np.float32):
    """Their sums are exact, and many are equal."""
    return [{"x": (random(*shape) * 9).round().astype(dtype)} for shape in shapes]


@pytest.mark.device
class TestScan:
    @pytest.mark.parametrize("node", ["CumSum", "CumSum<exclusive=1, reverse=1>"])
    def test_dynamic_sizes(self, node):
        shapes = [(2, 0, 3), (5, 1, 1), (3, 129, 1), (2, 67, 9), (1, 4099, 3), (2, 32771, 1)]
        assert_kernels_give(scan(node=node), whole_numbers(*shapes))

    @pytest.mark.parametrize("shape", [(67, 3), (3, 1028), (1, 40000), (2, 5, 33), (2, 37, 3)])
    def test_static_sizes(self, shape):
        assert_kernels_give(scan(shape=str(shape)[1:-1], node="CumSum<exclusive=1>"), whole_numbers(shape))

    @pytest.mark.parametrize("dtype", ["float16", "double", "int64"])
    def test_other_types(self, dtype):
        feeds = whole_numbers((3, 1032), dtype=np.dtype(dtype))
        assert_kernels_give(scan(dtype, "A,B"), feeds, lambda x: [x.astype(np.float64).cumsum(1).astype(x.dtype)])

    def test_an_exclusive_product_divides_by_nothing(self):
        x = np.array([[2, 3, 0, 5, 7], [2, np.inf, 1, 1, 1]], np.float32)
        assert_kernels_give(scan(shape="A,B", node="CumProd<exclusive=1>"), [{"x": x}])

    def test_a_long_sum_keeps_its_precision(self):
        x = np.full((1, 1 << 18), 0.1, np.float32)
        ((found,),) = run_on_device(as_one_node(scan(shape="A,B")), {"x": x})
        np.testing.assert_allclose(found, x.astype(np.float64).cumsum(1), rtol=1e-6)


def sorting(k, largest=1):
    """A reference for TopK. ONNX Runtime 1.30 crashes on an empty batch, and orders NaN in no fixed way."""

    def reference(x):
        keys = np.stack([np.where(np.isnan(x), 0, x), np.isnan(x)]).astype(np.float64)
        order = np.lexsort(-keys if largest else keys, axis=1)[:, :k]
        return [np.take_along_axis(x, order, 1), order]

    return reference


@pytest.mark.device
class TestTopK:
    def test_dynamic_sizes_with_ties(self):
        feeds = whole_numbers((0, 3, 2), (5, 3, 1), (2, 65, 3), (1, 2049, 2), (1, 65539, 1))
        assert_kernels_give(top(3), feeds, sorting(3))

    @pytest.mark.parametrize(("k", "columns"), [(1, 1), (2, 8), (50, 4099), (4099, 4099)])
    def test_static_sizes(self, k, columns):
        assert_kernels_give(top(k, shape=f"A,{columns}", largest=0), whole_numbers((2, columns)))

    @pytest.mark.parametrize("dtype", ["float16", "double", "uint8", "int64"])
    def test_other_types(self, dtype):
        x = abs(random(1, 2053) * 9).astype(dtype)
        assert_kernels_give(top(7, dtype, "A,B"), [{"x": x}], sorting(7))

    @pytest.mark.parametrize("largest", [0, 1])
    def test_nan_is_the_largest(self, largest):
        x = np.array([[1, np.nan, np.inf, np.nan, -np.inf], [0, -0.0, 0, -np.inf, -np.inf]], np.float32)
        assert_kernels_give(top(5, shape="A,B", largest=largest), [{"x": x}], sorting(5, largest))

    def test_k_from_a_size(self):
        nodes = "n = Shape<start=1>(x)  k = Min(n, most)  p = Softmax(x)  v, i = TopK(p, k)  y = Neg(v)"
        model = typed(f"g (float[A,B] x) => (y, i) <int64[1] most = {{5}}> {{ {nodes} }}")
        assert_device_agrees(model, {"B": 0}, {"B": 2}, {"B": 37})

    def test_k_beyond_the_axis_fails(self):
        with pytest.raises(Exception, match="k is 3 on an axis of length 2"):
            assert_kernels_give(top(3), whole_numbers((1, 2, 1)))


@pytest.mark.parametrize(("node", "given"), [("y = CumSum(x, n)", "int64 n"), ("y, i = TopK(x, n)", "int64[1] n")])
def test_an_axis_or_a_k_that_is_data_is_left_alone(node, given):
    model = typed(f"g (float[A,B] x, {given}) => (y) {{ {node} }}")
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    assert op_types(optimized(model)) == op_types(model)


@pytest.mark.parametrize(
    ("model", "shape", "names"),
    [
        (scan(shape="1,4194304"), (1, 1 << 22), ["scan_totals", "scan"]),
        (top(2, shape="4096,8"), (4096, 8), ["sort"]),
        (top(50, shape="8,50257"), (8, 50257), ["sort", "merge"]),
    ],
    ids=["long scan", "experts", "vocabulary"],
)
def test_large_tensors_fill_the_gpu_without_spills(model, shape, names):
    kernels = kernels_for(as_one_node(model), shape)
    assert [kernel.name for kernel in kernels] == names
    assert all(kernel.blocks >= 108 for kernel in kernels)
    assert machine_code(kernels[-1])


@pytest.mark.parametrize("shape", [(8, 1024), (2, 128, 64)])
def test_a_scan_moves_each_sector_once(shape, monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    x, before = random(*shape), sim.counters()
    run_on_device(as_one_node(scan(shape=str(shape)[1:-1])), {"x": x})
    assert (sim.counters() - before).global_sectors * 32 == 2 * x.nbytes
