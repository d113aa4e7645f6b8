"""Dynamic dimensions that the user has fixed."""

import numbers
from collections.abc import Mapping

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import Options, check_choice
from hexopt.graph.shapes import name_in


def freeze_dimensions(model: ir.Model, options: Options) -> None:
    """A dimension that one input's shape fixes is fixed wherever its name appears."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    names = {name: None for value in inputs.values() for each in value.shape or () if (name := name_in(each))}
    sizes: dict[str, int] = {}

    def fix(name: str, size: int) -> None:
        if sizes.setdefault(name, size) != size:
            raise UsageError(f"dimension {name!r} is given as both {sizes[name]} and {size}")

    for name, size in options.dim.items():
        check_choice("dimension", name, names)
        fix(name, _checked(name, size))
    for name, given in options.input_shape.items():
        check_choice("input", name, inputs)
        value, shape = inputs[name], [_checked(name, size) for size in given]
        if not isinstance(value.type, ir.TensorType) or not _fits(value.shape, shape):
            raise UsageError(f"input {name!r} is {value.type}{value.shape or ''}, and cannot have the shape {shape}")
        for dimension, size in zip(value.shape or (), shape, strict=False):
            if (label := name_in(dimension)) is not None:
                fix(label, size)
        value.shape = ir.Shape(shape)
    _substitute(model, sizes)
    for name, value in inputs.items():
        if value.const_value is not None and not _fits(value.shape, list(value.const_value.shape.numpy())):
            raise UsageError(f"input {name!r} has a default of shape {value.const_value.shape}, which would not fit")


def _checked(name: str, size: object) -> int:
    if not isinstance(size, numbers.Integral) or not 0 <= int(size) < 2**62:
        raise UsageError(f"{size!r} is not a size for {name!r}; give a whole number, 0 or more")
    return int(size)


def _fits(declared: ir.Shape | None, shape: list[int]) -> bool:
    if declared is None:
        return True
    sizes = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(a == b for a, b in sizes if isinstance(a, int) and a >= 0)


def _substitute(model: ir.Model, sizes: Mapping[str, int]) -> None:
    # What the file declares for other values is not proved: an output's dimension may only share an input's name.
    for value in model.graph.inputs if sizes else ():
        if value.shape is not None:
            value.shape = ir.Shape([sizes.get(name_in(each) or "", each) for each in value.shape])
