"""What the code being traced is a part of."""

import itertools

from grenade._program.types import Axes

# Above the numbers of any layer and its uses.
_FIRST_NUMBER = 1 << 60


class Scope:
    """Outside any layer, arrays have no batch and nothing is in training. A layer has its own."""

    batch: Axes = ()
    """That of the samples which the code is called on."""
    training = False

    def __init__(self) -> None:
        self._numbers = itertools.count(_FIRST_NUMBER)

    def new_number(self) -> int:
        """Tells one use of random numbers from every other in the program."""
        return next(self._numbers)
