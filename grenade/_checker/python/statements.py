"""What each kind of statement does."""

import ast
import functools
import re
from collections.abc import Callable, Iterable

from grenade._checker import syntax
from grenade._checker.machine import Machine, PathEnds, Region
from grenade._checker.python import attributes, classes, functions, loops, names, operators
from grenade._checker.python.operators import truth
from grenade._checker.python.targets import assign, matches
from grenade._checker.sequences import extend, items_of
from grenade._checker.shapes import hints, tracing
from grenade._checker.values import Flow, List, Namespace, Unknown, Value, is_plain
from grenade._program import Array

_RUN_METHODS = ast.With, ast.AsyncWith, ast.AugAssign, ast.Delete
"""These call an object's own methods, which may change it."""
_EXPECTS_ERRORS = re.compile(r"[Rr]aises|suppress|ShapeError|ValueError|Exception")


def execute(m: Machine, body: Iterable[ast.stmt], scope: Namespace) -> None:
    for node in body:
        m.spend()
        if isinstance(node, _RUN_METHODS):
            m.attributes_read.clear()
        _execute(m, node, scope)
        if isinstance(node, _RUN_METHODS):
            m.attributes_read.clear()


def _execute(m: Machine, node: ast.stmt, scope: Namespace) -> None:
    def block(body: list[ast.stmt]) -> Callable[[], None]:
        return functools.partial(execute, m, body, scope)

    match node:
        case ast.Expr():
            m.evaluate(node.value, scope)
        case ast.Assign():
            value = m.evaluate(node.value, scope)
            for target in node.targets:
                assign(m, target, value, scope)
        case ast.AnnAssign(value=ast.expr() as given):
            value = hints.as_declared(m, m.evaluate(given, scope), node.annotation, scope)
            assign(m, node.target, value, scope)
        case ast.AugAssign():
            _update(m, node, scope)
        case ast.Return():
            m.leave(ast.Return, node.value and m.evaluate(node.value, scope))
        case ast.Break() | ast.Continue():
            m.leave(type(node))
        case ast.Raise():
            m.skip(node, scope)
            raise PathEnds
        case ast.Assert():
            if truth(m, m.evaluate(node.test, scope)) is False:
                raise PathEnds
        case ast.If():
            m.choose(truth(m, m.evaluate(node.test, scope)), block(node.body), block(node.orelse))
        case ast.For() | ast.AsyncFor():

            def body(item: Value) -> None:
                assign(m, node.target, item, scope)
                execute(m, node.body, scope)

            loops.for_each(m, m.evaluate(node.iter, scope), body, block(node.orelse))
        case ast.While():
            loops.while_true(m, node, scope)
        case ast.Match():
            _match(m, m.evaluate(node.subject, scope), node.cases, scope)
        case ast.With() | ast.AsyncWith():
            _with(m, node, scope)
        case ast.Try() | ast.TryStar():
            _try(m, node, scope)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            decorators = [m.evaluate(each, scope) for each in node.decorator_list]
            value = functions.define(m, node, scope)
            with m.at(node, scope):
                for decorator in reversed(decorators):
                    value = m.call(decorator, value)
            names.bind(m, scope, node.name, value)
        case ast.ClassDef():
            names.bind(m, scope, node.name, classes.define(m, node, scope))
        case ast.Import():
            for alias in node.names:
                module = names.import_path(m, scope.source, alias.name)[-1 if alias.asname else 0]
                names.bind(m, scope, alias.asname or alias.name.partition(".")[0], module)
        case ast.ImportFrom():
            _import_from(m, node, scope)
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
            pass
        case _:
            m.skip(node, scope)


