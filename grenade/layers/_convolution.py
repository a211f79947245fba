from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Literal

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape, fixed_axes, has_time, show
from grenade._base.types import Float, Floats
from grenade._base.window import Pair, Triple, Window, pair, require_window, triple, windows
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._program import Type
from grenade._program.primitives.movement import Concatenate, Spread, StridedSlice, transpose
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.views import view, with_axes, with_batch
from grenade._program.primitives.windows import Convolve, convolve
from grenade._program.public_array import Array
from grenade.layers._built_in import Bias, Traced, bias_setting, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import (
    as_image,
    dropped_by,
    image_of,
    require_features,
    require_fit,
    shape_of,
)


def require_groups(layer: Layer, channels: int, filters: int, groups: int) -> None:
    require_sizes(layer, channels=channels, filters=filters, groups=groups)
    if channels % groups or filters % groups:
        raise ValueError(
            f"{type(layer).__name__}: {groups} groups must divide both the {channels} channels"
            f" and the {filters} filters"
        )


@built_in
class _ImageConvolution(Layer):
    channels: int
    filters: int
    kernel: Pair
    _: KW_ONLY
    stride: Pair = 1
    padding: Pair | Literal["same", "valid"] = 0

    if TYPE_CHECKING:  # each kind has these at its own place among the keywords
        dilation: Pair = 1
        groups: int = 1

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def _windows(self) -> tuple[Window, Window]:
        return windows(self.kernel, self.stride, self.dilation, self.padding)

    def _image(self, x: Array) -> Array:
        require_features(self, as_image(self, shape_of(x)), "channels", axis=0)
        return image_of(self, x)


@built_in
class Convolution(_ImageConvolution):
    """(channels, rows, columns) to (filters, rows', columns'), as PyTorch's Conv2d.

    y[f, p, q] = bias[f] + Σ weight[f, c, i, j] x[c, p stride + i dilation - padding, ...], so rows'
    = (rows + 2 padding - dilation (kernel - 1) - 1) // stride + 1.

    Args:
        channels: The number of channels in the input.
        filters: The number of channels in the output.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next.
        padding: The zeros on each side. "valid" is 0. "same" keeps the size, at a stride of 1 only.
        dilation: The distance between the places that a window reads.
        groups: Splits the channels and the filters into that many groups, each of which sees only
            its own.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Convolution(3, 16, 5).output_shape((3, 32, 32))
        (16, 28, 28)
        >>> g.Convolution(3, 16, 3, stride=2, padding=1).output_shape((3, 32, 32))
        (16, 16, 16)
    """

    _: KW_ONLY
    dilation: Pair = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    @property
    def weight(self) -> "Float[Floats, 'filters channels_in_group kernel_rows kernel_columns']":
        """The filters, of shape (filters, channels / groups, kernel rows, kernel columns)."""
        return self._array("weight")

    def forward(self: Traced, x: Array) -> Array:
        x = self._image(x)
        require_fit(self, self._windows, shape_of(x))
        self._site.remark(dropped_by(self._windows, shape_of(x)))
        weight, bias = self.weight, self.bias
        return convolve(x, weight, bias, self._windows, self.groups)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.filters, self.channels // self.groups, *pair(self.kernel))
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)


@built_in
class Deconvolution(_ImageConvolution):
    """The transpose of `Convolution`, as PyTorch's ConvTranspose2d.

    Each x[c, p, q] adds x weight[c, f, i, j] to y[f, p stride + i dilation - padding, ...], so
    rows' = (rows - 1) stride - 2 padding + dilation (kernel - 1) + 1 + output_padding.

    Args:
        channels: The number of channels in the input.
        filters: The number of channels in the output.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: How far apart neighbouring inputs land in the output.
        padding: How much is cut from each side of the output.
        output_padding: Extra rows and columns at the output's far edges.
        dilation: The distance between the places that a window reads.
        groups: Splits the channels and the filters into that many groups, each of which sees only
            its own.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Deconvolution(32, 16, 4, stride=2, padding=1).output_shape((32, 7, 7))
        (16, 14, 14)
    """

    _: KW_ONLY
    output_padding: Pair = 0
    dilation: Pair = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for window, extra in zip(self._windows, pair(self.output_padding), strict=True):
            most = max(window.stride, window.dilation) - 1
            require_sizes(self, least=0, most=most, output_padding=extra)

    @property
    def weight(self) -> "Float[Floats, 'channels filters_in_group kernel_rows kernel_columns']":
        """The filters, of shape (channels, filters / groups, kernel rows, kernel columns)."""
        return self._array("weight")

    def forward(self: Traced, x: Array) -> Array:
        x, image = self._image(x), as_image(self, shape_of(x))
        axes = zip(self._windows, image[1:], pair(self.output_padding), strict=True)
        rows, columns = (window.inputs(size) + extra for window, size, extra in axes)
        if min(rows, columns) < 1:
            problem = f"expects an image that outlasts its padding, gets {image[1]}x{image[2]}"
            raise self._mismatch(problem, "use less padding")
        widen = Convolve(self._windows, self.groups, "wide", (self.filters, rows, columns))
        return widen(None, x, self.weight, self.bias)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.channels, self.filters // self.groups, *pair(self.kernel))
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)


