"""The recordings of one function: one for each form of its arguments, and each mode if it asks."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size
from grenade._program.recording.recorder import Followable, Recorder, record
from grenade._program.recording.replay import PLAIN, Recording, Replayer, fingerprint
from grenade._program.trace import Array, current
from grenade._program.trees import Path, tree_map_with_path

# An objective that needs its sizes as numbers may meet new ones for ever.
_MOST_LATER_RECORDINGS = 32


class Input(NamedTuple):
    """One leaf of a function's arguments, as far as the function can know it."""

    path: str
    kind: str
    """The dtype of a traced array, and otherwise a text that tells the value from any other."""
    sizes: tuple[Extent, ...] = ()


class CallSignature(NamedTuple):
    inputs: tuple[Input, ...]
    training: bool | None = None
    """None if the function did not ask."""


Code: TypeAlias = Callable[..., Any]
_ARRAYS = {"float32", "float64", "complex64", "complex128", "int64", "bool"}


class RecordingCache:
    def __init__(
        self,
        saved: Mapping[CallSignature, Recording] | None = None,
        advice: str = "",
        digest: str = "",
    ) -> None:
        """Saved recordings have no function to fall back on; `advice` says how to bring it."""
        self.digest = digest
        """Equal for saved recordings that are."""
        self.recordings, self._advice = dict(saved or {}), advice
        self.has_code, self._room = saved is None, _MOST_LATER_RECORDINGS
        self._flaw = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordingCache, () if self.has_code else (self.recordings, self._advice, self.digest)

    @property
    def flaw(self) -> str:
        """What the function does that no recording can say, if anything."""
        return next((each.flaw for each in self.recordings.values() if each.flaw), self._flaw)

    @property
    def fingerprint(self) -> Hashable:
        """A key that equal recordings share. It is unique if they do not cover the function."""
        if self.flaw or not self._room:
            return object()
        return tuple(
            (signature, fingerprint(recording)) for signature, recording in self.recordings.items()
        )

    def call(self, code: Code, own: Any, /, *arguments: Any, **named: Any) -> Any:
        """`code(own, *arguments, **named)`, or what it did before. `own` is always alike."""
        given = _by_path(arguments) | _by_path(named)
        inputs = tuple(map(_as_input, given, given.values()))
        for signature in CallSignature(inputs), CallSignature(inputs, current().scope.training):
            if (recording := self.recordings.get(signature)) and not recording.flaw:
                try:
                    return _replayed(signature, Replayer(), recording, [own, *given.values()])
                except Exception as error:
                    if self.has_code and "_is_blamed" not in vars(error):
                        # It fails alike, at the user's own line.
                        record(code, own, *arguments, **named)
                    raise
        if not self.has_code:
            return self._replay_nearest(inputs, own, given)
        result, recorder = record(code, own, *arguments, **named)
        self._learn(inputs, recorder)
        return result

    def _learn(self, inputs: tuple[Input, ...], recorder: Recorder) -> None:
        trace = current()
        if odd := [each.path for each in inputs if not each.kind]:
            self._flaw = f"is given a function or an object as its argument {odd[0]}"
        elif trace.infers_shapes or self._room:
            self._room -= not trace.infers_shapes
            mode = trace.scope.training if recorder.asked_mode else None
            self.recordings[CallSignature(inputs, mode)] = recorder.recording

    def _replay_nearest(self, inputs: tuple[Input, ...], own: Any, given: dict[str, Any]) -> Any:
        """A saved recording also serves for another dtype, and wherever its free sizes fit."""
        trace, by_path = current(), {each.path: each for each in inputs}
        trace.work += len(self.recordings)
        for signature, recording in self.recordings.items():
            sizes = _fitted(signature.inputs, by_path)
            if sizes is not None and signature.training in (None, trace.scope.training):
                replayer = Replayer(None if all(a == b for a, b in sizes.items()) else sizes)
                values = [own, *(given[each.path] for each in signature.inputs)]
                return _replayed(signature, replayer, recording, values)
        known = " or ".join(dict.fromkeys(map(_shown, self.recordings))) or "no call at all"
        asked = CallSignature(inputs, trace.scope.training if " in " in known else None)
        problem = f"was saved as it was traced for {known:.300}, not for {_shown(asked):.300}"
        raise ShapeError(problem, fix=self._advice)


def _replayed(
    signature: CallSignature, replayer: Replayer, recording: Recording, values: list[Any]
) -> Any:
    if signature.training is not None:
        current().ask_mode()
    return replayer.replay(recording, values)


def _by_path(tree: Any) -> dict[str, Any]:
    """Each leaf, under the Python that would index it."""
    leaves: dict[Path, Any] = {}
    tree_map_with_path(leaves.setdefault, tree)
    return {"".join(f"[{key!r}]" for key in path): leaf for path, leaf in leaves.items()}


def _as_input(path: str, leaf: Any) -> Input:
    if isinstance(leaf, Array):
        return Input(path, leaf.dtype.name, leaf.shape)
    if isinstance(leaf, Size):
        return Input(path, "size", (leaf,))
    if isinstance(leaf, np.ndarray | np.generic):
        return Input(path, f"{leaf.dtype} {hashlib.sha256(leaf.tobytes()).hexdigest()}", leaf.shape)
    if isinstance(leaf, Followable):
        return Input(path, leaf._recorded_identity() or "")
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


def _shown(signature: CallSignature) -> str:
    texts = [str(each.sizes) if each.kind in _ARRAYS else each.kind for each in signature.inputs]
    mode = {None: "", True: " in training", False: " in inference"}[signature.training]
    return ", ".join(texts) + mode
