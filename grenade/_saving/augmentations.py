"""A trainer's `augment`: its flips and shifts, or the recordings of its function."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from grenade._base.shapes import Shape
from grenade._base.types import INT64
from grenade._losses.augmentation import Augmentation, Sample, TracedAugmentation
from grenade._losses.reports import Reports
from grenade._model.shape_inference import input_type
from grenade._model.spec import ModelSpec
from grenade._network import Network
from grenade._program import Array, Trace
from grenade._program.primitives.sources import load
from grenade._program.recording import RecordingCache
from grenade._saving.container import Arrays
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade._saving.values import NotPlainError, construct, field
from grenade.layers._augmenting import RandomFlip, RandomMoves, RandomShift
from grenade.layers._codeless import SavedFunction

_ADVICE = "pass augment= to Trainer.load"
_MOST_REHEARSALS = 27


def describe(
    augmentation: Augmentation | None,
    recording_caches: Mapping[Any, RecordingCache],
    network: Network,
    arrays: Arrays,
) -> dict[str, object]:
    """As fields of the trainer's description."""
    if isinstance(augmentation, RandomMoves):
        moves = [
            {"shift": each.pixels} if isinstance(each, RandomShift) else "flip"
            for each in augmentation.layers
        ]
        return {"augment": {"moves": moves}}
    if not isinstance(augmentation, TracedAugmentation):
        return {}
    recording_cache = recording_caches[augmentation]
    if isinstance(augmentation._users_function, SavedFunction):
        recording_cache = augmentation._users_function.recording_cache
    elif not recording_cache.recordings:
        recording_cache = _rehearsed(augmentation, network._ready.spec)
    with contextlib.suppress(NotPlainError):
        if recordings := RecordingEncoder(arrays).recordings(recording_cache):
            return {"augment": {"traced": augmentation.__name__, "scripts": recordings}}
    return {"augment": {"user": augmentation.__name__}}


def _rehearsed(augmentation: TracedAugmentation, spec: ModelSpec) -> RecordingCache:
    """Before any step the targets are unknown: each is like its output, or labels of that."""
    recording_cache = RecordingCache()
    choices = (
        [(shape, spec.dtype), (shape[:-1], INT64), (shape[1:], INT64)]
        for shape in spec.outputs.values()
    )
    inputs: dict[str, Any] = {tag: (shape, spec.dtype) for tag, shape in spec.inputs.items()}
    for chosen in itertools.islice(itertools.product(*choices), _MOST_REHEARSALS):
        targets: dict[str, Any] = dict(zip(spec.outputs, chosen, strict=True))
        with contextlib.suppress(Exception), Trace(spec.dtype) as trace, Reports().collecting():
            trace.recording_caches, trace.scope.training = {augmentation: recording_cache}, True
            x, y = (
                {tag: _loaded(port, tag, *each) for tag, each in part.items()}
                for port, part in (("x", inputs), ("target", targets))
            )
            augmentation.applied(Sample(x, y, {}))
    return recording_cache


def _loaded(port: str, tag: str, shape: Shape, dtype: Any) -> Array:
    return load(port + tag, input_type(shape, dtype, tag, has_lengths=False))


def build(trainer: dict[str, object], arrays: Arrays) -> Augmentation | None:
    if "augment" not in trainer:
        return None
    saved = field(trainer, "augment", dict)
    if "moves" in saved:
        return RandomMoves(tuple(map(_move, field(saved, "moves", list))))
    if "user" in saved:
        name = f"{saved['user']!s:.80}"
        raise ValueError(f"its augment is your own code, {name}, which the file lacks: {_ADVICE}")
    recording_cache = RecordingDecoder(arrays).recording_cache(saved, _ADVICE)
    return TracedAugmentation(SavedFunction(field(saved, "traced", str), recording_cache, 2, 2))


def _move(saved: object) -> RandomFlip | RandomShift:
    if saved == "flip":
        return RandomFlip()
    return construct(RandomShift, "RandomShift", field(saved, "shift", int))
