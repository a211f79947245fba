"""The state of an evaluation: its memory, its budget, and how sure it is that it gets here."""

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grenade._base.errors import ShapeError
from grenade._base.temporary import Adjustable
from grenade._checker import syntax
from grenade._checker.memory import Changes, Heap, joined
from grenade._checker.sources import SourceFile
from grenade._checker.values import GAP, Location, Namespace, Stack, Unknown, Value


class PathEnds(BaseException):
    """What follows is not reached by this path. No library's `except Exception` may stop it."""


class OutOfBudget(BaseException):
    pass


class Failure(NamedTuple):
    error: ShapeError
    raised: Stack
    """The call that raises it."""
    blamed: Stack
    """Where the layer at fault is made."""
    is_handled: bool


@dataclass(eq=False)
class Region:
    """A part of the program that evaluation is inside."""

    exit: type[ast.stmt] | None = None
    """The statement that leaves it: return, break or continue."""
    is_specific: bool = False
    """Whether it is one call of a function, or one run of a loop, of many that share its lines."""
    is_doubtful: bool = False
    """Whether it may not be entered, or may have been left."""
    is_handled: bool = False
    """The program expects errors in it."""
    on_leaving: Callable[[], object] | None = None
    mark: int = 0
    arrivals: list[tuple[Changes, Value]] = field(default_factory=list)


class Machine(Adjustable):
    """The interpreter fills in the three methods through which its parts call each other."""

    def __init__(self, source: SourceFile) -> None:
        self.source, self.altered = source, source.altered
        self.memory = Heap()
        self.limit = 0
        self.stack: Stack = ()
        self.regions: list[Region] = []
        self.failures: list[Failure] = []
        self.doubted = 0
        """How many failures were passed over, as they may not be reached."""
        self.last_layer_at = 0
        self.modules: dict[SourceFile, Namespace] = {}
        self.is_settled = False
        """Whether any function may have run by now, rather than only what was followed."""
        self.attributes_read: dict[tuple[Unknown, str], Unknown] = {}
        """Of unknown objects, such as `args.width`, since anything could have changed them."""
        self.path: Any = None
        """Inside a trace: the guesses that it has made."""

    def evaluate(self, node: ast.expr, scope: Namespace) -> Value:
        raise NotImplementedError

    def execute(self, body: Iterable[ast.stmt], scope: Namespace) -> None:
        raise NotImplementedError

    def call(self, function: Value, /, *positional: Value, **keywords: Value) -> Value:
        raise NotImplementedError

    def spend(self, work: int = 1) -> None:
        self.memory.work += work
        if self.memory.work > self.limit:
            raise OutOfBudget

    def at(
        self, node: ast.expr | ast.stmt, scope: Namespace
    ) -> contextlib.AbstractContextManager[None]:
        return self.setting(stack=(*self.stack, Location(scope.source, node)))

    def inside(self, region: Region) -> contextlib.AbstractContextManager[None]:
        return self.setting(regions=[*self.regions, region])

    # What is not known.

    def unknown(self, *escaping: Value) -> Unknown:
        """The result of code that is not followed, and that is given these."""
        self.memory.escape(*escaping)
        return Unknown()

    def gap(self, *escaping: Value) -> Unknown:
        self.attributes_read.clear()
        self.memory.escape(*escaping)
        return GAP

    def skip(self, node: ast.AST, scope: Namespace) -> Unknown:
        """Allows for all that a statement or an expression might do."""
        self.attributes_read.clear()
        found = self.unknown(*self.memory.expose(node, scope))
        for name in syntax.bound_in(ast.Expression(node)):  # type: ignore[arg-type]
            self.memory.bind(scope.home_of(name), name, Unknown())
        return found

    def is_altered(self, name: str) -> bool:
        return name in self.altered or syntax.ANY_NAME in self.altered

    # Paths.

    def gather(self, region: Region, *paths: Callable[[], Value]) -> Value:
        """Takes each path from here. Goes on with what is true wherever they leave the region."""
        region.mark = self.memory.mark()
        for path in paths:
            try:
                with self.inside(region):
                    value = path()
                if len(paths) == 1 and not region.arrivals:
                    return value
                region.arrivals.append((self.memory.since(region.mark), value))
            except PathEnds:
                pass
            self.memory.roll_back(region.mark)
        if not region.arrivals:
            raise PathEnds
        self.memory.merge([changes for changes, _ in region.arrivals])
        lost: list[Value] = []
        value = joined(None, [value for _, value in region.arrivals], lost)
        self.memory.escape(*lost)
        return value

    def either(self, *paths: Callable[[], Value]) -> Value:
        return self.gather(Region(is_doubtful=True), *paths)

    def choose(
        self, truth: bool | None, yes: Callable[[], Value], no: Callable[[], Value]
    ) -> Value:
        return self.either(yes, no) if truth is None else yes() if truth else no()

    def leave(self, exit: type[ast.stmt], value: Value = None) -> None:
        for depth, region in reversed([*enumerate(self.regions)]):
            region.is_doubtful = True  # for any path that stays in it
            if region.on_leaving:
                with self.setting(regions=self.regions[:depth]):
                    region.on_leaving()
            if region.exit is exit:
                region.arrivals.append((self.memory.since(region.mark), value))
                break
        raise PathEnds

    # Failures.

    @property
    def is_specific(self) -> bool:
        return any(region.is_specific for region in self.regions)

    @property
    def is_certain(self) -> bool:
        """Whether each run of some one line of the checked function or file comes here."""
        inner = itertools.dropwhile(lambda region: not region.is_specific, self.regions)
        return not any(region.is_doubtful for region in inner)

    def fail(self, error: ShapeError, blamed: Stack = ()) -> Unknown:
        """The call that is being evaluated raises `error`. A trace lets it go on up."""
        if not self.is_certain:
            self.doubted += 1
        elif self.path:
            vars(error).setdefault("_blamed", blamed or self.stack)
            raise error
        else:
            is_handled = any(region.is_handled for region in self.regions)
            self.failures.append(Failure(error, self.stack, blamed or self.stack, is_handled))
        return Unknown()
