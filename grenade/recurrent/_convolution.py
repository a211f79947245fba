from dataclasses import KW_ONLY
from typing import Literal

from grenade._base.shapes import Shape
from grenade._base.types import Float, Floats
from grenade._base.window import Window, require_window
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._program.primitives.movement import Concatenate, transpose
from grenade._program.primitives.padding import lengths_of, padded, unpadded
from grenade._program.primitives.sequences import LastSteps, slide_lengths
from grenade._program.primitives.views import with_axes
from grenade._program.primitives.windows import convolve
from grenade._program.public_array import Array
from grenade.layers._built_in import Bias, Traced, bias_setting, built_in
from grenade.layers._convolution import require_groups
from grenade.layers._layer import Layer
from grenade.layers._rules import require_features, require_sequence, shape_of, slide_over_steps


@built_in
class Convolution1D(Layer):
    """(steps, channels) to (steps', filters): PyTorch's Conv1d, with time as the first axis.

    y[t, f] = bias[f] + Σ weight[f, c, i] x[t stride + i dilation - padding, c]. With "causal"
    padding an output sees no later input; at a stride of 1 the layer then keeps its latest inputs
    as the state "history", and so can run a step at a time.

    Args:
        channels: The number of channels in the input.
        filters: The number of channels in the output.
        kernel: The number of steps in a window.
        stride: The distance from one window to the next.
        padding: The steps of zeros at each end. "valid" is 0. At a stride of 1, "same" and "causal"
            keep the length.
        dilation: The distance between the places that a window reads.
        groups: Splits the channels and the filters into that many groups, each of which sees only
            its own.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Convolution1D(3, 16, 5).output_shape((100, 3))
        (96, 16)
    """

    channels: int
    filters: int
    kernel: int
    _: KW_ONLY
    stride: int = 1
    padding: int | Literal["same", "valid", "causal"] = 0
    dilation: int = 1
    groups: int = 1
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_groups(self, self.channels, self.filters, self.groups)
        require_window(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def weight(self) -> "Float[Floats, 'filters channels_in_group kernel']":
        """The filters, of shape (filters, channels / groups, kernel)."""
        return self._array("weight")

    @property
    def _window(self) -> Window:
        return Window(self.kernel, self.stride, self.dilation).padded(self.padding)

    @property
    def _history(self) -> int:
        return self._window.before if self.padding == "causal" and self.stride == 1 else 0

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        weight = (self.filters, self.channels // self.groups, self.kernel)
        return weight_and_bias(self.init, weight, self.filters if vars(self)["bias"] else None)

    def forward(self: Traced, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        require_features(self, shape_of(x), "channels")
        slide_over_steps(self, self._window, shape_of(x))
        window, lengths, x = self._window, lengths_of(x.type.axes[0]), unpadded(x, 0)
        if lead := self._history:
            x = Concatenate(0)(self._site.first_state("history", x.type.with_axis(0, lead)), x)
            self._site.keep_state("history", LastSteps(lead, lead)(x, lengths))
        # As an image of one row, it runs on the kernels of Convolution.
        image = with_axes(transpose(x, 1, 0), self.channels, 1, x.shape[0])
        windows = Window(), window._replace(before=window.before - lead)
        y = convolve(image, self.weight, self.bias, windows, self.groups)
        steps = padded(y.shape[2], slide_lengths(lengths, window))
        y = transpose(with_axes(y, self.filters, steps), 1, 0)
        self._site.sign(y)
        return y
