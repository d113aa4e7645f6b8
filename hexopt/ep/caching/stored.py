"""Plain data in the disk cache, good only for the very code that made it."""

import io
import pickle
import sys
from typing import Any

from hexopt.ep.caching import cache, fingerprints

# False while hexopt's code is not what its files say, as when a test has replaced a part of it.
is_enabled = True

# An entry can hold instances of the classes of these modules, and so it cannot call anything else.
_PLAIN_MODULES = ("hexopt.ep.programs.plan", "hexopt.ep.programs.shape_program", "hexopt.ep.placement.verdict")


def name_of(kind: str, *parts: object) -> str:
    """`parts` must be all that the data depend on, each with a `repr` that says all of it."""
    return cache.entry_name(kind, fingerprints.CODE, *map(repr, parts))


def read(name: str) -> Any:
    """None if there is no sound entry."""
    if not is_enabled or (content := cache.read(name)) is None:
        return None
    try:
        return _Reader(io.BytesIO(content)).load()
    except Exception:  # a malformed pickle can raise nearly anything
        return None


def write(name: str, data: object) -> None:
    if is_enabled:
        cache.write(name, pickle.dumps(data))


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        found = getattr(sys.modules.get(module), name, None) if module in _PLAIN_MODULES else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return found
