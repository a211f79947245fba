"""The geometry of a window that slides along one axis. An image has one for rows and columns."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from grenade._base.checking import require_sizes
from grenade._base.sizes import Extent

Pair: TypeAlias = int | tuple[int, int]
Triple: TypeAlias = int | tuple[int, int, int]

_Extent = TypeVar("_Extent", bound=Extent)
_LARGEST_SETTING = 2**24


class Window(NamedTuple):
    """Tap t of output o reads input o * stride + t * dilation - before."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def offset(self) -> int:
        """The outputs number (inputs + offset) // stride."""
        return self.before + self.after - self.span + self.stride

    def outputs(self, inputs: _Extent) -> _Extent:
        return (inputs + self.offset) // self.stride  # type: ignore[return-value]

    def fits(self, inputs: int) -> bool:
        return inputs + self.before + self.after >= self.span

    def dropped(self, inputs: int) -> int:
        """How many of the last inputs lie beyond the last window."""
        return max((inputs + self.offset) % self.stride - self.after, 0)

    def inputs(self, outputs: int) -> int:
        """The fewest inputs that give this many outputs."""
        return outputs * self.stride - self.offset

    def padded(self, padding: int | str) -> "Window":
        if isinstance(padding, int):
            return self._replace(before=padding, after=padding)
        total = 0 if padding == "valid" else self.span - 1
        before = total if padding == "causal" else total // 2
        return self._replace(before=before, after=total - before)


class ImageWindow(NamedTuple):
    """The engine's account of two windows on an image, word by word."""

    rows: Extent
    out_rows: Extent
    row_taps: int
    row_stride: int
    row_dilation: int
    top: int
    columns: Extent
    out_columns: Extent
    column_taps: int
    column_stride: int
    column_dilation: int
    left: int

    @classmethod
    def between(
        cls, windows: tuple[Window, Window], inputs: Sequence[Extent], outputs: Sequence[Extent]
    ) -> "ImageWindow":
        """For the last two axes of two shapes."""
        down, across = windows
        return cls(inputs[-2], outputs[-2], *down[:4], inputs[-1], outputs[-1], *across[:4])


def pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def triple(value: Triple) -> tuple[int, int, int]:
    return (value, value, value) if isinstance(value, int) else value


def windows(
    kernel: Pair, stride: Pair, dilation: Pair, padding: Pair | str
) -> tuple[Window, Window]:
    """For the rows and for the columns."""
    paddings = (padding, padding) if isinstance(padding, str) else pair(padding)
    rows, columns = map(Window, pair(kernel), pair(stride), pair(dilation))
    return rows.padded(paddings[0]), columns.padded(paddings[1])


def require_window(
    owner: object,
    kernel: Pair | Triple,
    stride: Pair | Triple,
    dilation: Pair | Triple,
    padding: Pair | Triple | str,
) -> None:
    require_sizes(owner, most=_LARGEST_SETTING, kernel=kernel, stride=stride, dilation=dilation)
    if not isinstance(padding, str):
        require_sizes(owner, least=0, most=_LARGEST_SETTING, padding=padding)
    elif padding == "same" and stride not in (1, (1, 1), (1, 1, 1)):
        raise ValueError(f'{type(owner).__name__}: padding="same" needs a stride of 1')
