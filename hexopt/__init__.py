"""hexopt: an ONNX graph optimizer and a GPU execution provider for ONNX Runtime.

The names in `__all__` are the whole public API. They are imported on first use, so that `hexopt --help` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hexopt.base.errors import HexoptError
    from hexopt.optimizer import optimize
    from hexopt.planner import plan
    from hexopt.provider import library_path, register
    from hexopt.verifier import verify

__all__ = ["HexoptError", "library_path", "optimize", "plan", "register", "verify"]

_HOMES = {
    "HexoptError": "base.errors",
    "library_path": "provider",
    "optimize": "optimizer",
    "plan": "planner",
    "register": "provider",
    "verify": "verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
