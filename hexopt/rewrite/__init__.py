"""Local rewrites: a small pattern language, and the worklist that applies its rules."""

from hexopt.rewrite.driver import apply_rules
from hexopt.rewrite.pattern import Exactly, op
from hexopt.rewrite.rule import Builder, Rule, rule

__all__ = ["Builder", "Exactly", "Rule", "apply_rules", "op", "rule"]
