"""Operations that imported graphs need beyond NumPy's. Their arrays have a leading axis of images.

As with every operation, the arguments may be a file's.
"""

import math
from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._base.types import FLOAT32
from grenade._base.window import Window
from grenade._model.tree import Site
from grenade._program import Array, Padded, Type, current
from grenade._program.numpy.arguments import as_axis, as_flag, as_int, operation
from grenade._program.numpy.gathering import checked_along, passing
from grenade._program.numpy.steps import any_padded, lets_padding_in
from grenade._program.primitives.elementwise import cast, elementwise, where
from grenade._program.primitives.movement import (
    Spread,
    StridedSlice,
    broadcast_to,
    in_one_batch,
    move_axis,
    zeros,
)
from grenade._program.primitives.normalization import NormalizeBatch, NormalizeRows
from grenade._program.primitives.padding import leading_lengths, lengths_of, padded, unpadded
from grenade._program.primitives.products import linear
from grenade._program.primitives.recurrence import CELLS, Recur
from grenade._program.primitives.sequences import RequireSteps, Reverse, slide_lengths
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.tables import CheckIndices, LookUp
from grenade._program.primitives.views import view, with_axes
from grenade._program.primitives.windows import Convolve, convolve
from grenade._program.trace import present
from grenade._program.trees import as_array

_LARGEST_SETTING = 2**24


@operation("without_lengths")
def _without_lengths(x: Any) -> Array:
    x = as_array(x)
    if x.ndim and isinstance(x.type.axes[0], Padded) and not current().infers_shapes:
        raise ShapeError(
            "is an imported graph, which knows nothing of lengths",
            fix="give it sequences of one length, or the mask that its own inputs take",
        )
    x = unpadded(x, 0) if x.ndim else x
    if x.ndim and isinstance(steps := x.shape[0], Size):
        current().axes[steps] = steps  # or a reshape would give those steps their lengths again
    return x  # type: ignore[no-any-return]


@operation("with_steps_of")
def _with_steps_of(x: Any, other: Any) -> Array:
    """Each input has a time axis of its own, and a graph may need two to be one."""
    x, steps = _without_lengths(x), as_array(other).shape[0]
    if x.shape[0] == steps:
        return x  # type: ignore[no-any-return]
    for difference in x.shape[0] - steps, steps - x.shape[0]:
        if isinstance(difference, int):
            raise ShapeError(f"needs as many steps in each input, not {x.shape[0]} and {steps}")
        RequireSteps(difference).outputs()
    return StridedSlice(0, 0, steps)(x)


def _floats(x: Any) -> Array:
    return as_array(x, current().dtype)


def _shared(x: Any, what: str, rank: int) -> Array:
    """Floats of a fixed shape, which every sample shares."""
    array = _floats(x)
    is_fixed = all(type(size) is int and size for size in array.type.axes)
    if array.ndim != rank or array.type.batch or not is_fixed:
        raise ShapeError(
            f"cannot take {what} of shape {array.shape}, or one that depends on the input"
        )
    return array


def _vector(x: Any, size: Any, what: str) -> Array | None:
    if x is not None and (x := _shared(x, what, 1)).shape != (size,):
        raise ShapeError(f"needs {what} of {size}, and has one of {x.shape[0]}")
    return x


def _fraction(number: Any, what: str, most: float = math.inf) -> float:
    if not isinstance(number, int | float) or not 0 <= number <= most:
        raise ValueError(f"{what} cannot be {number!r:.80}")
    return float(number)


def _hidden(x: Array) -> Array:
    """With its first axis in the batch. Another axis may be padded only if that one is 1."""
    batch, (count, *axes) = x.type.batch, x.type.axes
    if batch and count == 1:
        return with_axes(x, *axes)
    if any_padded(axes) or any_padded((*batch, count)[2:]):
        raise lets_padding_in(f"a layer on the shape {x.shape}")
    return view(x, Type(tuple(axes), x.dtype, (*batch, count)))


def _shown(y: Array, x: Array) -> Array:
    """Undoes what `_hidden` did to x."""
    return view(y, Type((x.type.axes[0], *y.type.axes), y.dtype, x.type.batch))


