"""The names that the Haskell Grenade uses. Each is another name for the same function."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from grenade._optim.descend import descend_matrix, descend_vector

descendVector = descend_vector
descendMatrix = descend_matrix

# Through these, a type checker gives each spelling the signature of the method behind it.
_Method_co = TypeVar("_Method_co", bound=Callable[..., object], covariant=True)


class _RunsForwards(Protocol[_Method_co]):
    @property
    def run_forwards(self) -> _Method_co: ...


class _RunsBackwards(Protocol[_Method_co]):
    @property
    def run_backwards(self) -> _Method_co: ...


class _AppliesUpdates(Protocol[_Method_co]):
    @property
    def apply_update(self) -> _Method_co: ...


class Spellings:
    """Every layer has these."""

    @property
    def runForwards(self: _RunsForwards[_Method_co]) -> _Method_co:
        """`run_forwards`."""
        return self.run_forwards

    @property
    def runBackwards(self: _RunsBackwards[_Method_co]) -> _Method_co:
        """`run_backwards`."""
        return self.run_backwards

    @property
    def runGradient(self: _RunsBackwards[_Method_co]) -> _Method_co:
        """`run_backwards`, which networks call `run_gradient`."""
        return self.run_backwards

    @property
    def applyUpdate(self: _AppliesUpdates[_Method_co]) -> _Method_co:
        """`apply_update`."""
        return self.apply_update
