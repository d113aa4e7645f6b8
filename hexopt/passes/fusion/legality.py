"""Which groups may be formed, by the kinds of their nodes. Whether one pays is for `profit` to say.

Any group could be scheduled, by way of memory. These are the ones that can be a single kernel.
"""

from collections.abc import Iterator

from hexopt.ops.kind import Kind
from hexopt.passes.fusion.groups import Group, Move
from hexopt.passes.fusion.survey import MOST_OPERANDS

_MOST_NODES = 128
_LONGEST_CHAIN = 48  # expressions are built recursively
# Beyond one for each node and buffer. Nested ones multiply, which an estimate with numbers for sizes may not show.
_SPARE_BRANCHES = 32
_MOST_TAPS = 100  # of nested windows, which even an estimate has to write out

# Paths through a group, by the Reductions, Contractions, Opaque operators and wide Joins on them.
_ATTENTION = "CRC"
_SCHEDULABLE = ("", "R", "C", "RC", _ATTENTION, "O")
_OBSTACLES = {
    "J": "a reduction or a product is not computed inside a join of many tensors",  # trying each takes quadratic time
    "O": "a scan, a sort or a scatter shares its kernels with no reduction or product",
    "CC": "a product needs whole rows or columns of the one before it",
    "CR": "a reduction needs whole rows of the product before it, and the two are no attention",
}


def objection(move: Move) -> str | None:
    """Why a move is not allowed, if it is not."""
    return next((reason for group in move.new for reason in _faults(group)), None)


def may_be_cloned(group: Group) -> bool:
    return group.kind is not None and group.kind <= Kind.INJECTIVE


def is_attention(group: Group) -> bool:
    return _ATTENTION in group.paths or any(node.op_type == "Attention" for node in group.nodes)


def has_convolution(group: Group) -> bool:
    return any(node.op_type in ("Conv", "ConvInteger", "ConvTranspose") for node in group.nodes)


def _faults(group: Group) -> Iterator[str]:
    if not group.needs.isdisjoint(group.outputs):
        yield "the sizes of one are computed from the shape of the other's result"
    for path in sorted(group.paths.difference(_SCHEDULABLE)):
        yield next(reason for part, reason in _OBSTACLES.items() if part in path)
    if _ATTENTION in group.paths and has_convolution(group):
        yield _OBSTACLES["CR"]
    if "RC" in group.paths and any(node.op_type == "DynamicQuantizeLinear" for node in group.nodes):
        yield "the levels are stored by the launch that finds their range, which a product has to wait for"
    buffers = len(group.operands) + len(group.outputs)
    if len(group.nodes) > _MOST_NODES or group.depth > _LONGEST_CHAIN or buffers > MOST_OPERANDS:
        yield "the kernel would be too large"
    if group.branches > len(group.nodes) + buffers + _SPARE_BRANCHES:
        yield "nested Concats would multiply the kernel's code"
    if group.taps > _MOST_TAPS:
        yield "a window over windows would multiply the kernel's code"
