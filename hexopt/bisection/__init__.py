"""Narrows a wrong result to one change of the optimizer or to one node's kernels, with a small model that shows it."""

from hexopt.bisection.search import Culprit, bisect

__all__ = ["Culprit", "bisect"]
