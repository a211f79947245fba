"""A trainer's traced losses and objectives, as their recordings."""

import contextlib
from typing import Any

from grenade._base.naming import untagged
from grenade._base.shapes import has_time
from grenade._losses.objective import Objective
from grenade._losses.recordings import UsersFunction
from grenade._losses.reports import Reports
from grenade._losses.traced import TracedLoss
from grenade._model.shape_inference import traced_inputs
from grenade._model.spec import ModelSpec
from grenade._program import Trace
from grenade._program.primitives.views import with_batch
from grenade._program.recording import RecordingCache
from grenade._saving.container import Arrays
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade._saving.values import NotPlainError, construct, field
from grenade.layers._codeless import SavedFunction

_ADVICE = "pass loss= to Trainer.load"


def describe(
    loss: UsersFunction, recording_cache: RecordingCache, spec: ModelSpec, tag: str, arrays: Arrays
) -> object:
    """`tag` is that of the one output which the loss is for, if it is in a dict of them."""
    if isinstance(loss._users_function, SavedFunction):
        recording_cache = loss._users_function.recording_cache
    elif isinstance(loss, TracedLoss) and not recording_cache.recordings:
        recording_cache = _rehearsed(loss, spec, tag)
    with contextlib.suppress(NotPlainError):
        if recordings := RecordingEncoder(arrays).recordings(recording_cache):
            kind = "objective" if isinstance(loss, Objective) else "traced"
            takes = [count for count in (2, 3) if loss._accepts(count)]
            return {kind: loss.__name__, "takes": takes, "scripts": recordings}
    return {"user": loss.__name__}


def _rehearsed(loss: TracedLoss, spec: ModelSpec, tag: str) -> RecordingCache:
    """Before any step the targets are unknown: these are the shapes that they usually have."""
    outputs = {"": spec.outputs[tag]} if tag else spec.outputs
    places = next(iter(outputs.values()))[: has_time(next(iter(outputs.values())))]
    recording_cache = RecordingCache()
    for targets in outputs, {"": places}, {"": (*places, 1)}:
        with contextlib.suppress(Exception), Trace(spec.dtype) as trace:
            trace.recording_caches = {loss: recording_cache}
            with Reports().collecting():
                loss._of_batch(_batch(outputs, spec), _batch(targets, spec), None)
    return recording_cache


def _batch(shapes: Any, spec: ModelSpec) -> Any:
    arrays = {tag: traced_inputs({"": s}, spec.dtype, ()) for tag, s in shapes.items()}
    return untagged({tag: with_batch(x, 0) for tag, x in arrays.items()})


def build(saved: dict[str, object], arrays: Arrays) -> UsersFunction:
    key, kind = ("traced", TracedLoss) if "traced" in saved else ("objective", Objective)
    if (takes := field(saved, "takes", list)) not in ([2], [3], [2, 3]):
        raise ValueError(f"its loss takes {takes!r:.80} arguments")
    recording_cache = RecordingDecoder(arrays).recording_cache(saved, _ADVICE)
    function = SavedFunction(field(saved, key, str), recording_cache, int(takes[0]), int(takes[-1]))
    return construct(kind, "the loss", function)
