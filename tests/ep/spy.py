"""Sees the arguments of the bridge's calls to the driver."""

import ctypes
import re
from ctypes import CFUNCTYPE, c_int, c_size_t
from pathlib import Path

from hexopt.ep import bridge
from hexopt.ep.device import default_kind, open_device

DECLARATIONS = re.findall(r"F\((cu\w+), \(([^)]*)\)", (Path(bridge.__file__).parent / "native/cuda_abi.h").read_text())


class Spy:
    """Takes the place of every function in the driver table, with which the bridge's `Device` begins."""

    def __init__(self):
        self.table = (c_size_t * len(DECLARATIONS)).from_address(open_device(default_kind()).handle)
        self.original = list(self.table)
        self.calls = []
        self.callbacks = [self.wrap(slot, *declaration) for slot, declaration in enumerate(DECLARATIONS)]

    def wrap(self, slot, name, parameters):
        signature = CFUNCTYPE(c_int, *[c_size_t] * len(parameters.split(",")))

        def spy(*arguments):
            self.calls.append((name, arguments))
            return signature(self.original[slot])(*arguments)

        callback = signature(spy)
        self.table[slot] = ctypes.cast(callback, ctypes.c_void_p).value
        return callback

    def during(self, function, *arguments):
        self.calls.clear()
        function(*arguments)
        return [(name, arguments) for name, arguments in self.calls if not name.startswith("cuCtxP")]

    def leave(self):
        self.table[:] = self.original
