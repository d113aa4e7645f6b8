"""What an installation lacks for running models, and the command that mends each lack."""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from hexopt import provider, sim
from hexopt.base.errors import HexoptError
from hexopt.ep import bridge, device, nvrtc

# Of each family, the wheels install the same files, and overwrite each other's.
_ONNXRUNTIME_WHEELS = r"onnxruntime(-(gpu|directml|openvino|training|training-cpu|qnn|rocm|migraphx|cann))?"
_CUPY_WHEELS = r"cupy(-cuda\w+|-rocm[-\w]+)?"

_EXTRAS = {12: "cuda12", 13: "cuda"}  # by the major version of CUDA
_NEW_DRIVER = "install NVIDIA's driver, version 525 or later (Ubuntu: sudo ubuntu-drivers install)"
_REBUILD = "sudo apt install build-essential, then install hexopt again with pip's --force-reinstall --no-cache-dir"

_MODEL = """<ir_version: 10, opset_import: ["" : 23]>
trial (float[N,64] x, float[64,64] w) => (float[N,64] y) { product = MatMul(x, w)  y = Tanh(product) }"""
_TRIAL_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    cure: str | None = None  # None if all is well


def examine(kind: str) -> Iterator[Finding]:
    """What running on that kind of device needs. With no usable GPU, the kernel is tried on the simulator."""
    device.check_kind(kind)
    cuda = driver_cuda_version()
    basics = [_onnxruntime(), _native_libraries(), *_compiler(cuda)]
    yield from basics
    if kind == "cuda":
        yield (driver := _driver(cuda))
        kind = "sim" if driver.cure else kind
    if not any(each.cure for each in basics):
        yield _trial(kind)


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver serves."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL(device.CUDA_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else (version.value // 1000, version.value % 1000 // 10)


def installed(pattern: str) -> dict[str, str]:
    """The version of each distribution whose name matches."""
    names = ((re.sub(r"[-_.]+", "-", each.name or "").lower(), each) for each in metadata.distributions())
    return {name: each.version for name, each in names if re.fullmatch(pattern, name)}


def _listed(wheels: dict[str, str]) -> str:
    return " and ".join(f"{name} {version}" for name, version in sorted(wheels.items()))


def _replacing(wheels: dict[str, str], wanted: str) -> str:
    return f"pip uninstall --yes {' '.join(sorted(wheels))} && " * bool(wheels) + f"pip install '{wanted}'"


def _onnxruntime() -> Finding:
    wheels = installed(_ONNXRUNTIME_WHEELS)
    cure = _replacing(wheels, f"hexopt[{'ort-gpu' if 'onnxruntime-gpu' in wheels else 'ort'}]")
    if len(wheels) > 1:
        return Finding("ONNX Runtime", f"{_listed(wheels)} overwrite each other's files", cure)
    try:
        return Finding("ONNX Runtime", provider.import_onnxruntime().__version__)
    except HexoptError as error:
        return Finding("ONNX Runtime", _cause(error), cure)


def _native_libraries() -> Finding:
    try:
        bridge.library()
        sim.library_path()
    except (HexoptError, sim.SimulatorError, OSError) as error:
        return Finding("native libraries", _cause(error), _REBUILD)
    return Finding("native libraries", "the bridge and the simulator are built")


def _compiler(cuda: tuple[int, int] | None) -> Iterator[Finding]:
    wheels = installed(_CUPY_WHEELS)
    served = min(max(cuda[0], min(_EXTRAS)), max(_EXTRAS)) if cuda else max(_EXTRAS)
    cure = _replacing(wheels, f"hexopt[{_EXTRAS[served]}]")
    if len(wheels) > 1:
        yield Finding("CuPy", f"{_listed(wheels)} overwrite each other's files", cure)
    elif not wheels:
        yield Finding("CuPy", "not installed", cure)
    else:
        yield Finding("CuPy", _listed(wheels))
        try:
            major, minor = nvrtc.load_nvrtc().getVersion()
        except HexoptError as error:
            yield Finding("NVRTC", _cause(error), cure)
        else:
            is_too_new = cuda is not None and major > served
            lack = f", but the driver serves only CUDA {served}" * is_too_new
            yield Finding("NVRTC", f"{major}.{minor}{lack}", cure if is_too_new else None)


def _driver(cuda: tuple[int, int] | None) -> Finding:
    if cuda is None:
        return Finding("driver", f"{device.CUDA_DRIVER} is not there", f"{_NEW_DRIVER}; or set HEXOPT_DEVICE=sim")
    serves = f"serves CUDA {cuda[0]}.{cuda[1]}"
    return Finding("driver", serves, _NEW_DRIVER if cuda[0] < min(_EXTRAS) else None)


def _trial(kind: str) -> Finding:
    """In a process of its own, so that even a crash is a finding."""
    subject = f"a kernel on {kind}"
    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        (path := Path(folder, "trial.onnxtxt")).write_text(_MODEL)
        command = [sys.executable, "-m", "hexopt", "verify", str(path), str(path), "--device", kind, "--json"]
        try:
            ended = subprocess.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            return Finding(subject, f"did not end in {_TRIAL_SECONDS} s", "see what holds the GPU with nvidia-smi")
    cure = "check the GPU with nvidia-smi, and unset CUDA_VISIBLE_DEVICES" if kind == "cuda" else _REBUILD
    if not ended.stdout:
        return Finding(subject, (ended.stderr.splitlines() or [f"ended with status {ended.returncode}"])[-1], cure)
    outcome = json.loads(ended.stdout)
    if outcome["host_nodes"] or not outcome["ok"]:
        return Finding(subject, next(iter(outcome["differences"]), "ran on the CPU provider instead"), cure)
    return Finding(subject, "gives the right result")


def _cause(error: Exception) -> str:
    """Without the message's own advice."""
    return re.split(r"\. [A-Z]", " ".join(str(error).split()))[0]
