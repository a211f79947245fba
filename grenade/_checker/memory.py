"""The mutable state of a program, with the means to go back and to join two paths.

A cell is a `Mutable`, or a scope and a name. Once code that is not followed can reach a mutable, it
has escaped, and holds None for good.
"""

import ast
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

from grenade._checker import syntax
from grenade._checker.values import (
    GAP,
    Class,
    Closure,
    Decorated,
    Instance,
    List,
    Mutable,
    Namespace,
    Partial,
    Recipe,
    Unknown,
    Value,
    Values,
    are_same,
)

Changes: TypeAlias = dict[Hashable, Value]

UNBOUND = Unknown()


class Heap:
    def __init__(self) -> None:
        self.cells: Changes = {}
        self.history: list[tuple[Hashable, Value]] = []
        """Every write, even those that were undone."""
        self.reads: Changes | None = None
        """What has been read, while someone wants to know."""
        self.modules: list[Namespace] = []
        self.work = 0
        self._undoing: list[tuple[Hashable, Value]] = []

    def read(self, cell: Hashable) -> Value:
        value = self.cells.get(cell, UNBOUND)
        if self.reads is not None:
            self.reads.setdefault(cell, value)
        return None if value is UNBOUND and isinstance(cell, Mutable) else value

    def write(self, cell: Hashable, value: Value) -> None:
        self._undoing.append((cell, self.cells.get(cell, UNBOUND)))
        self.history.append((cell, value))
        self.cells[cell] = value

    def new(self, mutable: Mutable, contents: Value) -> Value:
        self.write(mutable, contents)
        return mutable

    def bind(self, scope: Namespace, name: str, value: Value) -> None:
        if name in scope.exposed or name in scope.volatile:
            self.escape(value)
        self.write((scope, name), value)

    # Going back, and joining.

    def mark(self) -> int:
        return len(self._undoing)

    def before(self, mark: int) -> Changes:
        """What each cell that has been written since then held at the time."""
        self.work += (len(self._undoing) - mark) // 8
        return dict(reversed(self._undoing[mark:]))

    def since(self, mark: int) -> Changes:
        return {cell: self.cells[cell] for cell in self.before(mark)}

    def roll_back(self, mark: int) -> None:
        for cell, value in self.before(mark).items():
            self.cells[cell] = value
        del self._undoing[mark:]

    def merge(self, paths: list[Changes]) -> None:
        """Makes what is true after each of some paths from here. What is unbound is never read."""
        lost: list[Value] = []
        for cell in {cell: None for path in paths for cell in path}:
            old = self.cells.get(cell, UNBOUND)
            values = [value for path in paths if (value := path.get(cell, old)) is not UNBOUND]
            self.write(cell, joined(cell, values, lost) if values else UNBOUND)
        self.escape(*lost)

    def blur(self, start: int) -> None:
        """Makes what is true at every moment of the history from `start`, once that is undone."""
        written: dict[Hashable, list[Value]] = {}
        for cell, value in self.history[start:]:
            written.setdefault(cell, [self.cells.get(cell, UNBOUND)]).append(value)
        self.work += (len(self.history) - start) // 8
        lost: list[Value] = []
        for cell, held in written.items():
            values = [value for value in held if value is not UNBOUND]
            if isinstance(cell, Instance) and cell.kind.is_frozen and None not in values:
                values = values[-1:]  # nothing sees it before it is whole
            if values:
                self.write(cell, joined(cell, values, lost))
        self.escape(*lost)

    # Escaping.

    def escape(self, *values: Value) -> None:
        pending, seen = [*values], {}
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._let_go(value)
        self.work += len(seen) // 4

    def _let_go(self, value: Value) -> Iterable[Value]:
        """Returns what can be reached from it."""
        match value:
            case Mutable():
                contents = self.cells.get(value)
                is_frozen = isinstance(value, Instance) and value.kind.is_frozen
                if contents is not None and not is_frozen:
                    self.write(value, None)
                return contents, getattr(value, "kind", None)
            case tuple() | list():
                return value
            case dict():
                return value.values()
            case Closure():
                return getattr(value, "defaults", None), *self.expose(value.node, value.scope)
            case Namespace():
                value.exposed |= value.names
                return [self.cells.get((value, name)) for name in value.names]
            case Class():
                return value.members, value.fields, value.base
            case Partial():
                return value.function, value.positional, value.keywords
            case Decorated():
                return [value.function]
            case Recipe():
                return value.kind, *(argument for _, argument, _ in value.arguments)
        return ()

    def expose(self, node: ast.AST, scope: Namespace) -> Iterator[Value]:
        """What some code that may run at any time could read."""
        own = syntax.bound_in(node) if isinstance(node, syntax.FunctionNode) else ()
        for name in syntax.mentioned_in(node).difference(own):
            home = scope.home_of(name)
            home.exposed.add(name)
            yield self.cells.get((home, name))
        if syntax.holds(node, ast.Import, ast.ImportFrom):
            yield from self.modules


def joined(cell: Hashable, values: list[Value], lost: list[Value]) -> Value:
    """What covers all the values that a cell may hold. Adds to `lost` what it loses track of."""
    first = values[0]
    if all(are_same(first, value) for value in values[1:]):
        return first
    if all(value is not None for value in values):
        if isinstance(cell, List):
            return _common_ends(values, lost)
        if isinstance(cell, Instance):
            names = {name: None for attributes in values for name in attributes}
            return {n: joined(n, [each.get(n, Unknown()) for each in values], lost) for n in names}
    lost += values
    return None if isinstance(cell, Mutable) else Unknown()


def _common_ends(lists: list[Values], lost: list[Value]) -> Values:
    def agreeing(rows: Iterable[Iterable[Value]]) -> int:
        columns = [*zip(*rows, strict=False)]
        differs = (not all(are_same(each[0], item) for item in each) for each in columns)
        return next((index for index, it in enumerate(differs) if it), len(columns))

    head = agreeing(lists)
    tail = agreeing(reversed(items[head:]) for items in lists)
    lost += [items[head : len(items) - tail] for items in lists]
    before, after = lists[0][:head], lists[0][len(lists[0]) - tail :]
    is_open = any(item is GAP for item in before[-1:] + after[:1])
    return before + ((GAP,) if not is_open else ()) + after
