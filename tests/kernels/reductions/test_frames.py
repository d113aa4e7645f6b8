"""Which outputs share a row kernel, and which reshapes and transposes its frame survives."""

import pytest

from hexopt import sim
from hexopt.expr.scalar import Load, walk
from hexopt.expr.size import evaluate
from hexopt.kernels.cost import cost_of
from tests.harness import assert_close, cpu_session, feeds_for, run_on_device
from tests.kernels.inspection import A100, program_for
from tests.kernels.whole import as_one_node
from tests.ops.nodes import typed

CONSTANTS = """<int64[1] second = {1}, int64[1] last = {-1}, int64[4] heads = {0,0,3,8}, int64[3] groups = {0,2,-1},
    int64[4] image = {0,8,4,6}, int64[2] askew = {-1,12}>"""
TOKENS = "float[B,S,24] x, float[B,S,24] r, float[24] w"
IMAGE = "float[B,8,4,6] x, float[8,1,1] w"


def model_of(inputs, outputs, nodes):
    return typed(f"g ({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}")


@pytest.fixture(autouse=True)
def on_the_simulator(monkeypatch):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")


def run(model, **dimensions):
    """The schedules, and the bytes that they read as a multiple of the largest input's."""
    feed, fused, before = feeds_for(model, **dimensions), as_one_node(model), sim.counters()
    assert_close(*run_on_device(fused, feed), cpu_session(model).run(None, feed))
    read = (sim.counters() - before).global_load_sectors * 32 / max(array.nbytes for array in feed.values())
    return [call.grid for call in program_for(fused, [array.shape for array in feed.values()]).calls], read


@pytest.mark.parametrize(
    ("outputs", "nodes", "reads"),
    [
        ("y, s", "s = Add(x, r)  y = RMSNormalization(s, w)", 3),
        ("y, m, d", "y, m, d = LayerNormalization(x, w)", 2),
        ("a, b", "a = ReduceMax(x, last)  b = ReduceSum<keepdims=0>(x, last)", 1),
        ("a, e", "e = Exp(x)  a = ReduceSum(e, last)", 1),
        ("y, t", "y = Softmax(x)  h = Reshape(y, heads)  t = Transpose<perm=[0,2,1,3]>(h)", 1),
        ("y, s", "s = Add(x, r)  t = Transpose<perm=[1,0,2]>(s)  y = Softmax(t)", 2),
    ],
)
def test_outputs_share_a_kernel_and_its_loads(outputs, nodes, reads):
    (launch,), read = run(model_of(TOKENS, outputs, nodes), B=4, S=12)
    assert launch.name == "rows"
    assert read <= reads


def test_an_output_that_lies_like_the_input_goes_with_a_reduction_across():
    (launch,), read = run(model_of(IMAGE, "a, e", "e = Exp(x)  a = ReduceSum(e, second)"), B=16)
    assert (launch.name, read) == ("columns", 1)


@pytest.mark.parametrize("nodes", ["a = Softmax(x)  b = Neg(r)", "a = Softmax(x)  b = Softmax<axis=1>(x)"])
def test_an_output_that_shares_nothing_keeps_its_own_schedule(nodes):
    launches, _ = run(model_of(TOKENS, "a, b", nodes), B=2, S=24)
    assert [launch.name for launch in launches] not in (["rows"], ["columns"])


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        (TOKENS, "n = Softmax(x)  h = Reshape(n, heads)  y = Transpose<perm=[0,2,1,3]>(h)"),
        (TOKENS, "n = Softmax(x)  h = Reshape(n, heads)  y = Transpose<perm=[0,3,1,2]>(h)"),
        ("float[6,4,8] x", "n = Softmax(x)  y = Reshape(n, askew)"),
        (IMAGE, "g = Reshape(x, groups)  n = Softmax(g)  i = Reshape(n, image)  y = Transpose<perm=[0,2,3,1]>(i)"),
        (
            "float[B,4,6,8] x",
            """t = Transpose<perm=[0,3,1,2]>(x)  g = Reshape(t, groups)  n = Softmax(g)  i = Reshape(n, image)
            y = Transpose<perm=[0,2,3,1]>(i)""",
        ),
    ],
)
def test_a_frame_survives_reshapes_and_transposes(inputs, nodes):
    (launch,), _ = run(model_of(inputs, "y", nodes), B=4, S=12)
    assert launch.name in ("rows", "columns")
    assert len({load for element, _ in launch.parts[0].work().evaluations for load in loads_in(element)}) == 1


def loads_in(element):
    return [part for part in walk(element, loops=False) if isinstance(part, Load)]


def test_embeddings_their_sum_and_their_norm():
    nodes = "e = Gather(table, ids)  s = Add(e, places)  y = LayerNormalization(s, w)"
    model = model_of("int64[B,S] ids, float[5,24] table, float[S,24] places, float[24] w", "y, s", nodes)
    (launch,), _ = run(model, B=2, S=7)
    assert launch.name == "rows"


def test_reductions_that_every_row_would_repeat_are_kept():
    nodes = "a = ReduceSum(x, last)  t = Transpose(a)  y = Add(a, t)"
    launches, _ = run(model_of("float[N,80] x", "y", nodes), N=9)
    assert [launch.name for launch in launches] == ["rows", "map"]


def test_the_modelled_bytes_count_each_tensor_once():
    model = model_of(
        "float[8,256] x, float[8,256] r, float[256] w", "y, s", "s = Add(x, r)  y = RMSNormalization(s, w)"
    )
    launches, _ = run(model)
    assert cost_of(launches, A100, lambda size: evaluate(size, {})).dram_bytes == (4 * 8 + 1) * 256 * 4
