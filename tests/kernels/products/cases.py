"""Graphs around a matrix product, run as one node and held to a float64 reference. `T` stands for the element type."""

import re

import numpy as np
from onnx.reference import ReferenceEvaluator

from hexopt import sim
from hexopt.kernels.products import matmul
from tests.harness import device_session, feeds_for, parse
from tests.kernels.inspection import kernels_for
from tests.kernels.whole import as_one_node

PLAIN = "g (T[M,K] a, T[K,N] b) => (c) { c = MatMul(a, b) }"
TRANSPOSED = "g (T[K,M] a, T[N,K] b) => (c) { x = Transpose(a)  y = Transpose(b)  c = MatMul(x, y) }"
BY_DEPTH = "g (T[M,K] a, T[N,K] b) => (c) { y = Transpose(b)  c = MatMul(a, y) }"


class Case:
    def __init__(self, text, dtype="float", precision="tf32", **fixed):
        """The dimensions in `fixed` are static."""
        text = re.sub(r"\b[A-Z]\b", lambda name: str(fixed.get(name[0], name[0])), text)
        self.model, exact = (parse(re.sub(r"\bT\b", name, text)) for name in (dtype, "double"))
        self.fused, self._reference = as_one_node(self.model, precision), ReferenceEvaluator(exact)
        self._session = None

    def feed(self, **dimensions):
        """Quarters are exact in TF32 and float16, and their sums of products in float32."""
        arrays = feeds_for(self.model, **dimensions)
        return {name: np.round(a * 4) / 4 if a.dtype.kind == "f" else a for name, a in arrays.items()}

    def kernels(self, **dimensions):
        shapes = [
            tuple(
                dimensions[dim.dim_param] if dim.dim_param else dim.dim_value
                for dim in value.type.tensor_type.shape.dim
            )
            for value in self.model.graph.input
        ]
        return kernels_for(self.fused, *shapes)

    def names(self, **dimensions):
        return [kernel.name for kernel in self.kernels(**dimensions)]

    def check(self, tolerance=0, **dimensions):
        """The tolerance is relative to the largest element. Returns what the simulator counted."""
        feed = self.feed(**dimensions)
        self._session = self._session or device_session(self.fused)
        before = sim.counters()
        found = self._session.run(None, feed)
        counted = sim.counters() - before
        expected = self._reference.run(None, {name: array.astype(np.float64) for name, array in feed.items()})
        for ours, theirs in zip(found, expected, strict=True):
            allowed = tolerance * np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs.astype(ours.dtype), rtol=0, atol=allowed, strict=True)
        return counted


def force(tiling, monkeypatch):
    monkeypatch.setattr(matmul, "choose_tiling", lambda *_: tiling)
