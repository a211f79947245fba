"""An optimizer as plans see it."""

from typing import NamedTuple

MOST_SLOTS = 3
SETTINGS = 12


class Rule(NamedTuple):
    """All that a plan depends on in an optimizer. Its numbers are left for run time."""

    name: str
    slots: tuple[str | None, ...]
    """In the kernel's order, with None for one that is not used."""
