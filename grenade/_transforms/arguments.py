"""A transformed function's arguments: an outline that says how to trace it, and the arrays."""

import numbers
from collections.abc import Hashable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from grenade._base.tensors import Tensors
from grenade._model.spec import ModelSpec
from grenade._model.traced_tensors import TracedTensors
from grenade._program import Array
from grenade._program.arguments import Argument
from grenade._program.numpy.narrow import marked
from grenade._program.trees import sequence_of
from grenade._running.rules import SLOT
from grenade._running.update_in_trace import COUNTERS, StateOutline
from grenade._running.weights import Weights
from grenade.layers._layer import Layer


class _Fixed(NamedTuple):
    """An argument that is no data, such as None, a string or a boolean. Each is traced anew."""

    value: Hashable


class NetworkOutline(NamedTuple):
    spec: ModelSpec
    state: StateOutline

    def ports(self, number: int) -> list[str]:
        own = "parameters", "buffers", COUNTERS, *(SLOT + slot for slot in self.state.slots)
        return [_prefix(number) + port for port in own]


_NO_KEYWORDS = dict, (), ()


class Flattened:
    """The arrays are in the order of the outline's leaves. A network has one for each port."""

    __slots__ = ("arrays", "networks", "outline")

    def __init__(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.arrays: list[Any] = []
        self.networks: list[Weights] = []
        positional = tuple, tuple(map(self._outline, arguments))
        self.outline = tuple, (positional, self._outline(named) if named else _NO_KEYWORDS)

    def _outline(self, item: Any) -> Any:
        # The commonest kinds come first, by tests that cost little.
        if (kind := type(item)) is np.ndarray:
            self.arrays.append(item)
            return item.dtype
        if kind is float or kind is int:
            self.arrays.append(np.array(item))
            return None
        if kind is dict:
            return dict, tuple(map(self._outline, item.values())), tuple(item)
        if isinstance(item, Layer):
            weights = item._ready
            self.arrays += weights.parameters, weights.buffers, weights.counters
            self.arrays += weights.slots.values()
            self.networks.append(weights)
            return NetworkOutline(weights.spec, StateOutline.of(weights))
        if isinstance(item, tuple) or (isinstance(item, list) and not _is_typed_out(item)):
            return kind, tuple(map(self._outline, item))
        if isinstance(item, Mapping):
            kind = TracedTensors if isinstance(item, Tensors) else dict
            return kind, tuple(map(self._outline, item.values())), tuple(item)
        if _is_fixed(item):
            return _Fixed(item)
        if isinstance(item, numbers.Number):
            self.arrays.append(np.asarray(item))
            return getattr(item, "dtype", None)
        self.arrays.append(item)
        return np.dtype(object)


def _is_fixed(item: Any) -> bool:
    """An object such as an optimizer, or the `self` of a method, counts as a captured one does."""
    if item is None or isinstance(item, str | bool | np.bool_) or callable(item):
        return True
    if isinstance(item, numbers.Number | Sized) or hasattr(item, "__array__"):
        return False
    try:
        hash(item)
    except TypeError:
        raise TypeError(
            "a transformed function takes arrays, numbers and networks, in tuples, lists and dicts,"
            f" and not a {type(item).__name__}; a NamedTuple gives them names"
        ) from None
    return True


def fixed_values(outline: Any) -> Iterator[Hashable]:
    if type(outline) is tuple:
        for each in outline[1]:
            yield from fixed_values(each)
    elif isinstance(outline, _Fixed):
        yield outline.value


def _is_typed_out(item: Any) -> bool:
    """Whether it is an array that is written as lists of numbers."""
    if isinstance(item, list) and item:
        return _is_typed_out(item[0]) and not any(isinstance(x, np.ndarray) for x in item)
    return isinstance(item, numbers.Number)


def leaves(outline: Any) -> Iterator[NetworkOutline | np.dtype[Any] | None]:
    """An array's is its dtype, and that of one of Python's numbers is None."""
    if type(outline) is tuple:
        for each in outline[1]:
            yield from leaves(each)
    elif not isinstance(outline, _Fixed):
        yield outline


def _prefix(number: int) -> str:
    return f"network {number}:" if number else ""


def traced(outline: Any, arguments: Iterator[Argument], networks: list[ModelSpec]) -> Any:
    if isinstance(outline, _Fixed):
        return outline.value
    if isinstance(outline, NetworkOutline):
        spec, number = outline.spec, len(networks)
        run = spec.new_run(training=False).from_state(None)
        run.prefix, run.dtype = _prefix(number), spec.dtype
        run.source, run.updating = number, outline.state
        networks.append(spec)
        return spec.bound(run)
    if type(outline) is not tuple:
        x: Array = next(arguments).traced()
        return x if outline is None else marked(x, outline)
    kind, items = outline[0], [traced(each, arguments, networks) for each in outline[1]]
    if issubclass(kind, dict):
        return kind(zip(outline[2], items, strict=True))
    return sequence_of(kind, items)
