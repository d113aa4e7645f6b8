"""Calls into ONNX Runtime's C API. The functions are the ones that `native/ort_abi.h` declares, under their C names."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from itertools import count, takewhile
from typing import Any, NewType

from hexopt.base.errors import DeviceError
from hexopt.ep import bridge

# The address of one of ONNX Runtime's objects. It is valid only during the call that it was handed to.
Handle = NewType("Handle", int)

ABI_VERSION = 24

STATUS = b"OrtStatus*"
RESULT_TYPES = {STATUS: c_void_p, b"const char*": c_char_p, b"bool": c_bool, b"void": None}


class OrtError(DeviceError):
    """A call to ONNX Runtime failed."""


@cache
def _function(name: str) -> tuple[Callable[..., Any], bool]:
    """And whether its result is a status."""
    entries = bridge.library().hexopt_ort_functions()
    declared = takewhile(lambda entry: entry.name, (entries[index] for index in count()))
    entry = next(entry for entry in declared if entry.name.decode() == name)
    # Every parameter is a pointer or an integer, and both travel in the same registers.
    parameters = [c_void_p] * len(entry.parameters.split(b","))
    return ctypes.CFUNCTYPE(RESULT_TYPES[entry.result], *parameters)(entry.address[0]), entry.result == STATUS


def _error(name: str, status: int) -> OrtError:
    message = decode(call("GetErrorMessage", status))
    call("ReleaseStatus", status)
    return OrtError(f"ONNX Runtime's {name} failed: {message}")


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="backslashreplace")


def call(name: str, *arguments: object) -> Any:
    function, gives_status = _function(name)
    if (result := function(*arguments)) and gives_status:
        raise _error(name, result)
    return result


def get(result_type: Any, name: str, *arguments: object) -> Any:
    """Calls a function whose last parameter receives its result."""
    result = result_type()
    call(name, *arguments, byref(result))
    return result.value


def get_handle(name: str, *arguments: object) -> Handle:
    return Handle(get(c_void_p, name, *arguments) or 0)


def get_text(name: str, *arguments: object) -> str:
    return decode(get(c_char_p, name, *arguments))


def get_copied_text(name: str, *arguments: object) -> str:
    """Calls a function that ends in a buffer and its size, and that tells the size when given no buffer."""
    size = c_size_t(get(c_size_t, name, *arguments, None))
    buffer = ctypes.create_string_buffer(size.value)
    call(name, *arguments, buffer, byref(size))
    return decode(buffer.value)


def get_list(owner_type: str, items: str, owner: Handle) -> list[Handle]:
    """Calls a pair of functions such as Node_GetNumInputs and Node_GetInputs."""
    length = get(c_size_t, f"{owner_type}_GetNum{items}", owner)
    handles = (c_void_p * length)()
    if length:
        call(f"{owner_type}_Get{items}", owner, handles, length)
    return [Handle(handle or 0) for handle in handles]


@contextmanager
def owned(type_name: str, name: str, *arguments: object) -> Iterator[Handle]:
    """Like `get_handle`, for a result that the caller must release."""
    handle = get_handle(name, *arguments)
    try:
        yield handle
    finally:
        call(f"Release{type_name}", handle)


def session_config(options: Handle) -> dict[str, str]:
    keys, values, length = POINTER(c_char_p)(), POINTER(c_char_p)(), c_size_t()
    with owned("KeyValuePairs", "GetSessionOptionsConfigEntries", options) as pairs:
        call("GetKeyValuePairs", pairs, byref(keys), byref(values), byref(length))
        return {decode(keys[index]): decode(values[index]) for index in range(length.value)}
