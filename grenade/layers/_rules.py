"""Shape rules that several layers share."""

from grenade._base.shapes import (
    Shape,
    feature_axis,
    fixed_axes,
    fixed_size,
    has_time,
    show,
    spelled,
)
from grenade._base.window import Window
from grenade._program import Array
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.views import with_axes
from grenade.layers._built_in import respelled
from grenade.layers._layer import Layer

_FOR_SEQUENCES = "a sequence takes Convolution1D, or LastStep to end it"


def shape_of(x: Array) -> Shape:
    """As users write it, with "time" for a free size."""
    return spelled(x.shape)


def require_axes(layer: Layer, shape: Shape) -> None:
    if not shape:
        raise layer._mismatch("expects an array with axes, gets one number", "x[None] has one axis")


def require_features(layer: Layer, shape: Shape, setting: str, axis: int = -1) -> None:
    """Checks that an axis of `shape` has as many features as the layer's `setting` says."""
    require_axes(layer, shape)
    expected, found = getattr(layer, setting), shape[axis]
    noun = "channels" if setting == "channels" else "features"
    if isinstance(found, str):
        fix = "tokens need an Embedding first; in a forward, the last step is x[-1], not x[:, -1]"
        raise layer._mismatch(f"expects {expected} {noun}, gets only a time axis", fix)
    if found == expected:
        return
    fix = respelled(layer, **{setting: found})
    if axis == -1 and len(shape) > 1 and not has_time(shape):
        if fixed_size(shape) == expected:
            fix = "did you mean to put Flatten() before it?"
        elif len(shape) == 3:
            flat = layer._altered(**{setting: fixed_size(shape)})
            fix = f"did you mean Flatten(), {flat!r}?"
    where = f" along the last axis of {show(shape)}" if axis == -1 and len(shape) > 1 else ""
    raise layer._mismatch(f"expects {expected} {noun}, gets {found}{where}", fix)


def per_feature(vector: Array, shape: Shape) -> Array:
    """A vector that broadcasts along the feature axis of `shape`."""
    return with_axes(vector, *vector.shape, *(1,) * (len(shape) - 1 - feature_axis(shape)))


def require_sequence(layer: Layer, shape: Shape) -> None:
    if len(shape) != 2:
        fix = "tokens need an Embedding first" if shape == ("time",) else ""
        raise layer._mismatch(f"expects a sequence (steps, features), gets {show(shape)}", fix)


def slide_over_steps(layer: Layer, window: Window, shape: Shape) -> None:
    """Checks that a window fits a fixed number of steps, and remarks on any that it leaves out."""
    if isinstance(steps := shape[0], str):
        return
    if not window.fits(steps):
        raise layer._mismatch(
            f"expects a sequence that holds its window of {window.span} steps, gets {steps}",
            "use a smaller kernel, or more padding",
        )
    if dropped := window.dropped(steps):
        layer._site.remark(f"drops the last {dropped} of {steps} steps")


def as_image(
    layer: Layer, shape: Shape, for_sequences: str = _FOR_SEQUENCES
) -> tuple[int, int, int]:
    """Channels, rows and columns. Two axes are one channel."""
    if len(shape) not in (2, 3) or has_time(shape):
        fix = "to apply it to each step, wrap it in EachStep" if has_time(shape) else ""
        fix = for_sequences if len(shape) == 2 else fix
        fix = "did you mean to put a Reshape before it?" if len(shape) == 1 else fix
        raise layer._mismatch(
            f"expects an image (channels, rows, columns), gets {show(shape)}", fix
        )
    channels, rows, columns = (1, *fixed_axes(shape))[-3:]
    return channels, rows, columns


def require_fit(layer: Layer, windows: tuple[Window, Window], shape: Shape) -> None:
    rows, columns = fixed_axes(shape)[-2:]
    down, across = windows
    if not (down.fits(rows) and across.fits(columns)):
        raise layer._mismatch(
            f"expects an image that holds its {down.span}x{across.span} window,"
            f" gets {rows}x{columns}",
            "use a smaller kernel, or more padding",
        )


def dropped_by(windows: tuple[Window, ...], shape: Shape) -> str:
    """Says which planes, rows and columns no window reaches."""
    counts = map(Window.dropped, windows, fixed_axes(shape)[-len(windows) :])
    parts = [
        f"the last {noun}" if count == 1 else f"the last {count} {noun}s"
        for count, noun in zip(counts, ("plane", "row", "column")[-len(windows) :], strict=True)
        if count
    ]
    return f"drops {' and '.join(parts)}" if parts else ""


def image_of(layer: Layer, x: Array) -> Array:
    """x as (channels, rows, columns), with zeros for any padding."""
    shape = as_image(layer, shape_of(x))
    return with_axes(unpadded(x, 0), *shape)
