"""Cutting a tensor along an axis, by Split, Slice or Gather, and putting it together again."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_ir import Value

from hexopt.expr.size import Size, clamp, is_nonnegative
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard
from hexopt.graph.parameters import UNKNOWN, parameter
from hexopt.passes.families import RESHAPES, one_of
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, Const, Maybe, Rest, Siblings, op, rule


@dataclass(frozen=True)
class _Piece:
    """A run of positions along one axis of a tensor."""

    whole: Value
    axis: int
    start: Size
    length: Size


def _piece(build: Builder, value: Value) -> _Piece | None:
    """What `value` is a piece of, if that is proved. A Gather of one position drops the axis as well."""
    node, analysis = value.producer(), build.analysis
    if node is None or not is_standard(node, "Slice", "Split", "Gather") or (whole := node.inputs[0]) is None:
        return None
    outer, inner = analysis.get(whole), analysis.get(value)
    if outer is None or inner is None:
        return None
    if node.op_type == "Slice":
        starts, axes, steps = (parameter(node, name, build.opset) for name in ("starts", "axes", "steps"))
        starts = analysis.values(node.inputs[1]) if starts is UNKNOWN and node.inputs[1] else starts
        if starts is None or axes is UNKNOWN or len(starts) != 1 or steps not in (None, [1]):
            return None
        axis = (axes or [0])[0] % len(outer.shape)
        start = _from_front(starts[0], outer.shape[axis])
        return None if start is None else _Piece(whole, axis, start, inner.shape[axis])
    axis = parameter(node, "axis", build.opset) % len(outer.shape)
    if node.op_type == "Split":
        start = sum(build.shape(part)[axis] for part in node.outputs[: value.index()])
        return _Piece(whole, axis, start, inner.shape[axis])
    indices = constant_of(node.inputs[1]) if node.inputs[1] else None
    if indices is None or len(indices.shape) > 1 or not (positions := indices.numpy().ravel().tolist()):
        return None
    first, last = positions[0], positions[-1]
    if positions != list(range(first, first + len(positions))) or first < 0 <= last:
        return None
    return _Piece(whole, axis, first + outer.shape[axis] if first < 0 else first, len(positions))


def _from_front(start: Size, extent: Size) -> Size | None:
    if is_nonnegative(start):
        return clamp(start, 0, extent)
    return clamp(start + extent, 0, extent) if is_nonnegative(-1 - start) else None


def _axis(build: Builder, joined: Value) -> int:
    axis: int = build.parameter(joined, "axis")
    return axis % len(build.shape(joined))


def _joined(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else build.Concat(*parts, axis=axis)


@rule(op.Concat(Rest("parts"), axis="axis"), opset=7)
def drop_empty_parts(build: Builder, parts: tuple[Value, ...]) -> Value:
    """A Concat does not need its empty operands."""
    axis = _axis(build, build.result)
    filled = [part for part in parts if build.shape(part)[axis] != 0]
    build.require(0 < len(filled) < len(parts), "no operand is known to be empty, or all are")
    return _joined(build, filled, axis)


@rule(op.Concat(Rest("parts"), axis="axis"), opset=7)
def merge_concats(build: Builder, parts: tuple[Value, ...]) -> Value:
    """Nested Concats along one axis are one."""
    axis = _axis(build, build.result)

    def is_nested(value: Value) -> bool:
        """Whether it is a Concat along this axis that only another one reads."""
        nodes = [value.producer(), *(use.node for use in value.uses())]
        alone = len(nodes) == 2 and not value.is_graph_output()
        return alone and all(
            node and is_standard(node, "Concat") and node.graph is value.graph and _axis(build, node.outputs[0]) == axis
            for node in nodes
        )

    # Merging from the inside would copy the operands of a long chain once for each link.
    build.require(not is_nested(build.result), "the Concat that reads it is merged instead")
    flat: list[Value] = []
    pending = list(reversed(parts))
    while pending:
        part = pending.pop()
        if (node := part.producer()) and is_nested(part):
            pending += filter(None, reversed(node.inputs))
        else:
            flat.append(part)
    build.require(len(flat) > len(parts), "no operand is a Concat along this axis that nothing else reads")
    return build.Concat(*flat, axis=axis)


@rule(op.Concat(Rest("parts"), axis="axis"), opset=7)
def rejoin_pieces(build: Builder, parts: tuple[Value, ...]) -> Value:
    """All the pieces of a tensor, concatenated in order, are that tensor."""
    axis, rank = _axis(build, build.result), len(build.shape(build.result))
    kept: list[Value] = []
    run: list[_Piece] = []  # the last operands, as far as they are the first pieces of one tensor
    for part in parts:
        kept.append(part)
        piece = _piece(build, part)
        if piece is None or piece.axis != axis or len(build.shape(piece.whole)) != rank:
            run = []
            continue
        follows = run and run[-1].whole is piece.whole and run[-1].start + run[-1].length == piece.start
        run = [*run, piece] if follows else [piece] if piece.start == 0 else []
        if len(run) > 1 and piece.start + piece.length == build.shape(piece.whole)[axis]:
            kept[-len(run) :], run = [piece.whole], []
    build.require(len(kept) < len(parts), "no run of operands makes up a whole tensor")
    return _joined(build, kept, axis)


_JOINED = op.Concat(Rest("parts"), axis="axis").named("joined")


@rule(
    one_of(["Slice", "Gather"], _JOINED, Rest("bounds")),
    op.Split(_JOINED, Maybe("lengths")).any_attributes().all_outputs("outputs"),
    opset=7,
)
def take_part_of_concat(build: Builder, joined: Value, parts: tuple[Value, ...]) -> Value:
    """A Slice, Gather or Split that cuts an operand out of a Concat is that operand."""
    piece, axis = _piece(build, build.result), _axis(build, joined)
    if piece is None or piece.axis != axis:
        build.decline("it is no run of positions along the axis of the Concat")
    lengths = [build.shape(part)[axis] for part in parts]
    for part, start, length in zip(parts, itertools.accumulate(lengths, initial=0), lengths, strict=False):
        if (start, length) == (piece.start, piece.length):
            return reshaped(build, part, build.shape(build.result))
    return build.decline("it is not cut where the operands meet")


@rule(
    Siblings(op.Slice("x", Rest("bounds")).any_attributes(), sharing="x"),
    Siblings(op.Gather("x", Const("indices")).any_attributes(), sharing="x"),
    opset=7,
)
def split_once(build: Builder, x: Value) -> list[Value | None]:
    """Slices or Gathers that tile an axis are one Split."""
    shape = build.shape(x)
    build.require(build.analysis.values(x) is None, "they pick sizes")
    pieces = {value: piece for value in build.results if (piece := _piece(build, value))}
    for axis, extent in enumerate(shape):
        # A Split keeps the axis, so it saves nothing where a Gather drops it, unless a reshape follows anyway.
        starting_at = {
            piece.start: value
            for value, piece in pieces.items()
            if piece.axis == axis and isinstance(piece.length, int) and piece.length > 0
            if len(build.shape(value)) == len(shape) or _is_only_reshaped(value)
        }
        tiles: list[Value] = []
        reached: Size = 0
        while reached in starting_at:
            tiles.append(starting_at[reached])
            reached += pieces[tiles[-1]].length
        if reached == extent and len(tiles) > 1:
            lengths = [pieces[tile].length for tile in tiles]
            parts = dict(zip(tiles, build.node("Split", x, outputs=len(tiles), axis=axis, split=lengths), strict=True))
            return [reshaped(build, parts[v], build.shape(v)) if v in parts else None for v in build.results]
    return build.decline("they do not tile an axis of fixed length")


def _is_only_reshaped(value: Value) -> bool:
    return not value.is_graph_output() and all(is_standard(reader, *RESHAPES) for reader in value.consumers())
