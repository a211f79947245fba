"""Pooling over the real steps of (steps, features). None of it can run a step at a time."""

from dataclasses import KW_ONLY

import numpy as np

from grenade._base.shapes import fixed_size, spelled
from grenade._base.window import Window
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.movement import Spread, broadcast_to
from grenade._program.primitives.padding import lengths_of, masked, padded, unpadded
from grenade._program.primitives.sequences import slide_lengths
from grenade._program.primitives.sources import literal
from grenade._program.primitives.summaries import (
    InRangeOf,
    lowest_in_padding,
    maximum_of_steps,
    mean_of_steps,
)
from grenade._program.primitives.views import with_axes
from grenade._program.primitives.windows import PoolAverage, PoolMaximum
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._pooling import require_pool, require_reach, rounded_up
from grenade.layers._rules import require_sequence, shape_of, slide_over_steps


class _SlidingPool(Layer):
    @property
    def _window(self) -> Window:
        raise NotImplementedError

    def _pool(self, x: Array) -> Array:
        """Every window of x, those that lie in its padding too."""
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        slide_over_steps(self, self._window, shape_of(x))
        y, lengths = self._pool(x), slide_lengths(lengths_of(x.type.axes[0]), self._window)
        y = with_axes(y, padded(y.shape[0], lengths), y.shape[1])
        return self._site.sign(InRangeOf()(masked(y), x))


def _down_the_rows(pool: PoolAverage | PoolMaximum, x: Array) -> Array:
    """A sequence is an image of one channel, which puts its features in the vectors' lanes."""
    y = pool(with_axes(x, 1, *x.shape))
    return with_axes(y, *y.shape[1:])


def _real_steps(x: Array) -> Array:
    """A column with 1 for each real step, and 0 for each of padding."""
    return unpadded(broadcast_to(literal(1, x.dtype), x.type.with_axis(1, 1)), 0)


@built_in
class Pooling1D(_SlidingPool):
    """The maximum of each window of steps: PyTorch's MaxPool1d, with time as the first axis.

    It takes (steps, features). Of tied maxima the first takes the gradient, and a NaN wins.

    Args:
        kernel: The number of steps in a window.
        stride: The distance from one window to the next. None is `kernel`.
        padding: The margin at each end, at most half of `kernel`. It is never the maximum.
        dilation: The distance between the places that a window reads.
        ceil_mode: Whether to keep a last window that overhangs the sequence.

    Examples:
        >>> g.Network(("time", 1), g.Pooling1D(2))([[1], [3], [9], [2]]).tolist()
        [[3.0], [9.0]]
    """

    kernel: int
    _: KW_ONLY
    stride: int | None = None
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        require_pool(self, self.kernel, self.stride, self.dilation, self.padding)

    @property
    def _window(self) -> Window:
        window = Window(self.kernel, self.stride or self.kernel, self.dilation).padded(self.padding)
        return rounded_up(window) if self.ceil_mode else window

    def _pool(self, x: Array) -> Array:
        window, steps = self._window, lowest_in_padding(x)
        require_reach(self, window.span * fixed_size(spelled(x.shape[1:])), "elements")
        if self.padding and self.dilation > 1:
            # Such a window can straddle a short sequence, and the kernel needs a step in each.
            widen = Spread(0, window.before, x.shape[0] + window.before + window.after)
            steps = where(widen(_real_steps(steps)), widen(steps), -np.inf)
            window = window.padded(0)
        return _down_the_rows(PoolMaximum((window, Window())), steps)


@built_in
class AveragePooling1D(_SlidingPool):
    """The mean of each window of steps: PyTorch's AvgPool1d, with time as the first axis.

    It takes (steps, features).

    Args:
        kernel: The number of steps in a window.
        stride: The distance from one window to the next. None is `kernel`.
        padding: The steps of zeros at each end, at most half of `kernel`.
        count_include_pad: Whether those zeros count in the mean.

    Examples:
        >>> g.Network(("time", 1), g.AveragePooling1D(2))([[1], [3], [9], [2]]).tolist()
        [[2.0], [5.5]]
    """

    kernel: int
    _: KW_ONLY
    stride: int | None = None
    padding: int = 0
    count_include_pad: bool = True

    def __post_init__(self) -> None:
        require_pool(self, self.kernel, self.stride, 1, self.padding)

    @property
    def _window(self) -> Window:
        return Window(self.kernel, self.stride or self.kernel).padded(self.padding)

    def _pool(self, x: Array) -> Array:
        pool = PoolAverage((self._window, Window()), self.count_include_pad)
        y = _down_the_rows(pool, unpadded(x, 0))
        if self.count_include_pad or not self.padding or lengths_of(x.type.axes[0]) is None:
            return y
        # The kernel has counted the steps beyond each sequence's length.
        share = _down_the_rows(pool, _real_steps(x))
        return y / where(share > 0, share, 1)


@built_in
class GlobalAveragePooling1D(Layer):
    """The mean of the real steps: (steps, features) to (features,).

    An empty sequence gives zeros.

    Examples:
        >>> net = g.Network(("time", 1), g.GlobalAveragePooling1D())
        >>> net([[[1], [3], [99]]], lengths=[2]).tolist()
        [[2.0]]
    """

    def forward(self, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        return mean_of_steps(x)


@built_in
class GlobalMaxPooling1D(Layer):
    """The maximum of the real steps: (steps, features) to (features,).

    An empty sequence gives zeros. Of tied maxima the first takes the gradient, and a NaN wins.

    Examples:
        >>> net = g.Network(("time", 1), g.GlobalMaxPooling1D())
        >>> net([[[1], [3], [99]]], lengths=[2]).tolist()
        [[3.0]]
    """

    def forward(self, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        return maximum_of_steps(x)
