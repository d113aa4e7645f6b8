"""What an input is for, as far as that decides which values it may have."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from hexopt.graph import fused

# Operators whose first output holds only values of their first input.
_REARRANGING = frozenset(
    ("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")
)
# Those that lead from a position to the angles of a rotary embedding.
_SCALING = _REARRANGING | {"Concat", "Einsum", "MatMul", "Mul"}
# Those to which a negative integer is as good as any.
_ARITHMETIC = frozenset(("Abs", "Add", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Relu", "Sign", "Sub"))
# Those that may stand between a stored table and the lookup, and keep its shape.
_DECODING = frozenset(("Cast", "DequantizeLinear", "Identity"))


class Role(Enum):
    DATA = auto()
    SIGNED = auto()  # integers that are only computed with
    MASK = auto()
    POSITIONS = auto()
    LENGTHS = auto()


@dataclass(frozen=True)
class Indices:
    table: int  # the length of the shortest table that they are looked up in


def roles_of(values: Sequence[ir.Value]) -> dict[ir.Value, Role | Indices]:
    tables = {value: length for value in values if (length := _shortest_table(value))}
    return {value: Indices(tables[value]) if value in tables else _role(value, values, tables) for value in values}


def _role(value: ir.Value, inputs: Sequence[ir.Value], indices: Collection[ir.Value]) -> Role:
    assert value.dtype is not None and value.shape is not None
    if value.dtype == ir.DataType.BOOL or "mask" in (value.name or "").lower():
        return Role.MASK
    if not value.dtype.is_integer():
        return Role.MASK if len(value.shape) > 1 and any(value.shape == each.shape for each in indices) else Role.DATA
    if any(node.op_type in ("Cos", "Sin") for node, _ in _readers(value, _SCALING)):
        return Role.POSITIONS
    if len(value.shape) > 1 and any(len(each.shape or ()) == 2 for each in indices):
        return Role.MASK
    batches = [each.shape[:1] for each in inputs if each.shape and len(each.shape) > 1]
    if value.shape[:] in batches:
        return Role.LENGTHS
    is_computed_with = all(
        node.op_type in _ARITHMETIC or (node.op_type in _REARRANGING and position == 0)
        for node, position in _readers(value, _REARRANGING | _ARITHMETIC)
    )
    return Role.SIGNED if is_computed_with and value.dtype.is_signed() else Role.DATA


def _readers(value: ir.Value, through: Collection[str]) -> Iterator[tuple[ir.Node, int]]:
    """Each use of the value, and of what the operators in `through` make of it."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            is_passed = node.op_type in through and (position == 0 or node.op_type not in _REARRANGING)
            if is_passed and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])


def _shortest_table(value: ir.Value) -> int | None:
    if value.dtype is None or not value.dtype.is_integer():
        return None
    return min((length for length in _tables(value, {}) if length > 0), default=None)


def _tables(indices: ir.Value, operands: dict[ir.Value, ir.Value | None]) -> Iterator[int]:
    """Within a fused node's body, `operands` has what the node is given."""
    for node, position in _readers(indices, _REARRANGING):
        if node.op_type in ("Gather", "GatherElements") and position == 1:
            yield _length(node.inputs[0], node.attributes.get_int("axis", 0), operands)
        elif node.op_type == "RotaryEmbedding" and position == 3:
            yield _length(node.inputs[1], 0, operands)
        elif node.op_type == "EmbedLayerNormalization" and position < 2:
            yield _length(node.inputs[2 + 2 * position], 0, operands)
        elif node.domain == fused.DOMAIN:
            body = ir.serde.deserialize_function(fused.body_of(node).function)
            yield from _tables(body.inputs[position], dict(zip(body.inputs, node.inputs, strict=False)))


def _length(table: ir.Value | None, axis: int, operands: dict[ir.Value, ir.Value | None]) -> int:
    """0 if it is unknown."""
    while table is not None and (producer := table.producer()) is not None and producer.op_type in _DECODING:
        table = producer.inputs[0]
    if (table := table and operands.get(table, table)) is None:
        return 0
    shape = (ir.convenience.get_const_tensor(table) or table).shape
    dims = () if shape is None else shape.dims
    length = dims[axis] if -len(dims) <= axis < len(dims) else 0
    return length if isinstance(length, int) else 0
