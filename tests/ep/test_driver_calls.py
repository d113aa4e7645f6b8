"""What the bridge asks of the driver, where a result on the simulator would not show a mistake that a GPU would."""

import gc

import numpy as np
import onnxruntime as ort
import pytest

from hexopt import sim
from tests.ep.spy import Spy
from tests.ep.toy import DOUBLE, bind, on_device, open_session, ramp, without_waiting
from tests.sim.driver import Gpu

NULL_STREAM = 0
STREAM_POSITIONS = {"cuLaunchKernel": 8, "cuGraphLaunch": 1}


@pytest.fixture
def spy(toy_compiler, simulator):
    gc.collect()
    open_session(DOUBLE)  # closing it empties the pool
    spy = Spy()
    gc.disable()  # the spy runs under the pool's lock, which a collected session would wait for
    yield spy
    gc.enable()
    spy.leave()


def names(calls):
    return [name for name, _ in calls]


def arguments_of(calls, wanted):
    return [arguments for name, arguments in calls if name == wanted]


def launch_streams(calls):
    return {arguments[STREAM_POSITIONS[name]] for name, arguments in calls if name in STREAM_POSITIONS}


def test_memory_from_another_stream_is_waited_for(spy):
    first, second = open_session(DOUBLE), open_session(DOUBLE)
    (old,) = launch_streams(spy.during(first.run, None, {"x": ramp(4)}))
    calls = spy.during(second.run, None, {"x": ramp(4)})
    (new,) = launch_streams(calls)
    assert NULL_STREAM != old != new != NULL_STREAM
    assert "cuMemAlloc_v2" not in names(calls)
    handovers = [(name, arguments[:2]) for name, arguments in calls if "Event" in name]
    event = handovers[0][1][0]
    handovers = [(name, arguments) for name, arguments in handovers if event in arguments]
    assert handovers == [("cuEventRecord", (event, old)), ("cuStreamWaitEvent", (new, event))] * 3


def test_memory_for_the_user_is_idle(spy):
    session = open_session(DOUBLE)
    (stream,) = launch_streams(spy.during(session.run, None, {"x": ramp(4)}))
    record, wait = spy.during(ort.OrtValue.ortvalue_from_shape_and_type, (4,), np.float32, "cuda")
    assert (record[0], record[1][1], wait[0]) == ("cuEventRecord", stream, "cuEventSynchronize")


def test_a_subgraph_runs_on_the_stream_of_its_parent(spy):
    session = open_session("""g (float[N] x, bool c) => (float[N] y) {
        t = Neg(x)
        y = If(c) <then_branch = a () => (float[N] a) { a = Neg(t) }, else_branch = b () => (float[N] b) { b = Abs(t) }>
    }""")
    calls = spy.during(session.run, None, {"x": ramp(4), "c": np.array(True)})
    assert names(calls).count("cuLaunchKernel") == 2
    assert len(launch_streams(calls)) == 1


def test_streams_are_reused_by_later_sessions(spy):
    open_session(DOUBLE).run(None, {"x": ramp(4)})
    assert "cuStreamCreate" not in names(spy.during(lambda: open_session(DOUBLE).run(None, {"x": ramp(4)})))


def test_a_barrier_in_a_capture_is_refused_and_does_not_spoil_it(spy):
    session = open_session("g (float[1] x, int64[1] s) => (float[N] y) { z = ConstantOfShape(s)  y = Add(z, x) }")
    binding = bind(session, x=on_device(ramp(1)), s=on_device(np.array([3])), y=on_device(ramp(3)))
    (stream,) = launch_streams(spy.during(session.run_with_iobinding, binding))
    gpu = Gpu(sim.library_path())
    with gpu.capture(stream) as graph, pytest.raises(RuntimeError, match="Turn enable_cuda_graph off"):
        session.run_with_iobinding(binding, without_waiting())
    gpu.call("cuGraphDestroy", graph)
    gpu.close()


def test_near_sizes_share_blocks(spy):
    session = open_session("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    sizes = []
    for length in (1, 100, 10_000, 10_100):
        calls = spy.during(session.run, None, {"x": ramp(length)})
        sizes += [size for _, size in arguments_of(calls, "cuMemAlloc_v2")]
    assert sizes == [512, 512, 40_960, 40_960]
