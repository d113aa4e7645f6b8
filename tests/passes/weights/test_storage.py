import tracemalloc

import numpy as np
import onnx
import pytest

import hexopt
from hexopt.passes.weights import storage
from tests.harness import op_types, optimized, parse, random

NAMES = {np.float16: "float16", np.float32: "float", np.float64: "double"}


def scaled_product(weight, factor):
    name, (depth, width) = NAMES[weight.dtype.type], weight.shape
    text = f"g ({name}[N,{depth}] x) => ({name}[N,{width}] y) {{ t = MatMul(x, w) y = Mul(t, c) }}"
    return parse(text, w=weight, c=np.array(factor, weight.dtype))


@pytest.mark.parametrize(
    ("dtype", "weight", "factor", "folds"),
    [
        (np.float16, [300, 1], 200, True),
        (np.float16, [300, 1], 300, False),
        (np.float16, [1e-3, 1], 1e-3, False),
        (np.float32, [1e20, 1], 1e20, False),
        (np.float32, [1e-25, 1e-24], 1e-25, False),
        (np.float32, [1e-37, 1], 1e-5, True),
        (np.float32, [1, 2], np.inf, False),
        (np.float64, [1e200, 1], 1e100, True),
        (np.float64, [1e200, 1], 1e200, False),
    ],
)
def test_a_scaled_weight_must_fit_its_type(dtype, weight, factor, folds):
    result = optimized(scaled_product(np.array([weight, weight], dtype), factor), target="onnx")
    assert op_types(result) == (["MatMul"] if folds else ["MatMul", "Mul"])


def test_a_weight_that_is_too_large_to_copy_is_left(monkeypatch):
    monkeypatch.setattr(storage, "_LARGEST_COPY_BYTES", 1024)
    assert op_types(optimized(scaled_product(random(32, 32), 3), target="onnx")) == ["MatMul", "Mul"]


def test_scaled_weights_are_never_in_memory_together(tmp_path):
    layers, size = 16, 512
    steps = " ".join(f"t{n} = MatMul(x{n}, w{n}) s{n} = Mul(t{n}, c) x{n + 1} = Sin(s{n})" for n in range(layers))
    weights = {f"w{n}": random(size, size, seed=n) for n in range(layers)}
    model = parse(f"g (float[N,{size}] x0) => (float[N,{size}] x{layers}) {{ {steps} }}", c=random(size), **weights)
    onnx.save(model, tmp_path / "in.onnx")
    optimized(scaled_product(random(2, 2), 3), target="onnx")  # imports what it needs
    tracemalloc.start()
    hexopt.optimize(tmp_path / "in.onnx", tmp_path / "out.onnx", target="onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "Mul" not in op_types(onnx.load(tmp_path / "out.onnx"))
    assert peak < sum(weight.nbytes for weight in weights.values()) / 2
