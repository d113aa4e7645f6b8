"""Inputs for a model that came with none. They are the same every time."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from hexopt.graph.shapes import name_in
from hexopt.verifier.dimensions import SIZES, Shapes, guesses
from hexopt.verifier.inputs import Feed, required_inputs
from hexopt.verifier.roles import Indices, Role, roles_of

_FULL, _PADDED, _EMPTY = range(3)  # the masks of each run
_MASKS = ("full", "padded", "empty")
_FEW = 4  # so few floats are likelier to be rates or temperatures than data
_LARGEST_INTEGER = 7
_NUDGE = 1 / 16  # enough to show, and too little to upset a deep network whose weights are all inputs


def drawn_runs(model: ir.Model, narrowed: Mapping[str, ir.Shape]) -> list[Iterator[tuple[Feed, Feed]]]:
    """For each run, the guesses at valid inputs, the most telling first.

    A guess is a pair of feeds of equal shapes, of which the second is tame: its floats are positive, and its plain
    integers 1. The inputs in `narrowed` keep to the sizes that are fixed there.
    """
    values = required_inputs(model)
    stand_ins = {ir.Value(name=each.name, type=each.type, shape=each.shape): each for each in values}
    named: dict[str, int] = {}
    for stand_in in stand_ins:
        if stand_in.shape is not None and (other := narrowed.get(stand_in.name or "")) is not None:
            pairs = [(own, new if _is_fixed(new) else own) for own, new in zip(stand_in.shape, other, strict=True)]
            named |= {label: new for own, new in pairs if isinstance(new, int) and (label := name_in(own))}
            stand_in.shape = ir.Shape([new for _, new in pairs])
    next(guesses(list(stand_ins), SIZES[0], named))  # raises for inputs that cannot be drawn
    roles = roles_of(values)

    def attempts(run: int) -> Iterator[tuple[Feed, Feed]]:
        for guess in guesses(list(stand_ins), SIZES[run], named):
            shapes = {stand_ins[stand_in]: shape for stand_in, shape in guess.items()}
            wild, tame = (_feed(shapes, roles, run, tame=tame) for tame in (False, True))
            wild.arrays.update(_other_defaults(model) if run == _PADDED else {})
            yield wild, tame

    # The last run is short and has an empty mask. For a plain batch of data it would show nothing new.
    has_lengths = any(not _is_fixed(dim) for stand_in in stand_ins for dim in (stand_in.shape or ())[1:])
    return [attempts(run) for run in range(len(SIZES) - (not has_lengths and Role.MASK not in roles.values()))]


def _is_fixed(dim: int | ir.SymbolicDim) -> bool:
    return isinstance(dim, int) and dim >= 0


def _other_defaults(model: ir.Model) -> dict[str, NDArray[Any]]:
    """A caller may override an input's default, so a model must not count on it."""
    defaults = {value.name or "": value.const_value for value in model.graph.inputs if value.const_value is not None}
    floats = {name: tensor.numpy() for name, tensor in defaults.items() if tensor.dtype.numpy().kind == "f"}
    return {name: np.asarray(x * (1 - _NUDGE) if x.any() else x + _NUDGE, x.dtype) for name, x in floats.items()}


def _feed(shapes: Shapes, roles: Mapping[ir.Value, Role | Indices], run: int, *, tame: bool) -> Feed:
    rng = np.random.default_rng(run)
    dynamic = [
        size
        for value, shape in shapes.items()
        for dim, size in zip((value.shape or ())[1:], shape[1:], strict=True)
        if not _is_fixed(dim)
    ]
    # Every other mask has the last two runs' patterns the other way round, so that no two stand in for each other.
    arrays, patterns = {}, itertools.cycle((run, (_FULL, _EMPTY, _PADDED)[run]))
    for value, shape in shapes.items():
        assert value.dtype is not None
        dtype = value.dtype.numpy()
        array: NDArray[Any]
        match roles[value]:
            case Indices(table):
                array = rng.integers(min(table, np.iinfo(dtype).max + 1), size=shape)
            case Role.MASK:
                array = _mask(shape, next(patterns))
            case Role.POSITIONS:
                array = np.broadcast_to(np.arange(math.prod(shape[-1:])).reshape(shape[-1:]), shape)
            case Role.LENGTHS if dynamic and not tame:
                array = _mask((*shape, min(dynamic)), min(run, _PADDED)).sum(axis=-1)
            case role:
                array = _data(value.dtype, shape, rng, tame=tame or (run == _FULL and _is_parameter(value, shapes)))
                if run == _PADDED and not tame and (role == Role.SIGNED or value.dtype.is_floating_point()):
                    array = _partly_negative(array, value.dtype)
        arrays[value.name or ""] = np.asarray(array).astype(dtype)
    largest = max(shapes.values(), key=math.prod, default=())
    details = ["×".join(map(str, largest)) or "scalars"]
    details += [f"{_MASKS[run]} mask"] * (Role.MASK in roles.values()) + ["positive"] * tame
    return Feed(f"drawn inputs ({', '.join(details)})", arrays)


def _is_parameter(value: ir.Value, shapes: Shapes) -> bool:
    return math.prod(shapes[value]) <= _FEW < max(map(math.prod, shapes.values())) and len(shapes[value]) <= 1


def _data(dtype: ir.DataType, shape: tuple[int, ...], rng: np.random.Generator, *, tame: bool) -> NDArray[Any]:
    if dtype in (ir.DataType.UINT8, ir.DataType.INT8):  # pixels, or quantized data
        return rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True)
    if dtype.is_integer():
        return np.ones(shape) if tame else rng.integers(1, _LARGEST_INTEGER, shape, endpoint=True)
    return rng.uniform(0.25, 1, shape) if tame else rng.standard_normal(shape)


def _partly_negative(array: NDArray[Any], dtype: ir.DataType) -> NDArray[Any]:
    """Every other integer, and the first float: one that stands alone might else be positive in every run."""
    array, chosen = np.array(array), slice(None, None, 2) if dtype.is_integer() else slice(1)
    array.flat[chosen] = -abs(array.flat[chosen])
    return array


def _mask(shape: tuple[int, ...], run: int) -> NDArray[np.bool_]:
    """Padded rows end in zeros, each sooner than the last. Beside an empty row, the others are padded at the start."""
    rows, length = math.prod(shape[:-1]), math.prod(shape[-1:])
    kept = np.linspace(length, length if run == _FULL else length / 2, rows + 2)[1:-1]
    mask = np.arange(length) < kept[:, np.newaxis]
    if run == _EMPTY:
        mask = mask[:, ::-1]
        mask[:1] = False
    return mask.reshape(shape)
