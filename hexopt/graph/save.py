"""Writes a model, streaming its weights. The files appear whole or not at all."""

import contextlib
import errno
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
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
    return save_together({Path(path): model})[Path(path)]


def save_together(outputs: Mapping[Path, ir.Model | bytes]) -> dict[Path, int]:
    """Writes all of them or none, and returns the bytes of each."""
    files: dict[Path, Content] = {}
    sizes = {}
    for path, output in outputs.items():
        check_destination(path)
        own: dict[Path, Content] = {path: [memoryview(output)]} if isinstance(output, bytes) else _files(output, path)
        if clash := next((file for file in own if is_among(file, *files)), None):
            raise ModelError(f"cannot write {clash}: two outputs have that name; choose another")
        files |= own
        sizes[path] = sum(map(_size, own.values()))
    if files:
        _write_together(files)
    return sizes


def check_destination(path: Path) -> None:
    """What can be told before any work is done."""
    with _blaming(path):
        if path.exists() and not path.is_file():
            raise ModelError(f"cannot write {path}: it is not a regular file; choose another name")
        if not path.parent.is_dir():
            raise ModelError(f"cannot write {path}: there is no folder {path.parent}; make it, or choose another place")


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
    if is_among(path, *origin.data_files):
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
    inputs = set() if origin.model_file and is_among(path, origin.model_file) else origin.files
    suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    return next(candidate for candidate in candidates if not is_among(candidate, *inputs))


def is_among(path: Path, *files: Path) -> bool:
    """Whether replacing `path` would change what one of `files`, which may be links, reads as."""
    return any(_entry(path) in (_entry(file), os.path.realpath(file)) for file in files)


def _entry(path: Path) -> str:
    return os.path.join(os.path.realpath(path.parent), path.name)


def _write_together(files: dict[Path, Content]) -> None:
    """Writes the files out of sight, and then moves them into place."""
    staged: dict[Path, Path] = {}
    with contextlib.ExitStack() as cleanup:
        for path, content in files.items():
            check_destination(path)
            with _blaming(path):
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".hexopt-", dir=path.parent))
                staged[path] = Path(folder, path.name)
                _write(staged[path], content)
                if path.exists():
                    shutil.copymode(path, staged[path])
        with _blaming(last := next(reversed(staged))):
            if len(staged) == 1:
                os.replace(staged[last], last)
            else:
                _swap_in(staged)


def _write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        for piece in content:
            if isinstance(piece, ir.LazyTensor):
                piece.tofile(file)
            else:
                file.write(piece.tobytes())
        file.flush()
        os.fsync(file.fileno())


def _swap_in(staged: Mapping[Path, Path]) -> None:
    """Replaces several files, or none.

    The old model leaves first and the new one comes last, so that a model never lies beside another's weights. The
    old files wait outside the staging folders, which are always deleted: if they cannot be put back they are not lost.
    """
    paths = list(staged)
    parked = {path: path.with_name(f"{staged[path].parent.name}-old") for path in paths}
    try:
        for path in reversed(paths):
            if os.path.lexists(path):
                os.replace(path, parked[path])
        for path in paths:
            os.replace(staged[path], path)
    except BaseException:
        for path in reversed(paths):
            if not staged[path].exists():
                path.unlink()
        for path in paths:
            if os.path.lexists(parked[path]):
                os.replace(parked[path], path)
        raise
    for old in parked.values():
        old.unlink(missing_ok=True)
