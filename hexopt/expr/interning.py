"""Hash-consing: equal expressions are one object, so comparing them is `is` and sharing them is free."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")

_alive: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def intern(key: Hashable, make: Callable[[], T]) -> T:
    """The one living object for `key`, made now if there is none."""
    with _lock:
        found = _alive.get(key)
        if found is None:
            found = _alive[key] = make()
        return cast(T, found)
