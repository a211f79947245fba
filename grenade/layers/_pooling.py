from dataclasses import KW_ONLY
from typing import ClassVar

from grenade._base.window import Pair, Window, pair, require_window, windows
from grenade._program.primitives.windows import PoolAverage, PoolMaximum
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import as_image, dropped_by, image_of, require_fit, shape_of

# The engine records where a maximum was as a 32-bit offset within its window.
_WIDEST_REACH = 2**31


class _Pool(Layer):
    _for_sequences: ClassVar[str]
    """The hint for one who gives it a sequence."""

    def _windows(self, image: tuple[int, int, int]) -> tuple[Window, Window]:
        raise NotImplementedError

    def _pool(self, x: Array, windows: tuple[Window, Window]) -> Array:
        return PoolAverage(windows, getattr(self, "count_include_pad", True))(x)

    def forward(self, x: Array) -> Array:
        windows = self._windows(as_image(self, shape_of(x), self._for_sequences))
        require_fit(self, windows, shape_of(x))
        self._site.remark(dropped_by(windows, shape_of(x)))
        across = windows[1]
        if x.ndim == 2 and (across.span, across.stride) != (1, 1) and self._site.signers(x):
            self._site.refuse_to_build(
                f"takes the sequence {x.shape} as an image of one channel, and so mixes its"
                " features",
                self._for_sequences,
            )
        return self._pool(image_of(self, x), windows)


def require_pool(
    layer: Layer, kernel: Pair, stride: Pair | None, dilation: Pair, padding: Pair
) -> None:
    require_window(layer, kernel, kernel if stride is None else stride, dilation, padding)
    if any(2 * extra > size for extra, size in zip(pair(padding), pair(kernel), strict=True)):
        raise ValueError(
            f"{type(layer).__name__}: padding {padding} must be at most half of kernel {kernel}"
        )


def require_reach(layer: Layer, reach: int, noun: str) -> None:
    if reach >= _WIDEST_REACH:
        raise layer._mismatch(f"cannot span {_WIDEST_REACH} {noun} with one window")


def rounded_up(window: Window) -> Window:
    """The last window may overhang, provided that it starts inside the input."""
    extra = min(window.stride - 1, window.span - 1 - window.after)
    return window._replace(after=window.after + max(extra, 0))


@built_in
class Pooling(_Pool):
    """The maximum of each window of an image (channels, rows, columns), as PyTorch's MaxPool2d.

    Of tied maxima the first takes the gradient, and a NaN wins.

    Args:
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next. None is `kernel`.
        padding: The margin on each side, at most half of `kernel`. It is never the maximum.
        dilation: The distance between the places that a window reads.
        ceil_mode: Whether to keep a last window that overhangs the image.

    Examples:
        >>> g.Network((1, 2, 4), g.Pooling(2))([[[1, 2, 3, 4], [8, 7, 6, 5]]]).tolist()
        [[[8.0, 6.0]]]
    """

    kernel: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    dilation: Pair = 1
    ceil_mode: bool = False

    _for_sequences = "did you mean Pooling1D, or GlobalMaxPooling1D?"

    def __post_init__(self) -> None:
        require_pool(self, self.kernel, self.stride, self.dilation, self.padding)

    def _windows(self, image: tuple[int, int, int]) -> tuple[Window, Window]:
        def extended(window: Window, size: int) -> Window:
            if window.before and window.taps > 1 and window.dilation > size:
                raise self._mismatch(f"has windows that miss an image of {image[1]}x{image[2]}")
            return rounded_up(window) if self.ceil_mode else window

        rows, columns = windows(
            self.kernel, self.stride or self.kernel, self.dilation, self.padding
        )
        require_reach(self, min(rows.span, image[1]) * image[2], "pixels")
        return extended(rows, image[1]), extended(columns, image[2])

    def _pool(self, x: Array, windows: tuple[Window, Window]) -> Array:
        return PoolMaximum(windows)(x)


@built_in
class AveragePooling(_Pool):
    """The mean of each window of an image (channels, rows, columns), as PyTorch's AvgPool2d.

    Args:
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next. None is `kernel`.
        padding: The zeros on each side, at most half of `kernel`.
        count_include_pad: Whether those zeros count in the mean.

    Examples:
        >>> g.Network((1, 2, 2), g.AveragePooling(2))([[[1, 2], [3, 4]]]).tolist()
        [[[2.5]]]
    """

    kernel: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    count_include_pad: bool = True

    _for_sequences = "did you mean AveragePooling1D?"

    def __post_init__(self) -> None:
        require_pool(self, self.kernel, self.stride, 1, self.padding)

    def _windows(self, image: tuple[int, int, int]) -> tuple[Window, Window]:
        return windows(self.kernel, self.stride or self.kernel, 1, self.padding)


@built_in
class GlobalAveragePooling(_Pool):
    """The mean of each channel: (channels, rows, columns) to (channels, 1, 1).

    Examples:
        >>> g.Sequential(g.GlobalAveragePooling(), g.Flatten()).output_shape((16, 7, 7))
        (16,)
    """

    _for_sequences = "did you mean GlobalAveragePooling1D?"

    def _windows(self, image: tuple[int, int, int]) -> tuple[Window, Window]:
        return Window(image[1]), Window(image[2])
