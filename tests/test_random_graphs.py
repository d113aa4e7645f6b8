import numpy as np
import pytest

from tests.harness import cpu_session, device_session, optimized
from tests.random_graphs import RandomGraph


def runnable(seed):
    """A random model with the feeds that ONNX Runtime accepts, and its results for them."""
    for attempt in range(seed * 100, seed * 100 + 100):
        graph = RandomGraph(attempt)
        model = graph.model()
        try:
            session = cpu_session(model)
            return model, [(feed, session.run(None, feed)) for feed in graph.feeds()]
        except Exception:
            continue
    raise AssertionError("the generator makes no valid models")


def check(session, runs, tolerance):
    for feed, expected in runs:
        for ours, theirs in zip(session.run(None, feed), expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=1))


@pytest.mark.parametrize("seed", range(60))
def test_optimizing_keeps_the_results(seed):
    model, runs = runnable(seed)
    for target in ("onnx", "cuda"):
        check(cpu_session(optimized(model, target=target)), runs, 1e-4)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(60, 120))
def test_kernels_keep_the_results(seed):
    model, runs = runnable(seed)
    precision, tolerance = ("tf32", 2e-2) if seed % 2 else ("fp32", 1e-4)
    check(device_session(optimized(model, precision=precision)), runs, tolerance)
