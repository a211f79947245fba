"""Decompositions of most primitives into a few basic ones, for the exporters.

Each format names the primitives that it keeps whole, and needs a rule only for those and the basic
ones. Among the basic ones no window pads, no index is -1, and only a scan heeds lengths by itself.
`SlideLengths` must stay basic, as tracing looks back through it to tell how a sequence was cut.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._base.sizes import Extent, Size, volume
from grenade._base.types import FLOAT64, INT64
from grenade._base.window import Window
from grenade._program import Array, Primitive, Type, current
from grenade._program.numpy.gathering import summed_at
from grenade._program.operators import OPERATIONS
from grenade._program.primitives import (
    attention,
    normalization,
    recurrence,
    rotary,
    searching,
    sequences,
    summaries,
    tables,
    updates,
    windows,
)
from grenade._program.primitives.custom import CustomGradient
from grenade._program.primitives.elementwise import Elementwise, cast, elementwise, where
from grenade._program.primitives.fourier import LargeFFT
from grenade._program.primitives.movement import (
    Concatenate,
    Diagonal,
    Reframe,
    Spread,
    StridedSlice,
    broadcast_to,
    transpose,
    zeros,
)
from grenade._program.primitives.padding import Mask
from grenade._program.primitives.products import BatchMatMul, MatMul, OuterSum
from grenade._program.primitives.randomness import DropElements
from grenade._program.primitives.reductions import (
    ArgExtreme,
    DiscountedSum,
    Extreme,
    RunningProduct,
    delayed,
    summed,
)
from grenade._program.primitives.sources import (
    CountUp,
    Literal,
    StopGradient,
    constant,
    known_value,
    literal,
)
from grenade._program.primitives.views import unviewed, view, with_axes
from grenade._program.scope import Scope
from grenade._program.trace import present
from grenade._program.types import sizes

Rewrite = Callable[..., Any]
"""From a primitive and its inputs to its outputs by other primitives, or to None if it stays."""
Substitute = Callable[[Primitive, tuple[Any, ...]], tuple[Any, ...] | None]

_DECOMPOSITIONS: dict[type, Rewrite] = {}
_LONGEST_TRANSFORM = 1024  # whose matrix has up to four million numbers


def decomposing(
    whole: Mapping[type, Callable[..., bool]], fusions: Mapping[type, Rewrite] | None = None
) -> Substitute:
    """A format's `Trace.substitute`.

    `whole` has the primitives that the format keeps, each with a condition on the primitive and its
    inputs. `fusions` turn primitives into operators that only this format has.
    """

    def rewritten(primitive: Primitive, *inputs: Array | None) -> Any:
        kind = type(primitive)
        if not current().decomposes:  # a gradient is taken only of the basic primitives
            if (
                fusions
                and kind in fusions
                and (fused := fusions[kind](primitive, *inputs)) is not None
            ):
                return fused
            if kind in whole and whole[kind](primitive, *inputs):
                return None
        return _DECOMPOSITIONS[kind](primitive, *inputs) if kind in _DECOMPOSITIONS else None

    def substitute(primitive: Primitive, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if (found := rewritten(primitive, *inputs)) is None:
            return None
        types = primitive.type(*inputs)
        pairs = zip(*([found], [types]) if isinstance(types, Type) else (found, types), strict=True)
        return tuple(None if x is None else view(x, type) for x, type in pairs)

    return substitute


def always(primitive: Primitive, *inputs: Array | None) -> bool:
    return True


def _decomposition_of(*kinds: type) -> Callable[[Rewrite], Rewrite]:
    def register(decomposition: Rewrite) -> Rewrite:
        _DECOMPOSITIONS.update(dict.fromkeys(kinds, decomposition))
        return decomposition

    return register


@_decomposition_of(LargeFFT)
def _fourier_matrix(own: LargeFFT, x: Array) -> Array | None:
    if own.n > _LONGEST_TRANSFORM:
        return None
    matrix = own.computed(np.eye(int(x.shape[-1]))).astype(x.dtype)
    return MatMul(False)(x, constant(matrix), None)


def _as_it_is(primitive: Primitive, *inputs: Array | None) -> Any:
    with current().setting(substitute=None):
        return primitive(*inputs)


def _bare(x: Array, *shape: Extent) -> Any:
    """The whole batch as one array with no lengths, in another shape if one is given."""
    return view(x, Type(shape or sizes(x.type.all_axes), x.dtype))


def _framed(x: Array, axis: int, start: Extent, size: Extent) -> Array:
    """`size` zeros along an axis, with x laid over them from `start`."""
    if isinstance(start, int) and start < 0:
        left = x.shape[axis] + start
        is_cut = isinstance(spare := left - size, int) and spare > 0
        x = StridedSlice(axis, -start, size if is_cut else left)(x)
    elif start != 0:
        x = Concatenate(axis)(zeros(x.type.with_axis(axis, start)), x)
    rest = size - x.shape[axis]
    if not isinstance(rest, int) or rest > 0:
        more = zeros(x.type.with_axis(axis, rest if isinstance(rest, int) else size))
        x = Concatenate(axis)(x, more)
    return x if x.shape[axis] == size else StridedSlice(axis, 0, size)(x)


def _flipped(x: Array, axis: int) -> Array:
    return StridedSlice(axis, x.shape[axis] - 1, x.shape[axis], -1)(x)


@_decomposition_of(Reframe)
def _reframe(own: Reframe, x: Array) -> Array:
    for axis, start, size in zip((x.ndim - 2, x.ndim - 1), own.corner, own.size, strict=True):
        x = _framed(x, axis, start, size)
    return x


@_decomposition_of(Spread)
def _spread(own: Spread, x: Array) -> Array:
    axis, start, step, count = own.axis, own.start, own.step, x.shape[own.axis]
    if isinstance(step, int) and step < 0:
        x, start, step = _flipped(x, axis), start + (count - 1) * step, -step
    spaced = _framed(view(x, x.type.with_axis(axis, count, 1)), axis + 1, 0, step)
    return _framed(view(spaced, x.type.with_axis(axis, count * step)), axis, start, own.size)


@_decomposition_of(Diagonal)
def _diagonal(own: Diagonal, x: Array) -> Array:
    side = x.shape[-1]
    return StridedSlice(x.ndim - 2, 0, side, side + 1)(with_axes(x, *x.shape[:-2], side * side))


@_decomposition_of(OuterSum)
def _outer_sum(own: OuterSum, *both: Array) -> Array:
    a, b = (_bare(x, x.type.with_axis(-1).elements, x.shape[-1]) for x in both)
    return BatchMatMul(True, False)(a, b)


@_decomposition_of(CustomGradient)
def _results_alone(own: CustomGradient, *inputs: Array) -> tuple[Array, ...]:
    return inputs[: len(own.pullback.arguments)]


@_decomposition_of(summaries.InRangeOf)
def _first(own: Primitive, x: Array, source: Array) -> Array:
    return x


@_decomposition_of(summaries._FirstMaximum, summaries._PlaceOfMaximum)
def _maximum(own: Any, x: Array) -> Array:
    kind = Extreme if isinstance(own, summaries._FirstMaximum) else ArgExtreme
    return kind(own.start, own.stop, "max")(x)


# Sequences


def _by_step(x: Array, position: int) -> Any:
    """As (sequences, steps, the rest), where the steps are that one of all its axes."""
    shape = sizes(x.type.all_axes)
    return _bare(x, volume(shape[:position]), shape[position], volume(shape[position + 1 :]))


def _column(x: Array) -> Any:
    return _bare(x, x.type.elements, 1)


def _picked(steps: Any, places: Any) -> Array:
    """Picks each sequence's own places from (sequences, steps, rest), with zeros for negatives."""
    count, length, rest = steps.shape
    firsts = _column(CountUp(count)()) * literal(length, places.dtype)
    rows = where(places < 0, -1, elementwise("maximum", places, 0) + firsts)
    return tables.Gather()(with_axes(steps, count * length, rest), rows)


