"""Symbolic integers (sizes and indices), what can be proved about them, and scalar expressions."""
