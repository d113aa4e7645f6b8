"""The pattern language, for rule files. docs/rules.md is its manual."""

from hexopt.rewrite import AnyOf, Builder, Const, Exactly, Maybe, Rest, Siblings, Together, Var, op, rule

__all__ = ["AnyOf", "Builder", "Const", "Exactly", "Maybe", "Rest", "Siblings", "Together", "Var", "op", "rule"]
