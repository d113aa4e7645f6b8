"""Refuses the weights that `SessionOptions.add_initializer` replaces.

ONNX Runtime puts those in only after the providers have compiled, so a partition would run with the model's own. Nor
does it list them. But it refuses to add a name twice, so a copy of the options tells whether it has one.
"""

import weakref
from collections.abc import Iterable
from ctypes import byref, c_float, sizeof

import onnx_ir as ir

from hexopt.base.errors import DeviceError
from hexopt.ep import ort_api
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.ep.ort_api import Handle

_DEVICE_ALLOCATOR = _DEFAULT_MEMORY = 0  # of OrtAllocatorType and OrtMemType


class Overrides:
    def __init__(self, session_options: Handle) -> None:
        self._options = ort_api.get_handle("CloneSessionOptions", session_options)
        weakref.finalize(self, ort_api.call, "ReleaseSessionOptions", self._options).atexit = False
        self._tried: set[str] = set()

    def refuse(self, nodes: Iterable[ir.Node]) -> None:
        """If one of the nodes reads such a weight."""
        names = {value.name or "" for node in nodes for value in node.inputs if value and value.is_initializer()}
        number = c_float()
        scalar = byref(number), sizeof(number), None, 0, ir.DataType.FLOAT
        with (
            ort_api.owned("MemoryInfo", "CreateCpuMemoryInfo", _DEVICE_ALLOCATOR, _DEFAULT_MEMORY) as host,
            ort_api.owned("Value", "CreateTensorWithDataAsOrtValue", host, *scalar) as anything,
        ):
            for name in sorted(names - self._tried):
                try:
                    ort_api.call("AddInitializer", self._options, name.encode(), anything)
                except ort_api.OrtError:
                    raise DeviceError(
                        f"{PROVIDER_NAME} cannot see the value that SessionOptions.add_initializer gives {name!r}. "
                        "To replace a weight, use add_external_initializers. To share it, leave the call out: "
                        "sessions share equal weights on a device"
                    ) from None
                self._tried.add(name)
