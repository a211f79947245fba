"""What the code being traced is a part of."""

import itertools
from collections.abc import Callable
from typing import Any

from grenade._base.temporary import Adjustable
from grenade._program.types import Axes, Axis

# Above the numbers of any layer and its uses.
_FIRST_NUMBER = 1 << 60


class Scope(Adjustable):
    """Outside any layer, arrays have no batch and nothing is in training. A layer has its own."""

    batch: Axes = ()
    """The batch axes of the samples that the code is called on."""
    training = False

    def __init__(self) -> None:
        self._numbers = itertools.count(_FIRST_NUMBER)

    def new_number(self) -> int:
        """Tells one use of random numbers from every other in the program."""
        return next(self._numbers)

    def is_time(self, axis: Axis) -> bool:
        """Whether a later call may go on along this axis from where this one ends."""
        return False

    def carry(self, name: str, fresh: Any) -> tuple[Any, Callable[[Any], None]] | None:
        """An array of state: where it starts, and a function to call with where it ends.

        It starts as `fresh`, unless the caller has given it. None if no state is kept here.
        """
        return None
