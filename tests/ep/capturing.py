"""What the CUDA provider does under `enable_cuda_graph`: ordinary runs, one run in a capture, and then only replays.

It needs the custom ops to be defined for hexopt's provider, which test_custom_op.py does in a process of its own.
"""

import numpy as np
from numpy.testing import assert_array_equal

from tests.ep.fused_models import with_fused_nodes
from tests.ep.spy import Spy
from tests.ep.test_custom_op import open_session
from tests.ep.toy import PROVIDER, bind, on_device, ramp, without_waiting
from tests.sim.driver import Gpu, driver_library

LENGTH, ORDINARY_RUNS = 40_000, 2

# A fault word, `sizes` in host memory, and a scan of several launches with scratch memory between them.
MODEL = with_fused_nodes(
    """g (float[M] x, int64[N] i) => (float[N] y, int64[2] z) <int64[0] none = {}, int64[2] two = {1, 0}, float[N] t> {
        t = ai.hexopt.FusedMap:pick(none, x, i)
        y = ai.hexopt.FusedReduce:scan(none, t)
        z = ai.hexopt.FusedMap:look_up(two, i)
    }""",
    {
        "pick": "f (sizes, a, i) => (b) { b = Gather(a, i) }",
        "scan": "f (sizes, a) => (b) { axis = Constant<value = int64 {0}>()  b = CumSum(a, axis) }",
        "look_up": "f (sizes, a) => (b) { b = Gather(a, sizes) }",
    },
)


def check_replays(gpu, spy):
    x, i, y, z = map(on_device, (ramp(4), np.zeros(LENGTH, np.int64), ramp(LENGTH), np.zeros(2, np.int64)))
    session = open_session(MODEL, [PROVIDER])
    binding = bind(session, x=x, i=i, y=y, z=z)
    for _ in range(ORDINARY_RUNS):
        calls = spy.during(session.run_with_iobinding, binding)
    (stream,) = {arguments[0] for name, arguments in calls if name == "cuStreamIsCapturing"}
    with gpu.capture(stream) as graph:
        calls = [name for name, _ in spy.during(session.run_with_iobinding, binding, without_waiting())]
    assert set(calls) == {"cuStreamIsCapturing", "cuLaunchKernel"}
    assert calls.count("cuLaunchKernel") > len(MODEL.graph.node)
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, 0)

    def replay(indices):
        gpu.call("cuMemcpyHtoD_v2", i.data_ptr(), indices.ctypes.data, indices.nbytes)
        gpu.call("cuGraphLaunch", executable, stream)
        return y.numpy(), z.numpy()

    indices = np.arange(LENGTH) % 4
    sums, picked = replay(indices)
    assert_array_equal(sums, (indices + 1).cumsum())
    assert_array_equal(picked, [1, 0])

    # Nobody sees a fault in a replay, and it must not be taken for one of a later run.
    replay(indices + 9)
    replay(indices)
    session.run_with_iobinding(binding)
    assert_array_equal(y.numpy(), sums)


def check_captures():
    gpu, spy = Gpu(driver_library()), Spy()
    try:
        check_replays(gpu, spy)
    finally:
        spy.leave()
