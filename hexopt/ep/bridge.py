"""The C bridge in `native/`, as Python sees it: where it is, what it exports, and how it reports failure."""

import ctypes
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from importlib.util import find_spec
from typing import TypeVar

from hexopt.base.errors import DeviceError

PROVIDER_NAME = "HexoptExecutionProvider"
# No exception can pass through ONNX Runtime, so Ctrl-C comes out of it as an error that says this.
INTERRUPTED = "hexopt was interrupted"

Result = TypeVar("Result")


class DeviceProperties(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 256),
        ("major", c_int),
        ("minor", c_int),
        ("multiprocessors", c_int),
        ("shared_bytes", c_int),
    )


class OrtFunctionEntry(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("result", c_char_p), ("parameters", c_char_p), ("address", POINTER(c_void_p)))


# The result type of each export, then its parameters.
EXPORTS = {
    "hexopt_failure": (c_char_p, []),
    "hexopt_set_failure": (None, [c_char_p]),
    "hexopt_open_device": (c_void_p, [c_char_p, c_int, c_bool, POINTER(DeviceProperties)]),
    "hexopt_enter": (c_bool, [c_void_p]),
    "hexopt_leave": (c_bool, [c_void_p, c_bool]),
    "hexopt_upload": (c_uint64, [c_void_p, c_void_p, c_size_t]),
    "hexopt_free": (None, [c_void_p, c_uint64]),
    "hexopt_download": (c_bool, [c_void_p, c_void_p, c_uint64, c_size_t]),
    "hexopt_load_ptx": (c_void_p, [c_void_p, c_char_p, c_char_p, POINTER(c_void_p)]),
    "hexopt_unload": (c_bool, [c_void_p, c_void_p]),
    "hexopt_allow_shared_bytes": (c_bool, [c_void_p, c_void_p, c_int]),
    "hexopt_set_profile": (None, [c_void_p]),
    "hexopt_stopwatch_create": (c_void_p, [c_void_p]),
    "hexopt_stopwatch_destroy": (None, [c_void_p]),
    "hexopt_stopwatch_start": (c_bool, [c_void_p]),
    "hexopt_stopwatch_stop": (c_bool, [c_void_p, POINTER(ctypes.c_float)]),
    "hexopt_ort_functions": (POINTER(OrtFunctionEntry), []),
    "hexopt_set_hooks": (None, [c_void_p]),
    "hexopt_define_op": (c_bool, [c_char_p, c_char_p, c_char_p, c_char_p]),
}


def path() -> str:
    spec = find_spec("hexopt.ep._bridge")
    if spec is None or spec.origin is None:
        raise DeviceError(
            "hexopt's native library was not built, which happens when there is no C compiler at installation. "
            "Install one (Debian: apt install build-essential), then reinstall hexopt with pip's --no-cache-dir"
        )
    return spec.origin


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(path())
    for name, (result, parameters) in EXPORTS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def checked(result: Result) -> Result:
    """The result of an export, which is false or null if it failed."""
    if not result:
        raise DeviceError(library().hexopt_failure().decode(errors="replace"))
    return result


def retain(value: object) -> int:
    """A reference for C to hold. It keeps the object alive until `release`, even through the interpreter's exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return id(value)


def release(value: object) -> None:
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(value))
