"""A loss that sees the network and the whole batch."""

from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from grenade._base.naming import grouped
from grenade._base.sizes import Extent
from grenade._losses.mistakes import refuse_crossed_batches
from grenade._losses.recordings import UsersFunction
from grenade._losses.reports import Reports
from grenade._program import Array
from grenade._program import public_array as public
from grenade._program.operators import apply
from grenade._program.primitives.sources import literal
from grenade._program.trace import is_tracing

Arguments = ParamSpec("Arguments")


class Objective(UsersFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._takes_y, self._does_without_y = self._accepts(3), self._accepts(2)

    def __repr__(self) -> str:
        return f"objective({self.__name__})"

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """The total of what the function returns."""
        if is_tracing():
            parts: Any = self._terms(self._run(*arguments, **named))
        elif not isinstance(parts := self._users_function(*arguments, **named), Mapping):
            return parts
        first, *others = parts.values()
        return sum(others, first)

    def _trace(self, net: Any, arrays: dict[str, Array], reports: Reports) -> tuple[Array, Extent]:
        """The loss on the arrays of x and y, by port, and its weight: the length of the first."""
        lengths = [array.shape[0] for array in arrays.values() if array.shape]
        samples = lengths[0] if lengths else 1
        terms = self._terms(self._call(net, *grouped(arrays).values()))
        refuse_crossed_batches(repr(self), lengths)
        if "loss" not in terms:
            reports.means.update({name: (x, literal(samples)) for name, x in terms.items()})
        first, *others = terms.values()
        return sum(others, first), samples

    def _terms(self, result: Any) -> dict[str, Array]:
        """The parts of what the function returned, by their names in the history."""
        what = f"the result of the objective {self.__name__}"
        if not isinstance(result, Mapping) or not result:
            return {"loss": apply("one_number", result, what)}
        return {
            f"loss/{key}": apply("one_number", x, f"{key!r:.80} in {what}")
            for key, x in result.items()
        }

    def _check_y(self, y: object) -> None:
        if not (self._takes_y or self._does_without_y):
            raise TypeError(f"to train, {self!r} must take (net, x, y) or (net, x)")
        if not (self._does_without_y if y is None else self._takes_y):
            raise TypeError(f"{self!r} {'needs a y' if y is None else 'takes no y, but got one'}")


def objective(function: Callable[Arguments, object]) -> Callable[Arguments, public.Array]:
    """Makes a loss of `f(net, x, y)` or `f(net, x)`, which is written in NumPy for a whole batch.

    Args:
        function: Returns a number, or a dict of numbers that are summed and reported apart. It may
            call `net`, its layers and their parts as often as it likes, and read their parameters.
            x and y are arrays or dicts of arrays, of any shape.

    Examples:
        >>> @g.objective
        ... def rebuilt(net: g.Network, x: g.Array) -> dict[str, g.Array]:
        ...     return {"error": np.mean((net(x) - x) ** 2), "size": np.mean(np.abs(net[0](x)))}
        >>> net = g.Network(4, g.FullyConnected(4, 2), g.FullyConnected(2, 4))
        >>> list(g.Trainer(net, g.Adam(0.01), rebuilt).fit(np.eye(4)))
        ['loss', 'loss/error', 'loss/size']
    """
    return Objective(function)
