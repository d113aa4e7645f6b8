"""Hash-consing: equal expressions are one object, so comparing them is `is` and sharing them is free."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_FIRST_SWEEP = 1 << 14
_MOST_REMEMBERED = 8192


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
                    self.sweep()
            return found

    def sweep(self) -> None:
        """Newest first, since a dead entry's key may be all that keeps older expressions alive."""
        with self._lock:
            living = []
            while self._entries:
                if (item := self._entries.popitem())[1]() is not None:
                    living.append(item)
            self._entries = dict(reversed(living))
            self._next_sweep = max(2 * len(living), _FIRST_SWEEP)


_table = _Table()
_caches: list[Any] = []
intern = _table.intern


def remembered(function: Function) -> Function:
    """Keeps the latest results of a function of expressions, until `forget`."""
    _caches.append(cached := functools.lru_cache(_MOST_REMEMBERED)(function))
    return cast(Function, cached)


def forget() -> None:
    """Frees the expressions that are only remembered. A compilation has symbols of its own, so no other needs them."""
    for cached in _caches:
        cached.cache_clear()
    _table.sweep()
