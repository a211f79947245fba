"""Remembers what is slow to make, such as plans, up to a limit."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Cached = TypeVar("_Cached")
_MOST_CACHED = 128


class Caching:
    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, make: Callable[..., _Cached], *arguments: Any) -> _Cached:
        """make(self, *arguments), remembered under `key`. Only the latest keys are kept."""
        found: _Cached | None = self._cache.get(key)
        if found is None:
            found = self._cache[key] = make(self, *arguments)
            if len(self._cache) > _MOST_CACHED:
                with contextlib.suppress(KeyError, RuntimeError):  # another thread got there first
                    del self._cache[next(iter(self._cache))]
        return found