def _update(m: Machine, node: ast.AugAssign, scope: Namespace) -> None:
    store: Callable[[Value], None]
    if isinstance(target := node.target, ast.Name):
        old, store = m.evaluate(target, scope), lambda new: assign(m, target, new, scope)
    elif isinstance(target, ast.Attribute):
        old = attributes.attribute(
            m, scope.source, owner := m.evaluate(target.value, scope), target.attr
        )
        store = functools.partial(attributes.set_attribute, m, owner, target.attr)
    else:
        place = m.evaluate(target.value, scope), m.evaluate(target.slice, scope)
        old, store = operators.item(m, *place), functools.partial(operators.set_item, m, *place)
    operand = m.evaluate(node.value, scope)
    if isinstance(old, List) and isinstance(node.op, ast.Add):
        extend(m, old, items_of(m, operand))
        store(old)
    elif isinstance(old, tuple | Flow | Unknown) or is_plain(old) or tracing.is_traced(m, old):
        with m.at(node, scope):
            new = operators.operate(m, type(node.op), old, operand)
            if isinstance(old, Array) and old.ndim:
                operators.set_item(m, old, ..., new)
            store(new)
    else:  # it may change in place
        store(m.unknown(old, operand))


def _match(m: Machine, subject: Value, cases: list[ast.match_case], scope: Namespace) -> None:
    for index, case in enumerate(cases):
        if (found := matches(m, case.pattern, subject, scope)) is None:
            m.unknown(subject, m.skip(case.pattern, scope))
        if found is not False:
            rest = functools.partial(_match, m, subject, cases[index + 1 :], scope)
            body = functools.partial(execute, m, case.body, scope)
            m.choose(found, functools.partial(_guarded, m, case.guard, body, rest, scope), rest)
            return


def _guarded(
    m: Machine,
    test: ast.expr | None,
    yes: Callable[[], None],
    no: Callable[[], None],
    scope: Namespace,
) -> None:
    m.choose(truth(m, m.evaluate(test, scope)) if test else True, yes, no)


def _with(m: Machine, node: ast.With | ast.AsyncWith, scope: Namespace) -> None:
    """Any context manager may swallow an error."""
    for item in node.items:
        entered = m.unknown(m.evaluate(item.context_expr, scope))
        if item.optional_vars:
            assign(m, item.optional_vars, entered, scope)
    start = len(m.memory.history)

    def body() -> None:
        with m.inside(Region(is_handled=any(_expects_errors(each) for each in node.items))):
            execute(m, node.body, scope)

    m.either(body, lambda: m.memory.blur(start))


def _try(m: Machine, node: ast.Try | ast.TryStar, scope: Namespace) -> None:
    start = len(m.memory.history)
    is_handled = any(
        (each.type is None or _expects_errors(each.type))
        and not isinstance(each.body[-1], ast.Raise)
        for each in node.handlers
    )

    def body() -> None:
        with m.inside(Region(is_handled=is_handled)):
            execute(m, node.body, scope)
        execute(m, node.orelse, scope)

    def handle(handler: ast.ExceptHandler) -> None:
        m.memory.blur(start)
        if handler.name:
            names.bind(m, scope, handler.name, Unknown())
        execute(m, handler.body, scope)

    def finish() -> None:
        execute(m, node.finalbody, scope)

    for statement in node.finalbody:  # an error would run it unseen, and may be caught further out
        m.skip(statement, scope)
    region = Region(is_doubtful=True, on_leaving=finish)
    m.gather(region, body, *(functools.partial(handle, each) for each in node.handlers))
    finish()


def _expects_errors(node: ast.AST) -> bool:
    return any(map(_EXPECTS_ERRORS.search, syntax.mentioned_in(node) | syntax.attributes_in(node)))


def _import_from(m: Machine, node: ast.ImportFrom, scope: Namespace) -> None:
    module = names.import_path(m, scope.source, "." * node.level + (node.module or ""))[-1]
    for alias in node.names:
        if alias.name == "*":
            names.import_all(m, scope, module)
        else:
            value = names.member(m, scope.source, module, alias.name)
            names.bind(m, scope, alias.asname or alias.name, value)
