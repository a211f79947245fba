"""Operations that imported graphs need beyond NumPy's. Their arrays have a leading axis of images.

As with every operation, the arguments may be a file's.
"""

from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._base.window import Window
from grenade._model.tree import Site
from grenade._program import Array, Padded, Type, current
from grenade._program.numpy.arguments import as_int, operation
from grenade._program.primitives.movement import StridedSlice, broadcast_to
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.sequences import RequireSteps
from grenade._program.primitives.views import view
from grenade._program.primitives.windows import Convolve, convolve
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


def _plain(x: Any, what: str, rank: int | None = None) -> Array:
    """Floats with no padding. With a `rank`, of a fixed shape that every sample shares."""
    array = as_array(x, current().dtype)
    is_shared = (
        array.ndim == rank
        and not array.type.batch
        and all(type(n) is int and n for n in array.shape)
    )
    if any(isinstance(axis, Padded) for axis in array.type.all_axes) or not (
        rank is None or is_shared
    ):
        raise ShapeError(
            f"cannot take {what} of shape {array.shape}, or one that depends on the input"
        )
    return array


def _vector(x: Any, size: Any, what: str) -> Array | None:
    if x is not None and (x := _plain(x, what, 1)).shape != (size,):
        raise ShapeError(f"needs {what} of {size}, and has one of {x.shape[0]}")
    return x


@operation("convolve_images")
def _convolve(x: Any, weight: Any, bias: Any, windows: Any, groups: Any, size: Any = None) -> Array:
    """A window is a stride, a dilation and the padding at each end. With the `size` of its output,
    it is the transpose."""
    x, weight = _plain(x, "an input"), _plain(weight, "a weight", 4)
    groups, (first, each, *taps) = (
        as_int(groups, "groups", 1, _LARGEST_SETTING),
        map(int, weight.shape),
    )
    down, across = (
        Window(
            count,
            *(
                as_int(n, "a window", least, _LARGEST_SETTING)
                for n, least in zip(window, (1, 1, 0, 0), strict=True)
            ),
        )
        for count, window in zip(taps, windows, strict=True)
    )
    channels, filters = (each * groups, first) if size is None else (first, each * groups)
    if x.ndim != 4 or x.shape[1] != channels or first % groups:
        raise ShapeError(f"cannot convolve {x.shape} by {weight.shape} in {groups} groups")
    batch, bias = x.type.batch, _vector(bias, filters, "a bias")
    images = view(
        x, Type(x.shape[1:], x.dtype, batch if batch and x.shape[0] == 1 else (*batch, x.shape[0]))
    )
    if size is None:
        y = convolve(images, weight, bias, (down, across), groups)
    else:
        rows, columns = (as_int(n, "a size", 1, _LARGEST_SETTING) for n in size)
        if (down.outputs(rows), across.outputs(columns)) != x.shape[2:]:
            raise ShapeError(f"no convolution takes {(rows, columns)} to {x.shape[2:]}")
        y = Convolve((down, across), groups, "wide", (filters, rows, columns))(
            None, images, weight, bias
        )
    if any(isinstance(n, int) and n < 1 for n in (*x.shape, *y.shape)):
        raise ShapeError(f"a window of {weight.shape[2:]} does not fit {x.shape}")
    return view(y, Type((x.shape[0], *y.shape), y.dtype, batch))


@operation("batch_norm")
def _batch_norm(x: Any, weight: Any, bias: Any, keys: Any, momentum: Any, eps: Any) -> Array:
    """In training, along axis 1. `keys` are those of the module's running mean and variance."""
    x, site, (mean, variance) = _plain(x, "an input"), current().scope, keys
    if (
        not isinstance(site, Site)
        or x.ndim < 2
        or not (0 <= momentum <= 1 and eps >= 0)
        or not x.size
    ):
        raise ValueError("batch_norm takes channels in a module, a momentum and an eps")
    for key in keys:
        declared = site.node.declarations[key]
        if (declared.role, declared.shape, mean == variance) != ("buffer", x.shape[1:2], False):
            raise ShapeError(f"{key!r:.80} is no running statistic of {x.shape[1]} channels")
    affine = _vector(weight, x.shape[1], "a weight"), _vector(bias, x.shape[1], "a bias")
    x = broadcast_to(x, x.type._replace(batch=site.batch))
    y, _, statistics = NormalizeBatch(1, float(eps)).outputs(x, None, None, None, None, None)
    site.track(statistics, mean, variance, float(momentum))
    scale, shift = (
        a if a is None else view(a, a.type.with_axes(*a.shape, *[1] * (x.ndim - 2))) for a in affine
    )
    y = y if scale is None else y * scale
    return y if shift is None else y + shift  # type: ignore[no-any-return]
