"""Derivatives of users' functions. In traced code they append equations, and so they nest."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from grenade._base.blame import blaming_users_line
from grenade._base.errors import ShapeError
from grenade._losses.reports import one_number
from grenade._model.functions import Finish, Function, results
from grenade._model.layer import Layer
from grenade._plan import Ports
from grenade._program import Array, current, gradients
from grenade._program.annotations import call_as_annotated
from grenade._program.gradient import gradients_of
from grenade._program.numpy.arguments import operation
from grenade._program.operators import apply
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import Fresh, literal, store
from grenade._program.scripts import Inner
from grenade._program.trace import is_tracing
from grenade._program.trees import as_array, leaves, mapped
from grenade._running import execution, programs


def grad(function: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of a function that gives one number, by its first argument.

    That is an array, a tuple or dict of arrays, or a network, which then runs in training mode
    and whose gradient is what `apply_update` takes. The other arguments are arrays, numbers, dicts
    of them, or networks in inference mode. What the function captures is read once.

    On real arrays the result compiles at its first call, so keep it. In traced code it nests.
    """
    both = value_and_grad(function)
    return _named(lambda *arguments, **named: both(*arguments, **named)[1], function)


def value_and_grad(function: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, but the result gives the function's value and then its gradient."""
    _require_function(function)
    compiled = Function(functools.partial(_stored_gradient, function))

    def both(first: Any, /, *others: Any, **named: Any) -> tuple[Any, Any]:
        if not is_tracing():
            return compiled(first, others, named)  # type: ignore[no-any-return]
        inner = Inner(lambda x: _call(function, x, *others, **named), _name_of(function))
        return apply("value_and_grad", inner, first)  # type: ignore[no-any-return]

    return _named(both, function)


def jvp(function: Callable[[Any], Any], x: Any, tangent: Any) -> tuple[Any, Any]:
    """function(x), and its derivative as x moves along `tangent`, which is shaped like x.

    It is meant for traced code. On real arrays, each call compiles anew.
    """
    _require_function(function)
    if not is_tracing():
        compiled = Function(lambda *given: results("result", jvp(function, *given)))
        return compiled(x, tangent)  # type: ignore[no-any-return]
    inner = Inner(functools.partial(_call, function))
    return apply("jvp", inner, x, tangent)  # type: ignore[no-any-return]


@operation("value_and_grad")
def _nested_gradient(function: Any, first: Any) -> tuple[Array, Any]:
    with current().setting(expands=True):
        return _traced_gradient(function, first, (), {})


@operation("jvp")
def _pushed_forward(function: Any, x: Any, tangent: Any) -> tuple[Any, Any]:
    trace = current()
    with trace.setting(expands=True):
        start, (x, variables) = len(trace.equations), _as_variables(x)
        steps = _like(variables, tangent)
        y = mapped(_floats, function(x))
        # The gradient is linear in its seeds, so its own gradient by them is the tangent.
        middle, seeds = len(trace.equations), [Fresh()(zeros(each.type)) for each in leaves(y)]
        pulled = gradients(zip(leaves(y), seeds, strict=True), leaves(variables), start)
        pairs = [(dx, step) for dx, step in zip(pulled, steps, strict=True) if dx is not None]
        pushed = iter(gradients(pairs, seeds, middle))
        return y, mapped(lambda each: zeros(each.type) if (dy := next(pushed)) is None else dy, y)


def _require_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"a derivative is that of a function, not of {function!r:.80}")


def _named(wrapper: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    wrapper.__name__ = f"the gradient of {_name_of(function)}"
    return wrapper


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _call(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    with blaming_users_line():
        return call_as_annotated(function, *arguments, **named)


def _value(function: Callable[..., Any], first: Any, others: Any, named: Any) -> Array:
    what = f"the result of {_name_of(function)}, to have a gradient,"
    return one_number(_call(function, first, *others, **named), what)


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
        parameters = mapped(lambda each: Fresh()(each), binding.arrays("parameter"))
        return binding.with_parameters(parameters).layer, parameters

    def variable(given: Any) -> Array:
        each = _floats(given)  # for every sample, as each has a gradient of its own
        return Fresh()(
            broadcast_to(each, each.type._replace(batch=max(each.type.batch, batch, key=len)))
        )

    variables = mapped(variable, x)
    return variables, variables


def _like(variables: Any, tangent: Any) -> list[Array]:
    if isinstance(variables, Mapping) and isinstance(tangent, Mapping):
        tangent = {key: tangent.get(key) for key in variables} if {*tangent} == {*variables} else ()
    steps = [_floats(tangent)] if isinstance(variables, Array) else leaves(mapped(_floats, tangent))
    found, wanted = [each.shape for each in steps], [each.shape for each in leaves(variables)]
    if found != wanted:
        shown = [", ".join(map(str, shapes)) or "other keys" for shapes in (found, wanted)]
        raise ShapeError(f"jvp: the tangent has {shown[0]}, and must be shaped like x: {shown[1]}")
    return [masked(broadcast_to(a, b.type)) for a, b in zip(steps, leaves(variables), strict=True)]


def _traced_gradient(
    function: Callable[..., Any], first: Any, others: Any, named: Any
) -> tuple[Array, Any]:
    start, (first, variables) = len(current().equations), _as_variables(first)
    value = _value(function, first, others, named)
    found = iter(gradients_of(value, leaves(variables), start))
    return value, mapped(lambda _: next(found), variables)


def _stored_gradient(function: Callable[..., Any], first: Any, others: Any, named: Any) -> Finish:
    if not isinstance(first, Layer):
        finish = results("result", _traced_gradient(function, first, others, named))
        return lambda ports: (float((found := finish(ports))[0]), found[1])
    value, run = _value(function, first, others, named), first._binding.run
    signature = run.owner
    calls = programs.store_statistics(run)
    store("value", value)
    programs.differentiate(signature, run, [(value, literal(1, value.dtype))])

    def with_gradients(ports: Ports) -> Any:
        number = ports["value"].item(0)
        return number, execution.gradients_in(signature, ports, number, calls)

    return with_gradients
