"""Says what hexopt's provider would do with a model, without a device: its kernels, their costs and its memory."""

from hexopt.planner.planning import plan
from hexopt.planner.report import Report

__all__ = ["Report", "plan"]
