"""The fused-node format: a node of hexopt's domain that carries its own definition. docs/format.md specifies it."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from hexopt.base.errors import ModelError
from hexopt.base.options import PRODUCT_PRECISIONS
from hexopt.expr.facts import Facts, ShapeError
from hexopt.graph.validity import check_function
from hexopt.ops import Tensor, Unsupported, lower

DOMAIN = "ai.hexopt"
VERSION = 1
IR_VERSION = 10  # the first with overloads
OP_TYPES = ("FusedMap", "FusedReduce", "FusedMatMul", "FusedConv", "FusedAttention")
ATTRIBUTES = ("body", "precision")
STORAGE_PREFIX = "stored"  # names the values in a function that only tell how an operand or a result is stored

_CURE = "optimize the original model again"


class Body:
    """A function in standard operators. Its first input is `sizes`, and its overload is its hash."""

    def __init__(self, function: onnx.FunctionProto) -> None:
        self.function = function
        self.opset = function.opset_import[0].version
        self._graph = ir.serde.deserialize_function(function)

    @classmethod
    def define(cls, op_type: str, graph: ir.Graph) -> Body:
        attributes = [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in ATTRIBUTES]
        function = ir.serde.serialize_function(ir.Function(DOMAIN, op_type, graph=graph, attributes=attributes))
        function.ClearField("value_info")
        function.overload = digest(function)
        return cls(function)

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def decode(text: str) -> Body:
        try:
            function = onnx.FunctionProto.FromString(base64.b64decode(text, validate=True))
            intact = digest(function) == function.overload and [i.domain for i in function.opset_import] == [""]
        except (ValueError, TypeError, KeyError, DecodeError):
            intact = False
        if not intact:
            raise ModelError(f"the body of a fused node is damaged: it does not match its hash; {_CURE}")
        check_function(function, 0)
        return Body(function)

    def encode(self) -> str:
        return base64.b64encode(self.function.SerializeToString(deterministic=True)).decode()

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in self._graph if node.op_type != "Constant" and not is_for_storage(node)]

    def uses_of(self, position: int) -> Iterable[tuple[ir.Node, int]]:
        """The nodes that read one of the inputs, and as which of their own."""
        return self._graph.inputs[position].uses()

    def lower(self, operands: Sequence[Tensor], facts: Facts) -> list[Tensor]:
        """The outputs, as lazy tensors over the operands."""
        if len(operands) != len(self._graph.inputs):
            raise ModelError(f"a fused node's inputs do not match its body; {_CURE}")
        tensors = dict(zip(self._graph.inputs, operands, strict=True))
        lower_into(tensors, self._graph, self.opset, facts)
        return [tensors[value] for value in self._graph.outputs]


def is_for_storage(node: ir.Node) -> bool:
    """Whether a node of a function unpacks a weight or changes a layout, and so is no operator of the model."""
    return (node.outputs[0].name or "").startswith(STORAGE_PREFIX)


def lower_any(node: ir.Node, operand: Callable[[ir.Value], Tensor], opset: int, facts: Facts) -> Sequence[Tensor]:
    """As `ops.lower`, for a fused node too."""
    if node.domain != DOMAIN:
        return lower(node, operand, opset, facts)
    return body_of(node).lower([operand(value) for value in filter(None, node.inputs)], facts)


def lower_into(tensors: dict[ir.Value, Tensor], nodes: Iterable[ir.Node], opset: int, facts: Facts) -> None:
    """Add the outputs of `nodes` to `tensors`, which holds their inputs."""
    for node in nodes:
        try:
            results = lower_any(node, tensors.__getitem__, opset, facts)
        except (ShapeError, Unsupported) as error:
            raise type(error)(f"{node.op_type}: {error}") from None
        tensors.update(zip(node.outputs, results, strict=True))


def digest(function: onnx.FunctionProto) -> str:
    """A hash of what the function means, so that it does not depend on which library wrote the protobuf."""

    def attribute(proto: onnx.AttributeProto) -> list[object]:
        if proto.ref_attr_name or proto.type != proto.TENSOR:
            numbers = [proto.i, proto.f.hex(), list(proto.ints), [number.hex() for number in proto.floats]]
            return [proto.name, proto.type, proto.ref_attr_name, *numbers, proto.s.hex()]
        if proto.t.data_location == proto.t.EXTERNAL:
            raise ValueError("a body holds no external data")
        contents = ir.serde.deserialize_tensor(proto.t).tobytes()
        return [proto.name, proto.type, proto.t.data_type, list(proto.t.dims), contents.hex()]

    def node(proto: onnx.NodeProto) -> list[object]:
        attributes = [attribute(each) for each in sorted(proto.attribute, key=lambda each: each.name)]
        return [proto.domain, proto.op_type, list(proto.input), list(proto.output), attributes]

    imports = [[entry.domain, entry.version] for entry in function.opset_import]
    meaning = [function.name, imports, list(function.input), list(function.output), list(map(node, function.node))]
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:32]


def body_of(node: ir.Node) -> Body:
    """The definition in a fused node's attribute."""
    text, precision = (getattr(node.attributes.get(name), "value", None) for name in ATTRIBUTES)
    if not isinstance(text, str) or precision not in PRODUCT_PRECISIONS:
        raise ModelError(f"node {node.name!r} lacks a body or a known precision; upgrade hexopt, or {_CURE}")
    body = Body.decode(text)
    if body.function.name != node.op_type or node.overload not in ("", body.function.overload):
        raise ModelError(f"node {node.name!r} holds the body of another function; {_CURE}")
    return body


def operators_of(node: ir.Node) -> list[str]:
    """Those in a fused node, or any other node's own."""
    return body_of(node).operators if node.domain == DOMAIN else [node.op_type]


def precision_of(node: ir.Node) -> str:
    return node.attributes["precision"].as_string()


def check_version(model: ir.Model) -> None:
    if (version := model.opset_imports.get(DOMAIN, VERSION)) > VERSION:
        raise ModelError(f"the model uses version {version} of {DOMAIN}, which is newer than this hexopt; upgrade it")


def check(model: ir.Model) -> None:
    """Raise unless both copies of each fused node's definition match its overload."""
    check_version(model)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == DOMAIN:
            function = model.functions.get(node.op_identifier())
            if function is None or digest(ir.serde.serialize_function(function)) != body_of(node).function.overload:
                raise ModelError(f"the function of node {node.name!r} is missing or has been edited; {_CURE}")
