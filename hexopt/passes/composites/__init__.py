"""Longhand composites raised to one operator, where the opset has it."""

from hexopt.rewrite.rule import rules_in

RULES = rules_in()
