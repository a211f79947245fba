"""Layers that vary each training image at random. In inference, y = x."""

from typing import Any

import numpy as np

from grenade._base.checking import require_sizes
from grenade._program import Array
from grenade._program.functions import random_uniform
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import image_of


@built_in
class RandomFlip(Layer):
    """In training, mirrors half of the images from left to right."""

    def forward(self, x: Any) -> Any:
        image_of(self, x)
        if not self._site.training:
            return x
        flipped: Any = np.where(random_uniform() < 0.5, x[..., ::-1], x)
        return self._site.moves_pixels(flipped)


@built_in
class RandomShift(Layer):
    """In training, moves each image by up to `pixels` down or up, and right or left.

    Every such shift is equally likely. Zeros fill the edge that it leaves.
    """

    pixels: int

    def __post_init__(self) -> None:
        require_sizes(self, least=0, most=2**24, pixels=self.pixels)

    def forward(self, x: Array) -> Array:
        image_of(self, x)
        if not (self._site.training and self.pixels):
            return x
        return self._site.moves_pixels(self._shifted(self._shifted(x, -2), -1))

    def _shifted(self, x: Any, axis: int) -> Any:
        size, reach = x.shape[axis], self.pixels
        shift = np.minimum((random_uniform() * (2 * reach + 1)).astype(int), 2 * reach) - reach
        sources = shift + np.arange(size)
        is_inside = ((sources >= 0) & (sources < size)).reshape(size, *(1,) * (-1 - axis))
        return np.where(is_inside, np.take(x, np.clip(sources, 0, size - 1), axis), 0.0)
