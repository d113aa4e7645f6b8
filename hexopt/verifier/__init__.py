"""Checks that two models compute the same thing, by running both in ONNX Runtime."""

from hexopt.verifier.verification import Verification, verify

__all__ = ["Verification", "verify"]
