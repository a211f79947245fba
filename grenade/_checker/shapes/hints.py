"""jaxtyping's annotations."""

import ast
import builtins
import contextlib
import re

from grenade._checker import syntax
from grenade._checker.machine import Machine
from grenade._checker.memory import UNBOUND
from grenade._checker.sources import parse
from grenade._checker.values import (
    GAP,
    Data,
    FunctionValue,
    Hint,
    Namespace,
    Unknown,
    Value,
    Values,
)

_HARMLESS_AXIS = re.compile(r"\.\.\.|[#*?]{0,3}(\w+=)?\w{1,30}(([-+*]|//)\w{1,30}){0,4}", re.ASCII)


def parameters_of(node: syntax.FunctionNode) -> list[ast.arg]:
    declared = node.args
    named = *declared.posonlyargs, *declared.args, *declared.kwonlyargs
    return [*named, *filter(None, (declared.vararg, declared.kwarg))]


def _unquoted(annotation: ast.expr | None) -> ast.expr | None:
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        with contextlib.suppress(SyntaxError, ValueError):
            match parse(annotation.value).body:
                case [ast.Expr(value)]:
                    return value
    return annotation


def hint_in(m: Machine, annotation: ast.expr | None, scope: Namespace) -> Hint | None:
    match node := _unquoted(annotation):
        case (
            ast.Name() | ast.Attribute() | ast.Subscript(slice=ast.Tuple([_, ast.Constant(str())]))
        ):
            found = m.evaluate(node, scope)
            return found if isinstance(found, Hint) else None
    return None


def is_variadic(axis: str) -> bool:
    return axis == "..." or axis.lstrip("#?").startswith("*")


def axes_of(hint: Hint, *, are_ints: bool) -> Values:
    """In traced code an axis need not be an int: it may be a free size."""
    names: dict[str, Unknown] = {}

    def value_of(axis: str) -> Value:
        if is_variadic(axis):
            return GAP
        if re.fullmatch(r"[0-9]{1,15}", name := axis.rpartition("=")[2]) and "#" not in axis:
            return int(name)
        if axis.isidentifier() and axis[0] != "_":
            return names.setdefault(axis, Unknown(axis, is_int=are_ints))
        return Unknown(is_int=are_ints)

    return tuple(map(value_of, hint.axes.split()))


def as_declared(m: Machine, value: Value, annotation: ast.expr | None, scope: Namespace) -> Value:
    """What is otherwise unknown is taken to be the array that its annotation says."""
    if annotation and type(value) is Unknown and not m.path:
        hint = hint_in(m, annotation, scope)
        return Data(axes_of(hint, are_ints=True)) if hint else value
    return value


def contract_of(
    m: Machine, function: FunctionValue, attributes: dict[str, Value]
) -> dict[str, Hint]:
    """The annotations that a trace holds it to, less any axis that would run the user's code."""
    node, module = function.node, function.scope.home_of("")
    written = {each.arg: each.annotation for each in parameters_of(node)}
    written["return"] = None if isinstance(node, ast.Lambda) else node.returns
    names = (syntax.mentioned_in(it) for each in written.values() if (it := _unquoted(each)))
    if any(
        m.memory.read((module, name)) is UNBOUND for name in set().union(*names) - {*dir(builtins)}
    ):
        return {}  # a trace could not read them either

    def harmless(axis: str) -> str:
        def filled(found: re.Match[str]) -> str:
            return str(value) if type(value := attributes.get(found[1])) is int else "!"

        axis = re.sub(r"\{self\.(\w+)\}", filled, axis)
        return axis if _HARMLESS_AXIS.fullmatch(axis) else "..." if is_variadic(axis) else "_"

    hints = {name: hint_in(m, each, function.scope) for name, each in written.items()}
    return {n: Hint(" ".join(map(harmless, h.axes.split()))) for n, h in hints.items() if h}
