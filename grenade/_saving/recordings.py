"""Recordings as JSON. Reading checks only their form: replaying them checks all that they ask."""

import contextlib
from collections.abc import Mapping
from functools import partial
from types import EllipsisType
from typing import Any

import numpy as np

from grenade._base import sizes
from grenade._base.sizes import Derived, Extent, Size
from grenade._program.operators import OPERATIONS
from grenade._program.recording import RecordingCache
from grenade._program.recording.cache import CallSignature, Input
from grenade._program.recording.replay import RecordedCall, Recording, Reference
from grenade._saving.container import checksum
from grenade._saving.values import Decoder, Encoder, NotPlainError, construct, count, field

POOL = "pool/"
"""Begins the names of arrays stored once, however many recordings and attributes have them."""

_LONGEST_RANGE = 2**24
_DTYPES = {dtype.name: dtype for dtype in map(np.dtype, "?bhiqBHIQefdFD")}
_NUMBER_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float, "complex": complex}


class RecordingEncoder(Encoder):
    def recordings(self, recording_cache: RecordingCache) -> list[object]:
        """Raises `NotPlainError` if the function does what no recording can say."""
        if recording_cache.flaw:
            raise NotPlainError(recording_cache.flaw)
        return [
            {
                "inputs": [self.value(tuple(each)) for each in signature.inputs],
                "training": signature.training,
                **self._recording(recording),
            }
            for signature, recording in recording_cache.recordings.items()
        ]

    def value(self, value: Any) -> object:
        match value:
            case Reference():
                return {"value": value.number}
            case RecordedCall():
                return self._step(value)
            case Recording():
                return {"function": self._recording(value)}
            case sizes.Clamped():
                return {"clamped": [self.value(Size(value.terms)), self.value(value.exact)]}
            case Size():
                return {"size": [[n, *map(self.value, factors)] for factors, n in value.terms]}
            case Derived():
                return {value.rule: [self.value(value.left), self.value(value.right)]}
            case slice() | range():
                return {type(value).__name__: self.value((value.start, value.stop, value.step))}
            case EllipsisType():
                return {"ellipsis": None}
            case type() if value in _NUMBER_TYPES.values():
                return {"type": value.__name__}
            case np.dtype() | type() if np.dtype(value).name in _DTYPES:
                return {"dtype": np.dtype(value).name}
            case tuple():  # a recording has no use for the names of its fields
                return super().value(tuple(value))
            case list():
                return super().value(list(value))
        return super().value(value)

    def _recording(self, recording: Recording) -> dict[str, object]:
        steps = [{**self._step(step), "first": step.first} for step in recording.steps]
        return {"first": recording.first, "steps": steps, "result": self.value(recording.result)}

    def _step(self, step: RecordedCall) -> dict[str, object]:
        named = {key: self.value(item) for key, item in step.keywords.items()}
        saved = {"do": step.name, "with": self.value(step.arguments)}
        return saved | ({"named": named} if named else {})

    def _name_for(self, array: np.ndarray[Any, Any]) -> str:
        return POOL + checksum({}, {"": array})[:32]


class RecordingDecoder(Decoder):
    def recording_cache(self, saved: object, advice: str) -> RecordingCache:
        """From the field "recordings"."""
        recordings = field(saved, "scripts", list)
        found = {self._signature(each): self._recording(each) for each in recordings}
        return RecordingCache(found, advice, checksum({"": repr(recordings)}, {}))

    def value(self, saved: object) -> Any:
        match saved:
            case {"value": _}:
                return Reference(count(saved, "value"))
            case {"do": _}:
                return self._step(saved)
            case {"function": recording}:
                return self._recording(recording)
            case {"size": list()} | {"clamped": list()}:
                return self._extent(saved)
            case {"slice": [_, _, _] as ends}:
                return slice(*self.value(ends))
            case {"range": [int(), int(), int()] as ends}:
                if (found := construct(range, "a range", *ends))[_LONGEST_RANGE:]:
                    raise ValueError(f"it has a range of more than {_LONGEST_RANGE:,} numbers")
                return found
            case {"ellipsis": None}:
                return ...
            case {"type": str(name)} if name in _NUMBER_TYPES:
                return _NUMBER_TYPES[name]
            case {"dtype": str(name)} if name in _DTYPES:
                return _DTYPES[name]
        return super().value(saved)

    def _signature(self, saved: Any) -> CallSignature:
        inputs = tuple(map(self._input, field(saved, "inputs", list)))
        is_any_mode = saved.get("training") is None
        return CallSignature(inputs, None if is_any_mode else field(saved, "training", bool))

    def _input(self, saved: object) -> Input:
        match saved:
            case [str(path), str(kind), list(shape)]:
                return Input(path, kind, tuple(map(self._extent, shape)))
        raise ValueError(f"its description has the input {saved!r:.80}")

    def _recording(self, saved: Any) -> Recording:
        steps = tuple(map(self._step, field(saved, "steps", list)))
        for step, each in zip(steps, saved["steps"], strict=True):
            step.first = count(each, "first")
        return Recording(count(saved, "first"), steps, self.value(saved.get("result")))

    def _step(self, saved: object) -> RecordedCall:
        if (name := field(saved, "do", str)) not in OPERATIONS:
            raise ValueError(f"it uses {name!r:.80}, which this grenade lacks; is it newer?")
        named: Mapping[str, object] = field(saved, "named", dict, {})
        arguments = self.value(field(saved, "with", list))
        keywords = {key: self.value(item) for key, item in named.items()}
        if name == "astype":
            arguments = (*arguments[:1], *map(_as_computed, arguments[1:]))
        if "dtype" in keywords:
            keywords["dtype"] = _as_computed(keywords["dtype"])
        return RecordedCall(name, arguments, keywords)

    def _extent(self, saved: object, *, is_exact: bool = False) -> Extent:
        """By arithmetic, so that it is in the one form that equal sizes have."""
        extent = partial(self._extent, is_exact=is_exact)
        match saved:
            case int() if type(saved) is int and abs(saved) < 2**63:
                return saved
            case str():
                return sizes.symbol(saved)
            case {"/": [left, int(divisor)]} if 0 < divisor < 2**63:
                return extent(left) // divisor
            case {"<": [left, right]}:
                return sizes.lesser(extent(left), extent(right))
            case {"clamped": [long, exact]} if not is_exact:
                return sizes.with_exact(extent(long), self._extent(exact, is_exact=True))
            case {">": [left, int(least)]} if is_exact and abs(least) < 2**63:
                return sizes.greater(extent(left), least)
            case {"size": list(terms)} if all(type(t) is list and len(t) < 64 for t in terms):
                return sum(sizes.volume(map(extent, term)) for term in terms)
        raise ValueError(f"its description has the size {saved!r:.80}")

    def _take(self, name: str) -> np.ndarray[Any, Any]:
        (array := self.arrays[name]).flags.writeable = False
        return array


def _as_computed(dtype: Any) -> Any:
    """Version 2 allowed float16 and uint64 in a recording, and computed in the usual dtypes."""
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(dtype, str | type | np.dtype):
            return {"float16": float, "uint64": int}.get(np.dtype(dtype).name, dtype)
    return dtype
