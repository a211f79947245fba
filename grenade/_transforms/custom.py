"""`custom_gradient`: a function whose gradient is the user's own."""

import functools
from collections.abc import Callable
from typing import Any

from grenade._base.errors import ShapeError
from grenade._program import Array, current
from grenade._program.loops.vectorizing import subprogram
from grenade._program.numpy.arguments import as_array, listed, operation
from grenade._program.operators import apply
from grenade._program.primitives.custom import CustomGradient
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to, in_one_batch, zeros
from grenade._program.primitives.sources import Fresh, Load, StopGradient
from grenade._program.recording import Inner, call_users
from grenade._program.trace import is_tracing, present
from grenade._program.trees import filled, named
from grenade._transforms.compiling import name_of, own_copies
from grenade._transforms.signatures import (
    Arguments,
    Result,
)


def custom_gradient(
    function: Callable[Arguments, tuple[Result, Callable[[Any], object]]],
) -> Callable[Arguments, Result]:
    """A decorator for `f(*arrays) -> (y, pullback)`, after which `f(*arrays)` gives y.

    Args:
        function: Returns y and `pullback`. `pullback(dy)` gives a tuple with the gradient of each
            array, or None for one that has none.

    Examples:
        >>> @g.custom_gradient
        ... def rounded(x):
        ...     return np.round(x), lambda dy: (dy,)
        >>> float(g.grad(lambda x: rounded(x) ** 2)(2.3))
        4.0
    """

    def with_pullback(*arrays: Any) -> tuple[Any, Callable[[Any], Any]]:
        run: Callable[..., Any] = function
        found = call_users(run, *arrays) if is_tracing() else run(*own_copies(arrays))
        if not isinstance(found, tuple) or len(found) != 2 or not callable(found[1]):
            raise TypeError(f"{name_of(function)} must return (y, pullback), not {found!r:.80}")
        return found[0], Inner(functools.partial(call_users, found[1]))

    @functools.wraps(function)
    def call(*arrays: Any) -> Any:
        if not is_tracing():
            return with_pullback(*arrays)[0]
        return apply("custom_gradient", Inner(with_pullback), arrays, name_of(function))

    return call  # type: ignore[return-value]


@operation("custom_gradient")
def _custom_gradient(function: Any, given: Any, name: Any) -> Any:
    trace, name = current(), f"{name!s:.80}"
    arrays = [*map(as_array, listed(given))]
    # Each sample has its own of every argument, so that the pullback is one sample's.
    sources = [Fresh()(x) for x in in_one_batch(arrays)] if arrays else []
    start = len(trace.equations)
    y, pullback = function(*sources)
    results = [*map(as_array, named(y, "").values())]
    results = in_one_batch([*results, *sources])[: len(results)]
    others = _read_beside(sources, results, start)

    def gradients(*seeds: Array) -> list[Array]:
        found = pullback(filled(y, seeds))
        if not isinstance(found, tuple | list) or len(found) != len(sources):
            raise TypeError(
                f"the pullback of {name} must return a tuple with a gradient for each of its"
                f" {len(sources)} arrays, as in `lambda dy: (dy,)`, not {found!r:.80}"
            )
        return [_gradient_of(x, dx, name) for x, dx in zip(sources, found, strict=True)]

    traced = subprogram(gradients, [each.type for each in results])
    inputs = *results, *sources, *traced.captured, *others
    return filled(y, CustomGradient(traced, name).outputs(*inputs))


def _gradient_of(x: Array, given: Any, name: str) -> Array:
    if given is None or x.dtype.kind != "f":
        return zeros(x.type)
    if (dx := as_array(given)).shape != x.shape:
        raise ShapeError(
            f"the pullback of {name} gives a gradient of shape {dx.shape} for an array of {x.shape}"
        )
    return broadcast_to(cast(dx, x.dtype), x.type._replace(batch=dx.type.batch or x.type.batch))


def _read_beside(sources: list[Array], results: list[Array], start: int) -> list[Array]:
    """The other floats that lead to the results, with no `stop_gradient` on the way."""
    reached: dict[Array, None] = dict.fromkeys(results)
    for primitive, inputs, outputs, *_ in reversed(current().equations[start:]):
        if not isinstance(primitive, Load) and any(y in reached for y in outputs):
            for y in present(outputs):
                reached.pop(y, None)
            if not isinstance(primitive, StopGradient):
                reached.update(dict.fromkeys(x for x in present(inputs) if x.dtype.kind == "f"))
    own = {*sources}
    return [x for x in reached if x not in own]
