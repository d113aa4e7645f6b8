import functools

import numpy as np
import onnx
import pytest

from tests.harness import cpu_session, device_session, optimized, parse
from tests.kernels.whole import as_one_node
from tests.random_fusions import FusableGraph
from tests.random_graphs import RandomGraph
from tests.random_idioms import IdiomaticGraph

TOLERANCES = {np.float16: 3e-2, np.float32: 1e-4, np.float64: 1e-6}


@functools.cache
def runtime_reduces_empty_tensors():
    """ONNX Runtime 1.30 leaves a negative axis of an empty tensor unreduced."""
    model = parse("g (float[N,5] x) => (y) <int64[1] last = {-1}> { y = ReduceSum(x, last) }")
    return cpu_session(model).run(None, {"x": np.zeros((0, 5), np.float32)})[0].shape == (0, 1)


def is_a_reference(feed, results):
    return runtime_reduces_empty_tensors() or all(array.size for array in (*feed.values(), *results))


def runnable(kind, seed):
    """A valid random model, its type, and ONNX Runtime's results for its feeds."""
    for attempt in range(seed, seed + 100_000, 1001):
        graph = kind(attempt)
        model = graph.model()
        try:
            onnx.checker.check_model(model, full_check=True)
            session = cpu_session(model)
            runs = [(feed, session.run(None, feed)) for feed in graph.feeds()]
        except Exception:
            continue
        return model, graph.dtype, [run for run in runs if is_a_reference(*run)]
    raise AssertionError("the generator makes no valid models")


def check(session, runs, tolerance):
    for feed, expected in runs:
        for ours, theirs in zip(session.run(None, feed), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs * 1.0).max(initial=1))


@pytest.mark.parametrize(
    ("kind", "seed"), [*((RandomGraph, seed) for seed in range(10)), *((IdiomaticGraph, seed) for seed in range(42))]
)
def test_optimizing_keeps_the_results(kind, seed):
    model, dtype, runs = runnable(kind, seed)
    for target in ("onnx", "cuda"):
        check(cpu_session(optimized(model, target=target)), runs, TOLERANCES.get(dtype, 0))


def precision_for(seed):
    return ("tf32", 2e-2) if seed % 2 else ("fp32", 1e-4)


@pytest.mark.device
@pytest.mark.parametrize(
    ("kind", "seed"), [*((RandomGraph, seed) for seed in range(60, 80)), *((FusableGraph, seed) for seed in range(8))]
)
def test_kernels_keep_the_results(kind, seed):
    model, _, runs = runnable(kind, seed)
    precision, tolerance = precision_for(seed)
    result = optimized(model, precision=precision)
    check(cpu_session(result), runs, TOLERANCES[np.float32])
    check(device_session(result), runs, tolerance)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(8, 12))
def test_any_graph_can_be_scheduled_as_one_node(seed):
    model, _, runs = runnable(FusableGraph, seed)
    precision, tolerance = precision_for(seed)
    check(device_session(as_one_node(model, precision)), runs, tolerance)
