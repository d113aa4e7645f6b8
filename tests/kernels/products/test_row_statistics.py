"""A norm inside the tiled product that reads it."""

from dataclasses import replace

import numpy as np
import pytest

from hexopt.kernels import Gpu
from hexopt.kernels.products import tilings
from tests.harness import assert_close, cpu_session, device_session, parse, random
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.products.cases import force
from tests.kernels.whole import as_one_node

NORMS = {
    "rms": "n = RMSNormalization(x, gain)",
    "layer": "n = LayerNormalization(x, gain, bias)",
    "softmax": "n = Softmax(x)",
}


def normed(norm, dtype="float", depth=136, columns=40):
    weights = {"gain": random(depth), "bias": random(depth, seed=1), "w": random(depth, columns) / 8}
    typed = {name: array.astype("float16" if dtype == "float16" else "float32") for name, array in weights.items()}
    text = f"g ({dtype}[B,M,{depth}] x) => ({dtype}[B,M,{columns}] y) {{ {norm}  y = MatMul(n, w) }}"
    return parse(text, **{name: array for name, array in typed.items() if name in text})


def names(model, *shape, gpu=Gpu()):  # noqa: B008
    return [kernel.name for kernel in kernels_for(as_one_node(model, "tf32"), shape, gpu=gpu)]


@pytest.mark.device
@pytest.mark.parametrize(
    ("norm", "dtype", "precision", "depth", "tolerance"),
    [
        ("rms", "float16", "tf32", 264, 2e-3),
        ("layer", "float", "fp32", 136, 1e-3),
        ("softmax", "float", "tf32", 37, 2e-3),
    ],
)
def test_it_takes_one_launch_and_gives_the_same(norm, dtype, precision, depth, tolerance):
    model = normed(NORMS[norm], dtype, depth)
    fused = as_one_node(model, precision)
    # Statistics applied after the product would cancel away most of the digits under such a mean.
    x = random(2, 19, depth) + (300 if norm == "layer" else 0)
    feed = {"x": x.astype("float16" if dtype == "float16" else "float32")}
    (found,), (expected,) = device_session(fused).run(None, feed), cpu_session(model).run(None, feed)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
    (kernel,) = kernels_for(fused, x.shape)
    assert kernel.name.endswith("_normed")


@pytest.mark.device
def test_each_piece_of_a_split_product_sees_the_whole_row(monkeypatch):
    force(replace(tilings.TILINGS[-1], most_pieces=2), monkeypatch)
    model, feed = normed(NORMS["layer"]), {"x": random(1, 12, 136)}
    assert names(model, 1, 12, 136)[-1] == "matmul_32x32_split_normed"
    assert_close(device_session(as_one_node(model)).run(None, feed), cpu_session(model).run(None, feed))


def test_the_norm_keeps_its_launch_where_many_blocks_would_repeat_it():
    model = normed(NORMS["rms"], "float16", 576, 960)
    assert len(names(model, 1, 32, 576)) == 1
    assert names(model, 1, 2048, 576) == ["rows", "matmul_128x128"]
    assert "HMMA" in machine_code(kernels_for(as_one_node(model), (1, 32, 576))[0], "sm_90")


def test_a_norm_across_the_rows_keeps_its_launch():
    assert not any(name.endswith("_normed") for name in names(normed("n = Softmax<axis=1>(x)"), 1, 32, 136))


def test_the_norm_can_be_asked_to_keep_its_launch():
    model = normed(NORMS["rms"])
    (usual,) = names(model, 1, 32, 136)
    apart = usual.removesuffix("_normed")
    assert names(model, 1, 32, 136, gpu=Gpu(preferred=(apart,))) == ["rows", apart]
