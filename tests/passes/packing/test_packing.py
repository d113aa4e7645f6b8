import numpy as np
import onnx
import onnx_ir as ir
import pytest

import hexopt
from hexopt import sim
from hexopt.passes.packing.tiles import Packing
from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, run_on_device
from tests.kernels.inspection import kernels_for
from tests.passes.storage import network, stored_shapes

MATRIX = "(float[N,64] x) => (float[N,40] y)"
GATED = "m = MatMul(x, w)  a, b = Split<axis=1, num_outputs=2>(m)  y = Mul(a, b)"


def test_the_order_of_a_tile():
    weight = np.arange(64 * 16).reshape(64, 16)
    packed = Packing(weight.shape, 4, across=(1,), along=(0,)).pack(weight)
    assert packed.shape == (2, 2, 8, 32)
    assert packed[1, 1, 2, 3] == weight[32 + 3, 8 + 2]
    assert Packing(weight.shape, 2, across=(1,), along=(0,)).stored_shape == (2, 1, 8, 64)


# The signature, the nodes, the weight's shape, how it is stored, and the schedule.
CASES = {
    "matmul": ("[20,64]", "[20,40]", "y = MatMul(x, w)", (64, 40), (5, 2, 8, 32), "matmul"),
    "odd sizes": ("[20,37]", "[20,21]", "y = MatMul(x, w)", (37, 21), (21, 5, 1, 8), "matmul"),
    "left": ("[64,20]", "[40,20]", "y = MatMul(w, x)", (40, 64), (5, 2, 8, 32), "matmul"),
    "batched": ("[2,20,32]", "[2,20,16]", "y = MatMul(x, w)", (2, 32, 16), (4, 1, 8, 32), "matmul"),
    "gemv": ("[1,30]", "[1,10]", "y = Gemm<transB=1>(x, w)", (10, 30), (5, 1, 2, 32), "gemv"),
    "gated": ("[20,64]", "[20,24]", GATED, (64, 48), (6, 2, 8, 32), "matmul"),
    "gated gemv": ("[1,64]", "[1,24]", GATED, (64, 48), (6, 2, 8, 32), "gemv"),
    "conv": ("[1,6,5,5]", "[1,16,3,3]", "y = Conv(x, w)", (16, 6, 3, 3), (2, 7, 8, 8), "matmul"),
    "groups": ("[1,16,19]", "[1,32,17]", "y = Conv<group=2>(x, w)", (32, 8, 3), (4, 3, 8, 8), "matmul"),
    "stem": ("[1,3,13,13]", "[1,16,4,4]", "y = Conv<strides=[2,2]>(x, w)", (16, 3, 7, 7), (1, 147, 1, 16), "direct"),
    "spread": ("[1,16,9]", "[1,24,20]", "y = ConvTranspose<strides=[2]>(x, w)", (16, 24, 4), (12, 1, 8, 16), "matmul"),
}


@pytest.mark.device
@pytest.mark.parametrize("case", CASES)
def test_a_packed_weight_is_read_in_whole_chunks(case):
    given, result, nodes, shape, stored, schedule = CASES[case]
    model = network(f"(float{given} x) => (float{result} y)", nodes, w=shape)
    packed, feed = optimized(model), feeds_for(model)
    assert stored_shapes(packed) == [stored]
    expected = cpu_session(model).run(None, feed)
    assert_close(cpu_session(packed).run(None, feed), expected)
    with sim.recording() as launches:
        (found,) = run_on_device(packed, feed)
    assert_close(found, expected, 5e-3)
    (kernel,) = kernels_for(packed, feed["x"].shape)
    assert kernel.name.startswith(schedule)
    position = len(kernel.outputs) + [buffer.length for buffer in kernel.inputs].index(np.prod(stored))
    assert [launch.loads[position].narrow_bytes for launch in launches if launch.loads] in ([0], [])
    assert schedule != "matmul" or "copies>" in kernel.source


def test_packing_can_be_skipped_and_is_only_for_the_gpu():
    model = network(MATRIX, "y = MatMul(x, w)", w=(64, 40))
    assert stored_shapes(optimized(model, skip="pack_weights")) == [(64, 40)]
    assert stored_shapes(optimized(model, target="onnx")) == [(64, 40)]
    packed, plain = (hexopt.plan(model, dim={"N": 512}, skip=skip) for skip in ((), "pack_weights"))
    assert packed.modelled_seconds < plain.modelled_seconds
    assert packed.unfused.launches == plain.unfused.launches
    assert packed.kernels[0].operators == ("MatMul",)


BRANCHES = """z = If(flag) <then_branch = t () => (float[N,40] p) { n = Neg(x)  p = MatMul(n, w) },
                            else_branch = e () => (float[N,40] q) { q = Neg(y) }>"""


@pytest.mark.parametrize(
    ("inputs", "outputs", "nodes"),
    [
        (", float[64,40] w", "", ""),
        ("", ", float[64,40] w", ""),
        (", bool flag", ", float[N,40] z", BRANCHES),
        (", int64[3] ids", ", float[3,40] z", "z = Gather(w, ids)"),
        (", float[N,40] u", ", float[N,64] z", "z = Gemm<transB=1>(u, w)"),
        (", float[40] u", ", float[64,40] z", "z = Add(u, w)"),
        ("", ", float[64,40] z", "z = LRN<size=99>(w)"),
    ],
    ids=["a default", "an output", "in a subgraph", "tied", "in two orders", "no product", "on the host"],
)
def test_a_weight_that_others_need_as_it_is_stays(inputs, outputs, nodes):
    signature = f"(float[N,64] x{inputs}) => (float[N,40] y{outputs})"
    assert stored_shapes(optimized(network(signature, f"y = MatMul(x, w) {nodes}", w=(64, 40)))) == [(64, 40)]


def test_a_weight_that_several_products_read_alike_is_packed_once():
    model = network("(float[N,32] x) => (float[N,32] y)", "a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, w)", w=(32, 32))
    result, feed = optimized(model), feeds_for(model)
    assert stored_shapes(result) == [(4, 1, 8, 32)]
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


def test_padding_does_not_swell_the_file():
    model = network("(float[N,5] x) => (float[N,1000] y)", "y = MatMul(x, w)", w=(5, 1000))
    assert stored_shapes(optimized(model)) == [(5, 1000)]


def test_a_weight_is_not_read_until_it_is_saved(tmp_path):
    onnx.save(network(MATRIX, "y = MatMul(x, w)", w=(64, 40)), path := tmp_path / "model.onnx")
    weights = hexopt.optimize(path).model.graph.initializers.values()
    assert [type(each.const_value) for each in weights if each.dtype == ir.DataType.FLOAT] == [ir.LazyTensor]


def test_the_target_onnx_folds_the_unpacking_away():
    model = network("(float[N,37] x) => (float[N,21] y)", "y = MatMul(x, w)", w=(37, 21))
    plain = optimized(optimized(model), target="onnx")
    assert op_types(plain) == ["MatMul"]
    assert plain.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
