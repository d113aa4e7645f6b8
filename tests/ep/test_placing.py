"""Which nodes of a split model run where, what is copied between them, and what the user is told."""

import graphlib
import random as chance
from collections import Counter

import numpy as np
import onnxruntime as ort
import pytest

import hexopt
from hexopt import sim
from hexopt.ep.placement.partition import partitions
from hexopt.ep.placement.placing import ARITHMETIC, place
from hexopt.graph.load import load
from hexopt.kernels import Gpu
from tests.ep.placement import ops_by_provider, profiling_options
from tests.harness import PROVIDER, assert_close, cpu_session, device_session, feeds_for, optimized, parse, random

CPU = "CPUExecutionProvider"

# Two nodes on the host read `a`, and two on the device read `d`.
MIDDLE = parse("""g (float[n,4,4] x) => (float[n] y, float[n] z) {
    a = Tanh(x)  d = Det(a)  e = com.microsoft.Inverse(a)  f = Det(e)  y = Mul(d, f)  s = Exp(d)  z = Add(s, y) }""")

HEAVY_THEN_LIGHT = parse(
    "g (float[n,512] x) => (float[n,32] y) <int64[4] shape = {0, 32, 4, 4}> {"
    "[heavy] a = MatMul(x, w)  b = Reshape(a, shape)  [det] d = Det(b)  [light] y = Tanh(d) }",
    w=random(512, 512) / 16,
)


def kept(model, placement="auto"):
    found = place(load(model), Gpu(), placement)
    return [[node.outputs[0].name for node in each.nodes] for each in found.partitions]


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("prepare", [optimized, lambda model: model], ids=["optimized", "plain"])
def test_each_value_is_copied_once_around_unsupported_operators(prepare):
    session, feed = device_session(prepare(MIDDLE)), {"x": random(5, 4, 4) / 4 + 2 * np.eye(4, dtype=np.float32)}
    assert_close(session.run(None, feed), cpu_session(MIDDLE).run(None, feed))
    with sim.driver_calls() as calls:
        session.run(None, feed)
    copies = Counter(name.removeprefix("cuMemcpy")[:4] for name in calls if name.startswith("cuMemcpy"))
    assert copies == {"HtoD": len("xdf"), "DtoH": len("ayz")}
    assert hexopt.plan(MIDDLE, inputs=feed, placement="all").transfers == len("adf")


@pytest.mark.device
@pytest.mark.parametrize("prepare", [optimized, lambda model: model], ids=["optimized", "plain"])
def test_only_a_partition_that_pays_for_its_copies_stays(prepare, tmp_path):
    session = device_session(prepare(HEAVY_THEN_LIGHT), profiling_options(tmp_path), "auto")
    feed = feeds_for(HEAVY_THEN_LIGHT)
    assert_close(session.run(None, feed), cpu_session(HEAVY_THEN_LIGHT).run(None, feed), 0.1)
    placed = ops_by_provider(session)
    assert (placed[CPU], sorted(placed[PROVIDER])) == (["Det", "Tanh"], ["MemcpyToHost", "partition"])


def test_plan_gives_each_reason():
    report = hexopt.plan(HEAVY_THEN_LIGHT)
    assert report.host_nodes == ("det", "light")
    assert "no lowering" in report.host_reasons[0]
    assert "of copies (modelled); placement=all keeps it" in report.host_reasons[1]
    assert hexopt.plan(HEAVY_THEN_LIGHT, placement="all").host_nodes == ("det",)


@pytest.mark.parametrize(("severity", "lines"), [(1, 3), (2, 1), (3, 0)])
def test_the_session_log_gives_the_reasons_that_plan_does(severity, lines, capfd):
    hexopt.register()
    model, options = optimized(HEAVY_THEN_LIGHT), ort.SessionOptions()
    options.log_severity_level = severity
    ort.InferenceSession(model.SerializeToString(), options, providers=[PROVIDER])
    logged = [line for line in capfd.readouterr().err.splitlines() if "session_log.py" in line]
    assert len(logged) == lines
    report = hexopt.plan(model)
    for node, reason in zip(report.host_nodes, report.host_reasons, strict=True):
        assert not logged or (repr(node) in logged[-1] and reason in logged[-1])


def test_a_model_that_the_device_can_run_whole_always_runs_there():
    assert kept(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")) == [["y"]]


def test_partitions_that_pay_only_if_the_other_stays_both_go():
    model = parse("g (float[2,2] x) => (y) { a = Neg(x)  d = Det(a)  y = Mul(a, d) }")
    assert (kept(model), kept(model, "all")) == ([], [["a"], ["y"]])


def test_sizes_for_the_host_are_computed_there_and_no_tensor_is_copied_to_be_measured():
    model = load(
        parse("""g (float[n,4,4] x, float[n,4,4] u) => (y, int64[3] z) {
            a = Tanh(x)  s = Shape(a)  [host] t = Shape(u)  [add] z = Add(s, t)  y = Det(u) }""")
    )
    found = place(model, Gpu(), "all")
    assert [[value.name for value in (*each.inputs, *each.outputs)] for each in found.partitions] == [["x", "s"]]
    assert [node.name for node, reason in found.left.items() if reason == ARITHMETIC] == ["host", "add"]


@pytest.mark.parametrize("seed", range(40))
def test_partitions_form_no_cycle_and_no_neighbours_could_merge(seed):
    draw = chance.Random(seed)
    lines = [f"v{n} = Add(v{draw.randrange(max(n - 4, 0), n)}, v{draw.randrange(n)})" for n in range(1, 30)]
    model = load(parse(f"g (float[n] v0) => (v29) {{ {' '.join(lines)} }}"))
    outside = set(draw.sample(list(model.graph), 6))
    group = {node: node for node in outside}
    group |= {node: each for each in partitions(model, outside, ()) for node in each.nodes}
    edges = {(group[a], group[b]) for b in model.graph for a in b.predecessors()}

    def check_order(merged=None, into=None):
        order = graphlib.TopologicalSorter()
        for a, b in ([into if each is merged else each for each in edge] for edge in edges):
            order.add(b, *[a] * (a is not b))
        order.prepare()

    check_order()
    for a, b in edges:
        if a is not b and outside.isdisjoint((a, b)):
            with pytest.raises(graphlib.CycleError):
                check_order(a, b)


@pytest.mark.device
def test_as_the_first_of_several_providers(tmp_path):
    hexopt.register()
    providers = [(PROVIDER, {"placement": "all"}), CPU]
    session = ort.InferenceSession(MIDDLE.SerializeToString(), profiling_options(tmp_path), providers=providers)
    feed = {"x": random(2, 4, 4) / 4 + 2 * np.eye(4, dtype=np.float32)}
    assert_close(session.run(None, feed), cpu_session(MIDDLE).run(None, feed))
    assert session.get_providers() == [PROVIDER, CPU]
    assert sorted(ops_by_provider(session)[CPU]) == ["Det", "Det", "Inverse"]
