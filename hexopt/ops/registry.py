"""The table of operators, and how a node's inputs and attributes reach an operator's function.

Positional parameters take the node's inputs; an omitted one is None. Keyword-only parameters take attributes, with
the defaults of the operator's schema. Where an older opset spells an input as an attribute (`axes`), the positional
parameter of that name receives it as a tensor, so one function serves both. Two keyword-only names are special:
`facts`, and `outputs`, the number of the node's outputs.

An operator that is not in the table, but that ONNX defines by a function, is lowered through that function.
"""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from hexopt.expr.facts import Facts, ShapeError
from hexopt.ops.functions import Expansion, declared_defaults, expansion_of, has_function
from hexopt.ops.tensor import Tensor, Unsupported, is_short

Lowering = TypeVar("Lowering", bound=Callable[..., Tensor | Sequence[Tensor]])


@dataclass(frozen=True)
class _Entry:
    since: int
    function: Callable[..., Tensor | Sequence[Tensor]]
    signature: inspect.Signature
    settings: Sequence[int]


_OPERATORS: defaultdict[str, list[_Entry]] = defaultdict(list)
_COUNTERS: dict[str, _Entry] = {}

# A node of this domain is a copy of a standard one, and gives the length of that one's result. No file holds any.
COUNTING_DOMAIN = "ai.hexopt.count"

# Before opset 7, broadcasting itself meant something else.
OLDEST_OPSET = 7


def operator(name: str, since: int = OLDEST_OPSET, settings: Sequence[int] = ()) -> Callable[[Lowering], Lowering]:
    """Register the meaning that an operator has from opset `since` on.

    `settings` are the positions of inputs that configure it, such as scales. Where one is a short constant, of any
    type, the function can read its `numbers`, and a fused node holds it in its body.
    """

    def register(function: Lowering) -> Lowering:
        _OPERATORS[name].append(_Entry(since, function, inspect.signature(function), settings))
        _OPERATORS[name].sort(key=lambda entry: -entry.since)
        return function

    return register


def counter(name: str) -> Callable[[Lowering], Lowering]:
    """Register how to count the result of an operator, whose own function then takes the count as one more input."""

    def register(function: Lowering) -> Lowering:
        _COUNTERS[name] = _Entry(OLDEST_OPSET, function, inspect.signature(function), ())
        return function

    return register


def defined() -> dict[str, str]:
    """The name of each operator that has a lowering of its own, and of the module that holds it."""
    return {name: entries[0].function.__module__ for name, entries in _OPERATORS.items()}


def _entry(node: ir.Node, opset: int) -> _Entry | None:
    if node.domain == COUNTING_DOMAIN:
        return _COUNTERS.get(node.op_type)
    entries = _OPERATORS.get(node.op_type, []) if node.domain == "" else []
    return next((entry for entry in entries if entry.since <= opset), None)


def settings_of(node: ir.Node, opset: int) -> dict[ir.Value, ir.TensorProtocol]:
    """The node's settings that are short constants."""
    positions = entry.settings if (entry := _entry(node, opset)) else ()
    given = [value for at, value in enumerate(node.inputs) if at in positions and value and not value.is_graph_input()]
    return {
        v: tensor
        for v in given
        if (tensor := v.const_value) is not None and is_short(tensor) and len(tensor.shape) <= 1
    }


def lower(node: ir.Node, operand: Callable[[ir.Value], Tensor], opset: int, facts: Facts) -> Sequence[Tensor]:
    """The node's outputs, given each input's tensor. Raises `Unsupported` or `ShapeError`."""
    entry = _entry(node, opset)
    if node.domain not in ("", COUNTING_DOMAIN) or opset < OLDEST_OPSET or not onnx.defs.has(node.op_type, opset):
        raise Unsupported(f"{node.op_type} is of another domain, or has no lowering at opset {opset}")
    if entry is None and not has_function(node.op_type, opset):
        raise Unsupported(f"{node.op_type} has no lowering")
    written = {value: Tensor.written(facts, tensor) for value, tensor in settings_of(node, opset).items()}
    operands = [None if value is None else written.get(value) or operand(value) for value in node.inputs]
    inputs, attributes = _required(node.op_type, opset)
    if not all(operands[:inputs]) or len(operands) < inputs or not attributes.issubset(node.attributes):
        raise ShapeError("an input or an attribute that the operator requires is missing")
    if entry is None:
        return _through_function(expansion_of(node, operands, opset), operands, facts)
    arguments, keywords = _bind(entry.signature, node, operands, opset, facts)
    result = entry.function(*arguments, **keywords)
    results = [result] if isinstance(result, Tensor) else result
    if len(results) != len(node.outputs):
        raise Unsupported(f"{node.op_type} has no lowering with {len(node.outputs)} outputs")
    return results


def _through_function(expansion: Expansion, operands: Sequence[Tensor | None], facts: Facts) -> list[Tensor]:
    tensors = {value: tensor for value, tensor in zip(expansion.inputs, operands, strict=True) if value and tensor}
    for node in expansion.nodes:
        tensors.update(zip(node.outputs, lower(node, tensors.__getitem__, expansion.opset, facts), strict=True))
    # Nothing reads an output that the node skips.
    nothing = Tensor.literal(facts, ir.DataType.FLOAT, (), [0.0])
    return [nothing if value is None else tensors[value] for value in expansion.outputs]


def attributes_of(node: ir.Node, opset: int) -> dict[str, Any]:
    """The node's attribute values, with the schema's defaults for those that it omits."""
    return attribute_defaults(node.op_type, opset) | {
        name: attribute.value for name, attribute in node.attributes.items()
    }


@functools.cache
def attribute_defaults(op_type: str, opset: int) -> dict[str, Any]:
    if not onnx.defs.has(op_type, opset):
        return {}
    defaults = declared_defaults(onnx.defs.get_schema(op_type, opset))
    return {name: ir.serde.deserialize_attribute(default).value for name, default in defaults.items()}


@functools.cache
def _required(op_type: str, opset: int) -> tuple[int, frozenset[str]]:
    schema = onnx.defs.get_schema(op_type, opset)
    return schema.min_input, frozenset(name for name, attribute in schema.attributes.items() if attribute.required)


def _bind(
    signature: inspect.Signature, node: ir.Node, operands: Sequence[Tensor | None], opset: int, facts: Facts
) -> tuple[list[Tensor | None], dict[str, Any]]:
    attributes = attributes_of(node, opset)
    special = {"facts": facts, "outputs": len(node.outputs)}
    waiting = list(operands)
    arguments: list[Tensor | None] = []
    keywords: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = special[name] if name in special else attributes.pop(name, None)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            arguments, waiting = [*arguments, *waiting], []
        elif name in attributes:
            arguments.append(_as_tensor(attributes.pop(name), facts))
        else:
            arguments.append(waiting.pop(0) if waiting else None)
    # Whatever the function does not know of, from a newer opset say, must be at its default.
    changed = [name for name, value in attributes.items() if value != attribute_defaults(node.op_type, opset).get(name)]
    if changed or any(waiting):
        raise Unsupported(f"{node.op_type} has no lowering with {', '.join(changed) or 'that many inputs'}")
    return arguments, keywords


def _as_tensor(value: float | Sequence[float], facts: Facts) -> Tensor:
    if isinstance(value, Sequence):
        dtype = ir.DataType.FLOAT if any(isinstance(each, float) for each in value) else ir.DataType.INT64
        return Tensor.literal(facts, dtype, (len(value),), value)
    return Tensor.literal(facts, ir.DataType.FLOAT, (), [value])
