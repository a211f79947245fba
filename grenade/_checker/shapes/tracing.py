"""Inside a module's `forward`, where the interpreter hands real traced arrays to real functions."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._checker.machine import Machine
from grenade._checker.sequences import exactly, new_list
from grenade._checker.shapes import fitting, recipes
from grenade._checker.shapes.guesses import CannotKnow, Guess
from grenade._checker.values import (
    PLAIN,
    Class,
    Dict,
    External,
    Flow,
    FunctionValue,
    List,
    Partial,
    Recipe,
    Unknown,
    Value,
    Values,
)
from grenade._program import Array
from grenade._program.operators import OPERATIONS
from grenade.layers._layer import Layer
from grenade.layers._module import Lambda

_KINDS = {f"builtins.{kind.__name__}": kind for kind in (int, float, bool)}
_KINDS |= {f"numpy.{name}": getattr(np, name) for name in ("float32", "float64", "int32", "int64")}
_OF_NUMBERS = {"numpy.sqrt": math.sqrt, "numpy.log": math.log, "numpy.exp": math.exp}
_TAKE_ARRAYS_LATER = {"numpy.einsum", "numpy.where"}


class Real:
    """A method of a traced array or of a built-in part."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method


def is_traced(m: Machine, value: Value) -> bool:
    """Whether it is, or lists, something that belongs to the trace."""
    items = exactly(m, value) if m.path else ()
    if items is None:
        return isinstance(value, Array | Size | Layer)
    return any(is_traced(m, item) for item in items)


def class_of(value: Value) -> Class | None:
    """The project's class that a real module stands in for."""
    return getattr(type(value), "_stands_for", None)


def attributes_of(m: Machine, module: Layer) -> dict[str, Value]:
    return {name: adopted(m, value) for name, value in vars(module).items()}


def adopted(m: Machine, real: Any) -> Value:
    """A real value, as the interpreter knows it."""
    match real:
        case _ if type(real) is Guess:
            return Unknown(is_int=True, size=real.size)
        case recipes.Opaque():
            return vars(real).get("_recipe", Unknown())
        case tuple():
            return tuple(adopted(m, item) for item in real)
        case list() | dict():
            if id(real) not in m.path.adopted:
                pairs = isinstance(real, dict) and adopted(m, (*real.items(),))
                own = (
                    new_list(m, adopted(m, (*real,)))
                    if pairs is False
                    else m.memory.new(Dict(), pairs)
                )
                m.path.adopted[id(real)] = real, own
            return m.path.adopted[id(real)][1]
        case np.ndarray() | np.generic():
            return Unknown()
    return real


def realized(m: Machine, value: Value) -> Any:
    """The other way. Raises `CannotKnow` for what has no real counterpart."""
    if type(value) in PLAIN or isinstance(value, Array | Size | Layer | np.dtype):
        return value
    if (items := exactly(m, value)) is not None and isinstance(value, tuple | List):
        return (list if isinstance(value, List) else tuple)(realized(m, item) for item in items)
    match value:
        case slice():
            return slice(*realized(m, (value.start, value.stop, value.step)))
        case Dict() if (pairs := m.memory.read(value)) is not None:
            return dict(realized(m, pairs))
        case Unknown(is_int=True):
            return m.path.guess(value.size)
        case External(path) if path in _KINDS:
            return _KINDS[path]
        case Recipe() if value.is_exact and isinstance(value.layer, Layer):
            return value.layer
        case FunctionValue() | Partial():
            return lambda *given: realized(m, m.call(value, *adopted(m, given)))
    raise CannotKnow


def really(
    m: Machine, function: Callable[..., Any], /, *positional: Value, **named: Value
) -> Value:
    """Calls one of NumPy's or grenade's functions."""
    try:
        return _attempt(m, function, positional, named)
    except CannotKnow:
        return m.unknown(positional, named)


