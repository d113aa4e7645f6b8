"""Each call to the driver fails in turn, from a session's creation to its end. Nothing may crash, lie or leak."""

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from hexopt import sim
from tests.ep.toy import open_session, parse, ramp

pytestmark = pytest.mark.usefixtures("toy_compiler", "simulator")

# Weights, scratch memory, a graph, a fault word, and copies at the edges and between providers.
MODEL = parse(
    """g (float[N] x, int64[M] i) => (float[M] y, float[N] z) {
        a = Abs(x)  b = Neg(a)  z = Add(b, w)  c = Gather(z, i)  y = Floor(c)
    }""",
    w=ramp(200),
)

# The failure of a call that gives something back has nobody to go to, and a wait makes up for that of a query.
UNREPORTED = ("cuCtxPop", "cuCtxSynchronize", "cuMemFree", "cuGraphDestroy", "cuGraphExecDestroy", "cuEventQuery")
FLUSH = ["cuCtxPushCurrent_v2", "cuStreamSynchronize", "cuCtxPopCurrent_v2"]


def use(session):
    """The second run has other addresses, and so updates the graph."""
    assert_array_equal(session.run(None, {"x": 2 * ramp(200), "i": np.array([1])})[0], [-2])
    assert_array_equal(session.run(None, {"x": 3 * ramp(200), "i": np.array([2])})[0], [-6])


def quiet_session():
    options = ort.SessionOptions()
    options.log_severity_level = 4
    return open_session(MODEL, options)


def lifetime(recovers=True):
    """Its error, or None. A session that fails must work afterwards."""
    session = None
    try:
        use(session := quiet_session())
    except AssertionError:
        raise
    except Exception as error:
        if session and recovers:
            use(session)
        return str(error)
    return None


def held():
    quiet_session()  # closing it empties the pool
    return sim.allocated_bytes(), sim.live_objects()


def may_pass(calls, index):
    """Also a push for such a call, and the wait that ONNX Runtime repeats after a run and whose status it drops."""
    start = index - (calls[index] != "cuCtxPushCurrent_v2")
    is_repeated = calls[max(start - len(FLUSH), 0) : start + len(FLUSH)] == 2 * FLUSH
    return is_repeated or calls[index + (start == index)].startswith(UNREPORTED)


@pytest.mark.parametrize("out_of_memory", [False, True])
def test_a_failure_at_each_call(out_of_memory):
    lifetime()
    before = held()
    with sim.driver_calls() as calls:
        assert lifetime() is None
    assert {"cuGraphExecKernelNodeSetParams_v2", "cuMemcpyDtoHAsync_v2", "cuEventRecord"} <= set(calls)
    for index, name in enumerate(calls):
        if out_of_memory and not name.startswith(("cuMemAlloc", "cuGraph")):
            continue  # the others need no memory
        with sim.driver_calls() as made, sim.failing_call(index, out_of_memory=out_of_memory):
            error = lifetime()
        if error:
            assert f"a failure was injected into {made[index]}" in error
        else:
            assert may_pass(calls, index) or (out_of_memory and made[index] == "cuMemAlloc_v2"), made[: index + 1]
        assert held() == before, made[: index + 1]


@pytest.mark.usefixtures("unopened_simulator")
def test_a_failure_in_what_a_process_sets_up_once():
    """Each attempt gets further than the last."""
    opening = ["cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuEventCreate", "cuMemHostGetDevicePointer_v2"]
    for name in [*opening, "cuMemHostAlloc", "cuEventCreate", "cuStreamCreate", "cuModuleLoadData"]:
        with sim.failing_call(name=name, out_of_memory=True):
            assert f"a failure was injected into {name}" in lifetime(recovers=False)
    assert lifetime() is None
