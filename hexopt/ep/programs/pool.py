"""Packs a run's temporary buffers into one block of memory. Two may overlap if they are never live together.

`native/packing.c` does this for each new shape. The twin here lets `hexopt plan` work without the bridge.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

from hexopt.ep.programs.plan import Temporary
from hexopt.ep.programs.shape_program import Operand

ALIGNMENT = 128  # a cache line
_MOST_ROUNDS = 16
_SLACK = 32  # a pool within this fraction of the least possible is good enough


def rivals_of(temporaries: Sequence[Temporary]) -> list[list[int]]:
    """For each temporary, those that are live together with it. That does not depend on the sizes."""
    rivals: list[list[int]] = []
    live: list[int] = []
    for position, temporary in enumerate(temporaries):
        live = [other for other in live if temporaries[other].last >= temporary.first]
        rivals.append(list(live))
        for other in live:
            rivals[other].append(position)
        live.append(position)
    return rivals


def sizes_of(temporaries: Sequence[Temporary], number: Callable[[Operand], int]) -> list[int]:
    return [-(-number(each.length) * each.bits // 8) for each in temporaries]


def peak(temporaries: Sequence[Temporary], sizes: Sequence[int]) -> int:
    """The most bytes that are live at once."""
    changes = [0] * (max((each.last for each in temporaries), default=0) + 2)
    for temporary, size in zip(temporaries, sizes, strict=True):
        changes[temporary.first] += size
        changes[temporary.last + 1] -= size
    return max(accumulate(changes))


def pack(temporaries: Sequence[Temporary], sizes: Sequence[int]) -> tuple[list[int], int]:
    """Each buffer's offset, and the size of the pool.

    The largest go first, each into the lowest gap that fits. Those that stick out above the peak then go first instead.
    If that leads nowhere, it starts again with each size multiplied by the number of rivals.
    """
    rivals, padded = rivals_of(temporaries), [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes]
    least = peak(temporaries, padded)
    enough = least + least // _SLACK
    order = sorted(range(len(sizes)), key=lambda position: -sizes[position])
    attempts = []
    for attempt in range(2 * _MOST_ROUNDS):
        if attempt == _MOST_ROUNDS:
            order = sorted(range(len(sizes)), key=lambda position: -sizes[position] * len(rivals[position]))
        offsets = _place(order, padded, rivals)
        ends = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
        attempts.append((offsets, max(ends, default=0)))
        if attempts[-1][1] <= enough:
            break
        order.sort(key=[end <= enough for end in ends].__getitem__)
    return min(attempts, key=lambda attempt: attempt[1])


def _place(order: Sequence[int], sizes: Sequence[int], rivals: Sequence[Sequence[int]]) -> list[int]:
    offsets: dict[int, int] = {}
    for position in order:
        offset = 0
        for start, size in sorted((offsets[other], sizes[other]) for other in rivals[position] if other in offsets):
            if offset + sizes[position] <= start:
                break
            offset = max(offset, start + size)
        offsets[position] = offset
    return [offsets[position] for position in range(len(sizes))]
