"""Derivatives of users' functions, as users ask for them."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Literal, TypeAlias, TypeVar, overload

from grenade._base.counters import new_draws
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike
from grenade._program.operators import apply
from grenade._program.public_array import Array
from grenade._program.recording import Inner, call_users
from grenade._program.trace import is_tracing
from grenade._transforms import differentiating  # noqa: F401, which enters their meanings
from grenade._transforms.compiling import Transformed, name_of, own_copies
from grenade._transforms.signatures import DerivativeFunction, Others, Result
from grenade.layers._layer import Layer, refuse_seed

Aux = TypeVar("Aux")
Named: TypeAlias = dict[str, Array]

# These two return no function that could keep a count.
_JVP_DRAWS, _VJP_SEEDS = new_draws(), itertools.count()


def _of_first(function: Callable[..., Any], *others: Any, **named: Any) -> Inner:
    def call(first: Any) -> Any:
        return call_users(function, first, *own_copies(others), **own_copies(named))

    return Inner(call, name_of(function))


@overload
def grad(
    function: Callable[Concatenate[Any, Others], object], *, has_aux: Literal[False] = False
) -> DerivativeFunction[Others, Array, Tensors, Named]: ...
@overload
def grad(
    function: Callable[Concatenate[Any, Others], tuple[object, Aux]], *, has_aux: Literal[True]
) -> DerivativeFunction[Others, tuple[Array, Aux], tuple[Tensors, Aux], tuple[Named, Aux]]: ...
def grad(function: Callable[..., object], *, has_aux: bool = False) -> Callable[..., object]:
    """The gradient of a function that gives one number, by its first argument.

    The gradient is shaped like that argument. A network there runs in training mode, and its
    gradient is what `apply_update` takes.

    Args:
        function: Its first argument is an array or a network, or a tuple or dict of them. The
            others are as for `jit`.
        has_aux: Whether the function returns (number, aux). The result is then (gradient, aux).

    Examples:
        >>> g.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0])).tolist()
        [2.0, 4.0]
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> slope = g.grad(lambda net, x, y: np.mean((net(x) - y) ** 2))
        >>> net = net.apply_update(g.SGD(0.1), slope(net, np.ones((8, 2)), np.zeros((8, 1))))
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


@overload
def value_and_grad(
    function: Callable[Concatenate[Any, Others], object], *, has_aux: Literal[False] = False
) -> DerivativeFunction[
    Others, tuple[Array, Array], tuple[Array, Tensors], tuple[Array, Named]
]: ...
@overload
def value_and_grad(
    function: Callable[Concatenate[Any, Others], tuple[object, Aux]], *, has_aux: Literal[True]
) -> DerivativeFunction[
    Others,
    tuple[tuple[Array, Aux], Array],
    tuple[tuple[Array, Aux], Tensors],
    tuple[tuple[Array, Aux], Named],
]: ...
def value_and_grad(
    function: Callable[..., object], *, has_aux: bool = False
) -> Callable[..., object]:
    """As `grad`, but the result gives what the function returns, and then the gradient.

    Args:
        function: As for `grad`.
        has_aux: Whether the function returns (number, aux). The result is then ((number, aux),
            gradient).

    Examples:
        >>> value, gradient = g.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
        >>> value, gradient.tolist()
        (5.0, [2.0, 4.0])
    """

    def both(first: Any, /, *others: Any, **named: Any) -> Any:
        return apply("value_and_grad", _of_first(function, *others, **named), first, has_aux)

    return _WithValue(both, function, "value_and_grad", follows_first=True)


def jacobian(
    function: Callable[Concatenate[Any, Others], object],
) -> DerivativeFunction[Others, Array, Named, Named]:
    """The derivative of each element of a function's result by each of its first argument.

    Its axes are the result's and then the argument's. For a network it is a dict by key.

    Args:
        function: As for `grad`, but its result may have any shape.

    Examples:
        >>> g.jacobian(lambda x: x**2)(np.array([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """

    def derivatives(first: Any, /, *others: Any, **named: Any) -> Any:
        return apply("jacobian", _of_first(function, *others, **named), first)

    return Transformed(derivatives, function, "jacobian", follows_first=True)  # type: ignore[return-value]


def hessian(
    function: Callable[Concatenate[Any, Others], object],
) -> DerivativeFunction[Others, Array, dict[str, Named], dict[str, Named]]:
    """The second derivatives of a function by its first argument: its `jacobian`'s own.

    Args:
        function: As for `jacobian`. From an argument (n,) to one number, the result is (n, n).
            For a network it is a dict of dicts, by key. For one matrix, make the function take
            `parameters.to_vector()`.

    Examples:
        >>> g.hessian(lambda x: x[0] * x[1])(np.array([1.0, 2.0])).tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """
    return jacobian(jacobian(function))  # type: ignore[return-value]


def jvp(
    function: Callable[[Any], Result], x: object, tangent: object, *, seed: int | None = None
) -> tuple[Result, Result]:
    """function(x), and its derivative as x moves along `tangent`, which is shaped like x.

    On real arrays each call runs the function's Python, which under `jit` only the first does.

    Args:
        function: A function of one argument, as for `jacobian`.
        x: Where the derivative is taken.
        tangent: The direction.
        seed: Fixes any random numbers. Without one, each call draws new ones.

    Examples:
        >>> y, slope = g.jvp(lambda x: x**2, np.array([1.0, 2.0]), np.array([0.0, 1.0]))
        >>> y.tolist(), slope.tolist()
        ([1.0, 4.0], [0.0, 4.0])
    """
    pushed = functools.partial(apply, "jvp", _of_first(function))
    transformed = Transformed(pushed, function, "jvp", follows_first=True, draws=_JVP_DRAWS)
    return transformed(x, tangent, seed=seed)  # type: ignore[no-any-return]


@overload
def vjp(
    function: Callable[[Any], Result], x: ArrayLike | tuple[object, ...], *, seed: int | None = None
) -> tuple[Result, Callable[[Result], Array]]: ...
@overload
def vjp(
    function: Callable[[Any], Result], x: Layer | Mapping[str, object], *, seed: int | None = None
) -> tuple[Result, Callable[[Result], Mapping[str, Array]]]: ...
def vjp(
    function: Callable[[Any], Result], x: object, *, seed: int | None = None
) -> tuple[Result, Callable[[Result], object]]:
    """function(x), and a function from a gradient by that to the gradient by x.

    Args:
        function: A function of one argument, as for `jacobian`.
        x: Where the gradient is taken. The gradient has its shape.
        seed: Fixes any random numbers. Without one, each call draws new ones.

    Examples:
        >>> y, pull_back = g.vjp(lambda x: x**2, np.array([1.0, 2.0]))
        >>> pull_back(np.ones(2)).tolist()
        [2.0, 4.0]
    """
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
