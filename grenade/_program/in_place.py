"""Keeps a small read or write from costing as much as the whole array."""

import functools
import operator
from collections.abc import Iterator

from grenade._program.primitives.memory import Rearrangement
from grenade._program.primitives.movement import Spread, StridedSlice
from grenade._program.primitives.sources import Copy
from grenade._program.primitives.updates import Box, UpdateRows, UpdateSlice, usual_size
from grenade._program.primitives.views import View, view
from grenade._program.trace import Array, Equation, current, present

_LEAST_ELEMENTS = 256  # fewer are copied in the time that one more instruction takes
_MOST_SHARE = 1 / 4


def _is_small_part(part: Array, whole: Array) -> bool:
    size = usual_size(whole.type)
    return size >= _LEAST_ELEMENTS and usual_size(part.type) <= _MOST_SHARE * size


def with_parts_copied(equations: list[Equation]) -> list[Equation]:
    """Copies out the small slices of each array that is about to be changed in place.

    A chain would read them where they are, perhaps much later, and so keep the whole array alive.
    """
    if not any(isinstance(each.primitive, UpdateSlice | UpdateRows) for each in equations):
        return equations
    sources: dict[Array, Array] = {}
    changed, read = set[Array](), set[Array | None]()
    for primitive, inputs, outputs, *_ in equations:
        arrays = present(inputs)
        if isinstance(primitive, Rearrangement | View):
            sources[present(outputs)[0]] = sources.get(arrays[0], arrays[0])
            continue
        read.update(arrays)
        is_slice_in_place = isinstance(primitive, UpdateSlice) and primitive.is_in_place(*arrays)
        if is_slice_in_place or isinstance(primitive, UpdateRows):
            changed.add(sources.get(arrays[0], arrays[0]))

    def rewritten(equation: Equation) -> Iterator[Equation]:
        y = equation.outputs[0] if equation.is_single else None
        if y in read and y in sources and sources[y] in changed and _is_small_part(y, sources[y]):
            yield equation._replace(outputs=(inside := Array(y.type),))
            yield equation._replace(primitive=Copy(), inputs=(inside,))
        else:
            yield equation

    return [new for old in equations for new in rewritten(old)]


def sum_of(terms: list[Array]) -> Array:
    """The gradient of a small slice is added last, and only where it is not zero."""
    parts = [*map(_small_part, terms)]
    whole = [term for term, part in zip(terms, parts, strict=True) if part is None]
    total = functools.reduce(operator.add, whole) if whole else terms[0]
    for region, part in filter(None, parts if whole else parts[1:]):
        total = UpdateSlice(region)(total, view(region.of(total) + part, region.type(total.type)))
    return total


def _small_part(term: Array) -> tuple[Box, Array] | None:
    """Where it is not zero, and what it is there."""
    slices, part = {}, term
    while isinstance(spread := current().producer(part).primitive, Spread):
        if spread.axis in slices or not isinstance(spread.step, int) or spread.step < 0:
            break
        (part,) = present(current().producer(part).inputs)
        count = part.shape[spread.axis]
        slices[spread.axis] = StridedSlice(spread.axis, spread.start, count, spread.step)
    return (Box(tuple(slices.values())), part) if _is_small_part(part, term) else None