@operation("convolve_images")
def _convolve(x: Any, weight: Any, bias: Any, windows: Any, groups: Any, size: Any = None) -> Array:
    """A window is a stride, a dilation and the padding at each end. With the `size` of its output,
    it is the transpose."""
    x, weight = _floats(x), _shared(weight, "a weight", 4)
    groups = as_int(groups, "groups", 1, _LARGEST_SETTING)
    first, each, *taps = map(int, weight.shape)
    down, across = map(_window, taps, windows)
    channels, filters = (each * groups, first) if size is None else (first, each * groups)
    if x.ndim != 4 or x.shape[1] != channels or first % groups:
        raise ShapeError(f"cannot convolve {x.shape} by {weight.shape} in {groups} groups")
    images, bias = _hidden(x), _vector(bias, filters, "a bias")
    if any_padded(images.type.axes[:2]):
        raise lets_padding_in("a convolution down the rows")
    if size is None:
        y = _along_steps(images, weight, bias, (down, across), groups)
    else:
        rows, columns = (as_int(n, "a size", 1, _LARGEST_SETTING) for n in size)
        if (down.outputs(rows), across.outputs(columns)) != images.type.axes[1:]:
            raise ShapeError(f"no convolution takes {(rows, columns)} to {x.shape[2:]}")
        transposed = Convolve((down, across), groups, "wide", (filters, rows, columns))
        y = transposed(None, images, weight, bias)
    if any(isinstance(n, int) and n < 1 for n in (*x.shape, *y.shape)):
        raise ShapeError(f"a window of {weight.shape[2:]} does not fit {x.shape}")
    return _shown(y, x)


def _window(taps: int, settings: Any) -> Window:
    pairs = zip(settings, (1, 1, 0, 0), strict=True)
    return Window(taps, *(as_int(n, "a window", least, _LARGEST_SETTING) for n, least in pairs))


def _along_steps(
    image: Array, weight: Array, bias: Array | None, windows: tuple[Window, Window], groups: int
) -> Array:
    """A convolution of an image whose columns may be a sequence's steps."""
    (down, across), steps = windows, image.type.axes[2]
    lengths, image = slide_lengths(lengths_of(steps), across), unpadded(image, 2)
    if not isinstance(steps, int) and across.before and across == across.padded("causal"):
        # A stream remembers the steps that these zeros stand for.
        image = Spread(2, across.before, image.shape[2] + across.before)(image)
        across = across.padded(0)
    y = convolve(image, weight, bias, (down, across), groups)
    return view(y, y.type.with_axis(2, padded(y.shape[2], lengths)))


def _normalized_channels(x: Array, arrays: list[Any], eps: Any) -> tuple[Array, Array]:
    """The arrays are a weight, a bias, and any fixed mean and variance."""
    if x.ndim < 2 or not x.size or not isinstance(x.type.axes[1], int):
        raise ShapeError(f"batch normalization needs channels as axis 1 of {x.shape}")
    vectors = [_vector(each, x.shape[1], "a vector") for each in arrays]
    samples = _hidden(x)
    # Padded steps must come first, and the channels then follow them.
    steps = next((n for n, axis in enumerate(samples.type.axes) if isinstance(axis, Padded)), 0)
    samples, axis = move_axis(samples, steps, 0), min(steps, 1)
    normalize = NormalizeBatch(axis, _fraction(eps, "eps"))
    y, _, statistics = normalize.outputs(samples, *vectors, leading_lengths(samples))
    return _shown(move_axis(y, 0, steps), x), statistics


@operation("batch_norm")
def _batch_norm(x: Any, weight: Any, bias: Any, keys: Any, momentum: Any, eps: Any) -> Array:
    """In training, along axis 1. `keys` are those of the module's running mean and variance."""
    x, site, (mean, variance) = _floats(x), current().scope, keys
    if not isinstance(site, Site):
        raise ValueError("batch_norm is for a module")
    for key in keys:
        declared = site.node.declarations[key]
        if (declared.role, declared.shape, mean == variance) != ("buffer", x.shape[1:2], False):
            raise ShapeError(f"{key!r:.80} is no running statistic of the channels of {x.shape}")
    x = broadcast_to(x, x.type._replace(batch=site.batch))
    y, statistics = _normalized_channels(x, [weight, bias, None, None], eps)
    site.track(statistics, mean, variance, _fraction(momentum, "momentum", 1))
    return y


@operation("fixed_batch_norm")
def _fixed_batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: Any) -> Array:
    """Along axis 1, by statistics that get no gradient."""
    return _normalized_channels(_floats(x), [weight, bias, _floats(mean), _floats(variance)], eps)[
        0
    ]


@operation("layer_norm")
def _layer_norm(x: Any, weight: Any, bias: Any, eps: Any) -> Array:
    """Along the last axis."""
    x = _floats(x)
    if not x.ndim or not isinstance(size := x.type.axes[-1], int) or not size:
        raise ShapeError(f"layer normalization needs a fixed last axis, unlike that of {x.shape}")
    affine = _vector(weight, size, "a weight"), _vector(bias, size, "a bias")
    return NormalizeRows(_fraction(eps, "eps"))(x, *affine)


