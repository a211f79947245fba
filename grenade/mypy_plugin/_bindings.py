"""Which of a file's names mean one thing only, and what they were assigned.

Bindings are counted in Python's own parse of the file. mypy's leaves out what it takes to be
unreachable, and merges or renames variables that are bound again.
"""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mypy import nodes
from mypy.options import Options

_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_SCOPES = (ast.Module, ast.Lambda, *_DEFINITIONS, *_COMPREHENSIONS)


class Assignment(NamedTuple):
    target: nodes.NameExpr
    value: nodes.Expression


class Bindings:
    """The names of one file."""

    def __init__(self, tree: nodes.MypyFile, options: Options) -> None:
        self.module, self._statements = tree.fullname, tree.defs
        syntax = list(ast.walk(_parse(tree.path, options)))
        once, self.doubtful = _survey(syntax)
        self.handled = _handled(syntax)
        self._assignments: dict[str, list[Assignment]] = defaultdict(list)
        for assignment in _assignments(tree.defs):
            if (assignment.target.name, assignment.target.line) in once:
                self._assignments[assignment.target.name].append(assignment)

    def are_of(self, tree: nodes.MypyFile) -> bool:
        """The daemon keeps a tree's identity when its file changes, but not its statements'."""
        return tree.defs is self._statements

    def sole_assignment(self, name: nodes.NameExpr) -> Assignment | None:
        """The assignment to `name`, if nothing else ever binds it."""
        symbol, candidates = name.node, self._assignments[name.name]
        if isinstance(symbol, nodes.TypeAlias):  # which mypy does not link to its target
            return next((a for a in candidates if a.target.line == symbol.line), None)
        return next((a for a in candidates if symbol and a.target.node is symbol), None)


def _parse(path: str, options: Options) -> ast.Module:
    """An empty module, in which no name is bound once, if Python cannot read the source."""
    shadows = {Path(real).resolve(): shadow for real, shadow in options.shadow_file or ()}
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(Path(shadows.get(Path(path).resolve(), path)).read_bytes())
    except (OSError, SyntaxError):
        return ast.Module([], [])


def _survey(everything: list[ast.AST]) -> tuple[set[tuple[str, int]], set[str]]:
    """The name and line of each variable that is bound once; and the imports not to be trusted."""
    escaping = {name for node in everything for name in _bound_from_afar(node)}
    once, doubtful = set(), set(escaping)
    for scope in (node for node in everything if isinstance(node, _SCOPES)):
        meanings: dict[str, set[ast.AST | str]] = defaultdict(set)
        for node in _within(scope):
            for name, meaning in _bound_by(node):
                meanings[name].add(meaning)
        safe_after = _last_wholesale_binding(everything) if isinstance(scope, ast.Module) else 0
        for name, (meaning, *others) in meanings.items():
            if others and any(isinstance(each, str) for each in (meaning, *others)):
                doubtful.add(name)
            elif isinstance(meaning, ast.Name) and not others and meaning.lineno > safe_after:
                once.add((name, meaning.lineno))
    return {(name, line) for name, line in once if name not in escaping}, doubtful


def _handled(everything: list[ast.AST]) -> set[str]:
    """The names that are put to any use but unpacking. A list by such a name may be changed."""
    unpacked = {node.value for node in everything if isinstance(node, ast.Starred)}
    names = (node for node in everything if isinstance(node, ast.Name) and node not in unpacked)
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _bound_by(node: ast.AST) -> Iterable[tuple[str, ast.AST | str]]:
    """Each name that a node binds, with the node itself or the path of what it imports."""
    match node:
        case ast.Import():
            paths = ((a.asname, a.name if a.asname else a.name.split(".")[0]) for a in node.names)
            return [(name or path, path) for name, path in paths]
        case ast.ImportFrom():
            origin = "." * node.level + (node.module or "")
            return [(a.asname or a.name, f"{origin}.{a.name}") for a in node.names]
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return [(name, node)]
        case ast.MatchMapping(rest=str(name)):
            return [(name, node)]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
            return [(node.name, node)]
    return [(node.name, node)] if isinstance(node, _DEFINITIONS) else []


def _bound_from_afar(node: ast.AST) -> list[str]:
    """The names that a node may bind in a scope other than its own."""
    if isinstance(node, ast.NamedExpr):
        return [node.target.id]
    return node.names if isinstance(node, ast.Global | ast.Nonlocal) else []


def _last_wholesale_binding(everything: list[ast.AST]) -> float:
    """The line up to which any global at all may be bound again."""
    if any(isinstance(node, ast.Name) and node.id in ("globals", "exec") for node in everything):
        return float("inf")
    stars = (node for node in everything if isinstance(node, ast.alias) and node.name == "*")
    return max((star.lineno for star in stars), default=0)


def _assignments(statements: Iterable[nodes.Node | None]) -> Iterator[Assignment]:
    """Those to plain names, at any depth, but for a class's attributes."""
    for statement in statements:
        if isinstance(statement, nodes.AssignmentStmt):
            for target in statement.lvalues:
                yield from _paired(target, statement.rvalue)
        else:
            yield from _assignments(_nested_in(statement))


def _paired(target: nodes.Expression, value: nodes.Expression) -> Iterator[Assignment]:
    if isinstance(target, nodes.NameExpr) and target.kind != nodes.MDEF:
        yield Assignment(target, value)
    elif isinstance(target, nodes.TupleExpr) and isinstance(value, nodes.TupleExpr):
        has_star = any(isinstance(item, nodes.StarExpr) for item in (*target.items, *value.items))
        for pair in () if has_star else zip(target.items, value.items, strict=False):
            yield from _paired(*pair)


def _nested_in(node: nodes.Node | None) -> Iterable[nodes.Node | None]:
    """mypy's visitors would do this, but they are compiled and cannot be subclassed."""
    match node:
        case nodes.Block():
            return node.body
        case nodes.ClassDef():
            return [node.defs]
        case nodes.Decorator():
            return [node.func]
        case nodes.OverloadedFuncDef():
            return [*node.items, node.impl]
        case nodes.FuncDef() | nodes.WithStmt():
            return [node.body]
        case nodes.ForStmt() | nodes.WhileStmt():
            return [node.body, node.else_body]
        case nodes.IfStmt():
            return [*node.body, node.else_body]
        case nodes.TryStmt():
            return [node.body, *node.handlers, node.else_body, node.finally_body]
        case nodes.MatchStmt():
            return node.bodies
    return []
