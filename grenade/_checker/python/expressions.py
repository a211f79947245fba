"""The value of each kind of expression."""

import ast
import functools
from collections.abc import Callable, Sequence

from grenade._checker import syntax
from grenade._checker.machine import Machine
from grenade._checker.python import attributes, functions, loops, names, operators, targets
from grenade._checker.python.operators import truth
from grenade._checker.sequences import bounded, extend, held, items_of, new_list
from grenade._checker.shapes import recipes
from grenade._checker.values import GAP, Closure, Dict, Lazy, Namespace, Unknown, Value, Values


def evaluate(m: Machine, node: ast.expr, scope: Namespace) -> Value:
    m.spend()
    match node:
        case ast.Constant():
            return operators.computed(lambda: node.value)
        case ast.Name():
            return names.look_up(m, scope, node.id)
        case ast.Attribute(value=ast.Call(func=ast.Name(id="super"), args=[])):
            return attributes.inherited(m, scope, node.attr)
        case ast.Attribute():
            owner = evaluate(m, node.value, scope)
            return attributes.attribute(m, scope.source, owner, node.attr)
        case ast.Call():
            return _call(m, node, scope)
        case ast.Tuple():
            return _items(m, node.elts, scope)
        case ast.List():
            return new_list(m, _items(m, node.elts, scope))
        case ast.Dict():
            entries = zip(node.keys, node.values, strict=True)
            pairs = (pair for key, value in entries for pair in _pairs(m, key, value, scope))
            return operators.new_dict(m, tuple(pairs))
        case ast.UnaryOp(op=ast.Not()):
            found = truth(m, evaluate(m, node.operand, scope))
            return operators.as_value(operators.negated(found))
        case ast.UnaryOp():
            return operators.operate(m, type(node.op), evaluate(m, node.operand, scope))
        case ast.BinOp():
            operands = evaluate(m, node.left, scope), evaluate(m, node.right, scope)
            with m.at(node, scope):
                return operators.operate(m, type(node.op), *operands)
        case ast.Subscript():
            operands = evaluate(m, node.value, scope), evaluate(m, node.slice, scope)
            with m.at(node, scope):
                return operators.item(m, *operands)
        case ast.Slice():
            bounds = node.lower, node.upper, node.step
            return slice(*(each and evaluate(m, each, scope) for each in bounds))
        case ast.Compare(left=ast.Name(id="__name__"), comparators=[ast.Constant("__main__")]):
            is_false = names.is_imported(m, scope) and isinstance(node.ops[0], ast.Eq)
            return False if is_false else Unknown()
        case ast.Compare():
            return _comparison(m, node, 0, evaluate(m, node.left, scope), scope)
        case ast.BoolOp():
            return _short_circuit(m, node.op, node.values, scope)
        case ast.IfExp():
            yes, no = (functools.partial(evaluate, m, it, scope) for it in (node.body, node.orelse))
            return m.choose(truth(m, evaluate(m, node.test, scope)), yes, no)
        case ast.NamedExpr():
            value = evaluate(m, node.value, scope)
            names.bind(m, scope, node.target.id, value)
            return value
        case ast.Lambda():
            return functions.define(m, node, scope)
        case ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(m, node, scope)
        case ast.JoinedStr():
            parts = [evaluate(m, part, scope) for part in node.values]
            are_known = all(type(part) is str for part in parts)
            return operators.computed("".join, parts) if are_known else Unknown()
        case ast.FormattedValue():
            value = evaluate(m, node.value, scope)
            is_simple = type(value) in (str, int) and node.conversion < 0 and not node.format_spec
            if node.format_spec:
                evaluate(m, node.format_spec, scope)
            return str(value) if is_simple else Unknown()
        case ast.Yield() | ast.YieldFrom():
            value = node.value and evaluate(m, node.value, scope)
            items = (value,) if isinstance(node, ast.Yield) else items_of(m, value)
            extend(m, names.look_up(m, scope, functions.YIELDED), items)
            return Unknown()
        case ast.Await():
            return m.unknown(evaluate(m, node.value, scope))
    return m.skip(node, scope)


