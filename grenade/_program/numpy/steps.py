"""The rules that keep padding out of what traced code computes.

A padded axis has a length for each place along an array's first axis. That is the hidden batch or,
in an objective, an axis that the code sees, and which then has to stay first.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import (
    Clamped,
    Derived,
    Extent,
    Size,
    clamped,
    evaluate,
    exact_size,
    is_cut_short,
    is_never_negative,
    is_same_size,
    symbol,
    symbols_in,
)
from grenade._base.types import INT64
from grenade._program.primitives.elementwise import cast, elementwise, where
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.padding import along, is_real
from grenade._program.primitives.sequences import RequireSameLengths, RequireSteps, SlideLengths
from grenade._program.primitives.sources import literal
from grenade._program.primitives.tables import RequireIndices
from grenade._program.primitives.views import view
from grenade._program.trace import Array, current, present
from grenade._program.types import Axes, Axis, Padded, Type, sizes


def any_padded(axes: Iterable[Axis]) -> bool:
    return Padded in map(type, axes)


def shows_batch(x: Array) -> bool:
    """Whether its first axis is the one that its lengths go with."""
    return not x.type.batch and any_padded(x.type.axes)


def lets_padding_in(what: str, fix: str = "") -> ShapeError:
    return ShapeError(
        f"{what} would mix a sequence's real steps with the padding after them",
        fix=fix or "work along another axis, or first reduce the steps, as np.mean does",
    )


def parts_from_lengths(what: str) -> ShapeError:
    return ShapeError(
        f"{what} would part padded sequences from their lengths",
        fix="keep the batch as the first axis until the steps have been reduced",
    )


def keep_batch_first(x: Array, what: str, *, unless: bool) -> None:
    if not unless and shows_batch(x):
        raise parts_from_lengths(what)


def require_plain(x: Array, axis: int, what: str) -> None:
    """For an operation that moves elements along an axis, and knows nothing of lengths."""
    if isinstance(x.type.axes[axis], Padded):
        raise lets_padding_in(f"{what} along the steps")
    keep_batch_first(x, f"{what} along the batch", unless=axis != 0)


def fixed_size(x: Array, axis: int, what: str) -> int:
    require_plain(x, axis, what)
    if isinstance(size := x.shape[axis], Size):
        raise FreeSizeError(size, what)
    return size


def filled(x: Array, axes: Iterable[int], value: float) -> Array:
    """x with a value in the padding of those axes."""
    for axis in axes:
        if isinstance(x.type.axes[axis], Padded):
            x = where(is_real(x, len(x.type.batch) + axis), x, value)
    return x


def bare(x: Array, axes: Iterable[int] | None = None) -> Array:
    """x as if the padding of those axes, or of all, were real steps."""
    chosen = range(x.ndim) if axes is None else set(axes)
    plain = (x.shape[i] if i in chosen else axis for i, axis in enumerate(x.type.axes))
    return view(x, x.type.with_axes(*plain))


def real_steps(x: Array, axis: int) -> Array | Extent:
    """How many there are along an axis, in a form that broadcasts against x."""
    steps = x.type.axes[axis]
    return along(x, 0, steps.lengths) if isinstance(steps, Padded) else steps


def slid(steps: Axis, offset: int, stride: int = 1) -> Axis:
    """An axis of (its length + offset) // stride, or of 0 where that is negative."""
    size = clamped((sizes([steps])[0] + offset) // stride)
    require_not_negative(size)
    if not isinstance(steps, Padded):
        return size
    lengths = steps.lengths
    earlier, inputs, *_ = current().producer(lengths)
    if isinstance(earlier, SlideLengths) and earlier.stride == 1:
        # A sequence that is shifted by a step is as it was, and so an empty one stays empty.
        whole = current().axes.get(size) if isinstance(size, Size) else None
        is_restored = isinstance(whole, Padded) and whole.lengths is inputs[0]
        if whole and is_restored and not is_cut_short(size):
            return whole
        # Two changes are one, unless the second gives back steps that the first may not have found.
        if not earlier.is_window and (earlier.offset >= 0 or offset < stride):
            lengths, offset = inputs[0], offset + earlier.offset
    is_same = (offset, stride) == (0, 1)
    return Padded(size, lengths if is_same else SlideLengths(offset, stride, False)(lengths))


def in_step(arrays: Sequence[Array], axis: int | None = None) -> list[Array]:
    """Arrays that go together along one axis, or else along all as they broadcast.

    A slice may have left one with more steps of a short sequence than another has. NumPy would
    refuse that sequence, and so does the run.
    """
    arrays = [*arrays]
    for place in range(-max(x.ndim for x in arrays), 0) if axis is None else [axis]:
        axes = {i: x.type.axes[place] for i, x in enumerate(arrays) if -x.ndim <= place < x.ndim}
        padded = {i: steps for i, steps in axes.items() if isinstance(steps, Padded)}
        for i, steps in zip(padded, paired([*padded.values()]), strict=True):
            arrays[i] = view(arrays[i], arrays[i].type.with_axis(place, steps))
    return arrays


def paired(axes: list[Padded]) -> list[Padded]:
    """Axes that go together. Each that the run has to check gives way to the shortest."""
    if len({*axes}) < 2:
        return axes
    fewest = min(axes, key=_steps_when_empty)
    for steps in axes:
        if _may_differ(fewest, steps):
            RequireSameLengths().outputs(fewest.lengths, steps.lengths)
    return [fewest if _may_differ(fewest, steps) else steps for steps in axes]


def had_steps(x: Array, axes: Iterable[int]) -> Array | bool:
    """Whether the sequences along those axes have steps, or had any before they were cut."""
    found: Any = True
    for steps in (x.type.axes[axis] for axis in axes):
        if isinstance(steps, Padded):
            lengths = elementwise("maximum", _slides(steps.lengths)[0], steps.lengths)
            found = found & (along(x, 0, lengths) > 0)
    return found  # type: ignore[no-any-return]


def require_step_left(steps: Axis, place: int, kind: str) -> None:
    """Only an empty input gives zeros. For a sequence that a slice has emptied, NumPy raises."""
    if not isinstance(steps, Padded):
        return
    whole, slides = _slides(steps.lengths)
    if any(slide.offset < 0 and not slide.is_window for slide in slides):
        counts = where(whole > 0, steps.lengths, 1)
        index = broadcast_to(literal(place, INT64), counts.type)
        RequireIndices(steps.size, kind, wraps=True)(index, None, counts)


def _slides(lengths: Array) -> tuple[Array, list[SlideLengths]]:
    """The lengths that these were made from, and how."""
    slides: list[SlideLengths] = []
    while isinstance((equation := current().producer(lengths)).primitive, SlideLengths):
        slides.insert(0, equation.primitive)
        (lengths,) = present(equation.inputs)
    return lengths, slides


def _may_differ(first: Padded, second: Padded) -> bool:
    """Whether they are of one input, and have as many steps only if that is long enough."""
    if first == second or first.size != second.size:
        return False
    if isinstance(first.size, Size):
        return not is_same_size(first.size, second.size)
    return _slides(first.lengths)[0] is _slides(second.lengths)[0]


def _steps_when_empty(axis: Padded) -> int:
    if isinstance(axis.size, Size):
        return evaluate(exact_size(axis.size), defaultdict(int))
    count = 0
    for slide in _slides(axis.lengths)[1]:
        count = 0 if slide.is_window and not count else max(int(slide.slid(count)), 0)
    return count


def require_not_negative(size: Extent) -> None:
    if not is_never_negative(size):
        RequireSteps(size).outputs()


def input_lengths(size: Extent) -> dict[str, Array]:
    """The lengths that go with those of its symbols that have any."""
    axes = {name: current().axes.get(symbol(name)) for name in sorted(symbols_in(size))}
    return {name: axis.lengths for name, axis in axes.items() if isinstance(axis, Padded)}


def size_as_number(size: Size) -> Array:
    """A number of steps is each sequence's own, whatever it was padded to."""
    current().require_known(size)
    if not input_lengths(size) and not isinstance(size, Clamped):
        return literal(size, INT64)
    if input_lengths(size) and not current().scope.batch:
        raise lets_padding_in(
            f"the size {size} as a number",
            "each sequence has its own length: use np.mean, or np.ones_like(x).sum(axis)",
        )
    return _for_each_sequence(size)


def _for_each_sequence(size: Size) -> Array:
    formula = exact_size(size)
    lengths = input_lengths(formula)

    def value(extent: Extent) -> Any:
        if isinstance(extent, int):
            return extent
        total: Any = None
        for factors, coefficient in extent.terms:
            term: Any = None if coefficient == 1 and factors else coefficient
            for factor in map(of_factor, factors):
                term = factor if term is None else term * factor
            total = term if total is None else total + term
        return total

    def of_factor(factor: str | Derived) -> Any:
        if isinstance(factor, str):
            return lengths[factor] if factor in lengths else literal(symbol(factor), INT64)
        function = {"/": "floor_divide", "<": "minimum", ">": "maximum"}[factor.rule]
        return elementwise(function, value(factor.left), value(factor.right))

    return cast(value(formula), INT64)


def type_for(shape: Sequence[Extent], dtype: Any, batch: Axes = ()) -> Type:
    """The type of a new array, padded as others are wherever it has their number of steps."""
    axes = tuple(map(_axis_for, shape))
    lengths = [axis.lengths for axis in axes if isinstance(axis, Padded)]
    if lengths and not batch:
        batch = current().scope.batch
    for each in lengths:
        if sizes(batch + axes)[0] != each.type.elements:
            raise parts_from_lengths(f"the shape {tuple(shape)}")
    return Type(axes, dtype, batch)


def _axis_for(size: Extent) -> Axis:
    if isinstance(size, int) or not input_lengths(size):
        require_not_negative(size)
        return size
    known = current().axes.get(size)
    if isinstance(known, Padded) and is_same_size(clamped(known.size), clamped(size)):
        return known
    name, *others = symbols_in(size)
    offset = size - symbol(name)
    if not isinstance(known, Padded) and (others or not isinstance(offset, int)):
        raise lets_padding_in(f"an axis of size {size}")
    if isinstance(offset, int) and not isinstance(size, Clamped):
        return slid(current().axes[symbol(name)], offset)
    require_not_negative(size)
    # The formula may have come from a file, so the lengths are kept within the axis.
    steps = elementwise("maximum", _for_each_sequence(size), 0)
    return Padded(size, elementwise("minimum", steps, literal(size, INT64)))
