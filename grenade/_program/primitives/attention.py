"""Attention, whose kernels never store the scores of every query against every key."""

import math
from typing import Any, NamedTuple

import numpy as np

from grenade._base.sizes import volume
from grenade._plan import Graph, Value
from grenade._plan.facts import AttentionWords
from grenade._program.past import CannotStream, Past
from grenade._program.primitives.activations import SoftmaxRows
from grenade._program.primitives.elementwise import elementwise, where
from grenade._program.primitives.movement import Concatenate, StridedSlice, broadcast_to, transpose
from grenade._program.primitives.padding import along, unpadded
from grenade._program.primitives.products import BatchMatMul
from grenade._program.primitives.reductions import summed
from grenade._program.primitives.sources import CountUp, literal
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array, Primitive, present
from grenade._program.types import Axes, Type

Optional = Array | None

UNLIMITED = 1 << 60


class Pattern(NamedTuple):
    """The keys that a query sees, and the sizes of both."""

    heads: int
    key_heads: int
    size: int
    value_size: int
    scale: float
    causal: bool = False
    window: int | None = None

    @property
    def widths(self) -> tuple[int, int, int]:
        """The widths of one step of q, k and v."""
        return self.heads * self.size, self.key_heads * self.size, self.key_heads * self.value_size

    @property
    def reach(self) -> tuple[int, int]:
        """How many steps behind its own, and how many ahead."""
        behind = min(self.window - 1, UNLIMITED) if self.window else UNLIMITED
        return behind, 0 if self.causal else behind

    def within(self, reach: tuple[int, int]) -> "Pattern | None":
        """Cut down to that reach, if the result is causal or a window."""
        behind, ahead = map(min, self.reach, reach)
        if behind < 0 or ahead not in (0, behind) or ahead == UNLIMITED:
            return None
        return self._replace(causal=ahead == 0, window=behind + 1 if behind < UNLIMITED else None)


class _AttentionPrimitive(Primitive):
    """A primitive whose first inputs are q, k and v, as (steps, features), all with one batch.

    Where k or v is None, its features follow those of the one before, as a projection leaves them.
    """

    pattern: Pattern
    rate: float = 0.0
    number: int = 0

    def _output(self, q: Array) -> Type:
        return q.type.with_axis(1, self.pattern.heads, self.pattern.value_size)

    def _operands(self, q: Value, k: Any, v: Any, *others: Value | None) -> AttentionWords:
        mask, bias, query_lengths, key_lengths, counters = others or (None,) * 5
        words = (
            *(q, k, v, query_lengths, key_lengths),
            *(q.samples, volume(q.batch[1:]), q.shape[0], (k or q).shape[0]),
            *(*self.pattern[:4], *self.pattern.reach, self.pattern.scale),
            *(mask, _axes_of(mask), bias, _axes_of(bias), counters, self.number, self.rate),
        )
        return AttentionWords._make(words)


def _axes_of(term: Value | None) -> int:
    """A bit for each of samples, heads, queries and keys that a mask or bias varies along."""
    extents = (term.samples, *term.shape) if term else ()
    return sum(1 << axis for axis, extent in enumerate(extents) if extent != 1)


