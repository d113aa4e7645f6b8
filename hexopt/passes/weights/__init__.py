"""Work folded into the weights of convolutions and matrix products, and parallel products combined."""

from hexopt.passes.weights import batches, gemm, padding, residuals, scales, siblings
from hexopt.rewrite.rule import rules_in

FOLDING_RULES = rules_in(scales, padding, gemm, residuals)
COMBINING_RULES = rules_in(siblings, batches)
