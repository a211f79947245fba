"""What a traced function takes, gives and keeps: all that running it needs to know."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, Literal, TypeVar

from grenade._base.shapes import Shape, has_time, sizes_of
from grenade._base.sizes import BATCH, TIME, Extent, Size, evaluate, volume
from grenade._base.tensors import Entry, Layout
from grenade._base.types import INT64, FloatType
from grenade._program import Array, Equation, Trace, Type
from grenade._program.primitives.padding import padded
from grenade._program.primitives.sequences import SlideLengths
from grenade._program.primitives.sources import load
from grenade._program.provenance import reads_exactly
from grenade._program.trace import flattened
from grenade._program.types import sizes
from grenade._running.run import Run, Tracked

_Cached = TypeVar("_Cached")
_MOST_CACHED = 128


def input_type(shape: Shape, dtype: FloatType, *, has_lengths: bool) -> Type:
    steps, *rest = sizes_of(shape)
    lengths = load("lengths", Type((), INT64, (BATCH,))) if has_lengths else None
    return Type((padded(steps, lengths), *rest), dtype, (BATCH,))


class Signature:
    """Every update of a network shares one, and so its plans. A subclass fills it in."""

    dtype: FloatType
    precision: str
    input_shape: Shape
    output_shape: Shape
    parameters: Layout
    buffers: Layout
    state: Layout
    computes_first_state = False
    """Whether some of it starts as other than zeros."""
    frozen: frozenset[str]
    tables: dict[str, Literal["eager", "lazy"]]
    statistics: list[Tracked]

    def __init__(self, survey: list[Equation]) -> None:
        """`survey` is a trace of it in training mode."""
        self.has_time = has_time(self.input_shape)
        self.gradients = Layout(self.parameters.entries.items(), self.frozen.union(self.tables))
        self.statistics_size = sum(3 * tracked.features for tracked in self.statistics)
        survey = [*flattened(survey)]
        self.takes_indices = any(map(reads_exactly, survey))
        self.is_random = any(equation.primitive.is_random for equation in survey)
        results = (equation.outputs[0] for equation in survey if equation.outputs)
        types = {y.type for y in results if y is not None and y.type.batch}
        self._shapes = {sizes(each.all_axes[1:]) for each in types}
        self._cache: dict[Hashable, Any] = {}

    def apply(self, run: Run, x: Array) -> Array:
        """Traces the function."""
        raise NotImplementedError

    @property
    def settings(self) -> Hashable:
        """Equal where equal weights would give the same results."""
        raise NotImplementedError

    def check_carries_state(self) -> None:
        """Raises if a call that goes on from an earlier one's state would be wrong."""
        raise NotImplementedError

    def new_run(self, *, training: bool, has_state: bool = False) -> Run:
        layouts = {"parameters": self.parameters, "buffers": self.buffers, "state": self.state}
        return Run(layouts, training=training, has_state=has_state)

    def inference(self, *, has_lengths: bool) -> list[Equation]:
        """A trace to ask questions of."""
        with Trace(self.dtype) as trace:
            x = load("x", input_type(self.input_shape, self.dtype, has_lengths=has_lengths))
            self.apply(self.new_run(training=False), x)
        return trace.equations

    def cached(self, key: Hashable, make: Callable[..., _Cached], *arguments: Any) -> _Cached:
        """make(self, *arguments), remembered under `key`. Only the latest keys are kept."""
        found: _Cached | None = self._cache.get(key)
        if found is None:
            found = self._cache[key] = make(self, *arguments)
            if len(self._cache) > _MOST_CACHED:
                with contextlib.suppress(KeyError, RuntimeError):  # another thread got there first
                    del self._cache[next(iter(self._cache))]
        return found

    @cached_property
    def fewest_steps(self) -> int:
        """The shortest input in which every window over time fits."""
        return _least_steps(size for shape in self._shapes for size in shape)

    @cached_property
    def shortest_length(self) -> int:
        """The fewest real steps of which every window over them leaves one."""
        lengths: dict[Array | None, Extent] = {}
        for primitive, inputs, outputs, *_ in self.inference(has_lengths=True):
            if isinstance(primitive, SlideLengths):
                lengths[outputs[0]] = primitive.slid(lengths.get(inputs[0], TIME))
        return _least_steps(lengths.values())

    @cached_property
    def _widths(self) -> set[Extent]:
        widths = {volume(shape) for shape in self._shapes}
        fixed = max((width for width in widths if isinstance(width, int)), default=1)
        return {fixed, *(width for width in widths if isinstance(width, Size))}

    def widest(self, steps: int) -> int:
        """The most elements that any array holds of one sample."""
        return max(evaluate(width, {"time": steps}) for width in self._widths)

    def state_layout(self, batch: int | None) -> Layout:
        """Each layer's state for the whole batch, or for one sample with no batch axis."""
        return self.state if batch is None else _batched(self.state, batch)


def _least_steps(extents: Iterable[Extent]) -> int:
    free = {size for size in extents if isinstance(size, Size)}

    def suffices(steps: int) -> bool:
        return all(evaluate(size, {"time": steps}) > 0 for size in free)

    return 1 if suffices(1) else bisect.bisect_left(range(2**62), True, key=suffices)


@functools.lru_cache(maxsize=32)
def _batched(layout: Layout, batch: int) -> Layout:
    return Layout((name, Entry((batch, *e.shape), None)) for name, e in layout.entries.items())
