"""Transforms that make a graph smaller and leave it in standard operators."""

from hexopt.passes.simplify import (
    arithmetic,
    broadcasts,
    casts,
    identities,
    logic,
    pieces,
    reductions,
    regrouping,
    reshapes,
    sequences,
    slices,
    splits,
    transposes,
)
from hexopt.rewrite.rule import rules_in

# These blur the outline of a composite, so they wait until it has been raised.
MOVEMENT_RULES = [
    arithmetic.merge_factors,
    arithmetic.merge_addends,
    arithmetic.divide_directly,
    broadcasts.broadcast_last,
    reshapes.merge_reshapes_around,
    transposes.reshape_unit_transpose,
    reductions.reshape_indices,
    regrouping.merge_transposes_around,
    pieces.split_once,
    *rules_in(splits),
]
_ON_VALUES = rules_in(identities, arithmetic, logic, casts, broadcasts)
_ON_LAYOUT = rules_in(reshapes, transposes, regrouping, reductions, slices, pieces, sequences)
CANONICAL_RULES = [rule for rule in (*_ON_VALUES, *_ON_LAYOUT) if rule not in MOVEMENT_RULES]
