"""Graphs of quantized operators, run as one node and held to ONNX's reference, which sums exactly or nearly so."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from hexopt import sim
from tests.harness import device_session, parse
from tests.kernels.inspection import kernels_for
from tests.kernels.whole import as_one_node


def levels(dtype, *shape, seed=0):
    """Over the whole range of the type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape, size=0.02):
    return np.asarray(np.random.default_rng(shape).uniform(size / 2, size, shape), np.float32)


class Quantized:
    def __init__(self, nodes, feed, outputs="y", dynamic=False, **constants):
        """The inputs have the types and shapes of `feed`."""
        self.feed = feed = {name: np.asarray(array) for name, array in feed.items()}
        self.model = parse(f"g () => ({outputs}) {{ {nodes} }}", **{k: np.asarray(v) for k, v in constants.items()})
        for name, array in feed.items():
            shape = [f"{name}{axis}" for axis in range(array.ndim)] if dynamic else array.shape
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            self.model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        self.model = onnx.shape_inference.infer_shapes(self.model, strict_mode=True)
        self.fused = as_one_node(self.model)

    @property
    def kernels(self):
        return kernels_for(self.fused, *(array.shape for array in self.feed.values()))

    @property
    def schedules(self):
        """Without the size of the tile."""
        return [kernel.name.rstrip("0123456789x").rstrip("_") for kernel in self.kernels]

    def check(self, *expected):
        """Sums are exact, and a requantized one is at most a step off, rarely. Returns what the simulator counted."""
        session, before = device_session(self.fused), sim.counters()
        found = session.run(None, self.feed)
        counted = sim.counters() - before
        for ours, theirs in zip(found, expected or ReferenceEvaluator(self.model).run(None, self.feed), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())
            elif ours.itemsize == 1:
                off = np.abs(ours.astype(int) - theirs)
                assert off.max() <= 1
                assert off.sum() <= 1 + off.size / 200
                assert len(np.unique(theirs)) > min(theirs.size // 4, 16), "the case saturates, so it shows nothing"
            else:
                np.testing.assert_array_equal(ours, theirs)
        return counted