def _is_real(x: Array, lengths: Array) -> Array:
    """Which steps along the second of all its axes are no padding, to broadcast against x."""
    shape = sizes(x.type.all_axes)
    is_real = CountUp(volume(shape[1:2]))() < _column(lengths)
    return _bare(is_real, *is_real.shape[: len(shape)], *(1,) * len(shape[2:]))  # type: ignore[no-any-return]


@_decomposition_of(Mask)
def _mask(own: Mask, x: Array, lengths: Array) -> Array:
    return where(_is_real(x, lengths), _bare(x), zeros(Type((), x.dtype)))


@_decomposition_of(sequences.Reverse)
def _reverse(own: Primitive, x: Array, lengths: Array | None) -> Array:
    steps = _by_step(x, len(x.type.batch))
    if lengths is None:
        return _flipped(steps, 1)
    return _picked(steps, _column(lengths) - 1 - CountUp(steps.shape[1])())


@_decomposition_of(sequences.LastSteps)
def _last_steps(own: sequences.LastSteps, x: Array, lengths: Array | None) -> Array:
    steps = _by_step(x, len(x.type.batch))
    if lengths is None:
        return StridedSlice(1, steps.shape[1] - own.count, own.count)(steps)
    return _picked(steps, _column(lengths) + (own.lead - own.count) + CountUp(own.count)())


