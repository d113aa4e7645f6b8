"""Models that arrive quantized. docs/quantization.md tells what becomes of them."""

from hexopt.passes.quantized import corrections, movement, operators, pairs, siblings
from hexopt.passes.quantized.signs import make_activations_unsigned
from hexopt.rewrite.rule import rules_in

__all__ = ["COMBINING_RULES", "CORRECTING_RULES", "MOVEMENT_RULES", "SPELLING_RULES", "make_activations_unsigned"]

SPELLING_RULES = rules_in(operators)
MOVEMENT_RULES = rules_in(pairs, movement)
COMBINING_RULES = rules_in(siblings)
CORRECTING_RULES = rules_in(corrections)
