"""Transforms that make a graph smaller and leave it in standard operators."""

from hexopt.passes.simplify import identities, transposes
from hexopt.rewrite.rule import rules_in

CANONICAL_RULES = rules_in(identities, transposes)
MOVEMENT_RULES = rules_in()
