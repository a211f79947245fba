"""Runs a user's function, and writes down each operation that it asks for.

The function never holds the trace's own arrays, which may be one and the same in this trace and two
in the next, as the input and output of a dropout are. It holds handles, and each step is written
down first and then played.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from grenade._base.blame import blaming_users_line
from grenade._program import refusals
from grenade._program.annotations import call_as_annotated
from grenade._program.captures import Captures, states_of_generators
from grenade._program.scripts.aliases import viewed_by
from grenade._program.scripts.handles import Handle, Origin
from grenade._program.scripts.script import (
    PLAIN,
    Inner,
    Player,
    Script,
    Step,
    Value,
    fingerprint,
    rebuilt,
)
from grenade._program.trace import Array, current
from grenade._program.trees import leaves, mapped

_NUMBER_TYPES = bool, int, float, np.number, np.bool_
_TRIES = 4  # as another thread may happen to draw from a generator during one
_MORE_RERUNS = 32  # of code that makes its own generator, as a coin may fall alike a few times


class Followable:
    """Something other than an array that a script can refer to: a layer in a trace."""

    def _script_origin(self) -> Origin | None:
        raise NotImplementedError

    def _with_script_origin(self, origin: Origin) -> Self:
        raise NotImplementedError

    def _script_identity(self) -> str | None:
        """Equal for those that a function cannot tell apart. None if it is in no trace."""
        raise NotImplementedError


def record(
    function: Callable[..., Any], /, *arguments: Any, **named: Any
) -> tuple[Any, "Recorder"]:
    """The function's result, and what recorded it. Refuses one that does not repeat itself."""
    recorder = Recorder()
    result = recorder.record(recorder.script, function, (arguments, named))
    captures = Captures(recorder.users_functions)
    for _ in range(_TRIES):
        # The first run does not count, as it may have filled a cache or seeded a generator.
        before = states_of_generators(captures)
        Rerun(recorder).check(recorder.script, function)
        if states_of_generators(captures) == before:
            break
    else:
        raise refusals.not_repeatable()
    for _ in range(_MORE_RERUNS if "default_rng" in captures.names else 0):
        Rerun(recorder).check(recorder.script, function)
    return result, recorder


def call_users(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls a user's own function in a trace. Its errors name the user's line."""
    if isinstance(recorder := current().recorder, Recorder):
        recorder.users_functions.append(function)
    with blaming_users_line():
        return call_as_annotated(function, *arguments, **named)


class _Transcript(NamedTuple):
    """One run of a function."""

    arguments: Any
    outcomes: list[tuple[Step, Any]]
    """Each step that it asked for, with the result or else the exception."""


class Recorder(Player):
    def __init__(self) -> None:
        super().__init__()
        self.script, self._trace = Script(), current()
        self.running = self.script
        """The script of the innermost function under way."""
        self.asked_mode = False
        """Whether the function asked if it is in training."""
        self.users_functions: list[Callable[..., Any]] = []
        self._transcripts: dict[Script, _Transcript] = {}
        self._functions: dict[Script, Inner] = {}

    def record(self, script: Script, function: Callable[..., Any], arguments: Any) -> Any:
        """Fills in the script, afresh if its function has been called before."""
        outer, self.running, first = self.running, script, len(self._values)
        transcript = self._transcripts[script] = _Transcript(arguments, [])
        try:
            self._keep(first, arguments)
            positional, named = self._handed_out(arguments, first, script)
            with self._trace.setting(recorder=self):
                result = self._written(function(*positional, **named))
        finally:
            self.running = outer
        steps = (step for step, found in transcript.outcomes if not isinstance(found, Exception))
        script.first, script.steps, script.result = first, tuple(steps), result
        return self.resolved(result)

    def perform(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        step = Step(name, self._written(arguments), self._written(keywords))
        outcomes = self._transcripts[self.running].outcomes
        self._trace.recorder = None
        try:
            result = self._taken(step)
        except Exception as error:
            outcomes.append((step, error))
            raise
        finally:
            self._trace.recorder = self
        step.first = len(self._values)
        self._keep(step.first, result)
        outcomes.append((step, result))
        return _with_views(
            self._handed_out(result, step.first, self.running), name, arguments, keywords
        )

    def _function(self, script: Script) -> Inner:
        inner = self._functions[script]
        return Inner(
            lambda *given, **named: self.record(script, inner, (given, named)), inner.__name__
        )

    def _handed_out(self, tree: Any, first: int, owner: Script) -> Any:
        numbers = itertools.count(first)

        def handed(leaf: Any) -> Any:
            origin = Origin(self, Value(next(numbers)))
            if isinstance(leaf, Array):
                return Handle(leaf, origin, owner)
            return leaf._with_script_origin(origin) if isinstance(leaf, Followable) else leaf

        return mapped(handed, tree)

    def _written(self, tree: Any) -> Any:
        return rebuilt(self._written_leaf, tree)

    def _written_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Handle):
            leaf.alias.check_read()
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


class Rerun:
    """Runs a recorded function again, and hands it the same results without tracing anything."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.running = recorder, recorder.script
        self._outcomes: Iterator[tuple[Step, Any]] = iter(())

    def check(self, script: Script, function: Callable[..., Any]) -> None:
        recorder, outer = self._recorder, (self.running, self._outcomes)
        arguments, outcomes = recorder._transcripts[script]
        self.running, self._outcomes = script, iter(outcomes)
        positional, named = recorder._handed_out(arguments, script.first, script)
        with current().setting(recorder=self, work=current().work):
            result = recorder._written(function(*positional, **named))
        if next(self._outcomes, None):
            raise refusals.not_repeatable()
        self._compare(result, script.result)
        self.running, self._outcomes = outer

    def perform(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        recorder = self._recorder
        step, outcome = next(self._outcomes, (None, None))
        asked = Step(name, recorder._written(arguments), recorder._written(keywords))
        functions = self._compare(asked, step)
        if isinstance(outcome, Exception):
            raise outcome
        for new, script in functions:
            if script in recorder._transcripts:
                self.check(script, recorder._functions[new])
        assert step is not None
        result = recorder._handed_out(outcome, step.first, self.running)
        return _with_views(result, name, arguments, keywords)

    @staticmethod
    def _compare(found: Any, expected: Any) -> list[tuple[Script, Script]]:
        """Returns the scripts of the functions in both, which are yet to be compared."""
        new: list[Script] = []
        old: list[Script] = []
        if fingerprint(found, new.append) != fingerprint(expected, old.append):
            raise refusals.not_repeatable()
        return [*zip(new, old, strict=True)]


def _with_views(result: Any, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Makes the handles in an operation's result share memory as NumPy's arrays would."""
    handles = [each for each in leaves(result) if isinstance(each, Handle)]
    for y, (x, select) in zip(handles, viewed_by(name, arguments, keywords, handles), strict=False):
        if isinstance(x, Handle) and x.ndim and y.ndim:
            y.alias = x.alias.view(y.shape, select)
    return result
