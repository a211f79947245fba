"""One kind of call, and the native shortcuts that repeat it.

Python's checks cost more than a small network's kernels. So a call that has passed them leaves a
shortcut: a native function that runs the same plan on arrays of just the same shapes and dtypes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from grenade._base.runtime import native
from grenade._plan.assemble import Plan
from grenade._plan.instructions import Ports

_MOST_SHORTCUTS = 64

Bounds = Mapping[str, tuple[float, float]]
"""The least and the most that each element of an input may be, by port."""


def _decline(*inputs: object) -> None:
    """The shortcut of a call that has none yet."""


class Compiled:
    """`shortcut(*inputs)` gives a tuple of new `outputs`, or the loss if there are none.

    It gives None, with nothing run, for inputs unlike any that `run` has seen. An input that a call
    lacks is None, or left off the end. The ports in `fixed` are the same arrays in every call.
    """

    def __init__(
        self, inputs: Sequence[str], outputs: Sequence[str] = (), fixed: Sequence[str] = ()
    ) -> None:
        self.shortcut: Callable[..., Any] = _decline
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)
        self._names = frozenset((*inputs, *outputs, *fixed))
        self._seen: set[object] = set()

    def run(
        self, plan: Plan, ports: Ports, bounds: Bounds | None = None, tag: object = None
    ) -> None:
        """Runs the plan on ports that have been checked. Any `tag` follows a shortcut's outputs."""
        plan.run(ports)
        if plan.calls_back or not self._names >= plan.ports >= {*self._outputs}:
            return
        examples = map(ports.get, self._inputs)
        looks = tuple(None if array is None else (array.shape, array.dtype) for array in examples)
        if looks in self._seen:
            return
        if len(self._seen) >= _MOST_SHORTCUTS:
            self.shortcut, self._seen = _decline, set()
        self.shortcut = native.shortcut(
            plan.native, ports, self._inputs, self._outputs, bounds or {}, tag, self.shortcut
        )
        self._seen.add(looks)
