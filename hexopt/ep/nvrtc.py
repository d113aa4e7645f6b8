"""CUDA C++ to PTX and SASS with NVRTC, which needs no GPU and no driver."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from hexopt.base.errors import DeviceError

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
        cure = "Install CuPy and NVRTC with: pip install 'hexopt[cuda]'"
        raise DeviceError(f"cannot compile kernels: {error}. {cure}") from error
    return nvrtc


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
        raise compile_error(name, nvrtc.getProgramLog(program) or str(error)) from error
    finally:
        nvrtc.destroyProgram(program)


def compile_error(name: str, log: str) -> DeviceError:
    return DeviceError(f"kernel {name} does not compile:\n{log.strip()}")
