import numpy as np
import pytest

from tests.harness import random
from tests.kernels.inspection import kernels_for
from tests.kernels.whole import as_one_node
from tests.ops.exact import assert_kernels_give
from tests.ops.nodes import typed

pytestmark = pytest.mark.device

UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def elements(reduction="none", dtype="float"):
    node = f'ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    return typed(f"g ({dtype}[A,B] x, int32[M,N] i, {dtype}[M,N] u) => (y) {{ y = {node} }}")


def slices(reduction="none", dtype="float", updates="N"):
    node = f'ScatterND<reduction="{reduction}">(x, i, u)'
    return typed(f"g ({dtype}[A,B,C] x, int64[{updates},2] i, {dtype}[{updates},C] u) => (y) {{ y = {node} }}")


def cache(mode):
    node = f'TensorScatter<mode="{mode}">(x, u, i)'
    return typed(f"g (float[B,2,L,4] x, float[B,2,S,4] u, int64[B] i) => (y) {{ y = {node} }}", 24)


def indices(limit, *shape):
    """With duplicates and negative ones."""
    return np.random.default_rng(0).integers(-limit, limit, shape)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_elements_with_duplicate_indices(reduction):
    sizes = [((3, 67), (2, 131)), ((1, 1), (1, 1)), ((2, 3), (2, 0))]
    feeds = [{"x": random(*a), "i": indices(a[1], *b).astype(np.int32), "u": random(*b, seed=1)} for a, b in sizes]
    assert_kernels_give(elements(reduction), feeds)


@pytest.mark.parametrize(("updates", "launches"), [(1, 1), (4, 1), (37, 3)])
def test_the_last_update_of_a_slice_wins(updates, launches):
    feed = {"x": random(2, 3, 5), "i": indices(1, updates, 2), "u": random(updates, 5)}
    assert_kernels_give(model := slices(updates=updates), [feed])
    assert len(kernels_for(as_one_node(model), *(array.shape for array in feed.values()))) == launches


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [("add", "int8"), ("add", "float16"), ("add", "bool"), ("mul", "double"), ("mul", "int32"), ("min", "uint64")],
)
def test_reductions_of_other_types(reduction, dtype):
    def reference(x, i, u):
        UFUNCS[reduction].at(result := x.copy(), tuple(i.T), u)
        return [result]

    x, u = ((random(*shape, dtype=np.int64) * 20).astype(dtype) for shape in [(3, 3, 5), (29, 5)])
    assert_kernels_give(slices(reduction, dtype), [{"x": x, "i": indices(3, 29, 2), "u": u}], reference)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(("length", "index"), [(3, 3), (3, -4), (3, 2**32), (0, 0)])
def test_an_index_out_of_range_fails_the_run(reduction, length, index):
    feed = {"x": random(2, length, 5), "i": np.array([[0, index]]), "u": random(1, 5)}
    with pytest.raises(Exception, match="an index is out of range"):
        assert_kernels_give(slices(reduction), [feed], lambda *_: [])


def test_operands_that_are_computed():
    nodes = """i = ArgMax<axis=1>(s)  u = ReduceSum(s, last)  p = Softmax(s)
        t = ScatterElements<axis=1, reduction="mul">(p, i, u)  y = Neg(t)"""
    model = typed(f"g (float[A,B] s) => (y) <int64[1] last = {{1}}> {{ {nodes} }}")
    assert_kernels_give(model, [{"s": random(5, 37)}])


def written(starts, length):
    return {"x": random(2, 2, 5, 4), "u": random(2, 2, length, 4, seed=1), "i": np.array(starts)}


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 2]), ("circular", [4, 13])])
def test_a_cache_takes_an_update(mode, starts):
    assert_kernels_give(cache(mode), [written(starts, length) for length in (0, 1, 3)])


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [-1, 0])])
def test_an_update_outside_the_cache_fails_the_run(mode, starts):
    with pytest.raises(Exception, match="a write index is out of range"):
        assert_kernels_give(cache(mode), [written(starts, 3)], lambda *_: [])
