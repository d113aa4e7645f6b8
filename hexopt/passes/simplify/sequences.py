"""Sequences that are built only to be taken apart again."""

from onnx_ir import DataType, Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import AnyOf, Builder, Const, Maybe, Rest, op, rule

_LISTED = op.SequenceConstruct(Rest("items"))
# Each output of a Split has a name in the file, whether or not it is read.
_MOST_UNREAD_PARTS = 8


@rule(op.SequenceAt(_LISTED, Const("position")))
def pick_from_sequence(build: Builder, items: tuple[Value, ...], position: Value) -> Value:
    """A constant position in a list of tensors is that tensor."""
    at: int = build.array(position).item()
    build.require(-len(items) <= at < len(items), "the position is out of range")
    return items[at]


@rule(op.SequenceLength(_LISTED))
def count_sequence(build: Builder, items: tuple[Value, ...]) -> Value:
    """The length of a list of tensors is a constant."""
    return build.constant(len(items))


@rule(op.SequenceInsert(AnyOf(_LISTED.unshared(), op.SequenceEmpty().any_attributes()), "item", Maybe("position")))
def extend_sequence(build: Builder, items: tuple[Value, ...] | None, item: Value, position: Value | None) -> Value:
    """Inserting into a list of tensors at a constant position gives a longer list."""
    items = items or ()
    at = len(items) if position is None else build.array(position).item()
    build.require(abs(at) <= len(items), "the position is out of range")
    return build.SequenceConstruct(*items[:at], item, *items[at:])


@rule(op.ConcatFromSequence(_LISTED.unshared(), axis="axis", new_axis="stacks"))
def concat_sequence(build: Builder, items: tuple[Value, ...], axis: int, stacks: int) -> Value:
    """A list of tensors is concatenated or stacked without making a sequence of it."""
    if not stacks:
        return build.Concat(*items, axis=axis)
    shape = build.shape(items[0])
    axis %= len(shape) + 1
    build.require(axis < len(shape), "stacking along a new last axis would take a node for each tensor")
    return reshaped(build, build.Concat(*items, axis=axis), (*shape[:axis], len(items), *shape[axis:]))


@rule(op.SplitToSequence("x", Maybe("split"), axis="axis", keepdims="keepdims"))
def split_without_sequence(build: Builder, x: Value, split: Value | None, axis: int, keepdims: int) -> Value:
    """A SplitToSequence that is only read at constant positions is a Split."""
    readers = build.result.consumers()
    fixed = all(is_standard(r, "SequenceAt") and r.inputs[1] and constant_of(r.inputs[1]) for r in readers)
    build.require(fixed and not build.result.is_graph_output(), "the sequence itself is needed")
    build.require(keepdims or split is None, "runtimes disagree on keepdims=0 with given lengths")
    lengths: Value | list[int]
    if split is not None and build.shape(split):
        number = build.shape(split)[0]
        as_input = build.opset >= 13 and build.dtype(split) == DataType.INT64
        lengths = split if as_input else build.array(split).tolist()
    else:
        extent, chunk = build.shape(x)[axis], 1 if split is None else build.array(split).item()
        if not isinstance(extent, int) or chunk < 1:
            build.decline("the number of parts is dynamic")
        lengths = [min(chunk, extent - start) for start in range(0, extent, chunk)]
        number = len(lengths)
    if not isinstance(number, int) or not 0 < number <= len(readers) + _MOST_UNREAD_PARTS:
        build.decline("the parts are dynamic in number, or most are not read")
    parts = build.node("Split", x, outputs=number, axis=axis, split=lengths)
    return build.SequenceConstruct(*(part if keepdims else build.Squeeze(part, axes=[axis]) for part in parts))
