"""Native shortcuts: a plan run again on arrays just like those of a call that passed its checks."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from grenade._base.runtime import native
from grenade._plan.assemble import Plan
from grenade._plan.instructions import Ports

_MOST_SHORTCUTS = 64

Shortcut = Callable[..., Any]
"""Takes the inputs, and returns the outputs or a step's loss; or None, if it cannot take them."""


def never(*inputs: object) -> None:
    """The shortcut for a call that has none."""


def shortcut_for(
    plan: Plan,
    ports: Ports,
    sizes: tuple[int, int],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> Shortcut:
    """After a run on `ports`. There is none if the plan needs other ports besides these."""
    names = (*inputs, *outputs)
    if plan.calls_back or not plan.ports.issubset(names) or not plan.ports.issuperset(outputs):
        return never
    return native.shortcut(
        plan.native, {name: ports[name] for name in names}, *sizes, inputs, outputs
    )


class Shortcuts(dict[Hashable, Any]):
    """The shortcuts of recent kinds of call."""

    def keep(self, key: Hashable, found: object) -> None:
        if len(self) >= _MOST_SHORTCUTS:
            self.clear()
        self[key] = found
