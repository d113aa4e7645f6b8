"""Just enough of a CUDA driver client, and of a compiler driver, to run a kernel from a test."""

import ctypes
import functools
from contextlib import contextmanager

import numpy as np
from cuda.pathfinder import find_nvidia_header_directory
from cupy_backends.cuda.libs import nvrtc

from hexopt import sim
from hexopt.ep import device

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
NON_BLOCKING = 1
CAPTURE_MODE_GLOBAL = 0
TENSOR_MAP_TYPES = {"uint8": 0, "uint16": 1, "int32": 3, "float16": 6, "float32": 7, "bfloat16": 9}


class DriverError(Exception):
    """The status's name, then its report."""


@functools.cache
def compile_cuda(source, *options, architecture="80"):
    """PTX, as CuPy would have NVRTC emit it."""
    program = nvrtc.createProgram(source, "test.cu", [], [])
    include = find_nvidia_header_directory("cudart")
    try:
        nvrtc.compileProgram(program, [f"-arch=compute_{architecture}", "-ftz=true", f"-I{include}", *options])
        return nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError as error:
        raise AssertionError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def ptx_kernel(body, parameters="", preamble=""):
    return f".version 8.0\n.target sm_80\n.address_size 64\n{preamble}\n.visible .entry k({parameters}) {{\n{body}\n}}"


def driver_library():
    """That of the device which the tests run on."""
    return sim.library_path() if device.default_kind() == "sim" else device.CUDA_DRIVER


class Buffer:
    """Device memory that knows what array it holds. A kernel receives its address."""

    def __init__(self, gpu, shape, dtype):
        self.gpu, self.shape, self.dtype = gpu, shape, dtype
        self.nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self.address = gpu.create("cuMemAlloc_v2", self.nbytes)

    def get(self):
        array = np.empty(self.shape, self.dtype)
        self.gpu.call("cuMemcpyDtoH_v2", array.ctypes.data, self.address, self.nbytes)
        return array


class Gpu:
    """The primary context of a driver library, current on this thread until `close`."""

    def __init__(self, library):
        self.library = ctypes.CDLL(library)
        self.call("cuInit", 0)
        self.context = self.create("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxPushCurrent_v2", self.context)
        self.buffers, self.modules = [], []

    def close(self):
        for buffer in list(self.buffers):
            self.free(buffer)
        for module in self.modules:
            self.call("cuModuleUnload", module)
        self.create("cuCtxPopCurrent_v2")
        self.call("cuDevicePrimaryCtxRelease_v2", 0)

    def call(self, name, *arguments):
        status = self.library[name](*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))
        if status:
            status_name, report = ctypes.c_char_p(), ctypes.c_char_p()
            self.library.cuGetErrorName(status, ctypes.byref(status_name))
            self.library.cuGetErrorString(status, ctypes.byref(report))
            raise DriverError(f"{status_name.value.decode()}: {report.value.decode(errors='replace')}")

    def create(self, name, *arguments):
        """Calls a function that returns its result through its first argument."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    @contextmanager
    def capture(self, stream):
        """Gives a handle which, once the block has ended, is that of the captured graph."""
        self.call("cuStreamBeginCapture_v2", stream, CAPTURE_MODE_GLOBAL)
        try:
            yield (graph := ctypes.c_uint64())
        finally:
            self.call("cuStreamEndCapture", stream, ctypes.byref(graph))

    def empty(self, shape, dtype=np.float32):
        self.buffers.append(Buffer(self, shape, dtype))
        return self.buffers[-1]

    def upload(self, array):
        array = np.ascontiguousarray(array)
        buffer = self.empty(array.shape, array.dtype)
        self.call("cuMemcpyHtoD_v2", buffer.address, array.ctypes.data, array.nbytes)
        return buffer

    def free(self, buffer):
        self.buffers.remove(buffer)
        self.call("cuMemFree_v2", buffer.address)

    def tensor_map(self, buffer, box, swizzle=0, **changes):
        """A CUtensorMap, as an argument. `box` is in NumPy's order; `changes` override the driver's arguments."""
        dtype = np.dtype(buffer.dtype)
        given = {
            "type": TENSOR_MAP_TYPES[dtype.name],
            "rank": len(box),
            "address": buffer.address,
            "extents": buffer.shape[::-1],
            "strides": np.cumprod(buffer.shape[:0:-1]) * dtype.itemsize,
            "box": box[::-1],
            "steps": [1] * len(box),
            "interleave": 0,
            "swizzle": swizzle,
            "promotion": 0,
            "fill": 0,
        } | changes
        for name, width in {"extents": 64, "strides": 64, "box": 32, "steps": 32}.items():
            given[name] = (getattr(ctypes, f"c_uint{width}") * 6)(*map(int, given[name]))
        room = np.zeros(256, np.uint8)
        result = room[-room.ctypes.data % 128 :][:128]
        self.call("cuTensorMapEncodeTiled", result.ctypes.data, *given.values())
        return result

    def load(self, ptx, name="k"):
        self.modules.append(self.create("cuModuleLoadData", ptx.encode()))
        return self.create("cuModuleGetFunction", self.modules[-1], name.encode())

    def launch(self, kernel, *arguments, grid=1, block=32, shared=0):
        """An argument is a Buffer, a NumPy scalar, or a Python int for an `int`."""
        values = [
            np.array(np.uint64(a.address) if isinstance(a, Buffer) else np.int32(a) if isinstance(a, int) else a)
            for a in arguments
        ]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        grid, block = ((*np.atleast_1d(dim).tolist(), 1, 1)[:3] for dim in (grid, block))
        self.call("cuLaunchKernel", kernel, *grid, *block, shared, None, pointers, None)
        self.call("cuCtxSynchronize")

    def run(self, parameters, body, *arguments, preamble="", architecture="80", **shape):
        """Compiles and launches a CUDA kernel in which `t` is the thread's index and `i` its index in the grid."""
        source = f"""{preamble}
            extern "C" __global__ void k({parameters}) {{
                const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
                {body}
            }}"""
        self.launch(self.load(compile_cuda(source, architecture=architecture)), *arguments, **shape)
