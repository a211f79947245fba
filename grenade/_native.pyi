"""The engine. It trusts its callers to have checked every shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class InstructionSet:
    """One build of the kernels."""

    @property
    def name(self) -> str: ...
    @property
    def vector_bytes(self) -> int: ...
    @property
    def bfloat16(self) -> bool: ...
    def update(
        self,
        rule: str,
        states: int,
        mixed: bool,
        arrays: Sequence[object],
        settings: Sequence[float],
        gradient_scale: float,
        step: int,
        /,
    ) -> list[int] | None:
        """Updates groups of (weight, gradient, *states, master copy if mixed) in place.

        If it declines, it writes nothing and returns a list: the indices of two arrays that
        overlap, or none if the arrays are not plain or do not fit.
        """

@final
class Plan:
    """A list of kernel calls. `ports` holds its arrays and free sizes by name.

    A port that is written and not in `ports` is allocated there.
    """

    def __init__(self, kernels: InstructionSet, listing: Mapping[str, object], /) -> None: ...
    def run(self, ports: dict[str, Any], /) -> None: ...
    def time(self, ports: dict[str, Any], /) -> list[float]:
        """Runs, and returns the seconds that each instruction took."""

@final
class Repeater:
    """Runs plans that have no callbacks on one batch after another, in one call."""

    def add(
        self,
        samples: int,
        plan: Plan,
        ports: dict[str, Any],
        columns: dict[str, Any],
        inputs: dict[str, Any],
        outputs: dict[str, Any],
        /,
    ) -> None:
        """The plan for batches of so many samples. The dicts must not be changed afterwards.

        Each array in the last three stands for the port of its name. A batch reads its own samples
        of the `columns`, and its own row of the `inputs`. Then the ports named in `outputs` are
        copied to its row of those. An array with too few rows gives its last.
        """

    def run(self, bounds: list[int], first: int, seconds: float, /) -> None:
        """On the samples between each two `bounds`, as rows `first` and on, until time is up."""

class StepLock:
    """A re-entrant lock."""

    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...
    @property
    def is_stepping(self) -> bool: ...
    def guard(self, waits: bool) -> Callable[..., Any]:
        """`guard(f, *arguments)` makes that call under the lock, or raises if one is under way.

        Unless it `waits`, it returns None if the lock is not free.
        """

def call(
    kernels: InstructionSet, operation: str, dtype: np.dtype[Any], /, *operands: object
) -> None:
    """Runs one kernel, on one operand for each word it takes.

    A variadic argument is one operand: a list of (kind, word) pairs.
    """

def fast_path(
    plan: Plan,
    ports: dict[str, Any],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    bounds: Mapping[str, tuple[float, float]],
    shorter: list[str],
    tag: object,
    otherwise: Callable[..., Any],
    /,
) -> Callable[..., Any]:
    """A function that runs the plan again on new `inputs`, with its other ports as they are.

    It returns a tuple of new arrays for the `outputs`, and any `tag`; or, if there are no outputs,
    the loss. It hands the call to `otherwise` unless each input is a plain array of the same shape
    and dtype as in `ports`, within any `bounds`, or is None where `ports` has none. A vector that
    has bounds and is named in `shorter` may be of any length up to that in `ports`.
    """

def instruction_sets() -> list[InstructionSet]:
    """The instruction sets that this processor has, widest first."""

def operations() -> dict[str, tuple[str, list[str]]]:
    """For each operation, its arguments' names and their kinds."""

def name_code(name: str, /) -> int: ...
def empty(count: int, dtype: np.dtype[Any], /) -> NDArray[Any]:
    """An uninitialized vector that starts on a cache line."""

def allocation_count() -> int: ...
def barrier_count() -> int:
    """How many jobs threads have shared so far."""

def set_thread_count(count: int, /) -> None: ...
def thread_count() -> int: ...
