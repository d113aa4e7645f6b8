"""Reductions across memory, and long rows that are divided among blocks."""

import numpy as np
import pytest

from hexopt import sim
from tests.harness import random, run_on_device
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.whole import as_one_node
from tests.ops.exact import assert_kernels_give
from tests.ops.nodes import typed


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


OPERATIONS = {
    "sum": ("y = ReduceSum(x, second)", lambda x: x.sum(1, keepdims=True)),
    "maximum": ("y = ReduceMax(x, second)", lambda x: x.max(1, keepdims=True)),
    "softmax": ("y = Softmax<axis=1>(x)", softmax),
}


def model_of(operation, dtype="float", shape="A,B,C"):
    text = f"g ({dtype}[{shape}] x) => (y) <int64[1] second = {{1}}> {{ {OPERATIONS[operation][0]} }}"
    return as_one_node(typed(text))


def check(operation, model, *arrays):
    for x, (found,) in zip(arrays, run_on_device(model, *({"x": x} for x in arrays)), strict=True):
        expected = OPERATIONS[operation][1](x.astype(np.float64))
        tolerance = 8 * np.finfo(x.dtype).eps if x.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * abs(expected).max())


@pytest.mark.device
@pytest.mark.parametrize("operation", ["sum", "softmax"])
def test_awkward_dynamic_sizes(operation):
    shapes = [
        (2, 1, 5),
        (3, 16, 33),
        (2, 17, 2),
        (1, 257, 7),
        (1, 67, 3457),
        (2, 4099, 9),
        (3, 32771, 1),
        (1, 40000, 1),
    ]
    check(operation, model_of(operation), *(abs(random(*shape)) for shape in shapes))


@pytest.mark.device
@pytest.mark.parametrize("shape", [(2, 3, 67), (2, 97, 49), (1, 1024, 9), (1, 1025, 33), (2, 8209, 3)])
def test_awkward_static_sizes(shape):
    check("softmax", model_of("softmax", shape=",".join(map(str, shape))), random(*shape))


@pytest.mark.device
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64), ("int8", np.int8)])
def test_other_types(name, dtype):
    arrays = [(random(*shape) * 9).astype(dtype) for shape in [(2, 67, 37), (1, 4099, 5), (1, 32784, 1)]]
    check("maximum", model_of("maximum", name), *arrays)


@pytest.mark.device
@pytest.mark.parametrize("shape", [(1, 1 << 20, 1), (1, 1 << 17, 8)])
def test_a_long_sum_keeps_its_precision(shape):
    check("sum", model_of("sum"), np.full(shape, 0.1, np.float32))


@pytest.mark.parametrize(
    ("operation", "shape", "names"),
    [
        ("softmax", (2, 1 << 20, 1), ["rows"] * 3),
        ("sum", (1, 1 << 16, 64), ["columns"] * 2),
        ("sum", (512, 1 << 20, 1), ["rows"]),
        ("softmax", (64, 256, 3136), ["columns"]),
        ("sum", (64, 49, 2048), ["map"]),
    ],
)
def test_large_tensors_fill_the_gpu_without_spills(operation, shape, names):
    kernels = kernels_for(model_of(operation, shape=",".join(map(str, shape))), shape)
    assert [kernel.name for kernel in kernels] == names
    assert kernels[0].blocks >= 108
    assert machine_code(kernels[len(kernels) // 2])


@pytest.mark.device
def test_divided_rows_with_a_kept_input_and_several_outputs():
    nodes = "c = CumSum(x, one)  s = Sin(c)  y, mean = LayerNormalization(s, x)  most = ReduceMax(s, second)"
    model = typed(f"g (float[A,B] x) => (y, mean, s, most) <int64[1] second = {{1}}, int64 one = {{1}}> {{ {nodes} }}")
    assert_kernels_give(model, [{"x": random(2, 32771).round()}])
    assert [kernel.name for kernel in kernels_for(as_one_node(model), (2, 32771))][2:] == ["rows"] * 3


def test_a_row_that_one_block_reads_quickly_is_not_divided():
    assert len(kernels_for(model_of("softmax"), (1, 16384, 1))) == 1


@pytest.mark.parametrize(
    ("operation", "shape"), [("sum", (2, 200, 64)), ("softmax", (2, 256, 64)), ("sum", (1, 8192, 16))]
)
def test_each_sector_is_read_once(operation, shape, monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    x, before = random(*shape), sim.counters()
    run_on_device(model_of(operation), {"x": x})
    assert (sim.counters() - before).global_load_sectors * 32 == pytest.approx(x.nbytes, rel=0.01)
