"""Weights that stay in their files, and the record of which files a model came from."""

import mmap
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from hexopt.base.errors import ModelError
from hexopt.graph.lookalikes import lookalike

_CHUNK_BYTES = 16 << 20
_ORIGIN_KEY = "hexopt.origin"


class MappedTensor(ir.LazyTensor):
    """A tensor whose bytes lie in a mapped file. `numpy()` is a read-only view of them, which may be unaligned.

    The mapping outlives the file's name, so the tensor is still good after another file has taken that name.
    """

    def __init__(self, like: ir.ExternalTensor, file: mmap.mmap, offset: int) -> None:
        self._file = file
        self._offset = offset
        self._bytes = memoryview(file)[offset : offset + like.nbytes]
        super().__init__(
            partial(_view, self._bytes, like.dtype, like.shape),
            like.dtype,
            like.shape,
            name=like.name,
            doc_string=like.doc_string,
            metadata_props=like.metadata_props,
        )

    def tofile(self, file: BinaryIO) -> None:
        """Streams the bytes, and drops the pages behind it so that they do not pile up in this process."""
        for start in range(0, self.nbytes, _CHUNK_BYTES):
            written = file.write(self._bytes[start : start + _CHUNK_BYTES])
            page, within_page = divmod(self._offset + start, mmap.PAGESIZE)
            if hasattr(mmap, "MADV_DONTNEED"):
                self._file.madvise(mmap.MADV_DONTNEED, page * mmap.PAGESIZE, within_page + written)


def _view(data: memoryview, dtype: ir.DataType, shape: ir.Shape) -> ir.TensorProtocol:
    if dtype.itemsize < 1:  # NumPy has no packed types, so this one takes a copy
        return ir.serde.deserialize_tensor(onnx.TensorProto(data_type=dtype, dims=shape.numpy(), raw_data=bytes(data)))
    return ir.Tensor(np.frombuffer(data, dtype.numpy()).reshape(shape.numpy()), dtype)


@dataclass
class Origin:
    """The files that a model was read from, which saving it must not harm."""

    model_file: Path | None = None
    data_files: set[Path] = field(default_factory=set)

    @property
    def files(self) -> set[Path]:
        return self.data_files | ({self.model_file} if self.model_file else set())

    @staticmethod
    def of(model: ir.Model) -> "Origin":
        origin: Origin = model.graph.meta.get(_ORIGIN_KEY, Origin())
        return origin

    def record(self, model: ir.Model) -> None:
        model.graph.meta[_ORIGIN_KEY] = self


class DataFiles:
    """Maps external-data files, each once."""

    def __init__(self) -> None:
        self.mappings: dict[Path, mmap.mmap] = {}

    def tensor(self, external: ir.ExternalTensor, folder: Path) -> ir.TensorProtocol:
        if external.nbytes == 0:
            return ir.Tensor(np.empty(external.shape.numpy(), external.dtype.numpy()), name=external.name)
        path = (folder / external.location).absolute()
        if path not in self.mappings:
            _check_contained(os.fspath(external.location), folder)
            try:
                self.mappings[path] = map_file(path)
            except ModelError as error:
                raise ModelError(f"its external data {str(external.location)!r}: {error}") from error
        return tensor_at(self.mappings[path], external)


def map_file(path: Path) -> mmap.mmap:
    try:
        if not path.exists():
            raise ModelError("no such file; check the path")
        if not path.is_file():
            raise ModelError("not a regular file; check the path")
        if path.stat().st_size == 0:
            raise ModelError("the file is empty; download or export it again")
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from error


def tensor_at(file: mmap.mmap, external: ir.ExternalTensor) -> MappedTensor:
    """The tensor that `external` describes, once it is known to lie within `file`."""
    offset = external.offset or 0
    if external.length not in (None, external.nbytes):
        raise ModelError(
            f"tensor {external.name!r} has {external.length} bytes of data where its type and shape need "
            f"{external.nbytes}; export the model again"
        )
    if not 0 <= offset <= len(file) - external.nbytes:
        if advice := lookalike(file):
            raise ModelError(f"its external data {str(external.location)!r} is {advice}")
        raise ModelError(
            f"its external data {str(external.location)!r} has {len(file)} bytes, but tensor {external.name!r} ends "
            f"at byte {offset + external.nbytes}; download or export it again"
        )
    return MappedTensor(external, file, offset)


def _check_contained(location: str, folder: Path) -> None:
    """A model must not be able to copy any file that its user can read into the output."""
    folder = folder.resolve()
    # A Hugging Face cache holds REPOSITORY/snapshots/REVISION/FILE as a link into a folder of blobs.
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    blobs = [place / "blobs" for repository in repositories for place in (repository, repository.parent)]
    if "\0" not in location and not os.path.isabs(location) and os.pardir not in Path(location).parts:
        target = Path(os.path.realpath(folder / location))
        if any(target.is_relative_to(allowed) for allowed in (folder, *blobs)):
            return
    raise ModelError(f"its external data {location!r} lies outside the model's folder; put a copy beside the model")
