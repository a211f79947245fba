"""Runs a user's function, and writes down each operation that it asks for.

The function never holds the trace's own arrays, which may be one and the same in this trace and two
in the next, as the input and output of a dropout are. It holds handles, and each step is written
down first and then played.
"""

from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, Self

import numpy as np

from grenade._base.sizes import Size
from grenade._program import refusals
from grenade._program.scripts.script import Inner, Player, Script, Step, Value, rebuilt
from grenade._program.trace import Array, current
from grenade._program.trees import mapped

PLAIN = NoneType, EllipsisType, int, float, str, range, Size, np.number, np.bool_, np.dtype
_NUMBER_TYPES = bool, int, float, np.number, np.bool_


class Origin(NamedTuple):
    """How a script comes by something that its function holds."""

    recorder: "Recorder"
    source: Value | Step

    def then(self, name: str, *arguments: Any) -> "Origin":
        """That of what an operation makes of it. Nothing is written down unless that is used."""
        return self._replace(source=Step(name, (self.source, *arguments), {}))

    def holding(self, x: Array) -> Array:
        return Handle(x, self)


class Handle(Array):
    __slots__ = ("origin",)

    def __init__(self, x: Array, origin: Origin) -> None:
        self.type, self.origin = x.type, origin


class Followable:
    """Something other than an array that a script can refer to: a layer in a trace."""

    def _script_origin(self) -> Origin | None:
        raise NotImplementedError

    def _with_script_origin(self, origin: Origin) -> Self:
        raise NotImplementedError

    def _script_identity(self) -> str | None:
        """Equal for those that a function cannot tell apart. None if it is in no trace."""
        raise NotImplementedError


class Recorder(Player):
    def __init__(self) -> None:
        super().__init__()
        self.script, self._trace = Script(), current()
        self.asked_mode = False
        """Whether the function asked if it is in training."""
        self._steps: list[Step] = []
        self._functions: dict[Script, Inner] = {}

    def record(self, script: Script, function: Callable[..., Any], arguments: Any) -> Any:
        """Fills in the script, afresh if its function has been called before."""
        outer, self._steps, first = self._steps, [], len(self._values)
        positional, named = self._handed_out(arguments)
        try:
            with self._trace.setting(recorder=self):
                result = self._written(function(*positional, **named))
            script.first, script.steps, script.result = first, tuple(self._steps), result
        finally:
            self._steps = outer
        return self.resolved(result)

    def perform(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        step = Step(name, self._written(arguments), self._written(keywords))
        self._trace.recorder = None
        try:
            result = self._taken(step)
        finally:
            self._trace.recorder = self
        step.first = len(self._values)
        self._steps.append(step)
        return self._handed_out(result)

    def _function(self, script: Script) -> Inner:
        inner = self._functions[script]
        return Inner(
            lambda *given, **named: self.record(script, inner, (given, named)), inner.__name__
        )

    def _handed_out(self, tree: Any) -> Any:
        def handed(leaf: Any) -> Any:
            self._values[number := len(self._values)] = leaf
            origin = Origin(self, Value(number))
            if isinstance(leaf, Array):
                return origin.holding(leaf)
            return leaf._with_script_origin(origin) if isinstance(leaf, Followable) else leaf

        return mapped(handed, tree)

    def _written(self, tree: Any) -> Any:
        return rebuilt(self._written_leaf, tree)

    def _written_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Handle):
            return self._source(leaf.origin)
        if isinstance(leaf, PLAIN) or (isinstance(leaf, type) and issubclass(leaf, _NUMBER_TYPES)):
            return leaf
        if isinstance(leaf, Followable) and (origin := leaf._script_origin()):
            return self._source(origin)
        if isinstance(leaf, Inner):
            self._functions[script := Script()] = leaf
            return script
        if isinstance(leaf, Step):
            return Step(leaf.name, self._written(leaf.arguments), self._written(leaf.keywords))
        if isinstance(leaf, np.ndarray):
            return leaf if leaf.base is None and not leaf.flags.writeable else leaf.copy()
        if hasattr(leaf, "__array__") and not isinstance(leaf, Array):
            return np.asarray(leaf).copy()
        self.script.flaw = f"uses {' '.join(repr(leaf).split()):.60}"
        return leaf

    def _source(self, origin: Origin) -> Any:
        if (other := origin.recorder) is self:
            return origin.source
        if other._trace is not self._trace:
            raise refusals.escaped()
        self.script.flaw = other.script.flaw = "shares traced values other than by calls"
        with self._trace.setting(recorder=None):
            return other.resolved(origin.source)
