"""The options of one `optimize` call."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hexopt.base.errors import UsageError

TARGETS = ("cuda", "onnx")
PRODUCT_PRECISIONS = ("tf32", "fp32")  # how a kernel may multiply float32 operands
PRECISIONS = (*PRODUCT_PRECISIONS, "fp16", "bf16", "bf16-matmul")
PLACEMENTS = ("auto", "all")  # which partitions of a split model run on the device
WEIGHTS = ("int8", "int4")
GPUS = {
    "a100": "sm_80",
    "a10": "sm_86",
    "rtx3090": "sm_86",
    "l4": "sm_89",
    "l40s": "sm_89",
    "rtx4090": "sm_89",
    "h100": "sm_90",
    "h200": "sm_90",
    "b200": "sm_100",
    "rtx5090": "sm_120",
}

_MOST_LISTED = 12


def nearest_name(name: str, choices: Collection[str]) -> str | None:
    """Among many choices, any is better than a list."""
    cutoff = 0.6 if len(choices) <= _MOST_LISTED else 0
    return next(iter(difflib.get_close_matches(name, choices, n=1, cutoff=cutoff)), None)


def check_choice(what: str, name: object, choices: Collection[str]) -> None:
    """Raise unless `name` is one of `choices`, and suggest the nearest."""
    if name in choices:
        return
    nearest = nearest_name(str(name), choices)
    listed = f"choose one of: {', '.join(choices)}" if choices else "there are none"
    raise UsageError(f"unknown {what} {name!r}; {f'did you mean {nearest!r}?' if nearest else listed}")


def architecture_of(gpu: str) -> str:
    """A GPU is named by its model or by its architecture."""
    if re.fullmatch(r"sm_\d+", gpu):
        return gpu
    check_choice("GPU", gpu, GPUS)
    return GPUS[gpu]


@dataclass(frozen=True)
class Options:
    target: str = "cuda"
    precision: str = "tf32"
    opset: int | None = None
    dim: Mapping[str, int] = field(default_factory=dict)
    input_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    skip: frozenset[str] = frozenset()
    explain: str | None = None
    gpu: str | None = None
    weights: str | None = None
    keep_fp32: tuple[str, ...] = ()
    samples: tuple[Mapping[str, Any], ...] = ()  # the inputs of some typical runs

    def __post_init__(self) -> None:
        check_choice("target", self.target, TARGETS)
        check_choice("precision", self.precision, PRECISIONS)
        if self.weights is not None:
            check_choice("type of weights", self.weights, WEIGHTS)
        if self.gpu is not None:
            architecture_of(self.gpu)
        if not isinstance(self.opset, int | None):
            raise UsageError(f"the opset must be an integer, not {self.opset!r}")

    @property
    def product_precision(self) -> str:
        """Of the products whose operands stay float32."""
        return "fp32" if self.precision == "fp32" else "tf32"
