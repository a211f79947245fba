"""A user's function that is traced as a loss, and what it did while its captured values last."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from grenade._program import current
from grenade._program.captures import Captures
from grenade._program.recording import Inner, RecordingCache, call_users


class UsersFunction:
    """The base of `@g.loss` and `@g.objective`, which pickle by their function's name."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, type | UsersFunction) or not callable(function):
            raise TypeError(f"expected a plain function, not {function!r:.80}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._users_function = function

    def __reduce__(self) -> Any:
        from pkgutil import resolve_name

        name = getattr(self, "__qualname__", "<")
        is_decorated = "<" not in name and resolve_name(f"{self.__module__}:{name}") is self
        return name if is_decorated else (type(self), (self._users_function,))

    def _accepts(self, count: int) -> bool:
        """Whether the function takes that many arguments."""
        try:
            inspect.signature(self._users_function).bind(*range(count))
        except TypeError:
            return False
        except ValueError:  # some compiled functions have no signature
            pass
        return True

    def _call(self, *arguments: Any) -> Any:
        """Calls it as the loss that a network trains on, whose plans all do what the first did."""
        if isinstance(self._users_function, Inner):  # it is part of another function's recording
            return self._run(*arguments)
        recording_cache = current().recording_caches.get(self) or RecordingCache()
        return recording_cache.call(type(self)._run, self, *arguments)

    def _run(self, *arguments: Any, **named: Any) -> Any:
        return call_users(self._users_function, *arguments, **named)


class Recordings:
    """What some such functions did. Their owner replaces this once it is stale, for new plans."""

    def __init__(self, functions: Iterable[UsersFunction]) -> None:
        self.recording_caches = {function: RecordingCache() for function in functions}
        self.note_captures()

    def note_captures(self) -> None:
        """To be called after a trace too, as a function may itself change what it captures."""
        self.captures = Captures(self.recording_caches)

    def current(self) -> "Recordings":
        """Itself, or a new one if anything has changed."""
        return Recordings(self.recording_caches) if self.captures.have_changed() else self

    @property
    def fingerprint(self) -> Hashable:
        return tuple(each.fingerprint for each in self.recording_caches.values())
