"""Stream: a network that remembers the steps so far."""

import os
import threading
import weakref
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import aligned_copy, aligned_zeros, as_numbers
from grenade._base.checking import require_sizes
from grenade._base.errors import RangeError, ShapeError
from grenade._base.naming import gathered, tagged, untagged
from grenade._base.runtime import native
from grenade._base.shapes import has_time, resolve
from grenade._base.sizes import evaluate
from grenade._base.types import Floats
from grenade._batch.batch import Batch
from grenade._batch.feed import feed_inputs
from grenade._batch.reading import Arrays, misnamed
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled, Ports
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.primitives.memory import stored_as
from grenade._program.streaming import Cache
from grenade._running import programs
from grenade._running.weights import Weights

_FIRST_ROOM = 64


class _Side(NamedTuple):
    """The calls that read one of the two copies of a stream's memory, and write the other."""

    memory: list[NDArray[Any]]
    ports: Ports
    step: Compiled
    feed: Compiled


class _Backup(NamedTuple):
    """The rings that a call overwrites, each with a copy. It is done once `side` is not next."""

    side: _Side
    rings: list[tuple[Floats, Floats]]


class Stream:
    """A network part-way through a sequence, as `Network.stream` makes it.

    It gives what the whole sequence would, however the steps are split among calls. A call that
    fails leaves it as it was, and calls from several threads take turns. `copy.copy` and
    `copy.deepcopy` both give a stream that goes on independently from the same step.

    Examples:
        >>> net = g.Network(("time", 3), g.GRU(3, 8))
        >>> stream, x = net.stream(), np.ones((10, 3))
        >>> stream.feed(x[:9]).shape
        (9, 8)
        >>> np.allclose(stream.step(x[9]), net(x)[9], atol=1e-6)
        True
    """

    _at: tuple[int, _Side, _Side]
    """One assignment takes a step: the steps so far, the side to run next, and the other."""

    def __init__(self, weights: Weights, batch: int | None, capacity: int | None) -> None:
        batch, capacity = (n.item() if isinstance(n, np.integer) else n for n in (batch, capacity))
        require_sizes(self, least=0, batch=1 if batch is None else batch)
        require_sizes(self, capacity=1 if capacity is None else capacity)
        self._weights, self._batch, self._capacity = weights, batch, capacity
        self._spec: ModelSpec = weights.spec
        self._program = self._spec.streamed()
        self._samples = 1 if batch is None else batch
        sizes = [(evaluate(t.elements, {"batch": self._samples}), t) for t in self._program.memory]
        memory = [aligned_zeros(n, stored_as(t.dtype)) for n, t in sizes]
        self._start(0, memory, [], capacity or _FIRST_ROOM)

    def _start(
        self, count: int, memory: list[NDArray[Any]], caches: list[Floats], slots: int
    ) -> None:
        """Makes all that it may not share with another stream."""
        self._lock = threading.RLock()
        self._backup: _Backup | None = None
        self._allocate(count, memory, caches, slots)
        _streams.add(self)

    def step(self, x: Arrays) -> Floats:
        """The output for the next step. An input that has no time axis is given every time."""
        with self._lock:
            count, side, other = self._at
            if count < self._room and (found := side.step.fast_path(x)):
                self._at = count + 1, other, side
                return found[0]  # type: ignore[no-any-return]
            return self._advance(x, is_step=True)

    def feed(self, steps: Arrays) -> Floats:
        """The outputs for the next several steps, which are laid out as the network takes them."""
        with self._lock:
            return self._advance(steps, is_step=False)

    def reset(self) -> None:
        """Forgets every step, for a new sequence."""
        with self._lock:
            _, side, other = self._at
            for array in other.memory:
                array.fill(0)
            self._at = 0, other, side

    def __repr__(self) -> str:
        limit = "" if self._capacity is None else f" of {self._capacity:,}"
        batch = "" if self._batch is None else f", batch {self._batch}"
        return f"<Stream after {self._at[0]:,}{limit} steps{batch}>"

    def __copy__(self) -> Self:
        """The weights and plans never change, so they are shared."""
        copy = object.__new__(type(self))
        with self._lock:
            vars(copy).update(vars(self))
            count, side, _ = self._at
            copy._start(count, side.memory, self._caches, self._slots)
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Stream cannot be pickled: send its network, and feed the same steps to a new stream"
        )

    def _advance(self, x: Arrays, *, is_step: bool) -> Floats:
        arrays, sizes = self._read(x, is_step)
        steps = max(size for name, size in sizes.items() if name != "batch")
        if not steps:
            return gathered(self._new_outputs(sizes, is_step), "y")  # type: ignore[no-any-return]
        self._make_room(steps)
        count, side, other = self._at
        # Several steps would overwrite slots of a ring that a second try still needs.
        wraps = (ring for ring in self._caches if steps > 1 and count + steps > ring.shape[1])
        try:
            self._backup = _Backup(side, [(ring, ring.copy()) for ring in wraps])
            y: Floats = self._run(side, arrays, sizes, is_step)
            self._at = count + steps, other, side
        finally:
            self._undo_unfinished_call()
        return y

    def _undo_unfinished_call(self) -> None:
        if self._backup is not None and self._backup.side is self._at[1]:
            for ring, before in self._backup.rings:
                ring[...] = before
        self._backup = None

    def _recover_from_fork(self) -> None:
        """A child has only the thread that forked, so another thread's call will never end."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()
            self._undo_unfinished_call()

    def _run(
        self, side: _Side, arrays: dict[str, Any], sizes: dict[str, int], is_step: bool
    ) -> Any:
        call = side.step if is_step else side.feed
        if found := call.fast_path(untagged(arrays)):
            return found[0]
        feed = feed_inputs(Batch(self._spec, arrays, {}, sizes, self._batch is None))
        plan = self._spec.cached(("stream", feed.spec), programs.stream_call, feed.spec)
        ports = side.ports | feed.ports | self._new_outputs(sizes, is_step)
        call.run(plan, ports)
        return gathered(ports, "y")

    def _read(self, x: Arrays, is_step: bool) -> tuple[dict[str, Any], dict[str, int]]:
        """The arrays by tag, and the free sizes."""
        spec, given = self._spec, tagged(x)
        if given.keys() != spec.inputs.keys():
            raise misnamed(spec, given)
        arrays, sizes = {}, {"batch": self._samples}
        batch = () if self._batch is None else (self._batch,)
        for tag, shape in spec.inputs.items():
            array, expected = as_numbers(given[tag], "x" + tag), shape
            if has_time(shape):
                fits = not is_step and array.ndim == len(batch + shape)
                steps = sizes["time" + tag] = array.shape[len(batch)] if fits else 1
                expected = shape[1:] if is_step else (steps, *shape[1:])
            if array.shape != batch + expected:
                raise _misfit(batch, shape, array.shape, tag, is_step)
            is_exact = spec.takes_indices
            arrays[tag] = array if is_exact else np.asarray(array, spec.dtype, "C")
        counts = [size for name, size in sizes.items() if name != "batch"]
        if 0 in counts and (any(counts) or not all(map(has_time, spec.outputs.values()))):
            raise ShapeError("this network needs one or more steps of each sequence in a call")
        return arrays, sizes

    def _new_outputs(self, sizes: dict[str, int], is_step: bool) -> dict[str, Floats]:
        batch, outputs = () if self._batch is None else (self._batch,), {}
        for tag, shape in self._spec.outputs.items():
            kept = tuple(size for size in shape if isinstance(size, int) or not is_step)
            outputs["y" + tag] = np.empty(batch + resolve(kept, sizes), self._spec.dtype)
        return outputs

    def _make_room(self, steps: int) -> None:
        count, side, _ = self._at
        if count + steps <= self._room:
            return
        if self._capacity is not None:
            raise RangeError(
                f"the stream has taken {count:,} of its {self._capacity:,} steps, and cannot take"
                f" {steps:,} more; reset() it, or make one with a larger capacity or none"
            )
        self._allocate(count, side.memory, self._caches, max(2 * self._slots, count + steps))

    def _allocate(
        self, count: int, memory: list[NDArray[Any]], old_caches: list[Floats], slots: int
    ) -> None:
        """Moves into new arrays, with a copy of what `count` steps have left in those given.

        No ring has gone round unless it is as large as its window, so each slot stays put.
        """
        caches = [self._new_cache(cache, slots) for cache in self._program.caches]
        for new, old in zip(caches, old_caches, strict=False):
            filled = min(count, old.shape[1])
            new[:, :filled] = old[:, :filled]
        grows = any(cache.window > slots for cache in self._program.caches)
        room = self._capacity or (slots if grows else UNLIMITED)
        shared = {f"cache:{n}": cache for n, cache in enumerate(caches)} | {"capacity": slots}
        first, second = ([aligned_copy(array) for array in memory] for _ in range(2))
        side, other = self._side(first, second, shared), self._side(second, first, shared)
        self._caches, self._slots, self._room, self._at = caches, slots, room, (count, side, other)

    def _new_cache(self, cache: Cache, slots: int) -> Floats:
        """A slot is never read before it is written, so a copy does not pay to clear it."""
        sizes = {"batch": self._samples, "capacity": slots}
        flat: Floats = native.empty(evaluate(cache.type.elements, sizes), self._spec.dtype)
        return flat.reshape(-1, *(evaluate(size, sizes) for size in cache.type.shape[-2:]))

    def _side(self, read: list[NDArray[Any]], written: list[NDArray[Any]], shared: Ports) -> _Side:
        ports = self._weights.inference_ports | shared
        for number, pair in enumerate(zip(read, written, strict=True)):
            ports[f"past:{number}"], ports[f"next:{number}"] = pair
        return _Side(read, ports, *(Compiled(("x",), ("y",), [*ports]) for _ in range(2)))


_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


def _recover_streams() -> None:
    for stream in _streams:
        stream._recover_from_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_recover_streams)


def _misfit(
    batch: tuple[int, ...], shape: Any, given: tuple[int, ...], tag: str, is_step: bool
) -> ShapeError:
    whole, one = batch + shape, batch + shape[has_time(shape) :]
    fix = ""
    if is_step and len(given) == len(whole) > len(one):
        fix = "feed takes several steps" + (
            "" if batch else ", and stream(batch) several sequences"
        )
    elif not is_step and given == one:
        fix = "step takes one step"
    call, expected = ("step", one) if is_step else ("feed", whole)
    return ShapeError(
        f"this stream's {call} takes x{tag} of shape {expected}, not {given}", fix=fix
    )
