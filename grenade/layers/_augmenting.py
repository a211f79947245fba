"""Layers that vary each training image at random, and a list of them as a trainer's `augment`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from grenade._base.checking import require_sizes
from grenade._base.errors import ShapeError
from grenade._losses.augmentation import Augmentation, Sample
from grenade._program import current
from grenade._program.functions import random_uniform
from grenade._program.provenance import with_pixels_of
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import image_of

Move: TypeAlias = Callable[[Any], Any]
"""Moves the pixels along the last two axes of an array. Every call moves them alike."""

_USE_A_FUNCTION = "pass a function, as augment=f, which moves x and y as they need"


@built_in
class RandomFlip(Layer):
    """In training, mirrors half of the images (channels, rows, columns) from left to right.

    It moves only the input. To move a mask along with it, give it to the trainer as `augment=`.

    Examples:
        >>> net = g.Network((1, 1, 2), g.RandomFlip())
        >>> _, y = net.run_forwards(np.tile([1, 2], (20, 1, 1, 1)), seed=0)
        >>> np.unique(y.reshape(20, 2), axis=0).tolist()
        [[1.0, 2.0], [2.0, 1.0]]
    """

    def forward(self, x: Array) -> Array:
        image_of(self, x)
        return self._site.moves_pixels(self._drawn()(x)) if self._site.training else x

    def _drawn(self) -> Move:
        flips = random_uniform() < 0.5
        return lambda x: np.where(flips, x[..., ::-1], x)


@built_in
class RandomShift(Layer):
    """In training, moves each image (channels, rows, columns) down or up, and right or left.

    Every shift is equally likely. Zeros fill the edge that it leaves.

    Args:
        pixels: The largest shift along each axis.

    Examples:
        >>> net = g.Network((1, 8, 8), g.RandomShift(2))
        >>> _, y = net.run_forwards(np.ones((1, 8, 8)))
        >>> bool(6 * 6 <= y.sum() <= 8 * 8)
        True
    """

    pixels: int

    def __post_init__(self) -> None:
        require_sizes(self, least=0, most=2**24, pixels=self.pixels)

    def forward(self, x: Array) -> Array:
        image_of(self, x)
        if not (self._site.training and self.pixels):
            return x
        return self._site.moves_pixels(self._drawn()(x))

    def _drawn(self) -> Move:
        reach = self.pixels
        down, right = (
            np.minimum((random_uniform() * (2 * reach + 1)).astype(int), 2 * reach) - reach
            for _ in range(2)
        )
        return lambda x: _shifted(_shifted(x, down, -2), right, -1)


def _shifted(x: Any, shift: Any, axis: int) -> Any:
    size = x.shape[axis]
    sources = shift + np.arange(size)
    is_inside = ((sources >= 0) & (sources < size)).reshape(size, *(1,) * (-1 - axis))
    return np.where(is_inside, np.take(x, np.clip(sources, 0, size - 1), axis), False)


@dataclass(frozen=True, repr=False)
class RandomMoves(Augmentation):
    """Moves alike each input, target and array of weights that has the images' height and width."""

    layers: tuple[RandomFlip | RandomShift, ...]

    def __repr__(self) -> str:
        return f"augment={list(self.layers)}"

    @property
    def _key(self) -> Hashable:
        return repr(self)

    def _vary(self, sample: Sample) -> Sample:
        pixels, moves = self._height_and_width(sample), [each._drawn() for each in self.layers]

        def moved(x: Any) -> Any:
            if x.ndim == 3 and x.shape[:2] == pixels != x.shape[1:]:  # the classes are last
                return np.moveaxis(moved(np.moveaxis(x, -1, 0)), 0, -1)
            for move in moves if x.shape[-2:] == pixels else ():
                x = move(x)
            return x

        return Sample(*({tag: moved(x) for tag, x in part.items()} for part in sample))

    def _height_and_width(self, sample: Sample) -> tuple[Any, ...]:
        grids = [x for x in sample.x.values() if [*map(type, x.type.axes[-2:])] == [int, int]]
        found = {x.shape[-2:] for x in [x for x in grids if x.ndim > 2] or grids}
        if len(found) != 1:
            shapes = ", ".join(f"x{tag} has shape {x.shape}" for tag, x in sample.x.items())
            problem = f"{self!r} needs images of one height and width, and {shapes}"
            raise ShapeError(problem, fix=_USE_A_FUNCTION)
        return found.pop()

    def _check_outputs(self, before: Sample, after: Sample, outputs: dict[str, Array]) -> None:
        images = {x: tag for tag, x in after.x.items() if x is not before.x[tag]}
        with_pixels = with_pixels_of(images, current().equations)
        for tag, y in after.y.items():
            compared = [outputs[tag]] if tag in outputs else outputs.values()
            follows = y.ndim and any(each in with_pixels for each in compared)
            if y is before.y[tag] and (follows or any(_is_picture_of(x, y) for x in images)):
                raise ShapeError(
                    f"{self!r} moves the pixels of each input, but cannot move those of y{tag},"
                    f" whose shape {y.shape} lacks the images' height and width",
                    fix=_USE_A_FUNCTION,
                )


def _is_picture_of(image: Array, y: Array) -> bool:
    """Whether y is shaped as the image would be if it were flattened or scaled."""
    height, width = image.shape[-2:]
    if y.ndim < 2:
        return y.shape in ((image.size,), (height * width,))
    rows, columns = y.shape[-2:]
    return 1 not in (rows, columns) and rows * width == columns * height
