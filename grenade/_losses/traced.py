"""A loss that the user writes for one sample, in NumPy."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import Size
from grenade._losses.averaging import leading, weighted_mean
from grenade._losses.reports import one_number
from grenade._program import Array, Padded, current
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.views import view, with_batch
from grenade._program.scope import Scope
from grenade._program.scripts import Inner, Repertoire, call_users
from grenade._program.types import Axes, Type, sizes


class UsersFunction:
    """It stands where the function was defined, as a decorator leaves it."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, type | UsersFunction) or not callable(function):
            raise TypeError(f"expected a plain function, not {function!r:.80}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self._users_function = function

    def __reduce__(self) -> Any:
        from pkgutil import resolve_name

        name = getattr(self, "__qualname__", "<")
        is_decorated = "<" not in name and resolve_name(f"{self.__module__}:{name}") is self
        return name if is_decorated else (type(self), (self._users_function,))

    def _accepts(self, count: int) -> bool:
        """That many arguments."""
        try:
            inspect.signature(self._users_function).bind(*range(count))
        except TypeError:
            return False
        except ValueError:  # some compiled functions have no signature
            pass
        return True

    def _call(self, *arguments: Any) -> Any:
        """As the loss that a network trains on, whose plans all do what the first did."""
        if isinstance(self._users_function, Inner):  # it is part of another function's script
            return self._run(*arguments)
        repertoire = current().repertoires.get(self) or Repertoire()
        return repertoire.call(type(self)._run, self, *arguments)

    def _run(self, *arguments: Any) -> Any:
        return call_users(self._users_function, *arguments)


class SampleLoss(UsersFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if not self._accepts(2):
            raise TypeError(
                f"a loss takes (output, target), and {self.__name__} cannot: for a function of"
                " (net, x, y), use g.objective"
            )

    def _of_one(self, output: Any, target: Any) -> Array:
        return one_number(self._call(output, target), f"the result of the loss {self.__name__}")

    def _of_batch(self, output: Any, target: Any, weights: Array | None) -> tuple[Array, Array]:
        """The mean and total weight, for arrays whose first axis is the batch."""
        outputs: dict[str, Any] = tagged(output)
        targets: dict[str, Any] = tagged(target)
        batch = _batch_of(outputs)
        if weights is not None and weights.ndim > len(batch):
            raise ShapeError(
                f"the loss {self.__name__} gives one number for each of {sizes(batch)}, but the"
                f" weights have shape {weights.shape}"
            )
        for tag, x in targets.items():
            targets[tag] = _per_place(x, batch, f"the target{tag}")
            if weights is not None:  # it may hold anything where it counts for nothing
                targets[tag] = np.where(leading(weights, targets[tag]) > 0, targets[tag], False)
        scope, outer = Scope(), current().scope
        vars(scope).update(vars(outer), batch=batch)
        with current().setting(scope=scope):
            each = self._of_one(*(_hidden(arrays, batch) for arrays in (outputs, targets)))
        each = broadcast_to(each, Type((), each.dtype, batch))
        return weighted_mean(with_batch(each, 0), weights)


def _batch_of(outputs: dict[str, Array]) -> Axes:
    """The samples and, if the outputs are sequences of the same steps, those too."""
    first, *others = (y.type.axes[:2] for y in outputs.values())
    has_steps = isinstance(first[-1], Padded | Size) and all(axes == first for axes in others)
    return first if has_steps else first[:1]


def _per_place(x: Array, batch: Axes, what: str) -> Array:
    """x with the batch as its first axes. One number for a sequence holds at each of its steps."""
    if x.shape == sizes(batch[:1]) and len(batch) == 2:
        return broadcast_to(view(x, x.type.with_axes(batch[0], 1)), x.type.with_axes(*batch))
    if x.shape[: len(batch)] != sizes(batch):
        places = "sample" if len(batch) == 1 else "step of each sample"
        raise ShapeError(
            f"{what} has shape {x.shape}, and must begin with {sizes(batch)}: an entry for each"
            f" {places}"
        )
    return view(x, x.type.with_axes(*batch, *x.type.axes[len(batch) :]))


def _hidden(arrays: dict[str, Array], batch: Axes) -> Any:
    return untagged({tag: with_batch(x, len(batch)) for tag, x in arrays.items()})