@_decomposition_of(sequences._AtLastStep)
def _at_last_step(own: Any, x: Array, lengths: Array | None) -> Array:
    (count,) = sizes([own.steps])
    places = _column(CountUp(count)())
    last = count - 1 if lengths is None else _bare(lengths, lengths.type.elements, 1, 1) - 1
    return where(elementwise("equal", places, last), _by_step(x, len(x.type.batch)), 0)


@_decomposition_of(sequences.RequireSteps)
def _nothing(own: Primitive) -> tuple[()]:
    return ()


@_decomposition_of(sequences.RequireSameLengths)
def _require_same_lengths(own: Primitive, first: Array, second: Array) -> tuple[()]:
    gap = where(first > 0, first - second, 0)
    tables.RequireIndices(1)(gap, None, None)
    return ()


@_decomposition_of(recurrence.Recur)
def _recur(own: recurrence.Recur, projected: Array, weights: Array, bias: Any, *rest: Any) -> Any:
    name, units = own.cell.name, weights.shape[1]

    def gates(x: Array) -> list[Any]:
        return [StridedSlice(0, start, units)(x) for start in range(0, int(x.shape[0]), int(units))]

    def squashed(x: Any) -> Any:
        return elementwise("expit", x)

    def step(state: Any, x: Any) -> tuple[Any, Any]:
        carried, back = state[0], MatMul(True)(state[0], weights, bias)
        if name == "lstm":
            i, f, g, o = gates(x + back)
            cell = squashed(f) * state[1] + squashed(i) * np.tanh(g)
            return (y := squashed(o) * np.tanh(cell), cell), y
        if name == "peephole":
            (*given, g), peeped = gates(x), gates(back)
            f, i, o = (squashed(a + b) for a, b in zip(given, peeped, strict=True))
            return (cell := f * carried + i * np.tanh(g),), o * cell
        if name == "gru":
            (r, z, n), (r2, z2, n2) = gates(x), gates(back)
            keep = squashed(z + z2)
            y = keep * carried + (1 - keep) * np.tanh(n + squashed(r + r2) * n2)
        else:
            y = x + back
            y = np.tanh(y) if name == "tanh" else np.maximum(y, 0) if name == "relu" else y
        return (y,), y

    with current().setting(scope=Scope()):  # the layer keeps the state itself
        firsts = tuple(x for x in rest[:2] if x is not None)
        last, y = OPERATIONS["scan"](step, firsts, projected, None)
    return y, last[0], last[1] if last[1:] else None, None, None


@_decomposition_of(attention.Attend, normalization.NormalizeRows, tables._SumBags)
def _own_decomposition(own: Primitive, *inputs: Array | None) -> Any:
    return own.decomposition(*inputs)


@_decomposition_of(attention._DropoutFactors)
def _dropout_factors(own: attention._DropoutFactors, counters: Array) -> Array:
    return DropElements(own.rate, own.number)(broadcast_to(literal(1), own.result), counters)


