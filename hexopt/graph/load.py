"""Reads a model, leaving its weights where they are."""

import mmap
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from hexopt.base.errors import ModelError
from hexopt.graph import fused, wire
from hexopt.graph.edit import nodes_in
from hexopt.graph.limits import TOO_DEEP, check_rank
from hexopt.graph.lookalikes import lookalike
from hexopt.graph.mapped import DataFiles, Origin, map_file, tensor_at
from hexopt.graph.skeleton import LEFT_OUT, WEIGHT_BYTES, graphs, replace_tensors, skeleton
from hexopt.graph.validity import check_model

Source = str | os.PathLike[str] | onnx.ModelProto | ir.Model

# From this IR version on, an initializer that is also an input is a default that the caller may override.
_OVERRIDABLE_INITIALIZERS = 4

# What ONNX Runtime writes, in a model that it saves, for each domain that is registered in its process.
_ANY_VERSION = 1000

# Packed floats and doubles are laid out just as raw data is.
_RAW_FIELDS = (
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
    onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER,
    onnx.TensorProto.DOUBLE_DATA_FIELD_NUMBER,
)


def load(source: Source) -> ir.Model:
    """A valid, sorted model that shares nothing mutable with `source`."""
    try:
        if isinstance(source, ir.Model):
            return _copy(source)
        if isinstance(source, onnx.ModelProto):
            return _from_proto(source)
        return _from_file(Path(source))
    except ModelError as error:
        raise ModelError(f"{describe(source)}: {error}") from error


def describe(source: Source) -> str:
    """What an error calls `source`."""
    return "the model" if isinstance(source, ir.Model | onnx.ModelProto) else os.fspath(source)


def text_format(path: Path) -> str | None:
    """The name of the ONNX text format that the suffix of `path` stands for."""
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def _from_file(path: Path) -> ir.Model:
    file = map_file(path)
    if advice := lookalike(file):
        raise ModelError(f"the file is {advice}")
    data_files = DataFiles()

    def resolve(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        return tensor_at(file, tensor) if tensor.location == LEFT_OUT else data_files.tensor(tensor, path.parent)

    text = text_format(path)
    model = _build(_parse_text(file, text) if text else _parse_without_weights(file), resolve)
    fused.check_version(model)
    Origin(path.absolute(), set(data_files.mappings)).record(model)
    return model


def _from_proto(proto: onnx.ModelProto) -> ir.Model:
    def require_data(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            raise ModelError(f"the data of tensor {tensor.name!r} is in another file; pass the model's path instead")
        return tensor

    model = _deserialize(proto)
    replace_tensors(model, require_data)
    return _copy(model)


def _copy(original: ir.Model) -> ir.Model:
    bare = skeleton(original)
    data_files = DataFiles()

    def resolve(stand_in: ir.ExternalTensor) -> ir.TensorProtocol:
        weight = bare.weights[stand_in.offset or 0]
        if isinstance(weight, ir.ExternalTensor):
            return data_files.tensor(weight, Path(weight.base_dir))
        # Renaming a value renames its tensor, so the copy needs a tensor of its own over the same data.
        return ir.LazyTensor(
            lambda: weight,
            stand_in.dtype,
            stand_in.shape,
            name=stand_in.name,
            doc_string=stand_in.doc_string,
            metadata_props=stand_in.metadata_props,
        )

    model = _build(bare.proto, resolve)
    origin = Origin.of(original)
    Origin(origin.model_file, origin.data_files | set(data_files.mappings)).record(model)
    return model


def _parse_text(file: mmap.mmap, text: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # that the format is experimental
            return onnx.load_model_from_string(file[:].decode("utf-8-sig"), text)
    except UnicodeDecodeError as error:
        raise ModelError("its suffix stands for text, but it is not UTF-8; save it as that, or rename it") from error
    except Exception as error:  # each format's parser has errors of its own
        raise ModelError(f"not a model in the {text} format that its suffix stands for: {_cause(error)}") from error


def _parse_without_weights(file: mmap.mmap) -> onnx.ModelProto:
    buffer = memoryview(file)
    try:
        editor = wire.TensorEditor[memoryview](buffer, partial(_leave_out_data, buffer), WEIGHT_BYTES)
        proto = onnx.load_model_from_string(b"".join(editor.pieces()))
        _check_strings(proto)
    except (wire.WireError, DecodeError) as error:
        if wire.is_too_deep(buffer):
            raise ModelError(TOO_DEEP) from error
        raise ModelError(f"truncated, or not an ONNX model ({error}); download or export it again") from error
    return proto


def _check_strings(message: Message) -> None:
    """Protobuf reads a string that is not UTF-8 as bytes, which it then cannot write."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
            for item in [value] if isinstance(value, Message | str | bytes) else value:
                if isinstance(item, bytes):
                    raise DecodeError(f"{field.full_name} is not UTF-8")
                if isinstance(item, Message):
                    _check_strings(item)


def _leave_out_data(buffer: memoryview, tensor: wire.Field) -> list[memoryview]:
    """Turns the tensor's data into a reference to where it lies in the buffer."""
    found = [field for field in wire.fields(buffer, tensor.payload, tensor.end) if field.number in _RAW_FIELDS]
    if len(found) != 1 or not found[0].delimited or found[0].size < WEIGHT_BYTES:
        return [buffer[tensor.payload : tensor.end]]
    data = found[0]
    reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", LEFT_OUT), ("offset", data.payload), ("length", data.size)):
        reference.external_data.add(key=key, value=str(value))
    before, after = buffer[tensor.payload : data.start], buffer[data.end : tensor.end]
    return [before, after, memoryview(reference.SerializeToString())]


def _build(proto: onnx.ModelProto, resolve: Callable[[ir.ExternalTensor], ir.TensorProtocol]) -> ir.Model:
    def checked(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        check_rank(tensor.name, len(tensor.shape))
        try:
            if min(tensor.shape.numpy(), default=0) < 0:
                raise ValueError("it has a negative dimension")
            if isinstance(tensor, ir.ExternalTensor):
                return resolve(tensor)
            tensor.numpy()
        except (ValueError, TypeError, AssertionError) as error:
            raise ModelError(f"tensor {tensor.name!r} is damaged ({_cause(error)}); export the model again") from error
        return tensor

    model = _deserialize(proto)
    replace_tensors(model, checked)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        if "ai.onnx" in graph.opset_imports:
            graph.opset_imports.setdefault("", graph.opset_imports.pop("ai.onnx"))
        if graph.opset_imports.get(fused.DOMAIN) == _ANY_VERSION and not any(map(_is_fused, nodes_in(graph))):
            del graph.opset_imports[fused.DOMAIN]
        try:
            graph.sort()
        except ValueError as error:
            raise ModelError("its graph has a cycle; export the model again") from error
    if model.ir_version < _OVERRIDABLE_INITIALIZERS:
        for graph in graphs(model):
            for weight in [value for value in graph.inputs if value.is_initializer()]:
                graph.inputs.remove(weight)
        model.ir_version = _OVERRIDABLE_INITIALIZERS
    return model


def _is_fused(node: ir.Node) -> bool:
    return node.domain == fused.DOMAIN


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    check_model(proto)
    try:
        return ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        raise ModelError(f"not a valid model ({_cause(error)}); export it again") from error


def _cause(error: BaseException) -> str:
    """The innermost cause of `error`, on one line."""
    if error.__cause__:
        return _cause(error.__cause__)
    first = next(iter(error.args), None)  # is bytes for ONNX's parser
    return " ".join((first.decode(errors="replace") if isinstance(first, bytes) else str(error)).split())
