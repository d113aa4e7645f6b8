"""A model's plan as one HTML file, which needs no network and holds no script."""

from hexopt.reporting.page import page_of

__all__ = ["page_of"]
