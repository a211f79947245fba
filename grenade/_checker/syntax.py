"""What can be told of a piece of code without following it."""

import ast
import functools
from collections.abc import Iterator

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
ANY_NAME = "*"

_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update"}
_MUTATORS |= {"setdefault", "popitem"}
_SETTERS = {"setattr", "__setattr__", "delattr", "patch", "object"}  # as in patch.object

remembered = functools.lru_cache(maxsize=4096)


def within(node: ast.AST) -> Iterator[ast.AST]:
    """All its nodes but those inside the functions and classes that it defines."""
    pending = [*ast.iter_child_nodes(node)]
    while pending:
        yield (inner := pending.pop())
        if not isinstance(inner, FunctionNode | ast.ClassDef):
            pending += ast.iter_child_nodes(inner)


@remembered
def bound_in(node: ast.AST) -> frozenset[str]:
    """The names that a function, a class or a statement binds in its own scope."""
    inner = [*within(node)]
    loops = (each.target for each in inner if isinstance(each, ast.comprehension))
    hidden = {name for target in loops for name in ast.walk(target)}
    names = frozenset(name for each in inner if each not in hidden for name in _bound_by(each))
    declarations = (each for each in inner if isinstance(each, ast.Global | ast.Nonlocal))
    return names.difference(*(each.names for each in declarations))


@remembered
def loop_variables(node: ast.AST) -> frozenset[str]:
    """The variables of the comprehensions in a node."""
    loops = (each for each in within(node) if isinstance(each, ast.comprehension))
    return frozenset().union(*(mentioned_in(each.target) for each in loops))


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return [node.name] if node.name else []
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
    return []


@remembered
def mentioned_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


@remembered
def attributes_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute))


@remembered
def holds(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(each, kinds) for each in within(node))


@remembered
def bound_from_afar(node: ast.Module | FunctionNode) -> frozenset[str]:
    """The names of this scope that may be bound by code outside it, at any time."""
    is_module, inner = isinstance(node, ast.Module), [*ast.walk(node)]
    kind = ast.Global if is_module else ast.Nonlocal
    names = {name for each in inner if isinstance(each, kind) for name in each.names}
    for lazy in (each for each in inner if isinstance(each, ast.GeneratorExp)):
        names |= bound_in(lazy)  # by :=
    if is_module and mentioned_in(node) & {"globals", "exec"}:
        imports = {
            name for each in inner if isinstance(each, ast.alias) for name in _bound_by(each)
        }
        names |= bound_in(node) - imports
    return frozenset(names)


@remembered
def altered_in_others(tree: ast.Module) -> set[str]:
    """The names of the attributes, of modules or classes perhaps, that this file may change."""
    nodes = [*ast.walk(tree)]
    imports = {_bound_by(each)[0]: each.name for each in nodes if isinstance(each, ast.alias)}

    def named(owner: ast.expr) -> list[str]:
        match owner:
            case ast.Attribute(value=ast.Name(id="self")):
                return []
            case ast.Attribute(value=ast.Name(id=name), attr="__dict__") if name in imports:
                return [ANY_NAME]
            case ast.Attribute():
                return [owner.attr]
            case ast.Subscript():
                return named(owner.value)
        return [imports[owner.id]] if isinstance(owner, ast.Name) and owner.id in imports else []

    found = set()
    for node in nodes:
        match node:
            case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                found.update(named(node))
            case ast.Attribute() if node.attr in _MUTATORS:
                found.update(named(node.value))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[owner, *_]) if (
                name in _SETTERS
            ):
                texts = [each.value for each in node.args[:2] if isinstance(each, ast.Constant)]
                found.update(text.rpartition(".")[2] for text in texts if isinstance(text, str))
                found.update([ANY_NAME] if named(owner) and not texts else [])
    return found
