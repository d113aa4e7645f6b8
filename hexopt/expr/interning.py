"""Hash-consing: equal expressions are one object, so comparing them is `is` and sharing them is free."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_FIRST_SWEEP = 1 << 14


class _Table:
    """Weak values, swept whenever the table has doubled. A WeakValueDictionary's callbacks cost too much."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, weakref.ref[Any]] = {}
        self._next_sweep = _FIRST_SWEEP
        self._lock = threading.RLock()

    def intern(self, key: Hashable, make: Callable[[], T]) -> T:
        """The one living object for `key`, made now if there is none."""
        with self._lock:
            found: T | None = entry() if (entry := self._entries.get(key)) else None
            if found is None:
                self._entries[key] = weakref.ref(found := make())
                if len(self._entries) > self._next_sweep:
                    self._sweep()
            return found

    def _sweep(self) -> None:
        """Newest first, since a dead entry's key may be all that keeps older expressions alive."""
        living = []
        while self._entries:
            if (item := self._entries.popitem())[1]() is not None:
                living.append(item)
        self._entries.update(reversed(living))
        self._next_sweep = max(2 * len(living), _FIRST_SWEEP)


intern = _Table().intern