class Attend(_AttentionPrimitive):
    """(q, k, v, mask, bias, query lengths, key lengths, counters) to (steps, heads, value size),
    and what its gradient needs. A mask or bias broadcasts to (heads, queries, keys)."""

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.rate > 0

    def type(self, q: Array, *others: Optional) -> tuple[Type, Type]:
        return self._output(q), q.type.with_axes(self.pattern.heads, 2, q.shape[0])

    def gradient(self, dy: Any, y: Any, *inputs: Optional) -> tuple[Optional, ...]:
        return _AttendBackward(**vars(self)).outputs(*y, dy[0], *inputs)

    def decomposition(self, *inputs: Any) -> tuple[Array, None]:
        """Unlike the kernel, this stores all the scores."""
        q, k, v = self._by_head(*inputs[:3])
        heads, key_heads, size, value_size, scale = self.pattern[:5]
        queries, keys = q.shape[1], k.shape[1]
        grouped = key_heads, heads // key_heads * queries
        scores = BatchMatMul(False, True)(with_axes(q * scale, *grouped, size), k)
        scores = self._adjusted(with_axes(scores, heads, queries, keys), *inputs[3:7])
        is_seen = where(elementwise("equal", scores, -math.inf), 0.0, 1.0)
        sees_any = summed(is_seen, [False, False, True]) > 0
        weights = where(sees_any, SoftmaxRows()(where(sees_any, scores, 0)), 0)
        if self.rate:
            factors = _DropoutFactors(
                self.rate, self.number, q.type.with_axes(heads, keys, queries)
            )
            weights = weights * transpose(factors(inputs[7]), 0, 2, 1)
        y = BatchMatMul(False, False)(with_axes(weights, *grouped, keys), v)
        y = transpose(with_axes(y, heads, queries, value_size), 1, 0, 2)
        return view(y, self._output(inputs[0])), None

    def _by_head(self, *given: Optional) -> list[Array]:
        """q, k and v apart, as (heads, steps, size)."""
        parts, counts = [], (self.pattern.heads, self.pattern.key_heads, self.pattern.key_heads)
        for x, width, count in zip(given, self.pattern.widths, counts, strict=True):
            if x is not None:
                source, start = unpadded(x, 0), 0
            part = with_axes(
                StridedSlice(1, start, width)(source), source.shape[0], count, width // count
            )
            parts.append(transpose(part, 1, 0, 2))
            start += width
        return parts

    def _adjusted(self, scores: Array, mask: Optional, bias: Optional, *lengths: Optional) -> Array:
        """With the bias, and minus infinity for all that is hidden."""
        (_, queries, keys), (behind, ahead) = scores.shape, self.pattern.reach
        query, key = with_axes(CountUp(queries)(), queries, 1), CountUp(keys)()
        is_seen = elementwise("logical_and", query - key <= behind, key - query <= ahead)
        for places, real in zip((query, key), lengths, strict=True):
            if real is not None:
                is_seen = elementwise("logical_and", is_seen, places < along(scores, 0, real))
        if mask is not None:
            is_seen = elementwise("logical_and", is_seen, mask)
        return where(is_seen, scores if bias is None else scores + bias, -math.inf)

    def mixed_axes(self, q: Array, k: Optional, *others: Optional) -> Axes:
        is_placed = self.pattern.causal or self.pattern.window
        return (q if k is None else k).type.axes + (q.type.axes if is_placed else ())

    def streamed(self, past: Past, *inputs: Any) -> Any:
        (q, k, v, mask, bias), pattern = inputs[:5], self.pattern
        if isinstance((q if k is None else k).shape[0], int):
            return past.apart(self, *inputs)
        if not pattern.causal:
            raise CannotStream("it attends to later steps, as it is not causal")
        past.require_in_step()
        if mask is not None or bias is not None:
            pattern, q, k, v = self._without_terms(q, k, v, mask, bias)
        cache = past.cache(pattern.key_heads, pattern.size + pattern.value_size, pattern.window)
        y = AttendCached(pattern)(q, k, v, cache, past.position())
        Remember(pattern).outputs(q, k, v, cache, past.position())
        return y

    def _without_terms(self, q: Array, k: Any, v: Any, mask: Any, bias: Any) -> tuple[Any, ...]:
        """The pattern, q, k and v, with a mask and bias as one more element of each key."""
        if any(x.shape[1] != 1 for x in present([mask, bias])):
            raise CannotStream("its mask and bias must be the same for every query")
        term = where(True if mask is None else mask, 0.0 if bias is None else bias, -math.inf)
        term = with_axes(term, term.shape[0], term.shape[2], 1)
        is_seen, (q, k, v) = term > -math.inf, self._by_head(q, k, v)
        if term.shape[0] != 1:
            k, v = (np.repeat(x, self.pattern.heads // self.pattern.key_heads, 0) for x in (k, v))
        # Finite, so that a query which sees no key gets the mean of zeros.
        term = where(is_seen, term, float(np.finfo(q.dtype).min) / 2)
        k, v = where(is_seen, k, 0), where(is_seen, v, 0)
        q, k = (
            Concatenate(2)(x, broadcast_to(last, x.type.with_axis(2, 1)))
            for x, last in ((q * self.pattern.scale, literal(1)), (k, term))
        )
        pattern = self.pattern._replace(key_heads=len(k), size=self.pattern.size + 1, scale=1.0)
        by_step = (transpose(x, 1, 0, 2) for x in (q, k, v))
        return pattern, *(with_axes(x, x.shape[0], volume(x.shape[1:])) for x in by_step)

    def emit(self, graph: Graph, y: tuple[Value, Value], *inputs: Any) -> None:
        graph.emit("attend", attention=self._operands(*inputs), y=y[0], saved=y[1])


class _DropoutFactors(Primitive):
    """What `Attend` multiplies its weights by, as (heads, keys, queries)."""

    rate: float
    number: int
    result: Type

    is_random = True

    def type(self, counters: Array) -> Type:
        return self.result

    def emit(self, graph: Graph, y: Value, counters: Value) -> None:
        shape = dict(zip(("heads", "keys", "queries"), y.shape, strict=True))
        shape |= {"samples": y.samples, "repeats": volume(y.batch[1:])}
        graph.emit("attention_dropout", dropping=(counters, self.number, self.rate), y=y, **shape)


class _AttendBackward(_AttentionPrimitive):
    def type(self, y: Array, saved: Array, dy: Array, *inputs: Optional) -> tuple[Any, ...]:
        q, k, v, _, bias, *_ = inputs
        return tuple(None if x is None else x.type for x in (q, k, v, None, bias))

    def emit(self, graph: Graph, dx: Any, y: Value, saved: Value, dy: Value, *inputs: Any) -> None:
        results = {"d": dx[:3], "dbias": dx[4]}
        attention = self._operands(*inputs)
        graph.emit("attend_backward", attention=attention, y=y, saved=saved, dy=dy, **results)


class AttendCached(_AttentionPrimitive):
    """Causal `Attend` for a stream: (q, k, v, cache, position), with the first step's position.

    A sample's cache is (key heads, capacity, size + value size), and `Remember` fills it. With a
    window it is a ring, and needs a capacity of window - 1. Without, it must hold every step.
    """

    def type(self, q: Array, *others: Optional) -> Type:
        return self._output(q)

    def emit(self, graph: Graph, y: Value, q: Value, k: Any, v: Any, *past: Value) -> None:
        given = {"cache": past[0], "position": past[1], "capacity": past[0].shape[1]}
        graph.emit("attend_cached", attention=self._operands(q, k, v), y=y, **given)


class Remember(_AttentionPrimitive):
    """Writes the keys and values into the cache in place, once `AttendCached` has read it."""

    is_essential = True

    def type(self, *inputs: Optional) -> tuple[()]:
        return ()

    def emit(self, graph: Graph, y: Any, q: Value, k: Any, v: Any, *past: Value) -> None:
        given = {"cache": past[0], "position": past[1], "capacity": past[0].shape[1]}
        graph.emit("remember_keys", attention=self._operands(q, k, v), **given)
