from dataclasses import KW_ONLY
from typing import Literal

from jaxtyping import Float

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Floats
from grenade._base.window import Pair, Slider, pair, require_window, sliders
from grenade._model.built_in import Bias, bias_setting, built_in
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._rules import as_image, dropped_by, require_features, slide_over, window


def require_groups(layer: Layer, channels: int, filters: int, groups: int) -> None:
    require_sizes(layer, channels=channels, filters=filters, groups=groups)
    if channels % groups or filters % groups:
        raise ValueError(
            f"{type(layer).__name__}: {groups} groups must divide both the {channels} channels"
            f" and the {filters} filters"
        )


def lower_convolution(
    graph: Lowering,
    x: Value,
    shape: Shape,
    sliders: tuple[Slider, Slider],
    groups: int,
    *,
    transposed: bool = False,
) -> Lowered:
    """Convolves the image x into one of `shape`. Transposed, the two passes change places."""
    weight, dweight = graph.parameter("weight")
    bias, dbias = graph.optional("bias")
    y = graph.like(x, shape)
    wide, narrow = (y, x) if transposed else (x, y)
    geometry = {
        "batch": x.batch,
        "channels": (wide.shape[0], narrow.shape[0], groups),
        "window": window(sliders, wide.shape, narrow.shape),
    }

    def convolve(source: Value, target: Value, bias: Value | None, *, widen: bool) -> Value:
        operation = "convolve_transposed" if widen else "convolve"
        ends = {"x": target, "y": source} if widen else {"x": source, "y": target}
        graph.emit(operation, weights=weight, bias=bias, **ends, **geometry)
        return target

    def backward(dy: Value) -> Value:
        ends = {"x": dy, "y": x} if transposed else {"x": x, "y": dy}
        graph.emit("correlate", weights=dweight, **ends, **geometry)
        if dbias:
            sizes = {"batch": x.batch, "channels": shape[0], "plane": dy.step_size}
            graph.emit("sum_planes", x=dy, total=dbias, **sizes)
        return convolve(dy, graph.like(x), None, widen=not transposed)

    return convolve(x, y, bias, widen=transposed), backward


@built_in
class Convolution(Layer):
    """(channels, rows, columns) to (filters, rows', columns'), as PyTorch's Conv2d.

    y[f, p, q] = bias[f] + Σ weight[f, c, i, j] x[c, p stride + i dilation - padding, ...], so
    rows' = (rows + 2 padding - dilation (kernel - 1) - 1) // stride + 1. With `groups`, each
    group of filters sees only its own group of channels.
    """

    channels: int
    filters: int
    kernel: Pair
    _: KW_ONLY
    stride: Pair = 1
    padding: Pair | Literal["same", "valid"] = 0
    dilation: Pair = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def weight(self) -> Float[Floats, "filters channels_in_group kernel_rows kernel_columns"]:
        """Of shape (filters, channels / groups, kernel rows, kernel columns)."""
        return self.parameters["weight"]

    @property
    def _sliders(self) -> tuple[Slider, Slider]:
        return sliders(self.kernel, self.stride, self.dilation, self.padding)

    def _output_shape(self, shape: Shape) -> Shape:
        image = as_image(self, shape)
        require_features(self, image, "channels", axis=0)
        return self.filters, *slide_over(self, self._sliders, *image[1:])

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.filters, self.channels // self.groups, *pair(self.kernel))
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)

    def _respects_padding(self, shape: Shape) -> bool:
        return False

    def _remark(self, shape: Shape) -> str:
        return dropped_by(self._sliders, shape)

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        image, shape = x.reshaped(as_image(self, x.shape)), self._output_shape(x.shape)
        return lower_convolution(graph, image, shape, self._sliders, self.groups)


@built_in
class Deconvolution(Layer):
    """The transpose of `Convolution`, as PyTorch's ConvTranspose2d.

    Each x[c, p, q] adds x weight[c, f, i, j] to y[f, p stride + i dilation - padding, ...], so
    rows' = (rows - 1) stride - 2 padding + dilation (kernel - 1) + 1 + output_padding.
    """

    channels: int
    filters: int
    kernel: Pair
    _: KW_ONLY
    stride: Pair = 1
    padding: Pair | Literal["same", "valid"] = 0
    output_padding: Pair = 0
    dilation: Pair = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)
        for slider, extra in zip(self._sliders, pair(self.output_padding), strict=True):
            most = max(slider.stride, slider.dilation) - 1
            require_sizes(self, least=0, most=most, output_padding=extra)

    @property
    def weight(self) -> Float[Floats, "channels filters_in_group kernel_rows kernel_columns"]:
        """Of shape (channels, filters / groups, kernel rows, kernel columns)."""
        return self.parameters["weight"]

    @property
    def _sliders(self) -> tuple[Slider, Slider]:
        return sliders(self.kernel, self.stride, self.dilation, self.padding)

    def _output_shape(self, shape: Shape) -> Shape:
        image = as_image(self, shape)
        require_features(self, image, "channels", axis=0)
        axes = zip(self._sliders, image[1:], pair(self.output_padding), strict=True)
        rows, columns = (slider.inputs(size) + extra for slider, size, extra in axes)
        if min(rows, columns) < 1:
            problem = f"expects an image that outlasts its padding, gets {image[1]}×{image[2]}"
            raise self._mismatch(problem, "use less padding")
        return self.filters, rows, columns

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.channels, self.filters // self.groups, *pair(self.kernel))
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)

    def _respects_padding(self, shape: Shape) -> bool:
        return False

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        image, shape = x.reshaped(as_image(self, x.shape)), self._output_shape(x.shape)
        return lower_convolution(graph, image, shape, self._sliders, self.groups, transposed=True)
