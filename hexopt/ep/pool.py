"""Packs a run's temporary buffers into one block of memory. Two may overlap if they are never live together."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 256  # as the driver's own allocations have


@dataclass(frozen=True)
class Lifetime:
    size: int  # in bytes
    first: int  # the launch that writes it
    last: int  # the last launch that reads it


def pack(lifetimes: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Each buffer's offset, and the size of the pool. The largest go first, each into the lowest gap that fits."""
    offsets: dict[Key, int] = {}
    placed: list[tuple[int, Lifetime]] = []
    for key, life in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        offset = 0
        rivals = [
            (start, other.size) for start, other in placed if other.first <= life.last and life.first <= other.last
        ]
        for start, size in sorted(rivals):
            if offset + life.size <= start:
                break
            offset = max(offset, -(-(start + size) // ALIGNMENT) * ALIGNMENT)
        offsets[key] = offset
        placed.append((offset, life))
    return offsets, max((offset + life.size for offset, life in placed), default=0)
