"""CUDA C++ to PTX and SASS with NVRTC, which needs no GPU and no driver."""

import ctypes
import functools
import os
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from hexopt.base.errors import DeviceError
from hexopt.ep.caching import cache

# What hexopt asks of every compile.
OPTIONS = ("--std=c++17",)
# What `cupy.RawKernel` adds to them. The simulator must run the code that a GPU would.
RAW_KERNEL_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes  # empty for a virtual architecture
    log: str  # warnings, and each kernel's registers, spills and shared memory as `ptxas -v` reports them


def load_nvrtc() -> ModuleType:
    """CuPy's binding, which opens the library itself only when it is first called."""
    try:
        nvrtc = import_module("cupy_backends.cuda.libs.nvrtc")
        nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise _absence(error) from error
    return nvrtc


def require_nvrtc() -> None:
    """Raises if CuPy or NVRTC is missing, without the wait for importing CuPy."""
    try:
        if find_spec("cupy") is None:
            raise ImportError("CuPy is not installed")
        compiler_version()
    except (ImportError, OSError, RuntimeError) as error:
        raise _absence(error) from error


def _absence(cause: Exception) -> DeviceError:
    cure = "Install CuPy and NVRTC with: pip install 'hexopt[cuda]' ('hexopt[cuda12]' for a CUDA 12 driver)"
    return DeviceError(f"cannot compile kernels: {cause}. {cure}")


@functools.cache
def compiler_version() -> str:
    """NVRTC reports no patch level, so the size of its library stands in for one."""
    path = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path  # as CuPy finds it
    if not path:
        return "{}.{}".format(*load_nvrtc().getVersion())
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(path).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value} ({os.path.getsize(path)} bytes)"


def architecture_for(compute_capability: tuple[int, int], portable: bool = False) -> str:
    """A GPU that is newer than NVRTC gets PTX, which its driver compiles."""
    wanted = 10 * compute_capability[0] + compute_capability[1]
    known = max(each for each in load_nvrtc().getSupportedArchs() if each <= wanted)
    if known != wanted:
        return f"compute_{known}"
    return virtual_architecture(compute_capability) if portable else f"sm_{_with_own_features(known)}"


def virtual_architecture(compute_capability: tuple[int, int]) -> str:
    return f"compute_{_with_own_features(10 * compute_capability[0] + compute_capability[1])}"


def _with_own_features(number: int) -> str:
    """Only code for sm_90a, which no other architecture runs, may use wgmma."""
    return "90a" if number == 90 else str(number)


def image(source: str, architecture: str, name: str = "kernel") -> bytes:
    """What a driver loads: a cubin, or PTX for a virtual architecture. It is compiled only if the disk has none."""

    def make() -> bytes:
        compiled = compile_source(source, architecture, name)
        return compiled.cubin or compiled.ptx.encode()

    return cache.cached(_entry(source, architecture), make)


def stored_image(source: str, architecture: str) -> bytes | None:
    return cache.read(_entry(source, architecture))


def _entry(source: str, architecture: str) -> str:
    return cache.entry_name("kernel", source, *OPTIONS, *RAW_KERNEL_OPTIONS, architecture, compiler_version())


def compile_source(source: str, architecture: str, name: str = "kernel") -> Compiled:
    """Compiles for a real architecture ("sm_90"), or only to PTX for a virtual one ("compute_80")."""
    nvrtc = load_nvrtc()
    is_real = architecture.startswith("sm_")
    options = [*OPTIONS, *RAW_KERNEL_OPTIONS, f"-arch={architecture}"]
    if is_real:
        options.append("--ptxas-options=-v")
    program = nvrtc.createProgram(source, f"{name}.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        # CuPy takes a cubin for a C string and drops its last byte, a zero.
        cubin = nvrtc.getCUBIN(program) + b"\0" if is_real else b""
        return Compiled(nvrtc.getPTX(program).decode(), cubin, nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program) or str(error)
        raise DeviceError(f"kernel {name} does not compile:\n{log.strip()}") from error
    finally:
        nvrtc.destroyProgram(program)
