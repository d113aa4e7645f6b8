"""Work folded into the weights of convolutions and matrix products, and parallel products combined."""

from hexopt.rewrite.rule import rules_in

FOLDING_RULES = rules_in()
COMBINING_RULES = rules_in()