@_decomposition_of(rotary.RotaryTable)
def _rotary_table(own: rotary.RotaryTable, position: Array | None) -> Array:
    """Whole turns are taken off in float64, as late angles would lose their digits."""
    steps = _column(CountUp(own.steps)()) + (0 if position is None else position)
    rates = own.base ** -(np.arange(own.size // 2) / (own.size // 2)) / math.tau
    turns = elementwise("multiply", cast(steps, FLOAT64), constant(rates))
    angles: Any = cast(turns - elementwise("floor", turns), current().dtype) * math.tau
    return Concatenate(1)(np.cos(angles), np.sin(angles))


@_decomposition_of(rotary.Rotate)
def _rotate(own: rotary.Rotate, x: Array, table: Array) -> Array:
    (steps, size), rows = table.shape, _by_step(x, len(x.type.batch))
    half, count, turned = size // 2, rows.shape[0], own.heads * size
    heads = with_axes(StridedSlice(2, 0, turned)(rows), count, steps, own.heads, size)
    a, b = (StridedSlice(3, start, half)(heads) for start in (0, half))
    cos, sin = (
        with_axes(StridedSlice(1, start, half)(table), steps, 1, half) for start in (0, half)
    )
    sin = -sin if own.backwards else sin
    y = with_axes(Concatenate(3)(a * cos - b * sin, b * cos + a * sin), count, steps, turned)
    rest = rows.shape[2] - turned
    return Concatenate(2)(y, StridedSlice(2, turned, rest)(rows)) if rest else y


@_decomposition_of(normalization.NormalizeBatch)
def _batch_norm(own: normalization.NormalizeBatch, x: Array, *others: Any) -> Any:
    shape, position = sizes(x.type.all_axes), len(x.type.batch) + own.axis % x.ndim
    whole, features = _by_step(x, position), shape[position]
    weight, bias, mean, variance = (None if it is None else _column(it) for it in others[:4])
    statistics = None
    if mean is None or variance is None:
        ones = broadcast_to(literal(1, x.dtype), x.type)
        real = _by_step(ones if others[4] is None else Mask()(ones, others[4]), position)
        count = summed(real, across := [True, False, True])
        divisor = elementwise("maximum", count, 1)
        mean = summed(real * whole, across) / divisor
        squares = summed(real * (whole - mean) ** 2, across)
        variance, figures = squares / divisor, (count, mean, squares)
        statistics = cast(Concatenate(1)(*(_bare(it, features, 1) for it in figures)), FLOAT64)
    scale = (1 if weight is None else weight) / np.sqrt(variance + own.eps)
    return (whole - mean) * scale + (0 if bias is None else bias), None, statistics


# Tables


@_decomposition_of(tables.CheckIndices, tables.RequireIndices)
def _check_indices(
    own: tables.CheckIndices, x: Any, lengths: Array | None, counts: Array | None
) -> Array | None:
    if lengths is None and counts is None and not own.wraps:
        return None
    if own.wraps:
        x = where(x < 0, elementwise("add", x, own.rows if counts is None else counts), x)
    if counts is not None:
        x = where(x < counts, x, own.rows)
    check = own.but(wraps=False)
    if lengths is None:
        return check(x, None, None)
    is_real = _is_real(x, lengths)
    return where(is_real, check(where(is_real, _bare(x), 0), None, None), -1)


def _is_never_negative(indices: Array) -> bool:
    indices = unviewed(indices)
    primitive, inputs, *_ = current().producer(indices)
    if isinstance(primitive, Elementwise) and primitive.function in ("add", "multiply"):
        return all(map(_is_never_negative, present(inputs)))
    if isinstance(primitive, Elementwise) and primitive.function == "maximum":
        return any(map(_is_never_negative, present(inputs)))
    if isinstance(primitive, Literal) and isinstance(primitive.value, Size):
        return True
    if (known := known_value(indices)) is not None:
        return bool(np.all(known >= 0))
    return isinstance(primitive, tables.CheckIndices | CountUp)


def _without_padding(indices: Array) -> tuple[Array, Array]:
    """Which indices are padding, and the indices with a row in its place.

    That row is of the same sample, so that a reader of the graph can see that samples stay apart.
    """
    primitive, inputs, *_ = current().producer(unviewed(indices))
    if primitive.identity == (Elementwise, "where", ()):
        is_padding, marker, places = present(inputs)
        is_whole = is_padding.type.elements == places.type.elements == indices.type.elements
        if is_whole and np.all(known_value(marker) == -1) and _is_never_negative(places):
            return view(is_padding, indices.type), view(places, indices.type)
    return indices < 0, elementwise("maximum", indices, 0)


def _with_any_row_in_padding(indices: Array) -> Array:
    """Undoes the last step of `_check_indices`, for a result whose padding may hold anything."""
    primitive, inputs, *_ = current().producer(unviewed(indices))
    if primitive.identity != (Elementwise, "where", ()):
        return indices
    return view(present(inputs)[1], indices.type)


@_decomposition_of(tables.Gather)
def _gather(own: tables.Gather, table: Array, indices: Array) -> Array | None:
    if _is_never_negative(indices):
        return None
    is_padding, places = _without_padding(indices)
    is_padding = with_axes(is_padding, *indices.type.axes, 1)
    return where(is_padding, zeros(Type((), table.dtype)), _as_it_is(own, table, places))


@_decomposition_of(tables.Scatter)
def _scatter(own: tables.Scatter, x: Array, indices: Array) -> Any:
    flat = _bare(indices, count := indices.type.elements)
    rows = _bare(x, count, x.shape[-1])
    if _is_never_negative(indices):
        return _as_it_is(own, rows, flat)
    is_padding, places = _without_padding(indices)
    return _as_it_is(own, where(_column(is_padding), 0, rows), _bare(places, count))


@_decomposition_of(tables.LookUp)
def _look_up(own: tables.LookUp, table: Array, indices: Array) -> Array:
    y: Any = tables.Gather()(table, _with_any_row_in_padding(indices))
    if own.max_norm:
        norms: Any = np.sqrt(summed(StopGradient()(y) ** 2, [False] * indices.ndim + [True]))
        y = y * where(norms > own.max_norm, own.max_norm / (norms + 1e-7), 1)
    if own.skipped_row >= 0 and current().scope.training:
        is_skipped = elementwise("equal", indices, own.skipped_row)
        y = where(with_axes(is_skipped, *indices.type.axes, 1), StopGradient()(y), y)
    return y  # type: ignore[no-any-return]


# Windows


def _pads(windows: tuple[Window, ...]) -> bool:
    return any(each.before or each.after for each in windows)


def _padded(x: Array, windows: Any) -> tuple[Array, Any]:
    """With the windows that go over it as those went over x."""
    for axis, each in enumerate(windows, x.ndim - 2):
        x = _framed(x, axis, each.before, x.shape[axis] + each.before + each.after)
    return x, tuple(each._replace(before=0, after=0) for each in windows)


@_decomposition_of(windows.Convolve)
def _convolve(own: windows.Convolve, wide: Any, narrow: Any, weights: Any, bias: Any) -> Any:
    if own.wanted == "narrow" and _pads(own.windows):
        wide, unpadded = _padded(wide, own.windows)
        return own.but(windows=unpadded)(wide, None, weights, bias)
    if own.wanted != "wide":
        return None
    # The transpose is a convolution of the spaced-out image by the mirrored weights.
    taps, groups = [each.taps for each in own.windows], own.groups
    weights = with_axes(weights, groups, narrow.shape[0] // groups, own.shape[0] // groups, *taps)
    weights = _flipped(_flipped(transpose(weights, 0, 2, 1, 3, 4), 3), 4)
    weights = with_axes(weights, own.shape[0], narrow.shape[0] // groups, *taps)
    for axis, each in enumerate(own.windows, 1):
        reach = each.span - 1
        narrow = Spread(axis, reach - each.before, own.shape[axis] + reach, each.stride)(narrow)
    unstrided = tuple(Window(each.taps, 1, each.dilation) for each in own.windows)
    return own.but(windows=unstrided, wanted="narrow")(narrow, None, weights, bias)


@_decomposition_of(windows._SumPlanes)
def _sum_planes(own: Primitive, x: Array) -> Array:
    return summed(_by_step(x, len(x.type.batch)), [True, False, True])


def _plane_of_ones(x: Array) -> Array:
    return broadcast_to(literal(1, x.dtype), Type((1, *x.shape[1:]), x.dtype, (1,)))


@_decomposition_of(windows.PoolMaximum)
def _pool_maximum(own: windows.PoolMaximum, x: Array) -> Any:
    if not _pads(own.windows):
        return None
    padded, unpadded = _padded(x, own.windows)
    is_inside = _bare(_padded(_plane_of_ones(x), own.windows)[0], *padded.shape[1:]) > 0
    return own.but(windows=unpadded)(where(is_inside, padded, -math.inf)), None


@_decomposition_of(windows.PoolAverage)
def _pool_average(own: windows.PoolAverage, x: Array) -> Array:
    taps, shape = tuple(each.taps for each in own.windows), own.type(x).shape
    if taps == x.shape[1:] and not _pads(own.windows):
        return summed(x, [False, True, True]) / math.prod(taps)

    def sums(image: Array) -> Any:
        ones = broadcast_to(
            literal(1, x.dtype), Type((channels := int(image.shape[0]), 1, *taps), x.dtype)
        )
        each = windows.Convolve(own.windows, channels, "narrow", (channels, *shape[1:]))
        return each(image, None, ones, None)

    is_whole = own.counts_padding or not _pads(own.windows)
    return sums(x) / (math.prod(taps) if is_whole else _bare(sums(_plane_of_ones(x)), *shape[1:]))  # type: ignore[no-any-return]


@_decomposition_of(RunningProduct)
def _running_product(own: RunningProduct, x: Array) -> Array:
    """By doubling the reach."""
    for power in range((int(x.shape[own.start]) - 1).bit_length()):
        x = elementwise("multiply", x, delayed(x, own.start, 2**power, first=1))
    return x


@_decomposition_of(DiscountedSum)
def _discounted_sum(own: DiscountedSum, x: Array, factors: Array) -> Array:
    axis, count = own.start, int(x.shape[own.start])
    flipped = StridedSlice(axis, count - 1, count, -1)
    if own.reverse:
        x, factors = flipped(x), delayed(flipped(factors), axis, 1, first=0)
    for power in range((count - 1).bit_length()):
        earlier = elementwise("times", delayed(x, axis, 2**power, first=0), factors)
        x = elementwise("add", x, earlier)
        factors = elementwise("multiply", factors, delayed(factors, axis, 2**power, first=1))
    return flipped(x) if own.reverse else x


@_decomposition_of(updates.UpdateSlice)
def _update_slice(own: updates.UpdateSlice, x: Array, part: Array) -> Array:
    shape = (size if size != whole else 1 for size, whole in zip(part.shape, x.shape, strict=True))
    is_new = broadcast_to(literal(1), Type(tuple(shape), current().dtype))
    for each in own.region.slices:
        spread = Spread(each.axis, each.start, x.shape[each.axis], each.step)
        part, is_new = spread(part), spread(is_new)
    return where(is_new, part, x)


@_decomposition_of(updates.UpdateRows)
def _update_rows(own: updates.UpdateRows, table: Array, places: Array, rows: Array) -> Array:
    """Each row of the table looks up the last of those that name it, counting from 1."""
    numbers: Any = cast(CountUp(places.size)() + 1, current().dtype)
    if not own.are_distinct:
        rivals = where(with_axes(places, places.size, 1) == places, numbers, 0)
        numbers = where(np.max(rivals, axis=1) == numbers, numbers, 0)
    chosen = summed_at(with_axes(numbers, places.size, 1), places, table.shape[0])
    sources = with_axes(cast(chosen, INT64) - 1, table.shape[0])
    new = tables.rows_at(rows, elementwise("maximum", sources, 0))
    return where(chosen > 0, new, table)


@_decomposition_of(searching.CountBefore)
def _count_before(own: searching.CountBefore, table: Array, x: Array) -> Array:
    count, size = volume(sizes(table.type.batch)), int(table.shape[0])
    entries = _column(table)
    numbers = _bare(x, count, volume(sizes(x.type.all_axes[len(table.type.batch) :])), 1)
    firsts = broadcast_to(_column(CountUp(count)()) * size, Type(numbers.shape[:2], INT64))

    def is_before(places: Array) -> Any:
        return with_axes(
            elementwise(own.test, tables.Gather()(entries, places), numbers), *places.shape
        )

    places = firsts
    while size > 1:
        places = places + is_before(places + size // 2) * (size // 2)
        size -= size // 2
    return places - firsts + is_before(places)  # type: ignore[no-any-return]


@_decomposition_of(tables.AmongAll)
def _among_all(own: tables.AmongAll, places: Any, firsts: Array) -> Any:
    return (places if _is_never_negative(places) else elementwise("maximum", places, 0)) + firsts
