"""The rules that keep padding out of what traced code computes.

A padded axis has a length for each place along an array's first axis. That is the hidden batch or,
in an objective, an axis that the code sees, and which then has to stay first.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Derived, Extent, Size, is_never_negative, symbol, symbols_in
from grenade._base.types import INT64
from grenade._program.primitives.elementwise import elementwise, where
from grenade._program.primitives.padding import along, is_real
from grenade._program.primitives.sequences import RequireSteps, SlideLengths
from grenade._program.primitives.sources import literal
from grenade._program.primitives.views import view
from grenade._program.trace import Array, current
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
    """An axis of (its length + offset) // stride."""
    size = (sizes([steps])[0] + offset) // stride
    if isinstance(size, Size):
        require_not_negative(size)
    else:
        size = max(size, 0)
    if not isinstance(steps, Padded):
        return size
    lengths = steps.lengths
    primitive, inputs, *_ = current().producer(lengths)
    # From the first lengths, so that a sequence which is cut and then made up again is as it was.
    if isinstance(primitive, SlideLengths) and primitive.stride == 1:
        earlier = sizes([steps])[0] - primitive.offset
        if isinstance(earlier, Size) and Padded(earlier, inputs[0]) == current().axes.get(earlier):
            lengths, offset = inputs[0], offset + primitive.offset
    is_same = (offset, stride) == (0, 1)
    return Padded(size, lengths if is_same else SlideLengths(offset, stride)(lengths))


def require_not_negative(size: Extent) -> None:
    if not is_never_negative(size):
        RequireSteps(size).outputs()


def _padded_symbols(size: Extent) -> dict[str, Array]:
    """The lengths that go with those of its symbols that have any."""
    axes = {name: current().axes.get(symbol(name)) for name in sorted(symbols_in(size))}
    return {name: axis.lengths for name, axis in axes.items() if isinstance(axis, Padded)}


def size_as_number(size: Size) -> Array:
    """A number of steps is each sequence's own, whatever it was padded to."""
    current().require_known(size)
    if not (lengths := _padded_symbols(size)):
        return literal(size, INT64)
    if not current().scope.batch:
        raise lets_padding_in(
            f"the size {size} as a number",
            "each sequence has its own length: use np.mean, or np.ones_like(x).sum(axis)",
        )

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
        function = "floor_divide" if factor.rule == "/" else "minimum"
        return elementwise(function, value(factor.left), value(factor.right))

    return value(size)  # type: ignore[no-any-return]


def type_for(shape: Sequence[Extent], dtype: Any, batch: Axes = ()) -> Type:
    """Of a new array, which is padded as others are wherever it has their number of steps."""
    axes = tuple(map(_axis_for, shape))
    lengths = [axis.lengths for axis in axes if isinstance(axis, Padded)]
    if lengths and not batch:
        batch = current().scope.batch
    for each in lengths:
        if sizes(batch + axes)[0] != each.type.elements:
            raise parts_from_lengths(f"the shape {tuple(shape)}")
    return Type(axes, dtype, batch)


def _axis_for(size: Extent) -> Axis:
    if isinstance(size, int) or not _padded_symbols(size):
        require_not_negative(size)
        return size
    if isinstance(known := current().axes.get(size), Padded):
        return known
    (factors, coefficient), *rest = size.terms
    if coefficient == 1 == len(factors) and isinstance(factors[0], str):
        offset = size - symbol(factors[0])
        if rest and isinstance(offset, int):
            return slid(current().axes[symbol(factors[0])], offset)
    raise lets_padding_in(f"an axis of size {size}")
