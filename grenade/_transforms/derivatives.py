"""Derivatives of users' functions, as users ask for them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from grenade._base.counters import new_draws
from grenade._program.operators import apply
from grenade._program.recording import Inner, call_users
from grenade._program.trace import is_tracing
from grenade._transforms import differentiating  # noqa: F401, which enters their meanings
from grenade._transforms.compiling import Transformed, name_of, own_copies
from grenade.layers._layer import refuse_seed

# These two return no function that could keep a count.
_JVP_DRAWS, _VJP_SEEDS = new_draws(), itertools.count()


def _of_first(function: Callable[..., Any], *others: Any, **named: Any) -> Inner:
    def call(first: Any) -> Any:
        return call_users(function, first, *own_copies(others), **own_copies(named))

    return Inner(call, name_of(function))


def grad(function: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a function that gives one number, by its first argument.

    That is an array or a network, or a tuple or dict of them. A network there runs in training
    mode, and its gradient is what `apply_update` takes. The other arguments are as for `jit`.
    With `has_aux`, the function returns (number, aux), and the result is (gradient, aux).
    """

    def gradient(first: Any, /, *others: Any, **named: Any) -> Any:
        inner = _of_first(function, *others, **named)
        value, found = apply("value_and_grad", inner, first, has_aux)
        return (found, value[1]) if has_aux else found

    return Transformed(gradient, function, "grad", follows_first=True)


class _WithValue(Transformed):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        value, gradient = super().__call__(*arguments, **named)
        if is_tracing():
            return value, gradient
        return (float(value[0]), value[1]) if isinstance(value, tuple) else float(value), gradient


def value_and_grad(
    function: Callable[..., Any], *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, but the result gives what the function returns, and then the gradient."""

    def both(first: Any, /, *others: Any, **named: Any) -> Any:
        return apply("value_and_grad", _of_first(function, *others, **named), first, has_aux)

    return _WithValue(both, function, "value_and_grad", follows_first=True)


def jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """The derivative of each element of a function's result by each of its first argument.

    Its axes are the result's and then the argument's. For a network it is a dict by key.
    """

    def derivatives(first: Any, /, *others: Any, **named: Any) -> Any:
        return apply("jacobian", _of_first(function, *others, **named), first)

    return Transformed(derivatives, function, "jacobian", follows_first=True)


def hessian(function: Callable[..., Any]) -> Callable[..., Any]:
    """The second derivatives of a function by its first argument: its `jacobian`'s own."""
    return jacobian(jacobian(function))


def jvp(
    function: Callable[[Any], Any], x: Any, tangent: Any, *, seed: int | None = None
) -> tuple[Any, Any]:
    """function(x), and its derivative as x moves along `tangent`, which is shaped like x.

    On real arrays each call runs the function's Python, which under `jit` only the first does.
    """
    pushed = functools.partial(apply, "jvp", _of_first(function))
    transformed = Transformed(pushed, function, "jvp", follows_first=True, draws=_JVP_DRAWS)
    return transformed(x, tangent, seed=seed)  # type: ignore[no-any-return]


def vjp(
    function: Callable[[Any], Any], x: Any, *, seed: int | None = None
) -> tuple[Any, Callable[[Any], Any]]:
    """function(x), and a function from a gradient by that to the gradient by x."""
    if is_tracing():
        refuse_seed(seed)
        y, variables = apply("vjp", _of_first(function), x)
        return own_copies(y), functools.partial(apply, "pull_back", y, variables)

    def result(x: Any) -> Any:
        return vjp(function, x)[0]

    def gradient(x: Any, cotangent: Any) -> Any:
        return vjp(function, x)[1](cotangent)

    # The second call does the first's work again, so they must draw alike.
    forward, backward = (
        Transformed(f, function, "vjp", follows_first=True) for f in (result, gradient)
    )
    x, seed = own_copies(x), next(_VJP_SEEDS) if seed is None else seed
    return forward(x, seed=seed), lambda cotangent: backward(
        x, cotangent, seed=None if is_tracing() else seed
    )
