import ctypes
import sys

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal

from hexopt import sim
from hexopt.base.errors import DeviceError, UsageError
from hexopt.ep import device
from hexopt.ep.device import default_kind, open_device
from hexopt.ep.programs.plan import Argument, Code, Launch, Space
from tests.ep import toy

# Writes to the last word of its dynamic shared memory.
LAST_WORD = """
    extern __shared__ float words[];
    extern "C" __global__ void last_word(float* y, int count) {
        words[count - 1] = count;
        __syncthreads();
        *y = words[count - 1];
    }
"""


def test_the_simulator_is_one_ampere_gpu():
    simulator = open_device("sim")
    assert simulator is open_device("sim")
    assert (simulator.name, simulator.compute_capability) == ("hexopt simulator", (8, 0))
    assert simulator.multiprocessors == 108
    assert simulator.shared_bytes > 48 * 1024


def test_unknown_devices():
    with pytest.raises(UsageError, match="unknown device 'gpu'"):
        open_device("gpu")
    with pytest.raises(DeviceError, match="cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE"):
        open_device("sim", 2)


def test_a_gpu_that_is_too_old(monkeypatch):
    monkeypatch.setattr(device, "OLDEST_COMPUTE_CAPABILITY", (8, 6))
    with pytest.raises(DeviceError, match=r"has compute capability 8\.0, and hexopt needs 8\.6"):
        device.Simulator(0)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"pip install 'hexopt\[cuda\]'"):
        open_device("sim")


def test_a_buffer_is_freed_when_dropped():
    before = sim.allocated_bytes()
    buffers = [open_device("sim").upload(np.zeros(length, np.float32)) for length in (0, 1000)]
    assert all(buffer.address and buffer.address % 16 == 0 for buffer in buffers)
    assert sim.allocated_bytes() >= before + 4000
    del buffers
    assert sim.allocated_bytes() == before


@pytest.mark.device
@pytest.mark.usefixtures("toy_compiler")
def test_an_array_is_uploaded_in_row_major_order():
    session = toy.open_session("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    buffer = open_device(default_kind()).upload(toy.ramp(2, 3).T)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, (6,), buffer.address)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu()[0], -toy.ramp(2, 3).T.ravel())


@pytest.mark.device
@pytest.mark.usefixtures("toy_compiler")
def test_a_kernel_keeps_the_most_shared_memory_that_it_was_loaded_with(monkeypatch):
    gpu = open_device(default_kind())
    held = [gpu.load_all([(LAST_WORD, "last_word", size)])[0] for size in (4, gpu.shared_bytes, 8)]
    assert len({kernel.function for kernel in held}) == 1
    words = gpu.shared_bytes // 4
    arguments = (Argument(Space.OUTPUT, 0), Argument(Space.IMMEDIATE, words))
    plan = toy.Plan(
        ((1,),), 0, (Launch("last_word", Code(LAST_WORD, "last_word", 8), 1, 1, gpu.shared_bytes, arguments),)
    )
    monkeypatch.setattr(toy.Executable, "plan", lambda *_: plan)
    assert toy.open_session(toy.DOUBLE).run(None, {"x": toy.ramp(1)}) == [words]
    with pytest.raises(DeviceError, match=f"last_word needs {gpu.shared_bytes + 1} bytes of shared memory"):
        gpu.load_all([(LAST_WORD, "last_word", gpu.shared_bytes + 1)])


@pytest.mark.usefixtures("toy_compiler", "simulator")
def test_the_thread_gets_its_own_context_back():
    def current_context():
        context = ctypes.c_void_p()
        assert ctypes.CDLL(sim.library_path()).cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value

    before = current_context()
    session = toy.open_session("g (float[N] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    session.run(None, {"x": toy.ramp(2), "i": np.array([0])})
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"x": toy.ramp(2), "i": np.array([2])})
    ort.OrtValue.ortvalue_from_numpy(toy.ramp(2), "cuda").numpy()
    del session
    assert current_context() == before
