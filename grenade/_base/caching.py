"""Remembers what is slow to make, such as plans, up to a limit."""

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

_Cached = TypeVar("_Cached")
_MOST_CACHED = 128


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's takes a lock, which a forked child may inherit from another thread."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


class Caching:
    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self.remembered = self._cache.get
        """What `cached` has made for a key, or None: for calls so small that its cost shows."""

    def cached(self, key: Hashable, make: Callable[..., _Cached], *arguments: Any) -> _Cached:
        """make(self, *arguments), remembered under `key`. Only the latest keys are kept."""
        found: _Cached | None = self._cache.get(key)
        if found is None:
            found = self._cache[key] = make(self, *arguments)
            if len(self._cache) > _MOST_CACHED:
                with contextlib.suppress(KeyError, RuntimeError):  # another thread got there first
                    del self._cache[next(iter(self._cache))]
        return found
