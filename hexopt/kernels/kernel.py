"""A generated kernel, with all that it takes to launch it."""

from dataclasses import dataclass

from hexopt.expr.scalar import Buffer
from hexopt.expr.size import Size


@dataclass(frozen=True)
class Kernel:
    """Its parameters are `outputs`, `inputs`, `sizes` and, if it has `faults`, the fault word and its first code."""

    name: str
    source: str
    outputs: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    faults: tuple[str, ...]
    blocks: Size
    threads: int
    shared_bytes: int
