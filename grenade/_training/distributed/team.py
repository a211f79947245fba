"""The processes that train a network together. Without a communicator there is just this one."""

import contextlib
from contextlib import AbstractContextManager
from typing import TypeVar

_Value = TypeVar("_Value")


class Team:
    """Every rank makes the same calls in the same order."""

    rank = 0
    size = 1

    def share(self, count: int) -> slice:
        """This rank's part of `count` samples. The parts follow one another in order of rank."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def together(self) -> AbstractContextManager[None]:
        """An error raised inside is raised on the other ranks too, when they next wait for us."""
        return contextlib.nullcontext()

    def gather(self, occasion: str, value: _Value) -> list[_Value]:
        """Every rank's value."""
        return [value]

    def require_same(self, occasion: str, **values: object) -> None:
        first, *others = self.gather(occasion, values)
        for rank, theirs in enumerate(others, 1):
            for name, value in theirs.items():
                if value != first[name]:
                    raise ValueError(
                        f"every rank must have the same {name.replace('_', ' ')}: rank 0 has"
                        f" {first[name]!s:.300}, and rank {rank} has {value!s:.300}"
                    )
