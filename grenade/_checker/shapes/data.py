"""Arrays that are handed to a network: the real checks, on each array that they could be."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, is_image, sizes_of
from grenade._base.sizes import TIME
from grenade._base.types import FLOAT32
from grenade._batch.reading import read_inputs
from grenade._checker.machine import Machine
from grenade._checker.values import GAP, Data, Dict, Recipe, Value, Values
from grenade._losses.base import BuiltInLoss
from grenade._losses.targets import Output, TargetSpec
from grenade._model.spec import ModelSpec
from grenade._network import Network

_ANY_SIZE = 2
_MOST_ELEMENTS = 2**22


class _TooLarge(Exception):
    pass


def check_input(m: Machine, network: Recipe, x: Value, *, is_step: bool = False) -> None:
    shape: Any = getattr(network.layer, "_shape", None)
    pairs = [(shape, x)]
    if isinstance(shape, dict) and isinstance(x, Dict):
        pairs = [(shape.get(name), each) for name, each in m.memory.read(x) or ()]
    for expected, given in pairs:
        if type(expected) is tuple and isinstance(given, Data) and expected[is_step:]:
            _check_samples(m, expected[is_step:], given)


def _check_samples(m: Machine, shape: Shape, x: Data) -> None:
    spec = ModelSpec(Network._described(shape), shape, FLOAT32, "strict")
    trials = _could_be(x.axes, shape)
    _require_one(m, x, ((each, lambda array: read_inputs(spec, array)) for each in trials))


def check_target(m: Machine, network: Recipe, loss: Value, x: Value, y: Value) -> None:
    """x may be one sample or a batch, and of any length, unless its annotation says otherwise."""
    output = network.shapes and network.shapes.outputs.get("")
    if not (output and isinstance(loss, BuiltInLoss)):
        return
    if any(type(size) is not int and size != TIME for size in sizes_of(output)):
        return
    try:  # the output may hold the parameters of a distribution
        widths = [loss._width(output[-1])] if hasattr(loss, "_width") else []
    except ShapeError as error:
        m.fail(error)
        return
    if not isinstance(y, Data):
        return
    axes, rank = x.axes if isinstance(x, Data) else (GAP,), len(network.shapes.shape)
    batches: list[Values] = [(), (None,)]
    if rank and not any(axis is GAP for axis in axes):
        batches = [axes[: len(axes) > rank]]

    def reading(batch: int, shape: tuple[int, ...]) -> Callable[[Any], object]:
        if math.prod(shape) > _MOST_ELEMENTS:
            raise _TooLarge
        outputs = {"": Output(shape[:batch], shape[batch:], FLOAT32, is_image(output))}
        return lambda target: loss._read({"": target}, None, outputs, TargetSpec(), {})

    trials = (
        (target, reading(len(batch), shape))
        for batch in batches[::-1]
        for shape in _could_be((*batch, *output), y.axes)
        for target in _could_be(y.axes, (*shape, *widths))
    )
    _require_one(m, y, trials)


def _could_be(axes: Values, wanted: Values) -> Iterator[tuple[int, ...]]:
    """The rules compare sizes for equality, so the only ones worth trying are those wanted."""
    gaps = [index for index, axis in enumerate(axes) if axis is GAP]
    sizes = [*dict.fromkeys([_ANY_SIZE, *(size for size in wanted if type(size) is int), 1])]
    for count in range(len(wanted) + 2) if gaps else [0]:
        found = (*axes[: gaps[0]], *[None] * count, *axes[gaps[-1] + 1 :]) if gaps else axes
        yield from itertools.product(*([axis] if type(axis) is int else sizes for axis in found))


def _require_one(
    m: Machine, data: Data, trials: Iterator[tuple[tuple[int, ...], Callable[[Any], object]]]
) -> None:
    first = None
    try:
        for count, (shape, check) in enumerate(trials):
            m.spend(5)
            if count > 2000 or min(shape, default=1) < 1:
                return
            try:
                with warnings.catch_warnings(action="ignore"):
                    check(np.broadcast_to(np.float32(0), shape))
                return
            except ShapeError as error:
                first = first or (error, shape)
    except (_TooLarge, ValueError):
        return
    if first:
        m.fail(_as_annotated(*first, data))


def _as_annotated(error: ShapeError, tried: tuple[int, ...], data: Data) -> ShapeError:
    """The sizes that were only tried are not shown."""
    written = ", ".join("..." if axis is GAP else repr(axis) for axis in data.axes)
    head, found, tail = error.problem.partition(f"has shape {tried}")
    if not found:
        head, found, tail = error.problem.rpartition(f"has {tried}")
    shown = found.replace(str(tried), f"({written}{',' if len(data.axes) == 1 else ''})")
    return ShapeError(head + shown + tail, fix=error.fix if tried == data.axes else "")
