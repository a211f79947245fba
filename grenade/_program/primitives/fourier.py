"""Fourier transforms that are too long for a matrix, by NumPy's own FFT."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._plan import Callback, Graph, Ports, Value
from grenade._program.primitives.sources import constant
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axes, Type

_INVERSES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def multiplicities(modes: NDArray[Any], n: int) -> NDArray[Any]:
    """For modes of a real signal of n points: 2 for those that stand for their mirror image too."""
    return np.where(2 * modes % n == 0, 1.0, 2.0)


class LargeFFT(Primitive):
    """`np.fft.function(x, n, norm="ortho")` along the last axis.

    There, each complex number is its real part and then its imaginary part.
    """

    function: str
    n: int

    shared_inputs = ()

    def type(self, x: Array) -> Type:
        size = {"rfft": 2 * (self.n // 2 + 1), "irfft": self.n}.get(self.function, 2 * self.n)
        return x.type.with_axis(-1, size)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        inverse = self.but(function=_INVERSES[self.function])
        if self.function in ("fft", "ifft"):
            return [inverse(dy)]
        counts = multiplicities(np.arange(self.n // 2 + 1), self.n).repeat(2).astype(dy.dtype)
        if self.function == "rfft":
            return [inverse(dy * constant(1 / counts))]
        return [inverse(dy) * constant(counts)]

    def mixed_axes(self, x: Array) -> Axes:
        return x.type.axes[-1:]

    def computed(self, x: NDArray[Any]) -> NDArray[Any]:
        """Of rows of numbers, which it may overwrite."""
        given = x if self.function == "rfft" else x.view(np.result_type(x.dtype, 1j))
        out = given if self.function in ("fft", "ifft") else None
        # Without a factor to scale by, NumPy takes float32 through float64, in five times as long.
        with np.errstate(all="ignore"):
            y: NDArray[Any] = getattr(np.fft, self.function)(given, self.n, norm="ortho", out=out)
        return np.ascontiguousarray(y).view(x.dtype)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        columns = int(x.columns)

        def transform(ports: Ports, flat: list[NDArray[Any]]) -> list[NDArray[Any]]:
            return [self.computed(flat[0].reshape(-1, columns))]

        callback = Callback(f"np.fft.{self.function}", transform, is_pure=True)
        graph.emit(callback, inputs=[x], outputs=[y])
