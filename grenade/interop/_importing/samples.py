"""The proof that a graph keeps the samples of a batch apart, wherever it moves their axis.

An array has the *stride* s if its element number i is of sample i // s % batch. A reshape keeps the
stride, so this follows the batch into merged axes too. The proof walks back from the outputs, and
asks of each input of an equation that it has some stride, or else that it is *shared*: that it
depends on no sample. Only batch normalization may mix them, as it then does so here too.
"""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from grenade._base.sizes import Extent, Size, quotient, symbol, symbols_in, volume
from grenade._program import Array, Equation
from grenade._program.loops.scan import Scan
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.movement import Broadcast, Concatenate, StridedSlice, Transpose
from grenade._program.primitives.products import BatchMatMul
from grenade._program.primitives.randomness import Draw, DropElements
from grenade._program.primitives.sources import Constant, Copy, CountUp, Literal
from grenade._program.primitives.tables import CheckIndices, Gather, Scatter
from grenade._program.primitives.views import View
from grenade._program.trace import flattened, present
from grenade._program.types import sizes
from grenade.interop._importing.graph import Survey

ANY_BATCH = symbol("samples")

Stride = Extent | None
"""None is for an array that is shared."""

_MIXES = "the rest of its batch"
_PLACE = "its place in the batch"
_SIZE = "the rest of its batch, or on the size of that"
_ALONG_EVERY_AXIS = Elementwise, Cast, Broadcast, Copy, CheckIndices
_DEEPEST_INDEX = 100


