"""What an expression may be worth.

Numbers, strings, None, ranges, slices and tuples stand for themselves, as do grenade's classes and
the arrays of a trace. All else is one of these.
"""

import ast
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from grenade._base.caching import cached_property
from grenade._base.sizes import Extent, symbol
from grenade._checker import syntax
from grenade._checker.sources import SourceFile
from grenade.layers._layer import Layer

Value: TypeAlias = Any
Values: TypeAlias = tuple[Value, ...]

_MOST_LEAVES = 20_000
PLAIN = frozenset({int, float, bool, str, bytes, type(None), type(...), range})
MOST_ITEMS = 10_000
SERIALS = itertools.count()


class Unknown:
    """A value that only running the program would tell. Each is equal to itself."""

    def __init__(self, name: str = "", *, is_int: bool = False, size: Extent | None = None) -> None:
        self.name, self.is_int = name, is_int
        if size is not None:
            self.size = size

    @cached_property
    def size(self) -> Extent:
        """What it is if it is a whole number, in symbols."""
        return symbol(f"{self.name or '?'}#{next(SERIALS)}")

    def __repr__(self) -> str:
        return shown(self.size)


def shown(size: Extent) -> str:
    return re.sub(r"#\d+", "", repr(size))


GAP = Unknown("...")
"""Among the items of a sequence: any number of unknown ones."""


def has_gap(items: Values | list[Value]) -> bool:
    return any(item is GAP for item in items)


class Location(NamedTuple):
    source: SourceFile
    node: ast.expr | ast.stmt


Stack: TypeAlias = tuple[Location, ...]
"""The calls that led somewhere, outermost first, and then the place itself."""


class Mutable:
    """A value whose contents are in the `Heap`."""


class List(Mutable):
    """Holds a tuple of items."""


class Dict(Mutable):
    """Holds a tuple of pairs."""


class Training(Mutable):
    """A `Trainer`. Holds its network and its loss."""


@dataclass(eq=False)
class Instance(Mutable):
    """Holds a dict of attributes."""

    kind: "Class"
    stack: Stack


@dataclass(eq=False)
class Lazy(Mutable):
    """An iterator. Until it is used, it holds what its items will be made from."""

    items: Callable[[], Values]


@dataclass(eq=False)
class Namespace:
    """Where names are bound: in a module, a class, a comprehension or one call of a function."""

    source: SourceFile
    node: ast.AST
    parent: "Namespace | None"
    names: frozenset[str]
    volatile: frozenset[str] = frozenset()
    """The names that code which is not followed may bind."""
    exposed: set[str] = field(default_factory=set)
    """The names that such code may read."""
    serial: int = field(default_factory=SERIALS.__next__)

    @classmethod
    def of(
        cls, source: SourceFile, node: ast.Module | syntax.FunctionNode, up: "Namespace | None"
    ) -> "Namespace":
        return cls(source, node, up, syntax.bound_in(node), syntax.bound_from_afar(node))

    def home_of(self, name: str) -> "Namespace":
        scope = self
        while scope.parent and name not in scope.names:
            scope = scope.parent
        return scope

    @property
    def closed_over(self) -> "Namespace":
        """By the functions that are defined in it."""
        return self.parent if self.parent and isinstance(self.node, ast.ClassDef) else self


@dataclass(eq=False)
class Closure:
    """Code that runs later, and reads the names around it then."""

    node: ast.AST
    scope: Namespace


@dataclass(eq=False)
class FunctionValue(Closure):
    node: syntax.FunctionNode
    defaults: dict[str, Value]


@dataclass(eq=False)
class Decorated:
    """By `property`, `staticmethod` or `classmethod`."""

    kind: str
    function: Value


@dataclass(eq=False)
class Partial:
    """A function with some of its arguments, or a method with its object."""

    function: Value
    positional: Values
    keywords: dict[str, Value] = field(default_factory=dict)


class Field(NamedTuple):
    default: Value = GAP
    factory: Value = GAP
    is_keyword: bool = False


@dataclass(eq=False)
class Class:
    """One of the project's own. `members` and `fields` include those of its base."""

    node: ast.ClassDef
    base: "Class | None"
    members: dict[str, Value]
    fields: dict[str, Field]
    """The fields, if it is a dataclass or a NamedTuple."""
    is_module: bool = False
    is_tuple: bool = False
    is_frozen: bool = False


@dataclass(frozen=True)
class External:
    """Something of a library's, known by its name: "builtins.len" or "builtins.list.append"."""

    path: str


@dataclass(eq=False)
class Hint:
    """A jaxtyping annotation."""

    axes: str


@dataclass(eq=False)
class Data:
    """An array of which only the axes are known. Each is an int, an `Unknown` or a `GAP`."""

    axes: Values


@dataclass(eq=False)
class Recipe:
    """A call that makes a layer or a `Parameter`, perhaps with arguments that are unknown."""

    kind: Any
    make: Callable[..., Any]
    arguments: list[tuple[str | None, Value, Any]]
    """Each with its keyword, if it has one, and the annotation of its parameter."""
    stack: Stack
    layer: Layer
    """The real description, in which any part with unknown settings is `Opaque`."""
    is_exact: bool
    """Whether it has no such part."""
    count: int
    shapes: Any = None
    """The root of the inferred shapes, for a network whose every shape is known."""


@dataclass(eq=False)
class Flow:
    """In a module's `forward`: an unknown array, once it has been through these layers."""

    layers: tuple[Recipe, ...]


def is_plain(value: Value) -> bool:
    found = _leaves(value)
    return found is not None and all(type(leaf) in PLAIN for leaf in found)


def is_vast(value: Value) -> bool:
    return _leaves(value) is None


def _leaves(value: Value) -> list[Value] | None:
    """None if they are too many, as a few lines that pair a tuple with itself can make them."""
    found, waiting = list[Value](), [value]
    for _ in range(_MOST_LEAVES):
        if not waiting:
            return found
        if type(item := waiting.pop()) is slice:
            item = item.start, item.stop, item.step
        waiting.extend(item) if type(item) is tuple else found.append(item)
    return None


def are_same(first: Value, second: Value) -> bool:
    """Whether either will do for the other."""
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is tuple:
        is_alike = len(first) == len(second) and not is_vast(first)
        return is_alike and all(map(are_same, first, second))
    if type(first) is Recipe:
        return first.layer is second.layer
    return (type(first) in PLAIN or type(first) is External) and bool(first == second)
