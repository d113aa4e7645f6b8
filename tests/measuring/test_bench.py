import itertools

import numpy as np
import onnx
import pytest

from hexopt import sim
from hexopt.base.errors import DeviceError
from hexopt.ep.device import open_device
from hexopt.ep.timing import Profiler, Stopwatch
from hexopt.measuring import benchmark, sessions
from hexopt.measuring.sampling import p99
from tests.harness import device_session, parse, random

pytestmark = pytest.mark.usefixtures("layers")
BENCH = "bench layers.onnx --dim rows=40"


def rows(found):
    return {(each["provider"].removesuffix("ExecutionProvider"), each["model"]): each for each in found["latencies"]}


def test_with_no_gpu_the_cpu_is_timed_and_the_gpu_modelled(hexopt):
    found = hexopt(f"{BENCH} --gpu l4 --json")
    assert (found["device"], found["card"], found["modelled_gpu"]) == ("cpu", None, "l4")
    assert list(rows(found)) == [("CPU", "original"), ("CPU", "optimized")]
    assert all(0 < each["median_seconds"] <= each["p99_seconds"] for each in found["latencies"])
    assert found["modelled_seconds"] == hexopt("plan layers.onnx --dim rows=40 --gpu l4 --json")["modelled_seconds"]
    assert all(k["measured_seconds"] is None and 0 < k["modelled_roofline_share"] < 1 for k in found["kernels"])
    text = hexopt(BENCH)
    assert "modelled for a100" in text
    assert text.count("measured") == text.count("no time was measured on a GPU") == 1


def test_the_median_and_p99_leave_out_the_warm_up(hexopt, monkeypatch):
    readings = itertools.cycle([9e9, 9e9, *range(200, 0, -1)])
    monkeypatch.setattr(benchmark, "host_clock", lambda run: next(readings))
    for each in hexopt(f"{BENCH} --runs 200 --json")["latencies"]:
        assert (each["runs"], each["median_seconds"], each["p99_seconds"]) == (200, 100.5, 198)
    assert p99([3, 1, 2]) == 3


@pytest.mark.parametrize("flag", ["", "--resident"])
def test_the_simulator_counts_and_gives_no_time(hexopt, flag):
    with sim.recording() as launches:
        found = hexopt(f"{BENCH} --device sim {flag} --json")
    ours, counted = rows(found)["Hexopt", "optimized"], [each.counters.instructions for each in launches]
    assert (ours["median_seconds"], ours["p99_seconds"], found["card"]) == (None, None, None)
    assert [each["instructions"] for each in found["kernels"]] == counted[-len(found["kernels"]) :]
    assert ours["instructions"] == sum(each["instructions"] for each in found["kernels"])
    assert all(each["measured_seconds"] is None for each in found["kernels"])


def test_a_gpu_is_timed_by_its_events(hexopt, card):
    with sim.driver_calls() as calls:
        found = hexopt(f"{BENCH} --json")
    ours = rows(found)["Hexopt", "optimized"]
    assert (found["card"], found["modelled_gpu"], ours["clock"]) == ("NVIDIA A10G", "a10", "events")
    assert ours["median_seconds"] == pytest.approx(sum(each["measured_seconds"] for each in found["kernels"]))
    for each in found["kernels"]:
        assert each["measured_roofline_share"] == each["roofline_seconds"] / each["measured_seconds"]
    assert "cuGraphAddEventRecordNode" in calls
    assert "measured one by one" in hexopt(BENCH)


def test_a_wrong_result_is_not_timed(hexopt):
    hexopt("optimize layers.onnx fast.onnx")
    onnx.save(parse("g (float[rows,64] x) => (float[rows,64] y) { y = Softmax(x) }"), "other.onnx")
    found = hexopt("bench fast.onnx --original other.onnx --dim rows=40 --device sim --json", status=1)
    assert [(each["status"], each["runs"]) for each in found["latencies"]] == [("ok", 2), *[("differs", 0)] * 2]
    assert all(each["instructions"] is None for each in found["kernels"])


def test_a_provider_that_cannot_start_is_a_row_and_no_failure(hexopt, monkeypatch):
    monkeypatch.setattr(sessions, "other_providers", lambda: [sessions.CPU, "AbsentExecutionProvider"])
    monkeypatch.setattr("warnings.warn", lambda *_, **__: None)
    found = rows(hexopt(f"{BENCH} --provider AbsentExecutionProvider --json"))
    assert {key: each["status"] for key, each in found.items()} == {
        ("Absent", "original"): "failed",
        ("Absent", "optimized"): "failed",
    }


def test_launches_under_control_flow_have_no_roofline(hexopt):
    text = """g (float[64] x, int64 n) => (float[64] y) { y = Loop(n, , x) <body = b (int64 i, bool c, float[64] v) =>
        (bool d, float[64] w) { d = Identity(c)  w = Sin(v) }> }"""
    onnx.save(parse(text), "loop.onnx")
    np.savez("feed.npz", x=random(64), n=np.array(3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEXOPT_PLACEMENT", "all")
        found = hexopt("bench loop.onnx --inputs feed.npz --device sim --json")
    assert len(found["kernels"]) >= 3
    assert all(each["instructions"] and each["roofline_seconds"] is None for each in found["kernels"])


def test_what_the_figures_leave_out_is_said(hexopt):
    text = """g (float[64] x, bool c) => (float[64] y) { y = If(c) <
        then_branch = a () => (float[64] s) { s = Sin(x) }, else_branch = b () => (float[64] t) { t = Cos(x) }> }"""
    onnx.save(parse(text), "if.onnx")
    printed = hexopt("bench if.onnx --runs 1")
    assert "leaves out what is inside control flow" in printed
    assert "GPU time" not in printed
    assert "launched no kernel" in hexopt("bench layers.onnx --dim rows=0 --device sim")
    assert not hexopt(f"{BENCH} --device sim --json")["notes"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--runs 0", "give 1 or more"),
        ("--provider Cuda", "unknown provider"),
        ("--device cuda", "no usable GPU"),
        ("--dim row=4", "row"),
    ],
)
def test_bad_usage(hexopt, flags, complaint):
    assert complaint in hexopt(f"bench layers.onnx {flags}", status=2)


@pytest.mark.parametrize(
    "call", ["cuEventCreate", "cuGraphAddEventRecordNode", "cuMemsetD8Async", "cuGraphLaunch", "cuEventElapsedTime_v2"]
)
def test_a_failing_driver_call_fails_the_run_and_leaks_nothing(call):
    session, feed = device_session(parse("g (float[64] x) => (y) { y = Sin(x) }")), {"x": random(64)}
    profiler = Profiler(open_device("sim"), cold=True)
    session.run(None, feed)
    before = sim.live_objects()
    with pytest.raises(Exception, match=call), profiler.recording(), sim.failing_call(name=call):
        session.run(None, feed)
    assert sim.live_objects() <= before
    with sim.driver_calls() as calls:
        session.run(None, feed)
    assert "cuEventElapsedTime_v2" not in calls


def test_a_stopwatch_reports_its_failure():
    with pytest.raises(DeviceError, match="cuEventCreate"), sim.failing_call(1, name="cuEventCreate"):
        Stopwatch(open_device("sim"))
