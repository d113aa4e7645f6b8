"""Refuses to share a model with another provider for NVIDIA GPUs.

A session has one allocator and one kind of stream for a GPU: those of the provider that is named first. The CUDA
provider's kernels expect streams of its own, so it can follow hexopt only if it is left no node.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir
import onnxruntime as ort

from hexopt.base.errors import DeviceError
from hexopt.ep.bridge import PROVIDER_NAME
from hexopt.graph.edit import label

NVIDIA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")


@dataclass(frozen=True)
class Rivals:
    before: tuple[str, ...]
    after: tuple[str, ...]

    @classmethod
    def of_the_new_session(cls) -> Self:
        names = [name for name in _requested_providers() if name in ort.get_available_providers()]
        place = names.index(PROVIDER_NAME) if PROVIDER_NAME in names else 0
        return cls(*(tuple(n for n in side if n in NVIDIA_PROVIDERS) for side in (names[:place], names[place:])))

    def refuse(self, taken: Mapping[ir.Node, str], left: Mapping[ir.Node, str]) -> None:
        """`taken` has the provider of each node that has one, and `left` the reason for each that hexopt leaves."""
        if earlier := [*self.before, *(name for name in taken.values() if name in NVIDIA_PROVIDERS)]:
            raise DeviceError(f"{PROVIDER_NAME} cannot follow {earlier[0]}. {_cure(earlier[0])}")
        if self.after and left:
            node, reason = next(iter(left.items()))
            raise DeviceError(
                f"{PROVIDER_NAME} cannot leave a node to {self.after[0]}, and does not run {label(node)!r}: {reason}. "
                + _cure(self.after[0])
            )


def _cure(rival: str) -> str:
    return (
        f"ONNX Runtime would give both the same streams. Remove {rival} from the providers, or else remove "
        f"{PROVIDER_NAME} and load hexopt.library_path() as a custom op library"
    )


def _requested_providers() -> list[str]:
    """ONNX Runtime tells a provider nothing of the others, but the call that named them is on this thread's stack."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_create_inference_session":
        frame = frame.f_back
    providers = frame.f_locals.get("providers") if frame else None
    return [each if isinstance(each, str) else each[0] for each in providers or ()]