@built_in
class Convolution3D(Layer):
    """(channels, depth, rows, columns) to (filters, depth', rows', columns'), as PyTorch's Conv3d.

    Args:
        channels: The number of channels in the input.
        filters: The number of channels in the output.
        kernel: The size of a window. Like the other sizes, it is an int or (depth, rows, columns).
        stride: The distance from one window to the next.
        padding: The zeros on each side. "valid" is 0. "same" keeps the size, at a stride of 1 only.
        dilation: The distance between the places that a window reads.
        groups: Splits the channels and the filters into that many groups, each of which sees only
            its own.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Convolution3D(1, 8, 3).output_shape((1, 10, 16, 16))
        (8, 8, 14, 14)
    """

    channels: int
    filters: int
    kernel: Triple
    _: KW_ONLY
    stride: Triple = 1
    padding: Triple | Literal["same", "valid"] = 0
    dilation: Triple = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def weight(self) -> "Float[Floats, 'filters channels_in_group depth rows columns']":
        """The filters, of shape (filters, channels / groups, *kernel)."""
        return self._array("weight")

    @property
    def _windows(self) -> tuple[Window, ...]:
        bare = map(Window, *map(triple, (self.kernel, self.stride, self.dilation)))
        paddings = [self.padding] * 3 if isinstance(self.padding, str) else triple(self.padding)
        return tuple(map(Window.padded, bare, paddings))

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.filters, self.channels // self.groups, *triple(self.kernel))
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)

    def _check_fit(self, shape: Shape) -> None:
        if len(shape) != 4 or has_time(shape):
            problem = f"expects a volume (channels, depth, rows, columns), gets {show(shape)}"
            raise self._mismatch(problem, "an image takes Convolution" if len(shape) == 3 else "")
        require_features(self, shape, "channels", axis=0)
        sizes = fixed_axes(shape)[1:]
        if not all(map(Window.fits, self._windows, sizes)):
            spans = "x".join(str(window.span) for window in self._windows)
            raise self._mismatch(
                f"expects a volume that holds its {spans} window, gets {'x'.join(map(str, sizes))}",
                "use a smaller kernel, or more padding",
            )
        self._site.remark(dropped_by(self._windows, shape))

    def forward(self: Traced, x: Array) -> Array:
        self._check_fit(shape_of(x))
        (deep, down, across), (_, depth, rows, columns) = self._windows, x.shape
        # Each plane of the output is an image's convolution, with the planes under it as channels.
        planes = with_axes(
            transpose(unpadded(x, 0), 1, 0, 2, 3), depth, self.channels, 1, rows, columns
        )
        if deep.before or deep.after:
            planes = Spread(0, deep.before, depth + deep.before + deep.after)(planes)
        count, batch = deep.outputs(depth), x.type.batch
        taps = [
            StridedSlice(0, i * deep.dilation, count, deep.stride)(planes) for i in range(deep.taps)
        ]
        shape = self.channels * deep.taps, rows, columns
        images = view(Concatenate(2)(*taps), Type(shape, x.dtype, (*batch, count)))
        weight = with_axes(
            self.weight, self.filters, shape[0] // self.groups, down.taps, across.taps
        )
        y = convolve(images, weight, self.bias, (down, across), self.groups)
        return transpose(with_batch(y, len(batch)), 1, 0, 2, 3)
