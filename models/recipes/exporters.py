"""PyTorch's two exporters. Neither's result is tidied, since that is the optimizer's job.

Every dynamic size in an example must be above 1, or the trace takes it for a constant.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from models.synthetic.builder import Arrays

Axes = Mapping[str, Mapping[int, str]]  # the dynamic axes of each tensor, by its name


def torchscript(model: Any, example: Arrays, inputs: Axes, outputs: Axes, destination: Path) -> None:
    torch.onnx.export(
        _Positional(model, list(example)).eval(),
        _tensors(example),
        destination,
        input_names=list(example),
        output_names=list(outputs),
        dynamic_axes={**inputs, **outputs},
        opset_version=17,
        dynamo=False,
    )


def dynamo(model: Any, example: Arrays, inputs: Axes, outputs: Sequence[str], destination: Path) -> None:
    # One `Dim` for each name tells the exporter which axes are equal, as bare names would not.
    dims = {size: torch.export.Dim(size) for axes in inputs.values() for size in axes.values()}
    torch.onnx.export(
        _Positional(model, list(example)).eval(),
        _tensors(example),
        destination,
        input_names=list(example),
        output_names=list(outputs),
        dynamic_shapes=(tuple({axis: dims[size] for axis, size in inputs[name].items()} for name in example),),
        opset_version=20,
        dynamo=True,
        optimize=False,
        external_data=False,
    )


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns tuples, as the exporters do, for a model that takes and returns tensors by name."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.model(**dict(zip(self.names, tensors, strict=True))).values())


def _tensors(arrays: Arrays) -> tuple[torch.Tensor, ...]:
    return tuple(torch.tensor(array) for array in arrays.values())
