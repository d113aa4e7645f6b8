"""Python's garbage collector, while a graph is worked on."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_PER_COLLECTION = 100_000


@contextlib.contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """A graph is a great many objects that all stay alive. Scanning them at the usual rate is wasted time."""
    thresholds = gc.get_threshold()
    if thresholds[0] in (0, _ALLOCATIONS_PER_COLLECTION):  # it is off, or another thread will restore it
        yield
        return
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
