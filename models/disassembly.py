"""Machine code as text."""

import importlib.metadata
import shutil
import subprocess
import tempfile


def disassembled(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.run([_nvdisasm(), "-c", file.name], capture_output=True, text=True, check=True).stdout


def _nvdisasm() -> str:
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm") or ()
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("nvdisasm") or "nvdisasm"
    return next(str(file.locate()) for file in files if file.name == "nvdisasm")