class SamplesApart:
    """Making one raises `ValueError` unless they are."""

    def __init__(self, survey: Survey, batch: Extent) -> None:
        self.survey, self._batch = survey, batch
        self._inputs = {x: volume(x.shape[1:]) for x in survey.inputs}
        self._producers: dict[Array, Equation] = {}
        self._aliases: dict[Array, list[Array]] = {}
        for equation in flattened(survey.equations):
            self._producers.update(dict.fromkeys(present(equation.outputs), equation))
            if isinstance(equation.primitive, Scan):
                self._open_loop(equation.primitive, equation)
        self._strides: dict[Array, set[Stride]] = {}
        self._offsets: dict[tuple[Array, Stride], Extent] = {}
        self._waiting: list[tuple[Array, Stride, str]] = []
        for y in survey.outputs:
            self._place = self._producers[y].place
            self._require(y, volume(y.shape[1:]))
        while self._waiting:
            y, stride, self._place = self._waiting.pop()
            self._prove(y, stride)

    def shape_of_one(self, x: Array) -> tuple[Extent, ...] | None:
        """The shape that x would have in a batch of one, if the outputs need x."""
        source = self._producers[x]
        whole = present(source.inputs)[0] if isinstance(source.primitive, View) else x
        strides = self._strides.get(whole, set())
        if len(strides) != 1:
            return None
        (stride,) = strides
        if stride is None or (found := self._locate(x.shape, stride)) is None:
            return None
        axis = found[0]
        return *x.shape[:axis], x.shape[axis] // self._batch, *x.shape[axis + 1 :]

    def has_batch_first(self, x: Array) -> bool:
        return self.shape_of_one(x) == (1, *x.shape[1:])

    def _open_loop(self, loop: Scan, equation: Equation) -> None:
        """A stack has the stride of its slices, and a state that of each value that it takes."""
        body = loop.body
        pairs = (
            *zip(body.variables, equation.inputs, strict=True),
            *zip(body.states, body.nexts, strict=True),
            *zip(equation.outputs, body.states + body.stacked, strict=True),
        )
        for x, source in pairs:
            if x is not None and source is not None:
                self._aliases.setdefault(x, []).append(source)

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{self._place}: a sample's result depends on {reason}")

    def _require(self, x: Array, stride: Stride) -> None:
        if x.size != 0 and stride not in self._strides.setdefault(x, set()):
            self._strides[x].add(stride)
            self._waiting.append((x, stride, self._place))

    def _prove(self, y: Array, stride: Stride) -> None:
        if y in self._inputs:
            if stride != self._inputs[y]:
                self._refuse(_MIXES)
        elif y in self._aliases:
            if stride is not None and quotient(y.type.elements, stride * self._batch) is None:
                self._refuse(_MIXES)
            for x in self._aliases[y]:
                self._require(x, stride)
        elif not present((equation := self._producers[y]).inputs):
            self._prove_source(equation.primitive, y, stride)
        else:
            for x, own in self._sources(equation, y, stride):
                self._require(x, own)

    def _prove_source(self, primitive: Any, y: Array, stride: Stride) -> None:
        if stride is None:
            if _counts_samples(primitive.value if isinstance(primitive, Literal) else y.size):
                self._refuse(_SIZE)
        elif not isinstance(primitive, Constant) or self._offset_in(primitive, stride) != 0:
            self._refuse(_PLACE)

    def _locate(self, shape: tuple[Extent, ...], stride: Extent) -> tuple[int, Extent] | None:
        """The axis that holds the samples, and how many neighbours along it are of one sample."""
        for axis, size in enumerate(shape):
            run = quotient(stride, volume(shape[axis + 1 :]))
            if run and quotient(size, run * self._batch) is not None:
                return axis, run
        return None

    def _sources(self, equation: Equation, y: Array, stride: Stride) -> list[tuple[Array, Stride]]:
        """What each input must be, for the output y to have that stride."""
        primitive, inputs = equation.primitive, present(equation.inputs)
        if isinstance(primitive, Draw):
            return []
        if stride is None:
            if _counts_samples(y.size):
                self._refuse(_SIZE)
            return [(x, None) for x in inputs]
        if isinstance(primitive, View | DropElements):
            return [(inputs[0], stride)]
        self._place = equation.place
        axis, run = self._locate(_extents(y), stride) or self._refuse(_MIXES)
        if isinstance(primitive, Gather):
            return self._of_gather(*inputs, y=y, axis=axis, run=run)
        if isinstance(primitive, Scatter):
            return self._of_scatter(*inputs, axis=axis, run=run)
        inner_axes = self._inner_axes(equation, y, axis, run)
        return [
            (x, None if inner is None else run * volume(inner))
            for x, inner in zip(inputs, inner_axes, strict=True)
        ]

    def _inner_axes(
        self, equation: Equation, y: Array, axis: int, run: Extent
    ) -> Iterator[tuple[Extent, ...] | None]:
        """For each input, its axes after the one that becomes that of y; None if none does."""
        primitive, inputs = equation.primitive, present(equation.inputs)
        visible = axis - len(y.type.batch)
        is_aligned = isinstance(primitive, (*_ALONG_EVERY_AXIS, Concatenate))
        for number, x in enumerate(inputs):
            extents = _extents(x)
            own: int | None = len(x.type.batch) + visible
            if is_aligned:
                extents, own = sizes(x.type.aligned(y.type)), axis
            elif visible < 0:
                own = axis if axis < len(x.type.batch) else None
            elif isinstance(primitive, Transpose):
                own = len(x.type.batch) + primitive.order[visible]
            elif isinstance(primitive, BatchMatMul) and visible >= y.ndim - 2:
                is_turned = (primitive.transposes_a, primitive.transposes_b)[number]
                own = len(extents) - 2 + (number ^ is_turned)
                own = own if visible == y.ndim - 2 + number else None
            elif number and not isinstance(primitive, BatchMatMul):
                own = None
            elif _mixes(equation, visible) and not self._takes_whole_batches(primitive, run):
                self._refuse(_MIXES)
            is_joined = isinstance(primitive, Concatenate) and visible == primitive.axis
            if own is None or (extents[own] == 1 and not is_joined):
                yield None
            elif quotient(extents[own], run * self._batch) is None:
                self._refuse(_MIXES)
            else:
                yield extents[own + 1 :]

    def _takes_whole_batches(self, primitive: Any, run: Extent) -> bool:
        """As where two batches were joined, and are parted again."""
        if not isinstance(primitive, StridedSlice) or primitive.step != 1:
            return False
        return quotient(primitive.start, run * self._batch) is not None

    # Indices. Those into a table that has rows for each sample hold an *offset*, which is so many
    # rows for each sample before their own.

    def _of_gather(
        self, table: Array, indices: Array, *, y: Array, axis: int, run: Extent
    ) -> list[tuple[Array, Stride]]:
        if axis == len(_extents(y)) - 1:
            return [(table, run), (indices, None)]
        stride = run * volume(_extents(indices)[axis + 1 :])
        if offset := self._offset(indices, stride):
            return [(table, offset * table.shape[1])]
        return [(table, None), (indices, stride)]

    def _of_scatter(
        self, rows: Array, indices: Array, *, axis: int, run: Extent
    ) -> list[tuple[Array, Stride]]:
        if axis == 1:
            return [(rows, run), (indices, None)]
        stride = quotient(indices.type.elements, self._batch)
        if stride is None or self._offset(indices, stride) != run:
            self._refuse(_MIXES)
        return [(rows, stride * rows.shape[-1])]

    def _offset(self, x: Array, stride: Stride, depth: int = 0) -> Extent:
        """It also requires that x, less its offset, has the stride."""
        if (x, stride) not in self._offsets:
            found = None
            if x.dtype.kind == "i" and x not in self._aliases and depth < _DEEPEST_INDEX:
                found = self._offset_by(self._producers[x], x, stride, depth + 1)
            if found is None:
                self._require(x, stride)
            self._offsets[x, stride] = found or 0
        return self._offsets[x, stride]

    def _offset_by(self, equation: Equation, x: Array, stride: Stride, depth: int) -> Extent | None:
        primitive = equation.primitive
        if isinstance(primitive, CountUp | Constant) and stride is not None:
            is_count = isinstance(primitive, CountUp)
            return stride if is_count else self._offset_in(primitive, stride)
        if isinstance(primitive, StridedSlice) and (part := self._part_taken(primitive, equation)):
            return self._offset(part[0], stride, depth)
        function = primitive.function if isinstance(primitive, Elementwise) else None
        is_moved = isinstance(primitive, View | Broadcast | Transpose | Copy | CheckIndices)
        if not is_moved and function not in ("add", "multiply"):
            return None
        sources = self._sources(equation, x, stride)
        if function != "multiply":
            offset = sum(self._offset(*source, depth) for source in sources)
            return offset if not offset or self._stays_in_own_rows(equation, offset) else None
        for source, (factor, _) in zip(sources, sources[::-1], strict=True):
            if (number := self._number(factor)) is not None:
                return self._offset(*source, depth) * number
        return None

    def _stays_in_own_rows(self, equation: Equation, offset: Extent) -> bool:
        """In a batch of one, the check of an index must refuse what would be another sample's."""
        if isinstance(equation.primitive, CheckIndices):
            return equation.primitive.rows == offset * self._batch
        numbers = map(self._number, present(equation.inputs))
        return not any(isinstance(number, int) and number < 0 for number in numbers)

    def _number(self, x: Array) -> Extent | None:
        """The integer or the size that all of x is, if it is one."""
        primitive, inputs, *_ = self._producers[x]
        while isinstance(primitive, View | Broadcast | Concatenate) and len(inputs) == 1:
            primitive, inputs, *_ = self._producers[present(inputs)[0]]
        if isinstance(primitive, Constant) and primitive.contents.size == 1:
            return int(primitive.contents.item())
        terms: list[Any] = [primitive]
        if primitive.identity == (Elementwise, "add", ()):  # which is how a size becomes an array
            terms = [self._producers[term].primitive for term in present(inputs)]
        is_known = all(isinstance(term, Literal) for term in terms)
        return sum(term.value for term in terms) if is_known else None

    def _part_taken(self, cut: StridedSlice, equation: Equation) -> list[Array]:
        """The array that a slice takes back out of a concatenation, as of coordinates."""
        (whole,), (y,) = present(equation.inputs), present(equation.outputs)
        joining, parts = self._producers[whole].primitive, present(self._producers[whole].inputs)
        if not isinstance(joining, Concatenate) or (joining.axis, 1) != (cut.axis, cut.step):
            return []
        pairs = zip(joining.starts(parts), parts, strict=False)
        return [x for start, x in pairs if start == cut.start and _extents(x) == _extents(y)]

    def _offset_in(self, constant: Any, stride: Extent) -> int | None:
        """What each sample's numbers exceed those of the one before by, if that is one number
        and the first sample's are below it."""
        if not isinstance(stride, int) or not isinstance(self._batch, int):
            return None
        by_sample = constant.contents.reshape(-1, self._batch, stride)
        if np.array_equal(by_sample[:, 1:], by_sample[:, :-1], equal_nan=True):
            return 0
        steps = np.unique(np.diff(by_sample, axis=1))
        is_own = steps.size == 1 and 0 <= by_sample[:, 0].min() <= by_sample[:, 0].max() < steps[0]
        return int(steps[0]) if is_own and steps.dtype.kind == "i" else None


def _extents(x: Array) -> tuple[Extent, ...]:
    return sizes(x.type.all_axes)


def _counts_samples(size: Any) -> bool:
    return isinstance(size, Size) and symbols_in(ANY_BATCH) <= symbols_in(size)


def _mixes(equation: Equation, axis: int) -> bool:
    """Whether it mixes the elements along that axis of its first input."""
    first = present(equation.inputs)[0]

    def numbered(x: Array) -> Array:
        return Array(x.type.with_axes(*(n if x is first else -1 for n in range(x.ndim))))

    inputs = (None if x is None else numbered(x) for x in equation.inputs)
    return axis >= first.ndim or axis in equation.primitive.mixed_axes(*inputs)
