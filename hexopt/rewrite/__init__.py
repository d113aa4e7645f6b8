"""Local rewrites: a small pattern language, and the driver that applies its rules."""

from hexopt.rewrite.builder import Builder
from hexopt.rewrite.pattern import AnyOf, Const, Exactly, Maybe, Rest, Siblings, Together, Var, op
from hexopt.rewrite.rule import rule

__all__ = ["AnyOf", "Builder", "Const", "Exactly", "Maybe", "Rest", "Siblings", "Together", "Var", "op", "rule"]
