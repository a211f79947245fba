"""Stream: a network that remembers the steps so far."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import aligned_zeros, as_numbers
from grenade._base.checking import require_sizes
from grenade._base.errors import RangeError, ShapeError
from grenade._base.naming import gathered, tagged, untagged
from grenade._base.shapes import has_time, resolve
from grenade._base.sizes import evaluate
from grenade._base.types import Floats
from grenade._plan import Compiled, Ports
from grenade._program.primitives.memory import stored_as
from grenade._program.streaming import UNLIMITED, Cache
from grenade._running import programs
from grenade._running.batch import as_batch
from grenade._running.samples import Arrays, Samples, misnamed
from grenade._running.signature import Signature
from grenade._running.streaming import stream_program
from grenade._running.weights import Weights

_FIRST_ROOM = 64


class _Side(NamedTuple):
    """The calls that read one of the two copies of a stream's memory, and write the other."""

    memory: list[NDArray[Any]]
    ports: Ports
    step: Compiled
    feed: Compiled


class Stream:
    """A network part-way through a sequence, as `Network.stream` makes it.

    It gives what the whole sequence would, however the steps are split among calls. A call that
    fails leaves it as it was, and calls from several threads take turns.
    """

    def __init__(self, weights: Weights[Any], batch: int | None, capacity: int | None) -> None:
        batch, capacity = (n.item() if isinstance(n, np.integer) else n for n in (batch, capacity))
        require_sizes(self, least=0, batch=1 if batch is None else batch)
        require_sizes(self, capacity=1 if capacity is None else capacity)
        self._weights, self._batch, self._capacity = weights, batch, capacity
        self._signature: Signature = weights.blueprint
        self._program = stream_program(self._signature)
        self._samples = 1 if batch is None else batch
        self._lock = threading.RLock()
        sizes = [(evaluate(t.elements, {"batch": self._samples}), t) for t in self._program.memory]
        memory, spare = ([aligned_zeros(n, stored_as(t.dtype)) for n, t in sizes] for _ in range(2))
        self._caches: list[Floats] = []
        self._slots = 0
        # One assignment takes a step: the steps so far, the side to run next, and the other.
        self._at = 0, self._side(memory, spare), self._side(spare, memory)
        self._grow(capacity or _FIRST_ROOM)

    def step(self, x: Arrays) -> Any:
        """The output for the next step. An input that has no time axis is given every time."""
        with self._lock:
            count, side, other = self._at
            if count < self._room and (found := side.step.shortcut(x)):
                self._at = count + 1, other, side
                return found[0]
            return self._advance(x, is_step=True)

    def feed(self, steps: Arrays) -> Any:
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

    def __reduce__(self) -> Any:
        raise TypeError("a Stream cannot be copied or pickled: feed the same steps to another")

    def _advance(self, x: Arrays, *, is_step: bool) -> Any:
        arrays, sizes = self._read(x, is_step)
        steps = max(size for name, size in sizes.items() if name != "batch")
        if not steps:
            return gathered(self._new_outputs(sizes, is_step), "y")
        self._make_room(steps)
        count, side, other = self._at
        # Several steps would overwrite slots of a ring that a second try still needs.
        wraps = (ring for ring in self._caches if steps > 1 and count + steps > ring.shape[1])
        rings = [(ring, ring.copy()) for ring in wraps]
        try:
            y = self._run(side, arrays, sizes, is_step)
        except BaseException:
            for ring, before in rings:
                ring[...] = before
            raise
        self._at = count + steps, other, side
        return y

    def _run(
        self, side: _Side, arrays: dict[str, Any], sizes: dict[str, int], is_step: bool
    ) -> Any:
        call = side.step if is_step else side.feed
        if found := call.shortcut(untagged(arrays)):
            return found[0]
        batch = as_batch(self._signature, Samples(arrays, {}, self._batch is None, sizes), None)
        plan = self._signature.cached(("stream", batch.form), programs.stream_call, batch.form)
        ports = side.ports | batch.ports | self._new_outputs(sizes, is_step)
        call.run(plan, ports)
        return gathered(ports, "y")

    def _read(self, x: Arrays, is_step: bool) -> tuple[dict[str, Any], dict[str, int]]:
        """The arrays by tag, and the free sizes."""
        signature, given = self._signature, tagged(x)
        if given.keys() != signature.inputs.keys():
            raise misnamed(signature, given)
        arrays, sizes = {}, {"batch": self._samples}
        batch = () if self._batch is None else (self._batch,)
        for tag, shape in signature.inputs.items():
            array, expected = as_numbers(given[tag], "x" + tag), shape
            if has_time(shape):
                fits = not is_step and array.ndim == len(batch + shape)
                steps = sizes["time" + tag] = array.shape[len(batch)] if fits else 1
                expected = shape[1:] if is_step else (steps, *shape[1:])
            if array.shape != batch + expected:
                raise _misfit(batch, shape, array.shape, tag, is_step)
            is_exact = signature.takes_indices
            arrays[tag] = array if is_exact else np.asarray(array, signature.dtype, "C")
        counts = [size for name, size in sizes.items() if name != "batch"]
        if 0 in counts and (any(counts) or not all(map(has_time, signature.outputs.values()))):
            raise ShapeError("this network needs one or more steps of each sequence in a call")
        return arrays, sizes

    def _new_outputs(self, sizes: dict[str, int], is_step: bool) -> dict[str, Floats]:
        batch, outputs = () if self._batch is None else (self._batch,), {}
        for tag, shape in self._signature.outputs.items():
            kept = tuple(size for size in shape if isinstance(size, int) or not is_step)
            outputs["y" + tag] = np.empty(batch + resolve(kept, sizes), self._signature.dtype)
        return outputs

    def _make_room(self, steps: int) -> None:
        count = self._at[0]
        if count + steps <= self._room:
            return
        if self._capacity is not None:
            raise RangeError(
                f"the stream has taken {count:,} of its {self._capacity:,} steps, and cannot take"
                f" {steps:,} more; reset() it, or make one with a larger capacity or none"
            )
        self._grow(max(2 * self._slots, count + steps))

    def _grow(self, slots: int) -> None:
        """No ring has gone round unless it is as large as its window, so each slot stays put."""
        caches = [self._new_cache(cache, slots) for cache in self._program.caches]
        for new, old in zip(caches, self._caches, strict=False):
            new[:, : old.shape[1]] = old
        grows = any(cache.window > slots for cache in self._program.caches)
        room = self._capacity or (slots if grows else UNLIMITED)
        count, side, other = self._at
        shared = {f"cache:{n}": cache for n, cache in enumerate(caches)} | {"capacity": slots}
        pairs = (side.memory, other.memory), (other.memory, side.memory)
        side, other = (self._side(read, written, **shared) for read, written in pairs)
        self._caches, self._slots, self._room, self._at = caches, slots, room, (count, side, other)

    def _new_cache(self, cache: Cache, slots: int) -> Floats:
        sizes = {"batch": self._samples, "capacity": slots}
        flat = aligned_zeros(evaluate(cache.type.elements, sizes), self._signature.dtype)
        return flat.reshape(-1, *(evaluate(size, sizes) for size in cache.type.shape[-2:]))

    def _side(self, read: list[NDArray[Any]], written: list[NDArray[Any]], **shared: Any) -> _Side:
        ports = self._weights.ports | shared
        for number, pair in enumerate(zip(read, written, strict=True)):
            ports[f"past:{number}"], ports[f"next:{number}"] = pair
        return _Side(read, ports, *(Compiled(("x",), ("y",), [*ports]) for _ in range(2)))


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
