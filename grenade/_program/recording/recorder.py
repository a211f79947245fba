"""Runs a user's function, and writes down each operation that it asks for.

The function never holds the trace's own arrays, which may be one and the same in this trace and two
in the next, as the input and output of a dropout are. It holds handles, and each step is written
down first and then replayed.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from grenade._base.blame import blaming_users_line
from grenade._program import refusals
from grenade._program.annotations import call_as_annotated
from grenade._program.captures import Captures, states_of_generators
from grenade._program.recording.handles import Handle, Origin, performed
from grenade._program.recording.replay import (
    PLAIN,
    Inner,
    RecordedCall,
    Recording,
    Reference,
    Replayer,
    fingerprint,
    rebuilt,
)
from grenade._program.trace import Array, current
from grenade._program.trees import tree_map

_NUMBER_TYPES = bool, int, float, complex, np.number, np.bool_
_TRIES = 4  # as another thread may happen to draw from a generator during one
_MORE_RERUNS = 32  # of code that makes its own generator, as a coin may fall alike a few times


class Followable:
    """Something other than an array that a recording can refer to: a layer in a trace."""

    def _recorded_origin(self) -> Origin | None:
        raise NotImplementedError

    def _with_recorded_origin(self, origin: Origin) -> Self:
        raise NotImplementedError

    def _recorded_identity(self) -> str | None:
        """A text shared by layers that a function cannot tell apart. None outside a trace."""
        raise NotImplementedError

    def _as_arrays(self) -> tuple[dict[str, Array], Callable[[dict[str, Array]], Any]]:
        """All that an update changes of it, and a function that puts others in their place."""
        raise NotImplementedError

    def _promoted(self, other: Any) -> Any:
        """Itself if it has every array that the other has, and else a copy that does."""
        raise NotImplementedError


def record(
    function: Callable[..., Any], /, *arguments: Any, **named: Any
) -> tuple[Any, "Recorder"]:
    """The function's result, and what recorded it. Refuses one that does not repeat itself."""
    recorder = Recorder()
    result = recorder.record(recorder.recording, function, (arguments, named))
    captures = Captures(recorder.users_functions)
    for _ in range(_TRIES):
        # The first run does not count, as it may have filled a cache or seeded a generator.
        before = states_of_generators(captures)
        Rerun(recorder).check(recorder.recording, function)
        if states_of_generators(captures) == before:
            break
    else:
        raise refusals.not_repeatable()
    for _ in range(_MORE_RERUNS if "default_rng" in captures.names else 0):
        Rerun(recorder).check(recorder.recording, function)
    return result, recorder


