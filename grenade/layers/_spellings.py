"""The names that the Haskell Grenade uses. Each is another name for the same function."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from grenade._optim.descend import descend_matrix, descend_vector

descendVector = descend_vector
descendMatrix = descend_matrix

# Through these, a type checker gives each spelling the signature of the method behind it.
Method = TypeVar("Method", bound=Callable[..., object], covariant=True)


class _RunsForwards(Protocol[Method]):
    @property
    def run_forwards(self) -> Method: ...


class _RunsBackwards(Protocol[Method]):
    @property
    def run_backwards(self) -> Method: ...


class _AppliesUpdates(Protocol[Method]):
    @property
    def apply_update(self) -> Method: ...


class Spellings:
    """Every layer has these."""

    @property
    def runForwards(self: _RunsForwards[Method]) -> Method:
        """`run_forwards`, as Haskell spells it."""
        return self.run_forwards

    @property
    def runBackwards(self: _RunsBackwards[Method]) -> Method:
        """`run_backwards`, as Haskell spells it."""
        return self.run_backwards

    @property
    def runGradient(self: _RunsBackwards[Method]) -> Method:
        """`run_backwards`, which networks call `run_gradient`."""
        return self.run_backwards

    @property
    def applyUpdate(self: _AppliesUpdates[Method]) -> Method:
        """`apply_update`, as Haskell spells it."""
        return self.apply_update
