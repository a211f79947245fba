"""The image helpers of `grenade.kernels`, at the sizes of Grenade's own benchmark."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Array, Case, Form, Timed, dimensions, random_array

_WINDOWS = {(3, 4): 2, (28, 28): 5, (100, 100): 10}  # by image size; the stride is 1
_MARGIN = 4


def _arrays(size: tuple[int, int], window: int, dtype: str) -> tuple[Array, Array, Array]:
    """An image without ties, a matrix of columns, and a gradient for the pooled image."""
    rows, columns = (side - window + 1 for side in size)
    ranks = np.random.default_rng(0).permutation(size[0] * size[1])
    return (
        ranks.reshape(1, *size).astype(dtype),
        random_array((window * window, rows * columns), dtype),
        random_array((1, rows, columns), dtype),
    )


def _with_grenade(kernel: str, size: tuple[int, int], window: int, dtype: str) -> Timed:
    from grenade import kernels

    image, columns, gradient = _arrays(size, window, dtype)
    calls: dict[str, Any] = {
        "im2col": lambda: kernels.im2col(image, window),
        "col2im": lambda: kernels.col2im(columns, (1, *size), window),
        "pool_forward": lambda: kernels.pool_forward(image, window, stride=1),
        "pool_backward": lambda: kernels.pool_backward(image, gradient, window, stride=1),
        "pad": lambda: kernels.pad(image, _MARGIN, _MARGIN, _MARGIN, _MARGIN),
        "crop": lambda: kernels.crop(image, _MARGIN, _MARGIN, _MARGIN, _MARGIN),
    }
    return Timed(calls[kernel])


def _with_torch(kernel: str, size: tuple[int, int], window: int, dtype: str) -> Timed:
    import torch
    from torch.nn import functional

    image, columns, gradient = map(torch.from_numpy, _arrays(size, window, dtype))

    def pool_backward() -> Any:  # like grenade's, it starts from the image and finds the maxima
        _, indices = functional.max_pool2d(image, window, 1, return_indices=True)
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return backward(gradient, image, [window] * 2, [1, 1], [0, 0], [1, 1], False, indices)

    calls: dict[str, Any] = {
        "im2col": lambda: functional.unfold(image, window),
        "col2im": lambda: functional.fold(columns, size, window),
        "pool_forward": lambda: functional.max_pool2d(image, window, 1),
        "pool_backward": pool_backward,
        "pad": lambda: functional.pad(image, [_MARGIN] * 4),
        "crop": lambda: image[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].contiguous(),
    }
    return Timed(calls[kernel])


def _case(kernel: str, size: tuple[int, int], window: int, dtype: str) -> Case:
    forms = [
        Form(GRENADE, partial(_with_grenade, kernel, size, window, dtype)),
        Form("torch", partial(_with_torch, kernel, size, window, dtype)),
    ]
    return Case(f"{kernel}/{dimensions(size)}", forms, quick=size in ((3, 4), (60, 60)))


def cases(dtype: str) -> Iterator[Case]:
    for kernel in ("im2col", "col2im", "pool_forward", "pool_backward"):
        for size, window in _WINDOWS.items():
            yield _case(kernel, size, window, dtype)
    for kernel in ("pad", "crop"):
        yield _case(kernel, (60, 60), 1, dtype)
