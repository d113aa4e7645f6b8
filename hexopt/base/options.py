"""The options of one `optimize` call."""

from dataclasses import dataclass

from hexopt.base.errors import UsageError

TARGETS = ("cuda", "onnx")
PRECISIONS = ("tf32", "fp32")


@dataclass(frozen=True)
class Options:
    target: str = "cuda"
    precision: str = "tf32"
    opset: int | None = None

    def __post_init__(self) -> None:
        for name, value, choices in (("target", self.target, TARGETS), ("precision", self.precision, PRECISIONS)):
            if value not in choices:
                raise UsageError(f"unknown {name} {value!r}; choose one of: {', '.join(choices)}")
        if not isinstance(self.opset, int | None):
            raise UsageError(f"the opset must be an integer, not {self.opset!r}")
