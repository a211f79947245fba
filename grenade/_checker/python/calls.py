"""What a call does, by what is called."""

import contextlib

from grenade._checker.machine import Machine
from grenade._checker.python import classes, functions
from grenade._checker.python.attributes import attribute
from grenade._checker.python.library import FUNCTIONS
from grenade._checker.shapes import methods, tracing
from grenade._checker.values import (
    Class,
    External,
    FunctionValue,
    Instance,
    Partial,
    Value,
    has_gap,
)

_TAKE_GAPS = {"builtins.print", "functools.partial"}


def call(m: Machine, function: Value, /, *positional: Value, **keywords: Value) -> Value:
    m.spend(4)
    match function:
        case FunctionValue():
            return functions.call(m, function, *positional, **keywords)
        case Partial():
            positional, keywords = function.positional + positional, function.keywords | keywords
            return call(m, function.function, *positional, **keywords)
        case Class():
            return classes.instantiate(m, function, *positional, **keywords)
        case Instance() if "__call__" in function.kind.members:
            return call(m, attribute(m, m.source, function, "__call__"), *positional, **keywords)
        case External(path) if path in FUNCTIONS and not tracing.is_traced(m, keywords.get("like")):
            if path in _TAKE_GAPS or not has_gap(positional):
                with contextlib.suppress(TypeError):
                    return FUNCTIONS[path](m, *positional, **keywords)
        case _ if m.path and not methods.makes_layers(function):
            m.attributes_read.clear()
            return tracing.call(m, function, *positional, **keywords)
        case _:
            with contextlib.suppress(methods.NotOurs):
                return methods.call(m, function, *positional, **keywords)
    m.attributes_read.clear()
    return m.unknown(function, positional, keywords)
