"""A plan against what the provider does on the simulator, and against counts made by hand."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import hexopt
from hexopt import sim
from hexopt.graph.save import to_proto
from models.synthetic import TINY
from tests.ep.fused_models import with_fused_nodes
from tests.harness import feeds_for, optimized, parse, random
from tests.kernels.whole import as_one_node

CHAIN = parse("g (float[n, 1024] x) => (float[n, 1024] y) { a = Exp(x) b = Tanh(a) y = Add(b, x) }")
# A kernel counts the elements that pass, so the second domain's sizes depend on data.
SPLIT = parse("""g (float[n] x) => (float[m] y) <float zero = {0}> {
    keep = Greater(x, zero)
    [sift] kept = Compress(x, keep)
    y = Exp(kept)
}""")
BODIES = {
    "exp": "f (int64[0] sizes, float[n] x) => (float[n] y) { y = Exp(x) }",
    "sum": "f (int64[0] sizes, float[n] a, float[n] b) => (float[n] y) { e = Exp(a) y = Add(e, b) }",
    "cumulate": """f (int64[0] sizes, float[n] x) => (float[n] y) {
        axis = Constant<value_int=0>() y = CumSum(x, axis) }""",
    "fill": "f (int64[1] sizes) => (float[n] y) { y = ConstantOfShape(sizes) }",
}


def by_hand(text):
    return with_fused_nodes(text, BODIES, none=np.zeros(0, np.int64))


def assert_matches_a_run(original, model, feed):
    report = hexopt.plan(model, inputs=feed)
    with sim.recording() as launches:
        found = hexopt.verify(original, model, device="sim", inputs=feed)
    assert found.ok
    assert [kernel.schedule for kernel in report.kernels] == [launch.kernel for launch in launches]
    assert report.launches == found.launches
    assert set(report.host_nodes) == {name for name in found.host_nodes if not name.startswith("Memcpy")}
    return report


def test_totals_before_and_after():
    report = hexopt.plan(CHAIN, dim={"n": 256})
    tensor = 256 * 1024 * 4
    assert (report.launches, report.dram_bytes) == (1, 2 * tensor)
    assert (report.unfused.launches, report.unfused.dram_bytes) == (3, 7 * tensor)
    assert 0 < report.modelled_seconds < report.unfused.modelled_seconds
    assert (report.pool_bytes, report.transfers, report.host_nodes, report.notes) == (0, 0, (), ())
    assert "__global__" in report.kernels[0].source


def test_an_optimized_model_has_the_plan_of_its_original():
    model = to_proto(TINY["minilm"].build())
    assert hexopt.plan(optimized(model, gpu="h100"), gpu="h100") == hexopt.plan(model, gpu="h100")


def test_a_faster_gpu_is_modelled_as_faster():
    slow, fast = (hexopt.plan(CHAIN, dim={"n": 4096}, gpu=name) for name in ("l4", "sm_90"))
    assert (slow.gpu, fast.gpu) == ("l4", "h100")
    assert fast.modelled_seconds < slow.modelled_seconds / 2


def test_launches_are_the_simulators():
    model = to_proto(TINY["llama"].build())
    assert assert_matches_a_run(model, optimized(model), TINY["llama"].inputs()).partitions == 1


def test_modelled_bytes_count_whole_sectors_and_a_row_that_is_gathered_for_each_batch_once():
    text = "g (float[b, s, 64] x, int64[s] at) => (float[b, s, 64] y) { rows = Gather(table, at) y = Add(x, rows) }"
    model, feed = as_one_node(parse(text, table=random(99, 64))), {"x": random(3, 5, 64), "at": np.arange(5)}
    with sim.recording() as launches:
        assert hexopt.verify(model, model, device="sim", inputs=feed)
    assert hexopt.plan(model, inputs=feed).dram_bytes == launches[0].traffic.dram_bytes == 7 * 5 * 256 + 64


def test_the_pool_reuses_what_is_dead_and_a_copied_operator_counts_once():
    report = hexopt.plan(
        by_hand("""g (float[n] x) => (float[n] y) {
            a = ai.hexopt.FusedMap:exp(none, x)
            b = ai.hexopt.FusedMap:sum(none, x, a)
            c = ai.hexopt.FusedReduce:cumulate(none, b)
            d = ai.hexopt.FusedReduce:cumulate(none, c)
            y = ai.hexopt.FusedReduce:cumulate(none, d)
        }"""),
        dim={"n": 100},
    )
    assert (report.peak_live_bytes, report.pool_bytes) == (800, 512 + 400)
    assert (report.launches, report.unfused.launches) == (5, 5)


def test_sizes_that_depend_on_data_are_measured():
    with pytest.raises(hexopt.HexoptError, match=r"the sizes of 'kept' depend on data.*--inputs"):
        hexopt.plan(SPLIT, dim={"n": 4096})
    feed = {"x": np.float32([1, -1, -1, -1] * 1024)}
    reasons = {each.reason for each in hexopt.plan(SPLIT, inputs=feed, why=True).refusals}
    assert reasons == {"the shape of Compress depends on data"}
    report = assert_matches_a_run(SPLIT, optimized(SPLIT), feed)
    assert (report.partitions, report.host_nodes, report.transfers) == (1, (), 0)
    assert (report.kernels[-1].partition, report.kernels[-1].dram_bytes) == (0, 2 * 4 * 1024)
    assert assert_matches_a_run(SPLIT, optimized(SPLIT), {"x": -abs(feed["x"])}).launches == 2


def test_sizes_that_are_an_inputs_values_are_measured():
    model = by_hand("g (int64[1] length) => (float[n] y) { y = ai.hexopt.FusedMap:fill(length) }")
    with pytest.raises(hexopt.HexoptError, match="--inputs"):
        hexopt.plan(model)
    assert hexopt.plan(model, inputs={"length": np.int64([64])}).dram_bytes == 256


def test_a_host_node_with_known_sizes_needs_no_inputs(monkeypatch):
    monkeypatch.setenv("HEXOPT_PLACEMENT", "all")
    model = parse("g (float[n, 4, 4] x) => (float[n] y) { a = Tanh(x) [det] b = Det(a) y = Tanh(b) }")
    report = hexopt.plan(model, dim={"n": 64})
    assert (report.launches, report.host_nodes, report.transfers) == (2, ("det",), 2)
    assert report == assert_matches_a_run(model, optimized(model), feeds_for(model, n=64))


def test_what_a_subgraph_reads_cuts_the_partitions():
    model = parse("""g (float[n] x, bool flag) => (float[n] y) {
        a = Exp(x)
        b = If(flag) <
            then_branch = t () => (float[n] p) { p = Neg(a) },
            else_branch = e () => (float[n] q) { q = Abs(a) }
        >
        y = Add(a, b)
    }""")
    report = hexopt.plan(model)
    assert (report.partitions, report.launches, report.transfers) == (2, 2, 0)


def test_open_dimensions_are_assumed_and_noted():
    model = parse("""g (float[b, s] x, float[b, past] y, float[b, "s + past"] z, float[?] w) => (float[b, t] r) {
        c = Concat<axis=1>(x, y)
        r = Add(c, z)
    }""")
    report = hexopt.plan(model, dim={"past": 5})
    assert report.input_shapes == {"x": (1, 32), "y": (1, 5), "z": (1, 37), "w": (1,)}
    assert report.notes[0].startswith("assumed b=1, s=32, s + past=37, axis 0 of w=1;")
    report = hexopt.plan(model, dim={"past": 5}, input_shape={"x": (2, 3), "w": (7,)})
    assert (report.input_shapes["z"], report.notes) == ((2, 8), ())


def test_why_neighbours_are_apart():
    model = parse("g (float[n, 4, 4] x) => (float[n] y) { [first] a = Tanh(x) [det] b = Det(a) [last] y = Tanh(b) }")
    assert hexopt.plan(model).refusals is None
    refusals = hexopt.plan(model, why=True).refusals
    assert [(each.producer, each.consumer) for each in refusals] == [("first", "det"), ("det", "last")]
    assert all("Det" in each.reason for each in refusals)


def test_options_reach_the_optimizer():
    model = parse("g (float[64, 64] x) => (float[64, 64] y) { [product] y = MatMul(x, x) }")
    assert hexopt.plan(model, skip="fuse").unfused.launches == 0  # it counts the operators of fused nodes
    sources = [hexopt.plan(model, precision=precision).kernels[0].source for precision in ("tf32", "fp32")]
    assert sources[0] != sources[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": {"m": 3}}, "unknown dimension 'm'"),
        ({"dim": {"n": -1}}, "is not a size"),
        ({"input_shape": {"x": (1, 3)}}, "cannot have the shape"),
        ({"gpu": "voodoo"}, "unknown GPU"),
        ({"skip": "fuse"}, "is optimized already"),
        ({"inputs": {}}, "no array is named 'x'"),
        ({"inputs": {"x": random(2, 3)}}, r"'x' is float32\[2, 3\], but the model takes float32\[n,1024\]"),
        ({"inputs": {"x": np.zeros((2, 1024))}}, "'x' is float64"),
        ({"inputs": {"x": random(2, 1024)}, "dim": {"n": 2}}, "leave out --dim"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(hexopt.HexoptError, match=cause):
        hexopt.plan(optimized(CHAIN), **options)


def test_sizes_that_do_not_fit_name_the_node():
    model = parse("g (float[n] a, float[m] b) => (float[n] y) { [sum] y = Add(a, b) }")
    with pytest.raises(hexopt.HexoptError, match="node 'sum' cannot run on these inputs"):
        hexopt.plan(model, dim={"n": 2, "m": 3})
    with pytest.raises(hexopt.HexoptError, match=r"cannot run on these inputs.*assumed m=32.*--dim"):
        hexopt.plan(parse("g (float[n] a, float[1,m] b) => (float[1,m] y) { y = Add(a, b) }"), dim={"n": 2})


def test_it_needs_no_runtime_compiler_or_native_library(tmp_path, pytestconfig):
    onnx.save(CHAIN, tmp_path / "chain.onnx")
    absent = ["onnxruntime", "cupy", "cupy_backends", "hexopt.ep._bridge", "hexopt.sim._simulator"]
    script = f"import sys, hexopt; sys.modules.update(dict.fromkeys({absent})); hexopt.plan(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, tmp_path / "chain.onnx"], cwd=pytestconfig.rootpath, check=True)
