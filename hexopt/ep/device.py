"""The devices that kernels run on: an NVIDIA GPU, or the simulator behind the same driver table."""

import copy
import ctypes
import os
import tempfile
import threading
import uuid
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hexopt import sim
from hexopt.base.errors import DeviceError, UsageError
from hexopt.base.options import check_choice
from hexopt.ep import bridge, nvrtc
from hexopt.ep.compiling import images_of
from hexopt.kernels import gpu
from hexopt.kernels.candidates import NAMES

CUDA_DRIVER = "libcuda.so.1"
# The kernels use `cp.async` and TF32 tensor cores.
OLDEST_COMPUTE_CAPABILITY = (8, 0)
# Kernels that no session uses stay loaded for the next session, up to this many.
MOST_IDLE_MODULES = 512

_MEMORY_FOLDER = "/dev/shm"


class DeviceBuffer:
    """Constant data on a device, freed when this object is dropped."""

    def __init__(self, device: "Device", array: np.ndarray) -> None:
        library = bridge.library()
        packed = np.ascontiguousarray(array)
        self.address: int = bridge.checked(library.hexopt_upload(device.handle, packed.ctypes.data, packed.nbytes))
        # An exit handler may still run a session, and the process's end frees the memory anyway.
        weakref.finalize(self, library.hexopt_free, device.handle, self.address).atexit = False


@dataclass(eq=False)
class LoadedKernel:
    """Its function can be launched for as long as this object is held."""

    function: int
    shared_bytes: int = 0  # the most dynamic shared memory that a launch may ask for


@dataclass(frozen=True)
class _Module:
    handle: int
    function: int


