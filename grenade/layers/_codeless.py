"""What stands in for a user's code in a module or a loss that was loaded without it."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any, SupportsIndex

from grenade._program.recording import RecordingCache
from grenade._program.trace import is_tracing
from grenade.layers._module import Module


@dataclass(frozen=True)
class Unsaved:
    """An attribute that a file could not hold, such as a function."""

    __name__: str

    def __repr__(self) -> str:
        return f"<unsaved {self.__name__}>"


class _Codeless(Module):
    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._weights is not None:
            return super().__reduce_ex__(protocol)
        return _blank, (type(self).__name__,), vars(self)


@functools.cache
def codeless(name: str) -> type[Module]:
    """A class that has nothing but the name of the user's."""
    if not name.isidentifier() or len(name) > 200:
        raise ValueError(f"it has a module named {name!r:.80}")
    return type(name, (_Codeless,), {})


def _blank(name: str) -> Module:
    return object.__new__(codeless(name))


class SavedFunction:
    """A loss or an objective, as its recordings."""

    def __init__(self, name: str, recording_cache: RecordingCache, fewest: int, most: int) -> None:
        """The function takes from `fewest` to `most` arguments."""
        self.__name__, self.recording_cache, kind = name, recording_cache, inspect.Parameter
        self.__signature__ = inspect.Signature([
            kind(f"x{i}", kind.POSITIONAL_ONLY, default=kind.empty if i < fewest else None)
            for i in range(most)
        ])  # fmt: skip

    def __call__(self, *arguments: Any) -> Any:
        if not is_tracing():
            raise TypeError(f"{self.__name__} was loaded without its code, and can only be traced")
        return self.recording_cache.call(self, None, *arguments)
