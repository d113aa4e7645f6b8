"""Edits the tensors of a serialized model in protobuf's wire format, without parsing or copying the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, Protocol, TypeVar

import onnx


class WireError(Exception):
    """The bytes are not a well-formed protobuf message."""


class _TooDeep(WireError):
    pass


class WireType(IntEnum):
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5


class Piece(Protocol):
    """A run of bytes whose length is known, though it need not be in memory."""

    @property
    def nbytes(self) -> int: ...


P = TypeVar("P", bound=Piece)

_TYPE_BITS = 3
_DIGIT_BITS = 7
_MORE = 1 << _DIGIT_BITS
_VARINT_BITS = 64
_FIXED_BYTES: dict[int, int] = {WireType.FIXED64: 8, WireType.FIXED32: 4}
_MAX_DEPTH = 95  # protobuf's own limit is 100, and a type's messages lie below those that are followed here

# For each message on a way from a model to its tensors, the fields that lead on and the messages that they hold.
_TOWARDS_TENSORS: dict[type, dict[int, type]] = {
    onnx.ModelProto: {
        onnx.ModelProto.GRAPH_FIELD_NUMBER: onnx.GraphProto,
        onnx.ModelProto.FUNCTIONS_FIELD_NUMBER: onnx.FunctionProto,
    },
    onnx.FunctionProto: {onnx.FunctionProto.NODE_FIELD_NUMBER: onnx.NodeProto},
    onnx.GraphProto: {
        onnx.GraphProto.NODE_FIELD_NUMBER: onnx.NodeProto,
        onnx.GraphProto.INITIALIZER_FIELD_NUMBER: onnx.TensorProto,
    },
    onnx.NodeProto: {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: onnx.AttributeProto},
    onnx.AttributeProto: {
        onnx.AttributeProto.T_FIELD_NUMBER: onnx.TensorProto,
        onnx.AttributeProto.TENSORS_FIELD_NUMBER: onnx.TensorProto,
        onnx.AttributeProto.G_FIELD_NUMBER: onnx.GraphProto,
        onnx.AttributeProto.GRAPHS_FIELD_NUMBER: onnx.GraphProto,
    },
}


@dataclass(frozen=True, slots=True)
class Field:
    """One field of a message, as offsets into the buffer: its header is at `start`, its value at `payload`."""

    number: int
    delimited: bool
    start: int
    payload: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.payload


def fields(buffer: memoryview, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in `buffer[start:end]`."""
    while start < end:
        tag, payload = _read_varint(buffer, start, end)
        number, wire_type = divmod(tag, 1 << _TYPE_BITS)
        if number == 0:
            raise WireError(f"no field starts at byte {start}")
        if wire_type == WireType.DELIMITED:
            size, payload = _read_varint(buffer, payload, end)
        elif wire_type == WireType.VARINT:
            size = _read_varint(buffer, payload, end)[1] - payload
        elif wire_type in _FIXED_BYTES:
            size = _FIXED_BYTES[wire_type]
        else:
            raise WireError(f"no field starts at byte {start}")
        if payload + size > end:
            raise WireError(f"the field at byte {start} is {payload + size - end} bytes short")
        yield Field(number, wire_type == WireType.DELIMITED, start, payload, payload + size)
        start = payload + size


def delimited(number: int, pieces: Sequence[memoryview | P]) -> list[memoryview | P]:
    """The field `number`, holding `pieces`."""
    header = _varint(number << _TYPE_BITS | WireType.DELIMITED) + _varint(sum(piece.nbytes for piece in pieces))
    return [memoryview(header), *pieces]


@dataclass(frozen=True)
class TensorEditor(Generic[P]):
    """Replaces each `TensorProto` of `min_bytes` or more in a serialized model with what `edit` makes of it."""

    buffer: memoryview
    edit: Callable[[Field], Sequence[memoryview | P]]
    min_bytes: int = 0

    def pieces(self) -> list[memoryview | P]:
        """The edited model. What did not change is a view of the buffer."""
        return self._message(onnx.ModelProto, 0, len(self.buffer), depth=0)

    def _message(self, kind: type, start: int, end: int, depth: int) -> list[memoryview | P]:
        if depth > _MAX_DEPTH:
            raise _TooDeep(f"messages are nested over {_MAX_DEPTH} deep")
        pieces: list[memoryview | P] = []
        kept_from = start
        for field in fields(self.buffer, start, end):
            inner = _TOWARDS_TENSORS[kind].get(field.number)
            if inner is None or not field.delimited or field.size < self.min_bytes:
                continue
            if inner is onnx.TensorProto:
                content = self.edit(field)
            else:
                content = self._message(inner, field.payload, field.end, depth + 1)
            pieces += [self.buffer[kept_from : field.start], *delimited(field.number, content)]
            kept_from = field.end
        return [*pieces, self.buffer[kept_from:end]]


def is_too_deep(buffer: memoryview) -> bool:
    """Whether it is for its depth that protobuf cannot read a model, which its error does not tell."""
    try:
        TensorEditor[memoryview](buffer, lambda tensor: []).pieces()
    except WireError as error:
        return isinstance(error, _TooDeep)
    return False


def _read_varint(buffer: memoryview, start: int, end: int) -> tuple[int, int]:
    """The number at `start`, and the offset after it."""
    value = shift = 0
    position = start
    while position < end and shift < _VARINT_BITS:
        byte = buffer[position]
        value |= byte % _MORE << shift
        position += 1
        if byte < _MORE:
            return value, position
        shift += _DIGIT_BITS
    raise WireError(f"the number at byte {start} has no end")


def _varint(value: int) -> bytes:
    rest, digit = divmod(value, _MORE)
    return bytes([digit | _MORE]) + _varint(rest) if rest else bytes([digit])