class Device(ABC):
    def __init__(self, driver: str, ordinal: int) -> None:
        properties = bridge.DeviceProperties()
        uses_graphs = os.environ.get("HEXOPT_CUDA_GRAPHS") != "0"
        handle = bridge.library().hexopt_open_device(os.fsencode(driver), ordinal, uses_graphs, properties)
        self.handle: int = bridge.checked(handle)
        self.name: str = properties.name.decode()
        self.compute_capability: tuple[int, int] = (properties.major, properties.minor)
        self.multiprocessors: int = properties.multiprocessors
        self.shared_bytes: int = properties.shared_bytes  # the most that one block can have
        self._start_without_kernels()
        if self.compute_capability < OLDEST_COMPUTE_CAPABILITY:
            found, needed = (
                f"{major}.{minor}" for major, minor in (self.compute_capability, OLDEST_COMPUTE_CAPABILITY)
            )
            raise DeviceError(
                f"{self.name} has compute capability {found}, and hexopt needs {needed} (Ampere) or later"
            )

    def _start_without_kernels(self) -> None:
        self._modules: OrderedDict[tuple[str, str], _Module] = OrderedDict()  # the last used at the end
        self._held: weakref.WeakValueDictionary[tuple[str, str], LoadedKernel] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def for_schedules(self) -> gpu.Gpu:
        """HEXOPT_SCHEDULES names candidates to take wherever they are offered, for tests and measurements."""
        preferred = tuple(filter(None, os.environ.get("HEXOPT_SCHEDULES", "").split(",")))
        for name in preferred:
            check_choice("schedule in HEXOPT_SCHEDULES", name, NAMES)
        major, minor = self.compute_capability
        return gpu.Gpu(
            self.multiprocessors,
            self.shared_bytes,
            architecture=10 * major + minor,
            allows_overlap=os.environ.get("HEXOPT_DEPENDENT_LAUNCH") != "0",
            preferred=preferred,
        )

    @property
    def sm(self) -> str:
        """Its architecture, as `--gpu` names it."""
        return "sm_{}{}".format(*self.compute_capability)

    @property
    def kernel_names(self) -> set[str]:
        """Of the kernels that are loaded."""
        with self._lock:
            return {name for _, name in self._modules}

    def upload(self, array: np.ndarray) -> DeviceBuffer:
        return DeviceBuffer(self, array)

    def load_all(self, kernels: Sequence[tuple[str, str, int]]) -> list[LoadedKernel]:
        """Each is a source, the name of an extern "C" kernel in it, and the dynamic shared memory that it needs."""
        for _, name, shared_bytes in kernels:
            if shared_bytes > self.shared_bytes:
                lack = f"{shared_bytes} bytes of shared memory, and {self.name} has {self.shared_bytes}"
                raise DeviceError(f"kernel {name} needs {lack}")
        keys = list(dict.fromkeys((source, name) for source, name, _ in kernels))
        with self._lock:
            held = {key: self._hold(key) for key in keys if key in self._modules}
        missing = [key for key in keys if key not in held]
        images = images_of(missing, self._architecture())  # other sessions need not wait for this
        with self._lock:
            for key, image in zip(missing, images, strict=True):
                if key not in self._modules:
                    self._modules[key] = self._load_module(image, key[1])
                held[key] = self._hold(key)
            for source, name, shared_bytes in kernels:
                self._allow(held[source, name], shared_bytes)
            if missing:
                self._unload_idle_modules()
        return [held[source, name] for source, name, _ in kernels]

    def _hold(self, key: tuple[str, str]) -> LoadedKernel:
        self._modules.move_to_end(key)
        return self._held.setdefault(key, LoadedKernel(self._modules[key].function))

    def _allow(self, kernel: LoadedKernel, shared_bytes: int) -> None:
        if shared_bytes > kernel.shared_bytes:
            bridge.checked(bridge.library().hexopt_allow_shared_bytes(self.handle, kernel.function, shared_bytes))
            kernel.shared_bytes = shared_bytes

    def _unload_idle_modules(self) -> None:
        """Many at a time, since unloading waits for the device."""
        idle = [key for key in self._modules if key not in self._held]
        for key in idle[: len(idle) - MOST_IDLE_MODULES // 2] if len(idle) > MOST_IDLE_MODULES else ():
            self._unload_module(self._modules.pop(key))

    def _unload_module(self, module: _Module) -> None:
        bridge.checked(bridge.library().hexopt_unload(self.handle, module.handle))

    @abstractmethod
    def _architecture(self) -> str: ...

    @abstractmethod
    def _load_module(self, image: bytes, name: str) -> _Module: ...


class Gpu(Device):
    def __init__(self, ordinal: int) -> None:
        try:
            super().__init__(CUDA_DRIVER, ordinal)
        except DeviceError as error:
            raise DeviceError(
                f"no usable GPU: {error}. To run on the simulator instead, set HEXOPT_DEVICE=sim"
            ) from error
        self._raw_kernels: dict[_Module, Any] = {}

    def _architecture(self) -> str:
        portable = os.environ.get("CUPY_COMPILE_WITH_PTX", "0") not in ("", "0")
        return nvrtc.architecture_for(self.compute_capability, portable)

    def _load_module(self, image: bytes, name: str) -> _Module:
        import cupy  # slow to import, and optional

        # CuPy loads the module into the context that is current.
        bridge.checked(bridge.library().hexopt_enter(self.handle))
        try:
            with _file_of(image) as path:
                raw = cupy.RawModule(path=path).get_function(name)
                module = _Module(raw.kernel.module.ptr, raw.kernel.ptr)
        finally:
            bridge.library().hexopt_leave(self.handle, True)
        self._raw_kernels[module] = raw.kernel
        return module

    def _unload_module(self, module: _Module) -> None:
        # CuPy remembers every module for good, so it never unloads one. It must not try to at exit either.
        self._raw_kernels.pop(module).module.ptr = 0
        super()._unload_module(module)


@contextmanager
def _file_of(image: bytes) -> Iterator[str]:
    """CuPy takes compiled code only from a file, and remembers it by its path. In memory, a full disk is no harm."""
    folder = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.NamedTemporaryFile(prefix=f"hexopt-{uuid.uuid4().hex}", suffix=".cubin", dir=folder) as file:
        file.write(image)
        file.flush()
        yield file.name


class Simulator(Device):
    def __init__(self, ordinal: int) -> None:
        super().__init__(sim.library_path(), ordinal)
        self._poses: dict[gpu.Gpu, Simulator] = {}

    def posing_as(self, model: gpu.Gpu) -> "Simulator":
        """The same memory and streams, with kernels chosen and compiled for another GPU. The simulator runs any PTX."""
        if model not in self._poses:
            self._poses[model] = posed = copy.copy(self)
            posed.compute_capability = divmod(model.architecture, 10)
            posed.multiprocessors, posed.shared_bytes = model.multiprocessors, model.shared_bytes
            posed._start_without_kernels()
        return self._poses[model]

    def _architecture(self) -> str:
        return nvrtc.virtual_architecture(self.compute_capability)

    def _load_module(self, image: bytes, name: str) -> _Module:
        module = ctypes.c_void_p()
        function = bridge.checked(bridge.library().hexopt_load_ptx(self.handle, image, name.encode(), module))
        return _Module(module.value or 0, function)


KINDS: dict[str, type[Gpu | Simulator]] = {"cuda": Gpu, "sim": Simulator}

_open_devices: dict[tuple[str, int], Device] = {}
_opening = threading.Lock()


def default_kind() -> str:
    return os.environ.get("HEXOPT_DEVICE") or "cuda"


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise UsageError(f"unknown device {kind!r}; set HEXOPT_DEVICE or the option `device` to: {', '.join(KINDS)}")


def open_device(kind: str, ordinal: int = 0) -> Device:
    """The one `Device` of this kind and ordinal in the process."""
    check_kind(kind)
    bridge.library()  # its absence is not the GPU's fault
    with _opening:
        if (kind, ordinal) not in _open_devices:
            _open_devices[kind, ordinal] = KINDS[kind](ordinal)
        device = _open_devices[kind, ordinal]
        if isinstance(device, Simulator) and (model := os.environ.get("HEXOPT_SIM_GPU")):
            device = device.posing_as(gpu.gpu_named(model))
    nvrtc.require_nvrtc()  # its absence should stop a session's creation, not its first run
    return device