def _items(m: Machine, nodes: Sequence[ast.expr], scope: Namespace) -> Values:
    items: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += items_of(m, evaluate(m, node.value, scope))
        else:
            items.append(recipes.as_named(m, evaluate(m, node, scope), node, scope))
    return bounded(m, tuple(items))


def _pairs(m: Machine, key: ast.expr | None, value: ast.expr, scope: Namespace) -> Values:
    """The items that `key: value` or `**value` adds to a dict."""
    if key:
        return ((evaluate(m, key, scope), evaluate(m, value, scope)),)
    mapping = evaluate(m, value, scope)
    pairs: Values | None = m.memory.read(mapping) if isinstance(mapping, Dict) else None
    return (m.unknown(mapping),) if pairs is None else pairs


def _call(m: Machine, node: ast.Call, scope: Namespace) -> Value:
    function, positional = evaluate(m, node.func, scope), _items(m, node.args, scope)
    pairs = [
        pair
        for keyword in node.keywords
        for pair in _pairs(
            m, ast.Constant(keyword.arg) if keyword.arg else None, keyword.value, scope
        )
    ]
    with m.at(node, scope):
        if all(type(pair) is tuple and type(pair[0]) is str for pair in pairs):
            return m.call(function, *positional, **dict(pairs))
        if recipes.is_network(function) and positional:  # none of its keywords bears on shapes
            m.unknown(pairs)
            return m.call(function, *positional)
    return m.unknown(function, positional, pairs)


def _comparison(m: Machine, node: ast.Compare, index: int, left: Value, scope: Namespace) -> Value:
    right = evaluate(m, node.comparators[index], scope)
    with m.at(node, scope):
        found = operators.compare(m, type(node.ops[index]), left, right)
    if index + 1 == len(node.ops):
        return found
    rest = functools.partial(_comparison, m, node, index + 1, right, scope)
    return m.choose(truth(m, found), rest, lambda: found)


def _short_circuit(m: Machine, op: ast.boolop, nodes: list[ast.expr], scope: Namespace) -> Value:
    first = evaluate(m, nodes[0], scope)
    if len(nodes) == 1:
        return first
    goes_on = truth(m, first) if isinstance(op, ast.And) else operators.negated(truth(m, first))
    return m.choose(goes_on, lambda: _short_circuit(m, op, nodes[1:], scope), lambda: first)


def _comprehension(
    m: Machine, node: ast.ListComp | ast.DictComp | ast.GeneratorExp, outer: Namespace
) -> Value:
    if any(clause.is_async for clause in node.generators):
        return m.skip(node, outer)
    first, stack = evaluate(m, node.generators[0].iter, outer), m.stack

    def items() -> Values:
        own = frozenset().union(*(syntax.mentioned_in(each.target) for each in node.generators))
        scope, made = Namespace(outer.source, node, outer.closed_over, own), new_list(m, ())

        def add() -> None:
            if isinstance(node, ast.DictComp):
                extend(m, made, _pairs(m, node.key, node.value, scope))
            else:
                extend(m, made, (evaluate(m, node.elt, scope),))

        with m.setting(stack=stack):
            _clauses(m, node.generators, first, scope, add)
        return (GAP,) if (found := held(m, made)) is None else found

    if isinstance(node, ast.GeneratorExp):
        code = Closure(node, outer.closed_over)
        return m.memory.new(Lazy(items), (first, code))
    return (
        new_list(m, items()) if isinstance(node, ast.ListComp) else operators.new_dict(m, items())
    )


def _clauses(
    m: Machine,
    clauses: list[ast.comprehension],
    iterable: Value,
    scope: Namespace,
    add: Callable[[], None],
) -> None:
    def if_all(tests: list[ast.expr]) -> None:
        if tests:
            m.choose(
                truth(m, evaluate(m, tests[0], scope)), lambda: if_all(tests[1:]), lambda: None
            )
        elif len(clauses) > 1:
            _clauses(m, clauses[1:], evaluate(m, clauses[1].iter, scope), scope, add)
        else:
            add()

    def body(item: Value) -> None:
        targets.assign(m, clauses[0].target, item, scope)
        if_all(clauses[0].ifs)

    loops.for_each(m, iterable, body, lambda: None)
