"""Work waits until something waits for it, so each missing wait shows. Each case has a twin that passes."""

import ctypes

import numpy as np
import pytest

from hexopt import sim
from tests.sim.driver import NON_BLOCKING, DriverError, ptx_kernel

# y[0] = 10 * y[0] + digit, so the result tells the order of the launches.
APPEND = ptx_kernel(
    """.reg .b64 %y; .reg .b32 %r<2>;
    ld.param.u64 %y, [y]; ld.param.u32 %r0, [digit]; cvta.to.global.u64 %y, %y;
    ld.global.u32 %r1, [%y]; mad.lo.u32 %r1, %r1, 10, %r0; st.global.u32 [%y], %r1;""",
    ".param .u64 y, .param .u32 digit",
)


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_void_p),
        ("shape", ctypes.c_uint * 7),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("rest", ctypes.c_void_p * 3),
    )


class Digits:
    def __init__(self, gpu):
        self.gpu, self.kernel, self.number = gpu, gpu.load(APPEND), gpu.upload(np.zeros(1, np.uint32))
        self.values = (ctypes.c_uint64 * 2)(self.number.address)
        self.arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self.values), ctypes.addressof(self.values) + 8)

    def append(self, digit, stream):
        self.values[1] = digit
        self.gpu.call("cuLaunchKernel", self.kernel, 1, 1, 1, 1, 1, 1, 0, stream, self.arguments, None)

    def node(self, digit):
        self.values[1] = digit
        return ctypes.byref(NodeParameters(self.kernel, (1, 1, 1, 1, 1, 1, 0), self.arguments))

    def after(self, *streams):
        for stream in streams:
            self.gpu.call("cuStreamSynchronize", stream)
        return self.number.get()[0]


@pytest.fixture
def digits(gpu):
    return Digits(gpu)


@pytest.fixture
def streams(gpu):
    made = [gpu.create("cuStreamCreate", NON_BLOCKING) for _ in range(2)]
    yield made
    for stream in made:
        gpu.call("cuStreamDestroy_v2", stream)


def test_work_is_done_when_it_is_waited_for(digits, streams):
    digits.append(1, streams[0])
    assert digits.after(streams[1]) == 0
    assert digits.after(streams[0]) == 1


@pytest.mark.parametrize(("waits", "expected"), [(True, 12), (False, 21)])
def test_an_event_orders_two_streams(gpu, digits, streams, waits, expected):
    first, second = streams
    digits.append(1, first)
    gpu.call("cuEventRecord", event := gpu.create("cuEventCreate", 0), first)
    if waits:
        gpu.call("cuStreamWaitEvent", second, event, 0)
    digits.append(2, second)
    assert digits.after(second, first) == expected
    gpu.call("cuEventDestroy_v2", event)


@pytest.mark.parametrize(("flags", "expected"), [(0, 12), (NON_BLOCKING, 21)])
def test_only_a_blocking_stream_follows_the_default_one(gpu, digits, flags, expected):
    stream = gpu.create("cuStreamCreate", flags)
    digits.append(1, None)
    digits.append(2, stream)
    assert digits.after(stream) == expected
    gpu.call("cuStreamDestroy_v2", stream)


@pytest.mark.parametrize(("is_pinned", "expected"), [(True, 2), (False, 1)])
def test_pinned_memory_is_read_late(gpu, digits, streams, is_pinned, expected):
    pinned = gpu.create("cuMemHostAlloc", 4, 0)
    word = ctypes.c_uint32.from_address(pinned) if is_pinned else ctypes.c_uint32()
    word.value = 1
    with sim.driver_calls() as calls:
        gpu.call("cuMemcpyHtoDAsync_v2", digits.number.address, ctypes.byref(word), 4, streams[0])
    word.value = 2
    assert digits.after(streams[0]) == expected
    assert calls == ["cuMemcpyHtoDAsync_v2" + ("" if is_pinned else " (pageable)")]
    gpu.call("cuMemFreeHost", pinned)


def test_memory_that_is_freed_under_queued_work(gpu, digits, streams):
    digits.append(1, streams[0])
    gpu.free(digits.number)
    with pytest.raises(DriverError, match="was freed"):
        gpu.call("cuStreamSynchronize", streams[0])


@pytest.mark.parametrize(("is_chained", "expected"), [(True, 1213), (False, 2131)])
def test_a_graph_keeps_only_the_order_of_its_edges(gpu, digits, streams, is_chained, expected):
    graph = gpu.create("cuGraphCreate", 0)
    first = ctypes.c_uint64(gpu.create("cuGraphAddKernelNode_v2", graph, None, 0, digits.node(1)))
    second = gpu.create("cuGraphAddKernelNode_v2", graph, ctypes.byref(first), int(is_chained), digits.node(2))
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, 0)
    gpu.call("cuGraphLaunch", executable, streams[0])
    gpu.call("cuGraphExecKernelNodeSetParams_v2", executable, second, digits.node(3))
    gpu.call("cuGraphLaunch", executable, streams[1])
    assert digits.after(streams[1]) == expected

    gpu.call("cuGraphDestroy", graph)
    with pytest.raises(DriverError, match="has been destroyed"):
        gpu.call("cuGraphExecKernelNodeSetParams_v2", executable, second, digits.node(4))
    gpu.call("cuGraphExecDestroy", executable)


def test_a_capture_records_and_does_not_run(gpu, digits, streams):
    with gpu.capture(streams[0]) as graph:
        digits.append(1, streams[0])
        digits.append(2, streams[0])
    assert digits.after(streams[0]) == 0
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, 0)
    gpu.call("cuGraphDestroy", graph)
    for _ in range(2):
        gpu.call("cuGraphLaunch", executable, streams[0])
    gpu.call("cuGraphExecDestroy", executable)
    assert digits.after(streams[0]) == 1212


@pytest.mark.parametrize("name", ["cuMemAlloc_v2", "cuMemHostAlloc", "cuStreamSynchronize", "cuCtxSynchronize"])
def test_an_allocation_or_a_wait_spoils_a_capture(gpu, streams, name):
    arguments = (ctypes.byref(ctypes.c_uint64()), 4, 0) if "Alloc" in name else streams[:1]
    with (
        pytest.raises(DriverError, match="CAPTURE_INVALIDATED"),
        gpu.capture(streams[0]),
        pytest.raises(DriverError, match="CAPTURE_UNSUPPORTED"),
    ):
        gpu.call(name, *arguments)


def test_a_kernel_cannot_reach_the_other_device(gpu, digits):
    gpu.call("cuCtxPushCurrent_v2", gpu.create("cuDevicePrimaryCtxRetain", 1))
    digits.values[0] = foreign = gpu.create("cuMemAlloc_v2", 4)
    gpu.create("cuCtxPopCurrent_v2")
    digits.append(1, None)
    with pytest.raises(DriverError, match="runs on device 0, and is given memory of device 1"):
        gpu.call("cuCtxSynchronize")
    gpu.call("cuMemFree_v2", foreign)
    gpu.call("cuDevicePrimaryCtxRelease_v2", 1)