def _attempt(
    m: Machine, function: Callable[..., Any], positional: Values, named: dict[str, Value]
) -> Value:
    m.spend(20)
    is_module = class_of(function) is not None  # which can be given what is unknown
    passed = functools.partial(_passed if is_module else realized, m)
    given, keywords = [*map(passed, positional)], {key: passed(each) for key, each in named.items()}
    try:
        return adopted(m, m.path.trusting(lambda: function(*given, **keywords)))
    except ShapeError as error:
        return m.fail(error)
    except Exception as error:  # a mistake of another kind, or a guess that was refused
        raise CannotKnow from error


def _passed(m: Machine, value: Value) -> Any:
    try:
        return value if isinstance(value, FunctionValue | Partial) else realized(m, value)
    except CannotKnow:
        return value


def attribute(m: Machine, owner: Value, name: str) -> Value:
    """An attribute of a traced array, or of a built-in part."""
    if name.startswith("_") or not isinstance(owner, Array | Layer):
        return m.unknown(owner)
    if inspect.isfunction(getattr(type(owner), name, None)):
        is_safe = isinstance(owner, Array) or name == "run_sequence"
        return Real(getattr(owner, name)) if is_safe else Unknown()
    return really(m, getattr, owner, name)


def call(m: Machine, function: Value, /, *positional: Value, **named: Value) -> Value:
    if isinstance(function, Layer | Recipe):
        return _apply(m, function, positional, named)
    match function, positional:
        case External(path), [int() | float()] if path in _OF_NUMBERS:
            return really(m, _OF_NUMBERS[path], *positional)
    real = _real_function(m, function, positional, named.get("like"))
    if isinstance(real, np.ufunc) and not (real.signature or named or is_traced(m, positional)):
        return elementwise(m, positional) if real.nout == 1 else Unknown()
    if real is None:
        return m.unknown(function, positional, named)
    return really(m, real, *positional, **named)


def _real_function(m: Machine, function: Value, positional: Values, like: Value) -> Any:
    """The real function, if it only adds to the trace and so is safe to call."""
    if isinstance(function, Real):
        return function.method
    if inspect.isfunction(function):
        return function if function.__module__.startswith("grenade._program.") else None
    if not (isinstance(function, External) and function.path.startswith("numpy.")):
        return None
    module, _, name = function.path.rpartition(".")
    real = vars(np.linalg if module == "numpy.linalg" else np).get(name)
    if module not in ("numpy", "numpy.linalg") or not positional:
        return None
    if name in OPERATIONS and isinstance(like, Array):
        return real
    is_handed_over = is_traced(
        m, positional if function.path in _TAKE_ARRAYS_LATER else positional[0]
    )
    dispatches = hasattr(real, "_implementation") and is_handed_over
    return real if dispatches or (isinstance(real, np.ufunc) and not real.signature) else None


def _apply(m: Machine, layer: Layer | Recipe, positional: Values, named: dict[str, Value]) -> Value:
    """Where a part or its input is unknown, the chain that it is in is checked for any input."""
    recipe = layer if isinstance(layer, Recipe) else vars(layer).get("_recipe")
    try:
        return _attempt(m, layer.layer if isinstance(layer, Recipe) else layer, positional, named)
    except CannotKnow:
        m.unknown(positional, named)
    if recipe is None or named or len(positional) != 1 or _has_modules(recipe):
        return Unknown()
    flow = Flow((*(positional[0].layers if isinstance(positional[0], Flow) else ()), recipe))
    found = fitting.misfit(
        m, [fitting.Stage(each, None) for each in flow.layers], fitting.ANY_SHAPE
    )
    return m.fail(found.error) if found else flow


def _has_modules(recipe: Recipe) -> bool:
    """Modules may take or give what a layer of a network may not."""
    parts = (part for part in recipes.parts_of(recipe) if isinstance(part, Recipe))
    return isinstance(recipe.kind, Class) or recipe.kind is Lambda or any(map(_has_modules, parts))


def elementwise(m: Machine, operands: Values) -> Value:
    """Numbers leave the shape of a flow as it is."""
    arrays = [each for each in operands if type(each) not in (int, float)]
    return arrays[0] if len(arrays) == 1 and isinstance(arrays[0], Flow) else m.unknown(operands)
