"""The driver API refuses what the real one refuses, and the Python API that goes with it."""

import ctypes
import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hexopt import sim
from tests.sim.driver import MAX_DYNAMIC_SHARED_SIZE_BYTES, DriverError, Gpu, ptx_kernel


def test_the_device_is_an_sm_80(gpu):
    name = ctypes.create_string_buffer(64)
    gpu.call("cuDeviceGetName", name, len(name), gpu.create("cuDeviceGet", 0))
    assert name.value == b"hexopt simulator"
    major, minor, multiprocessors = 75, 76, 16
    assert [gpu.create("cuDeviceGetAttribute", number, 0) for number in (major, minor, multiprocessors)] == [8, 0, 108]
    with pytest.raises(DriverError, match="INVALID_DEVICE"):
        gpu.create("cuDeviceGet", 2)


def test_nothing_works_before_cuinit():
    script = f"import ctypes; exit(ctypes.CDLL({sim.library_path()!r}).cuCtxSynchronize())"
    not_initialized = 3
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == not_initialized


def test_the_current_context_belongs_to_a_thread(gpu):
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(DriverError, match=r"INVALID_CONTEXT.*no current context"):
            thread.submit(gpu.empty, 1).result()
        thread.submit(gpu.call, "cuCtxSetCurrent", gpu.context).result()
        assert thread.submit(gpu.create, "cuCtxGetCurrent").result() == gpu.context
        thread.submit(gpu.call, "cuCtxSetCurrent", None).result()
        assert thread.submit(gpu.create, "cuCtxGetCurrent").result() == 0


def test_threads_share_the_device():
    def work(value):
        gpu = Gpu(sim.library_path())
        y = gpu.upload(np.zeros(256, np.int32))
        for _ in range(20):
            gpu.run("int* y, int value", "y[i] += value;", y, value, grid=8)
        total = y.get().sum()
        gpu.close()
        return total

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [20 * 256 * value for value in range(8)]


@pytest.mark.parametrize(
    ("shape", "report"),
    [
        ({"grid": 0}, r"grid \(0, 1, 1\) is empty"),
        ({"grid": (1, 65536)}, "grid .* too large"),
        ({"block": (32, 33)}, "block .* too large"),
        ({"block": 129}, "exceeds its launch bounds"),
        ({"shared": 48 * 1024 - 15}, "cuFuncSetAttribute"),
    ],
)
def test_bad_launch(gpu, shape, report):
    kernel = gpu.load(ptx_kernel(".shared .b8 a[16];").replace("k()", "k() .maxntid 128"))
    with pytest.raises(DriverError, match=f"INVALID_VALUE: cannot launch kernel k: .*{report}"):
        gpu.launch(kernel, **shape)
    gpu.launch(kernel, block=128, shared=48 * 1024 - 16)


def test_more_shared_memory_is_opted_into(gpu):
    kernel = gpu.load(ptx_kernel("st.shared.b8 [a+99999], 1;", preamble=".extern .shared .b8 a[];"))
    gpu.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, 100_000)
    gpu.launch(kernel, shared=100_000)
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, 164 * 1024)


def test_stale_handles_are_refused(gpu):
    kernel = gpu.load(ptx_kernel(""))
    with pytest.raises(DriverError, match=r"NOT_FOUND.*other"):
        gpu.create("cuModuleGetFunction", gpu.modules[-1], b"other")
    gpu.call("cuModuleUnload", gpu.modules.pop())
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        gpu.launch(kernel)

    stream, event = gpu.create("cuStreamCreate", 0), gpu.create("cuEventCreate", 0)
    gpu.call("cuEventRecord", event, stream)
    gpu.call("cuStreamDestroy_v2", stream)
    gpu.call("cuEventDestroy_v2", event)
    for call in (("cuStreamSynchronize", stream), ("cuEventQuery", event)):
        with pytest.raises(DriverError, match="INVALID_HANDLE"):
            gpu.call(*call)


def test_host_copies_are_checked(gpu):
    x, host = gpu.upload(np.zeros(8, np.uint8)), ctypes.create_string_buffer(16)
    refused = {
        ("cuMemcpyHtoD_v2", x.address + 1, host.raw, 8): "out-of-bounds .* 8 bytes at offset 1 ",
        ("cuMemcpyDtoH_v2", x.address, x.address, 8): "not host memory",
        ("cuMemsetD8Async", ctypes.addressof(host), 0, 1, None): "not device memory",
        ("cuMemcpyDtoDAsync_v2", x.address + 1, x.address, 4, None): "overlaps",
        ("cuMemFree_v2", x.address + 4): "cannot free offset 4",
    }
    for call, report in refused.items():
        with pytest.raises(DriverError, match=report):
            gpu.call(*call)
    gpu.free(x)
    with pytest.raises(DriverError, match="was freed"):
        gpu.call("cuMemFree_v2", x.address)


def test_a_device_copy_carries_what_is_written(gpu):
    source, target = gpu.empty(100, np.uint8), gpu.upload(np.zeros(100, np.uint8))
    gpu.call("cuMemsetD8Async", source.address, 7, 41, None)
    gpu.call("cuMemcpyDtoDAsync_v2", target.address + 3, source.address + 1, 90, None)
    with pytest.raises(DriverError, match="unwritten global memory, first at offset 43 "):
        target.get()
    gpu.call("cuMemsetD8Async", target.address + 43, 1, 50, None)
    assert target.get().tolist() == [0] * 3 + [7] * 40 + [1] * 50 + [0] * 7


def test_a_renewed_block_is_unwritten_and_ends_early(gpu):
    x = gpu.upload(np.zeros(64, np.uint8))
    gpu.call("hexopt_sim_renew", x.address, 40, None)
    gpu.call("cuMemsetD8Async", x.address, 1, 20, None)
    with pytest.raises(DriverError, match="first at offset 20 "):
        gpu.call("cuMemcpyDtoH_v2", ctypes.create_string_buffer(40), x.address, 40)
    with pytest.raises(DriverError, match="out-of-bounds"):
        x.get()


def test_memory_limit(gpu):
    before = sim.allocated_bytes()
    with sim.memory_limit(before + 100):
        gpu.empty(60, np.uint8)
        with pytest.raises(DriverError, match=r"OUT_OF_MEMORY.*60 bytes wanted, 40 of"):
            gpu.empty(60, np.uint8)
    gpu.empty(60, np.uint8)
    assert sim.allocated_bytes() == before + 120


def test_missing_library_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(sim.SimulatorError, match=r"C\+\+17 compiler"):
        sim.library_path()
