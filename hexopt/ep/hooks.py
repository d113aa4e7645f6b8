"""The functions that the bridge calls back, as `native/hooks.h` declares them."""

import ctypes
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object
from importlib import metadata
from typing import Any

from hexopt.base.errors import HexoptError
from hexopt.ep import bridge, custom_op, output_types
from hexopt.ep.cpu_function import CpuFunction
from hexopt.ep.custom_op import KernelNode
from hexopt.ep.device import default_kind, open_device
from hexopt.ep.native_variant import NativeVariant
from hexopt.ep.ort_api import Handle
from hexopt.ep.replay import Replayable
from hexopt.ep.sequence import NativeSequence
from hexopt.ep.session import Session

_SUCCESS = 1  # the answer of a hook that has no address to give


def hook(*parameters: Any) -> Callable[[Callable[..., int | None]], Any]:
    """Makes a function callable from C. An exception becomes a failure of the bridge: a null answer, and a message."""

    def decorate(function: Callable[..., int | None]) -> Any:
        def guarded(answer: Any, *arguments: object) -> None:
            try:
                answer[0] = function(*arguments) or _SUCCESS
            except BaseException as error:
                bridge.library().hexopt_set_failure(_describe(error).encode(errors="backslashreplace"))
                answer[0] = None

        return CFUNCTYPE(None, POINTER(c_void_p), *parameters)(guarded)

    return decorate


def _describe(error: BaseException) -> str:
    if isinstance(error, HexoptError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return f"{bridge.INTERRUPTED}: {error!r}"
    # The cause comes first, since a long message loses its end.
    return f"{type(error).__name__}: {error}\n" + "".join(traceback.format_tb(error.__traceback__))


def _hand_over(native: NativeVariant | NativeSequence, owner: object) -> int:
    native.owner = bridge.retain(owner)
    return ctypes.addressof(native)


@hook(c_int)
def default_device(ordinal: int) -> int:
    return open_device(default_kind(), ordinal).handle


@hook(c_void_p, c_void_p, c_int, POINTER(c_void_p), POINTER(c_void_p))
def open_session(options: Handle, logger: Handle, ordinal: int, device: Any, users_stream: Any) -> int:
    session = Session(options, logger, ordinal)
    device[0], users_stream[0] = session.device.handle, session.users_stream
    return bridge.retain(session)


@hook(py_object, c_void_p, c_void_p)
def claim(session: Session, graph: Handle, support: Handle) -> None:
    session.claim(graph, support)


@hook(py_object, c_void_p, c_void_p)
def compile_partition(session: Session, graph: Handle, fused_node: Handle) -> int:
    sequence = session.compile(graph, fused_node)
    return _hand_over(sequence.native, sequence)


@hook(py_object, c_void_p)
def write_log(session: Session, logger: Handle | None) -> None:
    session.log.write(logger)


@hook(c_void_p, c_char_p)
def compile_node(info: Handle, device_kind: bytes) -> int:
    sequence = KernelNode(info).compile(device_kind.decode())
    return _hand_over(sequence.native, sequence)


@hook(py_object, POINTER(c_int64), c_size_t)
def specialize(program: Replayable, key: Any, key_length: int) -> int:
    variant = program.specialize(key[:key_length])
    return _hand_over(variant.native, variant)


@hook(c_void_p)
def infer_outputs(context: Handle) -> None:
    output_types.infer(context)


@hook(c_void_p)
def open_function(info: Handle) -> int:
    return bridge.retain(CpuFunction(KernelNode(info)))


@hook(py_object, c_void_p)
def run_function(function: CpuFunction, context: Handle) -> None:
    function.run(context)


# In the order of the struct.
CALLBACKS = {
    "release": hook(py_object)(bridge.release),
    "default_device": default_device,
    "open_session": open_session,
    "claim": claim,
    "compile_partition": compile_partition,
    "write_log": write_log,
    "compile_node": compile_node,
    "specialize": specialize,
    "infer_outputs": infer_outputs,
    "open_function": open_function,
    "run_function": run_function,
}


class Hooks(ctypes.Structure):
    _fields_ = (
        ("version", c_char_p),
        ("interrupted", c_char_p),
        ("is_running", c_void_p),
        *((name, type(callback)) for name, callback in CALLBACKS.items()),
    )


def _version() -> str:
    try:
        return metadata.version("hexopt")
    except metadata.PackageNotFoundError:  # run from a source tree
        return "0.0.0"


def install() -> None:
    """Connects the bridge to this interpreter. Call it once."""
    # Py_IsInitialized turns false after the exit handlers and before any module is torn down, and needs no lock.
    is_running = ctypes.cast(ctypes.pythonapi.Py_IsInitialized, c_void_p)
    hooks = Hooks(_version().encode(), bridge.INTERRUPTED.encode(), is_running, *CALLBACKS.values())
    bridge.retain(hooks)
    bridge.library().hexopt_set_hooks(ctypes.byref(hooks))
    for provider, device_kind in custom_op.PROVIDERS.items():
        custom_op.define_ops(provider, device_kind)
