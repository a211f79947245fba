"""Derivatives of users' functions. In traced code they append equations, and so they nest."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._base.counters import new_draws
from grenade._base.errors import ShapeError
from grenade._losses.mistakes import refuse_crossed_batches, require_learning
from grenade._losses.reports import one_number
from grenade._plan import Ports
from grenade._program import Array, current, gradients
from grenade._program.gradient import gradients_of
from grenade._program.numpy.arguments import operation
from grenade._program.operators import apply
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import Fresh, literal, store
from grenade._program.recording import Inner, call_users, record
from grenade._program.trace import is_tracing
from grenade._program.trees import as_array, tree_leaves, tree_map
from grenade._running import calls, programs
from grenade._transforms.compiling import CompiledFunction, Finish, results
from grenade.layers._layer import Layer, refuse_seed

_JVP_DRAWS = new_draws()  # as it returns no function that could keep a count


def grad(function: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of a function that gives one number, by its first argument.

    That is an array, a tuple or dict of arrays, or a network, which then runs in training mode
    and whose gradient is what `apply_update` takes. The other arguments are arrays, numbers, dicts
    of them, or networks in inference mode. It is traced again if a global or a
    closure's variable that it names has changed.

    On real arrays the result compiles at its first call, so keep it. Each call draws new random
    numbers, unless it has a `seed=`. In traced code it nests.
    """
    return _differentiated(function, with_value=False)


def value_and_grad(function: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, but the result gives the function's value and then its gradient."""
    return _differentiated(function, with_value=True)


def _differentiated(function: Callable[..., Any], *, with_value: bool) -> Callable[..., Any]:
    _require_function(function)
    body = functools.partial(_stored_gradient, function, with_value)
    compiled = CompiledFunction(body, function, new_draws())

    def derivative(first: Any, /, *others: Any, seed: int | None = None, **named: Any) -> Any:
        if not is_tracing():
            return compiled(first, others, named, seed=seed)
        refuse_seed(seed)

        def of_first(x: Any) -> Any:
            own, own_named = tree_map(_own_copy, (others, named))
            return call_users(function, x, *own, **own_named)

        inner = Inner(of_first, _name_of(function))
        both = apply("value_and_grad", inner, first)
        return both if with_value else both[1]

    return _named(derivative, function)


def jvp(
    function: Callable[[Any], Any], x: Any, tangent: Any, *, seed: int | None = None
) -> tuple[Any, Any]:
    """function(x), and its derivative as x moves along `tangent`, which is shaped like x.

    It is meant for traced code. On real arrays, each call compiles anew.
    """
    _require_function(function)
    if not is_tracing():
        body = functools.partial(_stored_tangent, function)
        return CompiledFunction(body, function, _JVP_DRAWS)(x, tangent, seed=seed)  # type: ignore[no-any-return]
    refuse_seed(seed)
    inner = Inner(functools.partial(call_users, function))
    return apply("jvp", inner, x, tangent)  # type: ignore[no-any-return]


@operation("value_and_grad")
def _nested_gradient(function: Any, first: Any) -> tuple[Array, Any]:
    with current().setting(decomposes=True):
        return _traced_gradient(functools.partial(_value, function), first)


@operation("jvp")
def _pushed_forward(function: Any, x: Any, tangent: Any) -> tuple[Any, Any]:
    trace = current()
    with trace.setting(decomposes=True):
        start, (x, variables) = len(trace.equations), _as_variables(x)
        steps = _like(variables, tangent)
        y = tree_map(_floats, function(x))
        # The gradient is linear in its seeds, so its own gradient by them is the tangent.
        middle, seeds = len(trace.equations), [Fresh()(zeros(each.type)) for each in tree_leaves(y)]
        pulled = gradients(zip(tree_leaves(y), seeds, strict=True), tree_leaves(variables), start)
        pairs = [(dx, step) for dx, step in zip(pulled, steps, strict=True) if dx is not None]
        pushed = iter(gradients(pairs, seeds, middle))
        return y, tree_map(lambda each: zeros(each.type) if (dy := next(pushed)) is None else dy, y)


def _require_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"a derivative is that of a function, not of {function!r:.80}")


