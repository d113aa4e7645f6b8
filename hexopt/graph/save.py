"""Writes a model, streaming its weights. The files appear whole or not at all."""

import contextlib
import errno
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.graph import wire
from hexopt.graph.load import text_format
from hexopt.graph.mapped import Origin
from hexopt.graph.skeleton import WEIGHT_BYTES, Skeleton, skeleton

Content = list[memoryview | ir.TensorProtocol]

_PROTOBUF_LIMIT = onnx.checker.MAXIMUM_PROTOBUF
_DATA_ALIGNMENT = 64


def save(model: ir.Model, path: str | os.PathLike[str]) -> int:
    """Returns the bytes written. The weights go to `path`.data if they were external or do not fit in a protobuf."""
    with _blaming(path):
        _write_together(files := _files(model, Path(path)))
    return sum(map(_size, files.values()))


def save_bytes(content: bytes, path: str | os.PathLike[str]) -> None:
    """For the files that go with a model."""
    with _blaming(path):
        _write_together({Path(path): [memoryview(content)]})


@contextlib.contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "free some space, or choose another place" if error.errno == errno.ENOSPC else "choose another place"
        raise ModelError(f"cannot write {os.fspath(path)}: {error.strerror or error}; {cure}") from error


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """`model` with a copy of all its weights inside."""
    content = _assemble(skeleton(model))
    if _size(content) > _PROTOBUF_LIMIT:
        raise ModelError("the model is over the 2 GiB that a protobuf can hold; save it to a .onnx file")
    return onnx.load_model_from_string(b"".join(piece.tobytes() for piece in content))


class _DataFile:
    """An external-data file in the making."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.content: Content = []
        self._size = 0

    def add(self, weight: ir.TensorProtocol, proto: onnx.TensorProto) -> None:
        """Appends `weight`, and makes `proto` refer to it."""
        padding = -self._size % _DATA_ALIGNMENT
        offset = self._size + padding
        self.content += [memoryview(bytes(padding)), weight]
        self._size = offset + weight.nbytes
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", self.path.name), ("offset", offset), ("length", weight.nbytes)):
            proto.external_data.add(key=key, value=str(value))


def _files(model: ir.Model, path: Path) -> dict[Path, Content]:
    """What to write where, the model's own file last."""
    origin = Origin.of(model)
    if _is_among(path, *origin.data_files):
        raise ModelError(f"cannot write {path}: it holds the input's weights; choose another name")
    if text := text_format(path):
        return {path: [memoryview(onnx.serialization.registry.get(text).serialize_proto(to_proto(model)))]}
    bare = skeleton(model)
    if not origin.data_files and _size(whole := _assemble(bare)) <= _PROTOBUF_LIMIT:
        return {path: whole}
    data = _DataFile(_data_path(path, origin))
    content = _assemble(bare, data)
    return {data.path: data.content, path: content} if data.content else {path: content}


def _assemble(bare: Skeleton, data: _DataFile | None = None) -> Content:
    """The serialized model, with its weights put back in or moved to `data`."""
    buffer = memoryview(bare.proto.SerializeToString(deterministic=True))

    def put_back(field: wire.Field) -> Content:
        serialized = buffer[field.payload : field.end]
        proto = onnx.TensorProto.FromString(bytes(serialized))
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return [serialized]
        weight = bare.weights[onnx.external_data_helper.ExternalDataInfo(proto).offset or 0]
        proto.ClearField("data_location")
        proto.ClearField("external_data")
        if data is not None and weight.nbytes >= WEIGHT_BYTES:
            data.add(weight, proto)
            return [memoryview(proto.SerializeToString())]
        return [memoryview(proto.SerializeToString()), *wire.delimited(proto.RAW_DATA_FIELD_NUMBER, [weight])]

    return wire.TensorEditor[ir.TensorProtocol](buffer, put_back).pieces()


def _size(content: Content) -> int:
    return sum(piece.nbytes for piece in content)


def _data_path(path: Path, origin: Origin) -> Path:
    """`path`.data, unless that file belongs to an input which is going to outlive this save."""
    inputs = set() if origin.model_file and _is_among(path, origin.model_file) else origin.files
    suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    return next(candidate for candidate in candidates if not _is_among(candidate, *inputs))


def _is_among(path: Path, *files: Path) -> bool:
    """Whether replacing `path` would change what one of `files`, which may be links, reads as."""
    entry = path.parent.resolve() / path.name
    return any(entry in (file.parent.resolve() / file.name, file.resolve()) for file in files)


def _write_together(files: dict[Path, Content]) -> None:
    """Writes the files, which share a folder, out of sight, and then moves them into place."""
    paths = list(files)
    for path in paths:
        if path.exists() and not path.is_file():
            raise ModelError(f"cannot write {path}: it is not a regular file; choose another name")
    with tempfile.TemporaryDirectory(prefix=".hexopt-", dir=paths[0].parent) as folder:
        staging = Path(folder)
        for path, content in files.items():
            _write(staging / path.name, content)
            if path.exists():
                shutil.copymode(path, staging / path.name)
        if len(paths) == 1:
            os.replace(staging / paths[0].name, paths[0])
        else:
            _swap_in(paths, staging)


def _write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        for piece in content:
            if isinstance(piece, ir.LazyTensor):
                piece.tofile(file)
            else:
                file.write(piece.tobytes())
        file.flush()
        os.fsync(file.fileno())


def _swap_in(paths: Sequence[Path], staging: Path) -> None:
    """Replaces several files, or none.

    The old model leaves first and the new one comes last, so that a model never lies beside another's weights. The
    old files wait outside `staging`, which is always deleted: if they cannot be put back they are at least not lost.
    """
    parked = {path: path.with_name(f"{staging.name}-{index}") for index, path in enumerate(paths)}
    try:
        for path in reversed(paths):
            if os.path.lexists(path):
                os.replace(path, parked[path])
        for path in paths:
            os.replace(staging / path.name, path)
    except BaseException:
        for path in reversed(paths):
            if not (staging / path.name).exists():
                path.unlink()
        for path in paths:
            if os.path.lexists(parked[path]):
                os.replace(parked[path], path)
        raise
    for old in parked.values():
        old.unlink(missing_ok=True)
