"""The inputs that a user gives: dictionaries, NumPy's files, and ONNX's test data folders."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from hexopt.base.errors import UsageError
from hexopt.base.options import check_choice

Inputs = str | os.PathLike[str] | Mapping[str, Any]

ASK_FOR_INPUTS = "give inputs with --inputs FEED.npz"


@dataclass(frozen=True)
class Feed:
    """The inputs of one run."""

    label: str
    arrays: dict[str, Any]
    is_wide: bool = False  # so large that only a gross error counts


def required_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def given_feeds(inputs: Inputs | Iterable[Inputs], model: ir.Model) -> list[Feed]:
    """Each item is a run, or a folder of runs. Only .npy files in a row go together, until an input comes again."""
    feeds: list[Feed] = []
    is_open = False
    for item in [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs:
        is_npy = not isinstance(item, Mapping) and Path(item).suffix.lower() == ".npy"
        for feed in [Feed("the given inputs", dict(item))] if isinstance(item, Mapping) else _read(Path(item), model):
            if is_npy and is_open and feeds[-1].arrays.keys().isdisjoint(feed.arrays):
                feeds[-1] = Feed(f"{feeds[-1].label}, {feed.label}", feeds[-1].arrays | feed.arrays)
            else:
                feeds.append(feed)
        is_open = is_npy
    for feed in feeds:
        _check_names(feed, model)
    return feeds


def as_npz(feed: Feed) -> bytes:
    """As numpy.savez writes it, which would take some names for its own arguments."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in feed.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array))
    return content.getvalue()


def _check_names(feed: Feed, model: ir.Model) -> None:
    try:
        for name in feed.arrays:
            check_choice("input", name, [value.name or "" for value in model.graph.inputs])
    except UsageError as error:
        raise UsageError(f"{feed.label}: {error}") from None
    if missing := [value.name for value in required_inputs(model) if value.name not in feed.arrays]:
        raise UsageError(f"{feed.label}: no array is named {missing[0]!r}; add one for each of {missing}")


def _read(path: Path, model: ir.Model) -> Iterator[Feed]:
    try:
        if not path.is_dir():
            yield Feed(str(path), _read_npy(path, model) if path.suffix.lower() == ".npy" else _read_npz(path))
            return
        for folder in _numbered(path, r"test_data_set_(\d+)") or [path]:
            yield Feed(str(folder), _read_folder(folder, model))
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot be read: {error.strerror}") from error


def _numbered(folder: Path, pattern: str) -> list[Path]:
    found = {int(match[1]): path for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))}
    return [found[number] for number in sorted(found)]


def _read_folder(folder: Path, model: ir.Model) -> dict[str, Any]:
    if not (files := _numbered(folder, r"input_(\d+)\.pb")):
        if not (files := sorted(folder.glob("*.npy"))):
            raise UsageError(f"{folder}: the folder has no input_0.pb, test_data_set_0 or .npy file; name another")
        return {name: array for file in files for name, array in _read_npy(file, model).items()}
    values = required_inputs(model)
    values += [value for value in model.graph.inputs if value not in values]
    if len(files) > len(values):
        raise UsageError(f"{folder}: it holds {len(files)} inputs, but the model takes {len(values)}")
    # Many such files have no names, or other names than the model's. Their order is then all that tells.
    names, contents = zip(*(_read_proto(file, value) for file, value in zip(files, values, strict=False)), strict=True)
    is_named = len(set(names)) == len(names) and set(names) <= {value.name for value in values}
    return dict(zip(names if is_named else [value.name or "" for value in values], contents, strict=False))


def _read_proto(path: Path, value: ir.Value) -> tuple[str, Any]:
    try:
        if isinstance(value.type, ir.SequenceType):
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            return sequence.name, onnx.numpy_helper.to_list(sequence)
        if isinstance(value.type, ir.OptionalType):
            optional = onnx.OptionalProto.FromString(path.read_bytes())
            return optional.name, onnx.numpy_helper.to_optional(optional)
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError("its data is in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{path}: not a whole ONNX value ({error}); write it with onnx.save_tensor") from error


def _read_npy(path: Path, model: ir.Model) -> dict[str, Any]:
    """The file is named after its input, unless the model has only one."""
    try:
        with path.open("rb") as file:
            array = _native(np.lib.format.read_array(file))
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path}: not an .npy file of a plain array ({error}); write it with numpy.save") from error
    is_named = any(value.name == path.stem for value in model.graph.inputs)
    required = required_inputs(model)
    return {required[0].name or "" if len(required) == 1 and not is_named else path.stem: array}


def _native(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX Runtime would read the bytes of a big-endian array as they lie."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_npz(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: _native(np.asarray(array)) for name, array in archive.items()}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise UsageError(f"{path}: not an .npz file of plain arrays ({error}); write it with numpy.savez") from error