def _named(wrapper: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    wrapper.__name__ = f"the gradient of {_name_of(function)}"
    vars(wrapper)["_users_function"] = function  # for `Captures`
    return wrapper


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _value(function: Callable[..., Any], first: Any) -> Array:
    return one_number(function(first), f"the result of {_name_of(function)}, to have a gradient,")


def _recorded(function: Callable[..., Any], others: Any, named: Any) -> Inner:
    """As a function of its first argument alone."""
    run = functools.partial(call_users, function)
    return Inner(lambda first: record(run, first, *others, **named)[0], _name_of(function))


def _own_copy(x: Any) -> Any:
    return x.copy() if isinstance(x, Array | np.ndarray) else x


def _floats(x: Any) -> Array:
    return as_array(x, current().dtype)


def _as_variables(x: Any) -> tuple[Any, Any]:
    """x made of arrays that nothing has read yet, and those arrays: a network's parameters."""
    batch = current().scope.batch
    if isinstance(x, Layer):
        if batch:
            raise TypeError(
                "a gradient by a layer cannot be taken for each sample: use an objective"
            )
        binding = x._traced_anyway()
        parameters = tree_map(lambda each: Fresh()(each), binding.arrays("parameter"))
        return binding.with_parameters(parameters).layer, parameters

    def variable(given: Any) -> Array:
        each = _floats(given)  # for every sample, as each has a gradient of its own
        return Fresh()(
            broadcast_to(each, each.type._replace(batch=max(each.type.batch, batch, key=len)))
        )

    variables = tree_map(variable, x)
    return variables, variables


def _like(variables: Any, tangent: Any) -> list[Array]:
    if isinstance(variables, Mapping) and isinstance(tangent, Mapping):
        tangent = {key: tangent.get(key) for key in variables} if {*tangent} == {*variables} else ()
    steps = (
        [_floats(tangent)]
        if isinstance(variables, Array)
        else tree_leaves(tree_map(_floats, tangent))
    )
    found, wanted = [each.shape for each in steps], [each.shape for each in tree_leaves(variables)]
    if found != wanted:
        shown = [", ".join(map(str, shapes)) or "other keys" for shapes in (found, wanted)]
        raise ShapeError(f"jvp: the tangent has {shown[0]}, and must be shaped like x: {shown[1]}")
    return [
        masked(broadcast_to(a, b.type)) for a, b in zip(steps, tree_leaves(variables), strict=True)
    ]


def _traced_gradient(value_of: Callable[[Any], Array], first: Any) -> tuple[Array, Any]:
    start, (first, variables) = len(current().equations), _as_variables(first)
    value = value_of(first)
    found = iter(gradients_of(value, tree_leaves(variables), start))
    return value, tree_map(lambda _: next(found), variables)


def _stored_tangent(function: Callable[..., Any], x: Any, tangent: Any) -> Finish:
    return results("result", _pushed_forward(_recorded(function, (), {}), x, tangent))


def _stored_gradient(
    function: Callable[..., Any], with_value: bool, first: Any, others: Any, named: Any
) -> Finish:
    value_of = functools.partial(_value, _recorded(function, others, named))
    if not isinstance(first, Layer):
        both = _traced_gradient(value_of, first)
        if not with_value:  # which is then never worked out
            return results("result", both[1])
        finish = results("result", both)
        return lambda ports: (float((found := finish(ports))[0]), found[1])
    value, run = value_of(first), first._binding.run
    arrays = [x for x in tree_leaves((others, named)) if isinstance(x, Array) and x.ndim]
    refuse_crossed_batches(_name_of(function), (x.shape[0] for x in arrays))
    spec = run.owner
    if spec.parameters.size:
        require_learning(value, [_name_of(function)])
    tracked = programs.store_statistics(run)
    store("value", value)
    programs.differentiate(spec, run, [(value, literal(1, value.dtype))])

    def with_gradients(ports: Ports) -> Any:
        number = ports["value"].item(0)
        found = calls.gradients_in(spec, ports, number, tracked)
        return (number, found) if with_value else found

    return with_gradients
