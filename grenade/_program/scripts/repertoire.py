"""The scripts of one function: one for each form of its arguments, and each mode if it asks."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size
from grenade._program.scripts.recording import Followable, Recorder, record
from grenade._program.scripts.script import PLAIN, Player, Script, fingerprint
from grenade._program.trace import Array, current

# An objective that needs its sizes as numbers may meet new ones for ever.
_MOST_AFTER_SURVEY = 32


class Input(NamedTuple):
    """All that a function can know of one leaf of its arguments."""

    path: str
    kind: str
    """The dtype of a traced array, and otherwise a text that tells the value from any other."""
    sizes: tuple[Extent, ...] = ()


class Occasion(NamedTuple):
    inputs: tuple[Input, ...]
    training: bool | None = None
    """None if the function did not ask."""


Code: TypeAlias = Callable[..., Any]
_ARRAYS = {"float32", "float64", "int64", "bool"}


class Repertoire:
    def __init__(
        self, saved: Mapping[Occasion, Script] | None = None, advice: str = "", digest: str = ""
    ) -> None:
        """Saved scripts have no function to fall back on; `advice` says how to bring it."""
        self.digest = digest
        """Equal for saved scripts that are."""
        self.scripts, self._advice = dict(saved or {}), advice
        self.has_code, self._room = saved is None, _MOST_AFTER_SURVEY
        self._flaw = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Repertoire, () if self.has_code else (self.scripts, self._advice, self.digest)

    @property
    def flaw(self) -> str:
        """What the function does that no script can say, if anything."""
        return next((each.flaw for each in self.scripts.values() if each.flaw), self._flaw)

    @property
    def fingerprint(self) -> Hashable:
        """Equal for those that have done the same. One that its scripts do not cover is unique."""
        if self.flaw or not self._room:
            return object()
        return tuple((occasion, fingerprint(script)) for occasion, script in self.scripts.items())

    def call(self, code: Code, own: Any, /, *arguments: Any, **named: Any) -> Any:
        """`code(own, *arguments, **named)`, or what it did before. `own` is always alike."""
        given = dict(_leaves("", dict(enumerate(arguments))), **dict(_leaves("", named)))
        inputs = tuple(map(_as_input, given, given.values()))
        for occasion in Occasion(inputs), Occasion(inputs, current().scope.training):
            if (script := self.scripts.get(occasion)) and not script.flaw:
                try:
                    return _played(occasion, Player(), script, [own, *given.values()])
                except Exception as error:
                    if self.has_code and "_is_blamed" not in vars(error):
                        # It fails alike, at the user's own line.
                        record(code, own, *arguments, **named)
                    raise
        if not self.has_code:
            return self._play_nearest(inputs, own, given)
        result, recorder = record(code, own, *arguments, **named)
        self._learn(inputs, recorder)
        return result

    def _learn(self, inputs: tuple[Input, ...], recorder: Recorder) -> None:
        trace = current()
        if odd := [each.path for each in inputs if not each.kind]:
            self._flaw = f"is given a function or an object as its argument {odd[0]}"
        elif trace.is_survey or self._room:
            self._room -= not trace.is_survey
            mode = trace.scope.training if recorder.asked_mode else None
            self.scripts[Occasion(inputs, mode)] = recorder.script

    def _play_nearest(self, inputs: tuple[Input, ...], own: Any, given: dict[str, Any]) -> Any:
        """A saved script also serves for another dtype, and wherever its free sizes fit."""
        trace, by_path = current(), {each.path: each for each in inputs}
        trace.work += len(self.scripts)
        for occasion, script in self.scripts.items():
            sizes = _fitted(occasion.inputs, by_path)
            if sizes is not None and occasion.training in (None, trace.scope.training):
                player = Player(None if all(a == b for a, b in sizes.items()) else sizes)
                values = [own, *(given[each.path] for each in occasion.inputs)]
                return _played(occasion, player, script, values)
        known = " or ".join(dict.fromkeys(map(_shown, self.scripts))) or "no call at all"
        asked = Occasion(inputs, trace.scope.training if " in " in known else None)
        problem = f"was saved as it was traced for {known:.300}, not for {_shown(asked):.300}"
        raise ShapeError(problem, fix=self._advice)


def _played(occasion: Occasion, player: Player, script: Script, values: list[Any]) -> Any:
    if occasion.training is not None:
        current().ask_mode()
    return player.play(script, values)


def _leaves(path: str, tree: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping | tuple | list):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(f"{path}[{key!r}]", item)
    else:
        yield path, tree


def _as_input(path: str, leaf: Any) -> Input:
    if isinstance(leaf, Array):
        return Input(path, leaf.dtype.name, leaf.shape)
    if isinstance(leaf, Size):
        return Input(path, "size", (leaf,))
    if isinstance(leaf, np.ndarray | np.generic):
        return Input(path, f"{leaf.dtype} {hashlib.sha256(leaf.tobytes()).hexdigest()}", leaf.shape)
    if isinstance(leaf, Followable):
        return Input(path, leaf._script_identity() or "")
    return Input(path, repr(leaf) if isinstance(leaf, PLAIN) else "")


def _fitted(saved: tuple[Input, ...], given: dict[str, Input]) -> dict[Size, Extent] | None:
    """What each free size has become, if the inputs are otherwise alike."""
    sizes: dict[Size, Extent] = {}
    if {each.path for each in saved} != given.keys():
        return None
    for path, kind, shape in saved:
        found = given[path]
        if len(shape) != len(found.sizes) or not (
            kind == found.kind or {kind, found.kind} <= _ARRAYS
        ):
            return None
        for old, new in zip(shape, found.sizes, strict=True):
            if (sizes.setdefault(old, new) if isinstance(old, Size) else old) != new:
                return None
    return sizes


def _shown(occasion: Occasion) -> str:
    texts = [str(each.sizes) if each.kind in _ARRAYS else each.kind for each in occasion.inputs]
    mode = {None: "", True: " in training", False: " in inference"}[occasion.training]
    return ", ".join(texts) + mode