@operation("look_up")
def _look_up(table: Any, indices: Any, padding: Any, max_norm: Any, by_frequency: Any) -> Array:
    """As `Embedding`. A `padding` of -1 and a `max_norm` of 0 are none."""
    table = _shared(table, "a table", 2)
    rows = int(table.shape[0])
    look_up = LookUp(
        _fraction(max_norm, "max_norm"),
        as_int(padding, "padding", -1, rows - 1),
        as_flag(by_frequency, "by_frequency"),
    )
    return look_up(table, passing(as_array(indices), CheckIndices(rows)))


@operation("from_either_end")
def _from_either_end(indices: Any, x: Any, axis: Any) -> Array:
    """Indices along an axis of x, with the negative ones counted from its end."""
    x, indices = as_array(x), as_array(indices)
    if isinstance(size := x.type.axes[as_axis(axis, x)], int):
        return passing(indices, CheckIndices(size, wraps=True))
    return checked_along(indices, size, False, wraps=True)


@operation("round_to_float32")
def _round_to_float32(x: Any) -> Array:
    return cast(cast(_floats(x), FLOAT32), current().dtype)


@operation("recur")
def _recur(
    name: Any, x: Any, weights: Any, firsts: Any, lengths: Any, backwards: Any
) -> tuple[Array, ...]:
    """A built-in cell on (sequences, steps, inputs): each step's output, and each last state.

    The weights are weight_ih, weight_hh, bias_ih and bias_hh. With `lengths`, one for each
    sequence, the later outputs are zeros.
    """
    if not isinstance(name, str) or name not in CELLS:
        raise ValueError(f"there is no cell {name!r:.80}")
    cell, x, backwards = CELLS[name], _floats(x), as_flag(backwards, "backwards")
    inward, back = (_shared(each, "a weight", 2) for each in weights[:2])
    units, scope = back.shape[1], current().scope
    shapes = x.shape[2:], inward.shape[0], back.shape[0], len(firsts)
    wanted = inward.shape[1:], cell.gates * units, cell.recurrent_gates * units, len(cell.states)
    if shapes != wanted:
        raise ShapeError(f"weights of {inward.shape} and {back.shape} do not fit {x.shape}")
    biases = [
        _vector(b, w.shape[0], "a bias") for b, w in zip(weights[2:], (inward, back), strict=True)
    ]

    firsts, lengths = [*map(_floats, firsts)], None if lengths is None else as_array(lengths)
    x, *_ = in_one_batch(present([x, zeros(Type((), x.dtype, scope.batch)), lengths, *firsts]))
    sequences = _hidden(x)
    steps = sequences.type.axes[0]
    real = leading_lengths(sequences) if isinstance(steps, Padded) else None
    real = real if lengths is None else _at_most(lengths, real, x)
    states = [_for_each_sequence(first, x, units) for first in firsts]
    keepers = []
    if not backwards and lengths is None and x.shape[0] == 1 and scope.is_time(steps):
        carried = [scope.carry(*pair) for pair in zip(cell.states, states, strict=True)]
        if all(carried):
            states, keepers = map(list, zip(*filter(None, carried), strict=True))

    projected = linear(Reverse()(sequences, real) if backwards else sequences, inward, biases[0])
    carried_state, memory = (*states, None)[:2]
    y, *lasts = Recur(cell).outputs(projected, back, biases[1], carried_state, memory, real)
    lasts = lasts[: len(states)]
    for keep, last in zip(keepers, lasts, strict=False):
        keep(last)
    y = Reverse()(y, real) if backwards else y
    if lengths is not None:
        y = where(with_axes(CountUp(y.shape[0])(), y.shape[0], 1) < real, y, 0)
    return tuple(_shown(each, x) for each in (y, *lasts))


def _for_each_sequence(given: Array, x: Array, *shape: Any) -> Array:
    if given.shape not in ((), (x.shape[0], *shape)):
        raise ShapeError(f"an array of shape {given.shape} is not for the sequences of {x.shape}")
    return _hidden(broadcast_to(given, Type((x.type.axes[0], *shape), given.dtype, x.type.batch)))


def _at_most(lengths: Array, real: Array | None, x: Array) -> Array:
    """The lengths that a graph gives, checked, and within any that the sequences have."""
    checked = passing(_for_each_sequence(lengths, x), CheckIndices(x.shape[1] + 1, "steps"))
    return checked if real is None else elementwise("minimum", checked, real)
