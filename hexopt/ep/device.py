"""The devices that kernels run on: an NVIDIA GPU, or the simulator behind the same driver table."""

import os
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hexopt import sim
from hexopt.base.errors import DeviceError, UsageError
from hexopt.ep import bridge, nvrtc

CUDA_DRIVER = "libcuda.so.1"
# The kernels use `cp.async` and TF32 tensor cores.
OLDEST_COMPUTE_CAPABILITY = (8, 0)


class DeviceBuffer:
    """Constant data on a device, freed when this object is dropped."""

    def __init__(self, device: "Device", array: np.ndarray) -> None:
        library = bridge.library()
        packed = np.ascontiguousarray(array)
        self.address: int = bridge.checked(library.hexopt_upload(device.handle, packed.ctypes.data, packed.nbytes))
        # An exit handler may still run a session, and the process's end frees the memory anyway.
        weakref.finalize(self, library.hexopt_free, device.handle, self.address).atexit = False


@dataclass
class _Kernel:
    function: int
    owner: object = None  # keeps the function's module loaded
    shared_bytes: int = 0


class Device(ABC):
    def __init__(self, driver: str, ordinal: int) -> None:
        properties = bridge.DeviceProperties()
        self.handle: int = bridge.checked(bridge.library().hexopt_open_device(os.fsencode(driver), ordinal, properties))
        self.name: str = properties.name.decode()
        self.compute_capability: tuple[int, int] = (properties.major, properties.minor)
        self.multiprocessors: int = properties.multiprocessors
        self.shared_bytes: int = properties.shared_bytes  # the most that one block can have
        self._kernels: dict[tuple[str, str], _Kernel] = {}
        self._lock = threading.Lock()
        if self.compute_capability < OLDEST_COMPUTE_CAPABILITY:
            found, needed = (
                f"{major}.{minor}" for major, minor in (self.compute_capability, OLDEST_COMPUTE_CAPABILITY)
            )
            raise DeviceError(
                f"{self.name} has compute capability {found}, and hexopt needs {needed} (Ampere) or later"
            )

    def upload(self, array: np.ndarray) -> DeviceBuffer:
        return DeviceBuffer(self, array)

    def load(self, source: str, name: str, shared_bytes: int) -> int:
        """The CUfunction of an extern "C" kernel that may be launched with this much dynamic shared memory."""
        if shared_bytes > self.shared_bytes:
            raise DeviceError(
                f"kernel {name} needs {shared_bytes} bytes of shared memory, and {self.name} has {self.shared_bytes}"
            )
        with self._lock:
            kernel = self._kernels.get((source, name))
            if kernel is None:
                kernel = self._kernels[source, name] = self._compile(source, name)
            if shared_bytes > kernel.shared_bytes:
                bridge.checked(bridge.library().hexopt_allow_shared_bytes(self.handle, kernel.function, shared_bytes))
                kernel.shared_bytes = shared_bytes
            return kernel.function

    @abstractmethod
    def _compile(self, source: str, name: str) -> _Kernel: ...


class Gpu(Device):
    def __init__(self, ordinal: int) -> None:
        try:
            super().__init__(CUDA_DRIVER, ordinal)
        except DeviceError as error:
            raise DeviceError(
                f"no usable GPU: {error}. To run on the simulator instead, set HEXOPT_DEVICE=sim"
            ) from error

    def _compile(self, source: str, name: str) -> _Kernel:
        import cupy  # slow to import, and optional

        portable = os.environ.get("CUPY_COMPILE_WITH_PTX", "0") not in ("", "0")
        image = nvrtc.image(source, nvrtc.architecture_for(self.compute_capability, portable), name)
        # CuPy loads the module into the context that is current.
        bridge.checked(bridge.library().hexopt_enter(self.handle))
        try:
            with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
                file.write(image)
                file.flush()
                kernel = cupy.RawModule(path=file.name).get_function(name)
                return _Kernel(kernel.kernel.ptr, owner=kernel)
        finally:
            bridge.library().hexopt_leave(self.handle, True)


class Simulator(Device):
    def __init__(self, ordinal: int) -> None:
        super().__init__(sim.library_path(), ordinal)

    def _compile(self, source: str, name: str) -> _Kernel:
        major, minor = self.compute_capability
        ptx = nvrtc.image(source, f"compute_{major}{minor}", name)
        return _Kernel(bridge.checked(bridge.library().hexopt_load_ptx(self.handle, ptx, name.encode())))


KINDS: dict[str, type[Gpu | Simulator]] = {"cuda": Gpu, "sim": Simulator}

_open_devices: dict[tuple[str, int], Device] = {}
_opening = threading.Lock()


def default_kind() -> str:
    return os.environ.get("HEXOPT_DEVICE") or "cuda"


def open_device(kind: str, ordinal: int = 0) -> Device:
    """The one `Device` of this kind and ordinal in the process."""
    if kind not in KINDS:
        raise UsageError(f"unknown device {kind!r}; set HEXOPT_DEVICE or the option `device` to: {', '.join(KINDS)}")
    bridge.library()  # its absence is not the GPU's fault
    with _opening:
        if (kind, ordinal) not in _open_devices:
            _open_devices[kind, ordinal] = KINDS[kind](ordinal)
    nvrtc.load_nvrtc()  # its absence should stop a session's creation, not its first run
    return _open_devices[kind, ordinal]
