"""Which groups may be formed, by the kinds of their nodes. Whether one pays is for `profit` to say.

Any group could be scheduled, by way of memory. These are the ones that can be a single kernel.
"""

import re
from collections.abc import Iterator

import onnx_ir as ir

from hexopt.ops.kind import Kind
from hexopt.passes.fusion.groups import Group, Move
from hexopt.passes.fusion.survey import MOST_OPERANDS, Survey

_MOST_NODES = 128
_LONGEST_CHAIN = 48  # expressions are built recursively

# A path through a group is spelled by the nodes on it that take a loop.
_LETTERS = {Kind.REDUCTION: "R", Kind.CONTRACTION: "C", Kind.OPAQUE: "O"}
_ATTENTION = "CRC"
_SCHEDULABLE = ("", "R", "C", "RC", _ATTENTION, "O")
_OBSTACLES = {
    "O": "a scan, a sort or a scatter shares its kernels with no reduction or product",
    "CC": "a product needs whole rows or columns of the one before it",
    "CR": "a reduction needs whole rows of the product before it, and the two are no attention",
}


def objection(move: Move, survey: Survey) -> str | None:
    """Why a move is not allowed, if it is not."""
    return next(
        (reason for group in move.new if group not in move.old for reason in _faults(group, move, survey)), None
    )


def may_be_cloned(group: Group) -> bool:
    return group.kind is not None and group.kind <= Kind.INJECTIVE


def is_attention(group: Group, survey: Survey) -> bool:
    return _ATTENTION in _paths(group, survey)[0] or any(node.op_type == "Attention" for node in group.nodes)


def _faults(group: Group, move: Move, survey: Survey) -> Iterator[str]:
    stored = {value for each in move.new if each is not group for value in each.outputs}
    if any(value in group.needs and value not in stored for old in move.old for value in old.outputs):
        yield "the sizes of one are computed from the shape of the other's result"
    words, longest = _paths(group, survey)
    for word in sorted(words.difference(_SCHEDULABLE)):
        yield next(reason for part, reason in _OBSTACLES.items() if part in word)
    if (
        len(group.nodes) > _MOST_NODES
        or longest > _LONGEST_CHAIN
        or len(group.needs) + len(group.outputs) > MOST_OPERANDS
    ):
        yield "the kernel would be too large"


def _paths(group: Group, survey: Survey) -> tuple[set[str], int]:
    """The spellings of all paths to the outputs, and the most nodes on one."""
    words: dict[ir.Value, set[str]] = {}
    lengths: dict[ir.Value, int] = {}
    for node in group.nodes:
        member = survey.members[node]
        before = {""}.union(*(words.get(value, ()) for value in member.operands))
        after = (
            {re.sub("R+", "R", word + letter) for word in before} if (letter := _LETTERS.get(member.kind)) else before
        )
        words |= dict.fromkeys(node.outputs, after)
        lengths |= dict.fromkeys(node.outputs, 1 + max((lengths.get(value, 0) for value in member.operands), default=0))
    return set().union(*(words[value] for value in group.outputs)), max(lengths.values())
