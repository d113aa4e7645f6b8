"""The inputs that two models are compared on: read from files, or drawn."""

import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from hexopt.base.errors import UsageError

Inputs = str | os.PathLike[str] | Mapping[str, Any]

ASK_FOR_INPUTS = "give inputs with --inputs FEED.npz"


@dataclass(frozen=True)
class Feed:
    """The inputs of one run."""

    label: str
    arrays: dict[str, Any]


@dataclass(frozen=True)
class _Sizes:
    """A dynamic dimension is sized by its place, so that inputs agree even if their dimensions have no names."""

    leading: int
    other: int


# One round size and one odd one, both small enough for the simulator.
_SIZES = (_Sizes(leading=1, other=32), _Sizes(leading=2, other=19))

# Operators whose first output holds only values of their first input.
_REARRANGING = frozenset(
    ("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")
)
# Operators that may stand between a stored table and the lookup, and keep its shape.
_DECODING = frozenset(("Cast", "DequantizeLinear", "Identity"))


def given_feed(inputs: Inputs, model: ir.Model) -> Feed:
    if isinstance(inputs, Mapping):
        feed = Feed("the given inputs", dict(inputs))
    else:
        feed = Feed(os.fspath(inputs), _read_npz(inputs))
    names = [value.name for value in model.graph.inputs]
    if unknown := [name for name in feed.arrays if name not in names]:
        raise UsageError(f"{feed.label}: the model has no input {unknown[0]!r}; its inputs are {names}")
    if missing := [value.name for value in _required_inputs(model) if value.name not in feed.arrays]:
        raise UsageError(f"{feed.label}: no array is named {missing[0]!r}; add one for each of {missing}")
    return feed


def drawn_feeds(model: ir.Model) -> list[Feed]:
    """The same inputs every time, at two sizes of the dynamic dimensions."""
    rng = np.random.default_rng(0)
    values = _required_inputs(model)
    tables = {value: size for value in values if (size := _smallest_table(value)) is not None}
    feeds = []
    for sizes in _SIZES:
        shapes = _shapes(values, sizes, {})
        arrays = {value.name or "": _draw(value, shapes[value], tables, rng) for value in values}
        largest = max(shapes.values(), key=math.prod, default=())
        feeds.append(Feed(f"drawn inputs ({'×'.join(map(str, largest)) or 'scalars'})", arrays))
    return feeds


def usual_shapes(values: list[ir.Value], named: Mapping[str, int]) -> dict[ir.Value, tuple[int, ...]]:
    """The shapes of the first drawn inputs, but for the dimensions in `named`."""
    return _shapes(values, _SIZES[0], dict(named))


def _read_npz(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from error
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise UsageError(f"{path}: not an .npz file of plain arrays ({error}); write it with numpy.savez") from error


def _required_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def _shapes(values: list[ir.Value], sizes: _Sizes, named: dict[str, int]) -> dict[ir.Value, tuple[int, ...]]:
    def size_of(axis: int, dim: int | ir.SymbolicDim) -> int:
        by_place = sizes.other if axis else sizes.leading
        if isinstance(dim, int):
            return dim if dim >= 0 else by_place
        if not dim.value:
            return by_place
        # Exporters write the length of a decoder's mask as a sum of two other dimensions.
        terms = [term.strip() for term in dim.value.split("+")]
        return sum(int(term) if term.isdecimal() else named.setdefault(term, by_place) for term in terms)

    shapes = {}
    for value in values:
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING or value.shape is None:
            raise UsageError(f"input {value.name!r} is not a tensor of numbers with a known rank; {ASK_FOR_INPUTS}")
        shapes[value] = tuple(size_of(axis, dim) for axis, dim in enumerate(value.shape))
    return shapes


def _draw(
    value: ir.Value, shape: tuple[int, ...], tables: Mapping[ir.Value, int], rng: np.random.Generator
) -> NDArray[Any]:
    assert value.dtype is not None
    dtype = value.dtype.numpy()
    if value in tables:
        limit = min(tables[value], np.iinfo(dtype).max + 1)
        return rng.integers(limit, size=shape).astype(dtype)
    if dtype in (np.uint8, np.int8):  # pixels, or quantized data
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True).astype(dtype)
    if not value.dtype.is_floating_point() or any(value.shape == indices.shape for indices in tables):
        return _padding_mask(shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def _padding_mask(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Rows of ones that end in zeros, each shorter than the last. Ones and zeros are also valid for most other uses."""
    rows, length = math.prod(shape[:-1]), math.prod(shape[-1:])
    kept = np.linspace(length, length / 2, rows + 2)[1:-1]
    return (np.arange(length) < kept[:, np.newaxis]).reshape(shape)


def _smallest_table(value: ir.Value) -> int | None:
    """The length of the shortest table that `value` is looked up in."""
    if value.dtype is None or not value.dtype.is_integer():
        return None
    lengths = []
    pending = [value]
    for indices in pending:
        for node, position in indices.uses():
            if node.op_type in ("Gather", "GatherElements") and position == 1:
                lengths.append(_table_length(node.inputs[0], node.attributes.get_int("axis", 0)))
            elif node.op_type in _REARRANGING and position == 0:
                pending.append(node.outputs[0])
    return min((length for length in lengths if length > 0), default=None)


def _table_length(table: ir.Value | None, axis: int) -> int:
    """0 if it is unknown."""
    while table is not None and (producer := table.producer()) is not None and producer.op_type in _DECODING:
        table = producer.inputs[0]
    if table is None:
        return 0
    shape = (ir.convenience.get_const_tensor(table) or table).shape
    dims = () if shape is None else shape.dims
    length = dims[axis] if -len(dims) <= axis < len(dims) else 0
    return length if isinstance(length, int) else 0
