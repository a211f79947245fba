from dataclasses import KW_ONLY

from grenade._base.window import Pair, Slider, pair, require_window, sliders
from grenade._model.built_in import built_in
from grenade._model.layer import Layer
from grenade._model.tree import Site
from grenade._program import Array
from grenade._program.primitives.windows import PoolAverage, PoolMaximum
from grenade.layers._rules import as_image, dropped_by, image_of, require_fit

# The engine records where a maximum was as a 32-bit offset within its window.
_WIDEST_REACH = 2**31


class _Pool(Layer):
    def _sliders(self, image: tuple[int, int, int]) -> tuple[Slider, Slider]:
        raise NotImplementedError

    def _pool(self, x: Array, sliders: tuple[Slider, Slider]) -> Array:
        return PoolAverage(sliders, getattr(self, "count_include_pad", True))(x)

    def _trace_forward(self, x: Array, site: Site) -> Array:
        sliders = self._sliders(as_image(self, site.shape))
        require_fit(self, sliders, site.shape)
        site.remark(dropped_by(sliders, site.shape))
        if x.ndim == 2 and site.signers(x):
            site.warn(
                f"takes the sequence {x.shape} as an image of one channel, and so mixes its"
                f" features: did you mean {type(self).__name__}1D?"
            )
        return self._pool(image_of(self, x, site), sliders)


def _require_pool(
    layer: Layer, kernel: Pair, stride: Pair | None, dilation: Pair, padding: Pair
) -> None:
    require_window(layer, kernel, kernel if stride is None else stride, dilation, padding)
    if any(2 * extra > size for extra, size in zip(pair(padding), pair(kernel), strict=True)):
        raise ValueError(
            f"{type(layer).__name__}: padding {padding} must be at most half of kernel {kernel}"
        )


@built_in
class Pooling(_Pool):
    """The maximum of each window, channel by channel, as PyTorch's MaxPool2d.

    `stride` defaults to `kernel`. Of tied maxima the first takes the gradient, and a NaN wins.
    With `ceil_mode`, a last window that overhangs the image is kept.
    """

    kernel: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    dilation: Pair = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        _require_pool(self, self.kernel, self.stride, self.dilation, self.padding)

    def _sliders(self, image: tuple[int, int, int]) -> tuple[Slider, Slider]:
        def extended(slider: Slider, size: int) -> Slider:
            # The last window may overhang, provided that it starts inside the image.
            extra = min(slider.stride - 1, slider.span - 1 - slider.after) if self.ceil_mode else 0
            if slider.before and slider.taps > 1 and slider.dilation > size:
                raise self._mismatch(f"has windows that miss an image of {image[1]}×{image[2]}")
            return slider._replace(after=slider.after + max(extra, 0))

        rows, columns = sliders(
            self.kernel, self.stride or self.kernel, self.dilation, self.padding
        )
        if min(rows.span, image[1]) * image[2] >= _WIDEST_REACH:
            raise self._mismatch(f"cannot span {_WIDEST_REACH} pixels with one window")
        return extended(rows, image[1]), extended(columns, image[2])

    def _pool(self, x: Array, sliders: tuple[Slider, Slider]) -> Array:
        return PoolMaximum(sliders)(x)


@built_in
class AveragePooling(_Pool):
    """The mean of each window, channel by channel, as PyTorch's AvgPool2d.

    `stride` defaults to `kernel`. Padding counts as zeros, unless `count_include_pad` is False.
    """

    kernel: Pair
    _: KW_ONLY
    stride: Pair | None = None
    padding: Pair = 0
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        _require_pool(self, self.kernel, self.stride, 1, self.padding)

    def _sliders(self, image: tuple[int, int, int]) -> tuple[Slider, Slider]:
        return sliders(self.kernel, self.stride or self.kernel, 1, self.padding)


@built_in
class GlobalAveragePooling(_Pool):
    """The mean of each channel: (channels, rows, columns) to (channels, 1, 1)."""

    def _sliders(self, image: tuple[int, int, int]) -> tuple[Slider, Slider]:
        return Slider(image[1]), Slider(image[2])
