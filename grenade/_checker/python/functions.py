"""Defining and calling the project's functions."""

import ast

from grenade._checker import syntax
from grenade._checker.machine import Machine, Region
from grenade._checker.python import names
from grenade._checker.python.operators import new_dict
from grenade._checker.sequences import held, new_list
from grenade._checker.shapes import hints
from grenade._checker.values import (
    FunctionValue,
    Lazy,
    Namespace,
    Unknown,
    Value,
    Values,
    has_gap,
)

YIELDED = "<yielded>"
_DEEPEST = 24


def define(m: Machine, node: syntax.FunctionNode, scope: Namespace) -> FunctionValue:
    in_order = [*node.args.posonlyargs, *node.args.args]
    pairs = [
        *zip(in_order[len(in_order) - len(node.args.defaults) :], node.args.defaults, strict=True),
        *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
    ]
    defaults = {name.arg: m.evaluate(default, scope) for name, default in pairs if default}
    return FunctionValue(node, scope.closed_over, defaults)


def call(m: Machine, function: FunctionValue, /, *positional: Value, **keywords: Value) -> Value:
    node = function.node
    arguments = _matched(m, function, positional, keywords)
    if arguments is None or len(m.stack) > _DEEPEST or isinstance(node, ast.AsyncFunctionDef):
        return m.unknown(function, positional, keywords)
    if not syntax.holds(node, ast.Yield, ast.YieldFrom):
        return run(m, function, arguments, Region(ast.Return, is_specific=True))
    stack = m.stack

    def items() -> Values:
        yielded = new_list(m, ())
        with m.setting(stack=stack):
            run(m, function, arguments | {YIELDED: yielded}, Region(ast.Return, is_specific=True))
        return held(m, yielded) or ()

    return m.memory.new(Lazy(items), (function, arguments))


def _matched(
    m: Machine, function: FunctionValue, positional: Values, keywords: dict[str, Value]
) -> dict[str, Value] | None:
    """The value of each parameter, or None if that is unsure or the call is wrong."""
    declared = function.node.args
    in_order = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    by_name = {each.arg for each in (*declared.args, *declared.kwonlyargs)}
    found, rest = dict(zip(in_order, positional, strict=False)), positional[len(in_order) :]
    others = {name: value for name, value in keywords.items() if name not in by_name}
    named = {name: value for name, value in keywords.items() if name in by_name}
    if has_gap([*found.values()]) or found.keys() & named.keys():
        return None
    found = function.defaults | found | named
    if len(found) < len(in_order) + len(declared.kwonlyargs):
        return None
    if (rest and not declared.vararg) or (others and not declared.kwarg):
        return None
    if declared.vararg:
        found[declared.vararg.arg] = rest
    if declared.kwarg:
        found[declared.kwarg.arg] = new_dict(m, tuple(others.items()))
    return found


def run(m: Machine, function: FunctionValue, arguments: dict[str, Value], region: Region) -> Value:
    scope = enter(m, function, arguments)
    if isinstance(node := function.node, ast.Lambda):
        return m.gather(region, lambda: m.evaluate(node.body, scope))
    result = m.gather(region, lambda: m.execute(node.body, scope))
    return hints.as_declared(m, result, node.returns, function.scope)


def enter(m: Machine, function: FunctionValue, arguments: dict[str, Value]) -> Namespace:
    scope = Namespace.of(function.scope.source, function.node, function.scope)
    scope.names |= {YIELDED}
    annotations = {each.arg: each.annotation for each in hints.parameters_of(function.node)}
    for name, value in arguments.items():
        names.bind(
            m, scope, name, hints.as_declared(m, value, annotations.get(name), function.scope)
        )
    return scope


def unknown_arguments(node: syntax.FunctionNode) -> dict[str, Value]:
    def is_int(annotation: ast.expr | None) -> bool:
        return isinstance(annotation, ast.Name) and annotation.id == "int"

    parameters = hints.parameters_of(node)
    return {each.arg: Unknown(each.arg, is_int=is_int(each.annotation)) for each in parameters}
