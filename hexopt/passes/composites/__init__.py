"""Longhand composites raised to one operator, where the opset has it."""

from hexopt.passes.composites import activations, attention, norms, rotary, softmax
from hexopt.rewrite.rule import rules_in

RULES = rules_in(softmax, norms, activations, rotary, attention)
