"""What a schedule needs to know of a GPU, as plain data."""

from dataclasses import dataclass

WARP = 32
WIDEST_ACCESS = 16  # bytes that one thread can load or store at once


@dataclass(frozen=True)
class Gpu:
    multiprocessors: int
    shared_bytes: int  # the most that one block can ask for
