"""The errors that hexopt raises. A message names the thing at fault, the cause and what to do next."""

from typing import Any


class HexoptError(Exception):
    """Base class of every error that is not a bug in hexopt."""


class ModelError(HexoptError):
    """A model or a file cannot be read, written or run as it is."""


class UsageError(HexoptError):
    """An option or an argument has a value that hexopt cannot use."""


class DeviceError(HexoptError):
    """The GPU, the simulator or something that they need is missing or has failed."""


class VerificationError(HexoptError):
    """An optimized model does not agree with the original."""

    def __init__(self, message: str, verification: Any = None) -> None:
        super().__init__(message)
        self.verification = verification  # what `hexopt.verify` would return


class RuleError(HexoptError):
    """A rule file cannot be loaded, or one of its rules has failed."""
