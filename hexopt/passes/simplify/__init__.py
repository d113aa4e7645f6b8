"""Transforms that make a graph smaller and leave it in standard operators."""