def call_users(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls a user's own function in a trace. Its errors name the user's line."""
    if isinstance(recorder := current().recorder, Recorder):
        recorder.users_functions.append(function)
    with blaming_users_line():
        try:
            return call_as_annotated(function, *arguments, **named)
        except Exception as error:
            if current().has_arrays_of_objects:
                refusals.note_objects(error)
            raise


class _Transcript(NamedTuple):
    """One run of a function."""

    arguments: Any
    outcomes: list[tuple[RecordedCall, Any]]
    """Each step that it asked for, with the result or else the exception."""


class Recorder(Replayer):
    def __init__(self) -> None:
        super().__init__()
        self.recording, self._trace = Recording(), current()
        self.running = self.recording
        """The recording of the innermost function under way."""
        self.asked_mode = False
        """Whether the function asked if it is in training."""
        self.users_functions: list[Callable[..., Any]] = []
        self._transcripts: dict[Recording, _Transcript] = {}
        self._functions: dict[Recording, Inner] = {}

    def record(self, recording: Recording, function: Callable[..., Any], arguments: Any) -> Any:
        """Fills in the recording, afresh if its function has been called before."""
        outer, self.running, first = self.running, recording, len(self._values)
        transcript = self._transcripts[recording] = _Transcript(arguments, [])
        try:
            self._keep(first, arguments)
            positional, named = self._handed_out(arguments, first, recording)
            with self._trace.setting(recorder=self):
                result = self._written(function(*positional, **named))
        finally:
            self.running = outer
        steps = (step for step, found in transcript.outcomes if not isinstance(found, Exception))
        recording.first, recording.steps, recording.result = first, tuple(steps), result
        return self.resolved(result)

    def perform(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return performed(self._take, name, arguments, keywords)

    def _take(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        step = RecordedCall(name, self._written(arguments), self._written(keywords))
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
        return self._handed_out(result, step.first, self.running)

    def _function(self, recording: Recording) -> Inner:
        inner = self._functions[recording]
        return Inner(
            lambda *given, **named: self.record(recording, inner, (given, named)), inner.__name__
        )

    def _handed_out(self, tree: Any, first: int, owner: Recording) -> Any:
        numbers = itertools.count(first)

        def handed(leaf: Any) -> Any:
            origin = Origin(self, Reference(next(numbers)))
            if isinstance(leaf, Array):
                return Handle(leaf, origin, owner)
            return leaf._with_recorded_origin(origin) if isinstance(leaf, Followable) else leaf

        return tree_map(handed, tree)

    def _written(self, tree: Any) -> Any:
        return rebuilt(self._written_leaf, tree)

    def _written_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Handle):
            return self._source(leaf.latest_origin())
        if isinstance(leaf, PLAIN) or (isinstance(leaf, type) and issubclass(leaf, _NUMBER_TYPES)):
            return leaf
        if isinstance(leaf, Followable) and (origin := leaf._recorded_origin()):
            return self._source(origin)
        if isinstance(leaf, Inner):
            self._functions[recording := Recording()] = leaf
            return recording
        if isinstance(leaf, RecordedCall):
            return RecordedCall(
                leaf.name, self._written(leaf.arguments), self._written(leaf.keywords)
            )
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            return RecordedCall("array", (self._written(leaf.tolist()),), {})
        if isinstance(leaf, np.ndarray):
            return leaf if leaf.base is None and not leaf.flags.writeable else leaf.copy()
        if hasattr(leaf, "__array__") and not isinstance(leaf, Array):
            return np.asarray(leaf).copy()
        self.recording.flaw = f"uses {' '.join(repr(leaf).split()):.60}"
        return leaf

    def _source(self, origin: Origin) -> Any:
        if (other := origin.recorder) is self:
            return origin.source
        if other._trace is not self._trace:
            raise refusals.escaped()
        self.recording.flaw = other.recording.flaw = "shares traced values other than by calls"
        with self._trace.setting(recorder=None):
            return other.resolved(origin.source)


class Rerun:
    """Runs a recorded function again, and hands it the same results without tracing anything."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self.running = recorder, recorder.recording
        self._outcomes: Iterator[tuple[RecordedCall, Any]] = iter(())

    def check(self, recording: Recording, function: Callable[..., Any]) -> None:
        recorder, outer = self._recorder, (self.running, self._outcomes)
        arguments, outcomes = recorder._transcripts[recording]
        self.running, self._outcomes = recording, iter(outcomes)
        positional, named = recorder._handed_out(arguments, recording.first, recording)
        with current().setting(recorder=self, work=current().work):
            result = recorder._written(function(*positional, **named))
        if next(self._outcomes, None):
            raise refusals.not_repeatable()
        self._compare(result, recording.result)
        self.running, self._outcomes = outer

    def perform(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return performed(self._take, name, arguments, keywords)

    def _take(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        recorder = self._recorder
        asked = RecordedCall(name, recorder._written(arguments), recorder._written(keywords))
        step, outcome = next(self._outcomes, (None, None))
        functions = self._compare(asked, step)
        if isinstance(outcome, Exception):
            raise outcome
        for new, recording in functions:
            if recording in recorder._transcripts:
                self.check(recording, recorder._functions[new])
        assert step is not None
        return recorder._handed_out(outcome, step.first, self.running)

    @staticmethod
    def _compare(found: Any, expected: Any) -> list[tuple[Recording, Recording]]:
        """Returns the recordings of the functions in both, which are yet to be compared."""
        new: list[Recording] = []
        old: list[Recording] = []
        if fingerprint(found, new.append) != fingerprint(expected, old.append):
            raise refusals.not_repeatable()
        return [*zip(new, old, strict=True)]
