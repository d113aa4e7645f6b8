"""Benchmarks and scripts for people working on hexopt."""
