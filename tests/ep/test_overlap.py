"""Programmatic dependent launch, with the simulator posing as an H100."""

import ctypes

import numpy as np
import pytest

from hexopt import sim
from hexopt.ep import device, nvrtc
from hexopt.kernels.gpu import gpu_named
from hexopt.kernels.writing import writer
from tests.ep.test_graphs import work_of
from tests.harness import assert_close, cpu_session, device_session, feeds_for, optimized, parse, random
from tests.kernels.inspection import kernels_for, machine_code

EDGE, LAUNCH = "cuGraphAddDependencies_v2", "cuLaunchKernelEx"
# The weights are large enough to be prefetched, and the sine has a table of its own in global memory.
MODEL = parse(
    """g (float[N,128] x) => (float[N,128] y) <int64 axis = {1}> {
        a = MatMul(x, w)  b = CumSum(a, axis)  c = MatMul(b, v)  d = CumSum(c, axis)  y = Sin(d) }""",
    w=np.eye(128, dtype=np.float32),
    v=np.eye(128, dtype=np.float32)[::-1] * 2**20,
)


@pytest.fixture(scope="module")
def fused():
    return optimized(MODEL, precision="fp32")


@pytest.fixture
def hopper(monkeypatch, simulator):
    monkeypatch.setenv("HEXOPT_SIM_GPU", "h100")


def checked_work(fused, rows=(2,)):
    """Of the first run."""
    session, work = device_session(fused), []
    for feed in ({"x": np.round(random(n, 128) * 4)} for n in rows):
        work.append(work_of(session.run, None, feed))
        assert_close(session.run(None, feed), cpu_session(MODEL).run(None, feed), tolerance=1e-3)
    return work[0]


@pytest.mark.usefixtures("hopper")
def test_the_edges_of_a_graph_are_programmatic(fused):
    work = checked_work(fused, rows=(2, 3, 12))
    assert work[EDGE] == work["cuGraphAddKernelNode_v2"] - 1 >= 3


@pytest.mark.usefixtures("hopper", "unopened_simulator")
def test_all_launches_on_a_stream_but_the_first_are_dependent(fused, monkeypatch):
    monkeypatch.setenv("HEXOPT_CUDA_GRAPHS", "0")
    work = checked_work(fused)
    assert (work["cuLaunchKernel"], work[EDGE]) == (1, 0)
    assert work[LAUNCH] >= 3


@pytest.mark.usefixtures("hopper")
def test_a_variable_turns_it_off(fused, monkeypatch):
    monkeypatch.setenv("HEXOPT_DEPENDENT_LAUNCH", "0")
    assert checked_work(fused).keys().isdisjoint({EDGE, LAUNCH})


@pytest.mark.usefixtures("simulator")
def test_older_architectures_do_without(fused):
    assert checked_work(fused).keys().isdisjoint({EDGE, LAUNCH})


@pytest.mark.usefixtures("hopper")
def test_a_driver_without_such_edges_gets_ordinary_ones(fused):
    """CUDA 12.0 to 12.2, for which the bridge's table of functions has a null."""
    function = ctypes.cast(ctypes.CDLL(sim.library_path())[EDGE], ctypes.c_void_p).value
    table = ctypes.cast(device.open_device("sim").handle, ctypes.POINTER(ctypes.c_void_p))
    slot = next(n for n in range(100) if table[n] == function)
    table[slot] = None
    try:
        assert checked_work(fused)[EDGE] == 0
    finally:
        table[slot] = function


@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize(
    ("removed", "report"),
    [
        ('asm volatile("griddepcontrol.wait;" ::: "memory");', "comes before griddepcontrol.wait"),
        ("(expose(inputs), ...);", "ld.global.nc may be moved"),
    ],
)
def test_the_simulator_catches_a_kernel_that_does_not_wait(removed, report, monkeypatch):
    header = writer._header
    monkeypatch.setattr(writer, "_header", lambda name: header(name).replace(removed, ""))
    model = parse("g (float[N] x) => (float[N] y) <int64 axis = {0}> { a = CumSum(x, axis)  y = CumSum(a, axis) }")
    with pytest.raises(Exception, match=report):
        device_session(optimized(model)).run(None, feeds_for(model))


def test_only_the_prefetch_of_the_weights_precedes_the_wait(fused):
    kernel = kernels_for(fused, (12, 128), gpu=gpu_named("h100"))[0]
    before, after = machine_code(kernel, "sm_90").split("ACQBULK")
    assert "UBLKPF" in before
    assert not any(access in before for access in ("LDG", "STG"))
    assert "CONSTANT" not in after
    assert "griddepcontrol" not in nvrtc.image(kernel.source, "compute_80").decode()


@pytest.mark.usefixtures("hopper")
def test_the_wait_covers_an_input_that_is_overwritten():
    """Its pointer is an output's. Unless the wait is told of it, the compiler is free to read it earlier."""
    model = parse("g (float[N] x) => (float[N] y) <int64 axis = {0}> { a = CumSum(x, axis)  y = Sin(a) }")
    result, feed = optimized(model), feeds_for(model)
    kernel = kernels_for(result, (3,), gpu=gpu_named("h100"))[-1]
    assert not kernel.inputs
    assert "await_predecessor(output0);" in kernel.source
    assert_close(device_session(result).run(None, feed), cpu_session(model).run(None, feed))
