"""hexopt inside ONNX Runtime: as an execution provider, or as a library of custom ops."""

import re
import threading
from functools import cache
from importlib import import_module
from types import ModuleType

from hexopt.base.errors import DeviceError
from hexopt.ep import bridge

# Earlier versions confuse the overloads of one function, and can crash on an optimized model.
OLDEST_ONNXRUNTIME = (1, 27)

_lock = threading.RLock()


def library_path() -> str:
    """The library to give to `SessionOptions.register_custom_ops_library`. It works in this process only."""
    with _lock:
        return _prepare_library()


def register() -> None:
    """Makes "HexoptExecutionProvider" a provider that sessions can name. Calling it again does nothing."""
    with _lock:
        path = library_path()
        ort = import_onnxruntime()
        if all(device.ep_name != bridge.PROVIDER_NAME for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(bridge.PROVIDER_NAME, path)


@cache
def _prepare_library() -> str:
    import_onnxruntime()
    path = bridge.path()
    # The hooks bring in ONNX Runtime and the whole kernel compiler, which `import hexopt` does without.
    from hexopt.ep import hooks

    hooks.install()
    return path


def import_onnxruntime(*, of_any_version: bool = False) -> ModuleType:
    cure = "pip install --upgrade onnxruntime (or onnxruntime-gpu, but never both)"
    try:
        ort = import_module("onnxruntime")
    except ImportError as error:
        raise DeviceError(f"running a model needs ONNX Runtime ({error}). Install it with: {cure}") from error
    if not of_any_version and tuple(map(int, re.findall(r"\d+", ort.__version__)[:2])) < OLDEST_ONNXRUNTIME:
        oldest = ".".join(map(str, OLDEST_ONNXRUNTIME))
        raise DeviceError(f"hexopt needs ONNX Runtime {oldest} or later, and this is {ort.__version__}. Run: {cure}")
    return ort
