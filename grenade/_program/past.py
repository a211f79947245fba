"""What a primitive may ask of a stream, in which each call has only the next few steps."""

from collections.abc import Iterable
from typing import Any, Protocol

from grenade._base.sizes import Extent, is_cut_short

NEEDS_ALL_STEPS = "it needs the whole sequence at once"


class CannotStream(Exception):
    """A primitive's reason, which follows "cannot run a step at a time: "."""


def require_uncut(steps: Extent) -> None:
    """For what sums up the sequence so far. A stream has only as many steps as it was given."""
    if is_cut_short(steps):
        raise CannotStream("a slice leaves a short sequence with more steps than it had")


class Past(Protocol):
    """A stream's memory, for one equation at a time. An array holds the latest steps of the whole:
    `time` of them, or `time + k` if the whole is k longer than the sequence."""

    @property
    def whole(self) -> Any:
        """The equation as it is on whole sequences."""

    def apart(self, primitive: Any, *inputs: Any) -> Any:
        """The outputs of a primitive that keeps steps apart. Raises if it does not."""

    def surplus(self, size: Any) -> int | None:
        """k for a size of `time + k`, and None for one that is fixed. Raises for any other."""

    def require_in_step(self) -> None:
        """Raises unless each array of steps has one for each of the sequence's."""

    def position(self) -> Any:
        """How many steps came before this call's."""

    def so_far(self, size: Any) -> Any:
        """A size as it is for the whole sequence so far."""

    def resumed(self, first: Any) -> Any:
        """`first` in the first call, and in each later one what the last call gave to `keep`."""

    def keep(self, resumed: Any, last: Any) -> None: ...

    def settled(self, x: Any) -> Any:
        """x as it was in the first call."""

    def cache(self, before: int, after: int, window: int | None) -> Any:
        """(before, capacity, after) for each sample, to be written in place at the slot
        position % capacity. It holds every step so far, or the latest `window` of them."""

    def require_no_memory(self, variables: Iterable[Any], equations: Iterable[Any]) -> None:
        """Raises unless the equations of a loop keep steps apart."""
