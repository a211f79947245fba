"""The gradient of a stencil, such as `u[2:] + u[:-2]`, as one pass over memory.

It is a sum of arrays that are each spread among zeros, often the same array in several places.
Framed with zeros once, that array has each of them as a slice, which a chain reads where it lies.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.movement import Broadcast, Spread, StridedSlice
from grenade._program.primitives.sources import Literal
from grenade._program.primitives.updates import Box, UpdateSlice
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Type

_MOST_TERMS = 64


class _Term(NamedTuple):
    array: Array
    corner: tuple[int, ...]
    """Where it starts along each axis of the sum."""


def with_stencils_gathered(equations: list[Equation]) -> list[Equation]:
    """What it replaces is left for `dce`."""
    if sum(isinstance(each.primitive, Spread) for each in equations) < 2:
        return equations
    readers = Counter(x for equation in equations for x in equation.inputs)
    parts: dict[Array | None, Equation] = {}
    for each in equations:
        if _is_shift(each) or (_is_sum(each) and any(x in parts for x in each.inputs)):
            parts[each.outputs[0]] = each
    holes = _with_holes(equations)
    inner = {x for e in parts.values() for x in e.inputs if x in parts and readers[x] == 1}
    inner |= {y for y, equation in parts.items() if _is_shift(equation)}

    def terms_of(equation: Equation) -> list[_Term]:
        (y,), terms = present(equation.outputs), list[_Term]()
        waiting = [_Term(y, (0,) * y.ndim)]
        while waiting and len(terms) + len(waiting) <= _MOST_TERMS:
            x, corner = term = waiting.pop()
            if x is not y and x not in inner:
                terms.append(term)
                continue
            primitive, inputs, *_ = parts[x]
            if isinstance(primitive, Spread):
                moved = [*corner]
                moved[primitive.axis] += int(primitive.start)
                corner = (*moved,)
            waiting += (_Term(each, corner) for each in present(inputs)[::-1])
        return [] if waiting else terms

    def rewritten(equation: Equation) -> list[Equation]:
        if not _is_sum(equation) or (y := equation.outputs[0]) not in parts or y in inner:
            return [equation]
        corners: defaultdict[Array, list[tuple[int, ...]]] = defaultdict(list)
        for array, corner in terms_of(equation):
            corners[array].append(corner)
        if not any(len({*each}) > 1 for each in corners.values()):
            return [equation]
        return _Gatherer(equation, holes).summed(corners)

    return [new for old in equations for new in rewritten(old)]


def _with_holes(equations: list[Equation]) -> dict[Array | None, Equation]:
    """The arrays that have had zeros written into them, as the gradient of a write has."""
    zeros, found = set[Array | None](), {}
    for equation in equations:
        primitive, inputs, outputs, *_ = equation
        is_spread = isinstance(primitive, Broadcast) and inputs[0] in zeros
        if is_spread or (isinstance(primitive, Literal) and primitive.value == 0):
            zeros.add(outputs[0])
        elif isinstance(primitive, UpdateSlice) and inputs[1] in zeros:
            found[outputs[0]] = equation
    return found


def _is_sum(equation: Equation) -> bool:
    is_add = equation.primitive.identity == (Elementwise, "add", ())
    types = {x.type for x in present(equation.inputs)} if is_add else set()
    return len(types) == 1 and types.pop().dtype.kind == "f"


def _is_shift(equation: Equation) -> bool:
    spread = equation.primitive
    return isinstance(spread, Spread) and spread.step == 1 and isinstance(spread.start, int)


class _Gatherer:
    def __init__(self, total: Equation, holes: dict[Array | None, Equation]) -> None:
        self._holes = holes
        self._total, self._whole = total, present(total.outputs)[0].type
        self._equations: list[Equation] = []

    def summed(self, corners: dict[Array, list[tuple[int, ...]]]) -> list[Equation]:
        for x in [x for x in corners if x in self._holes]:
            self._fill_hole(x, corners)
        total, *terms, last = (x for pair in corners.items() for x in self._placed(*pair))
        for term in terms:
            total = self._new(Elementwise("add"), total, term)
        return [*self._equations, self._total._replace(inputs=(total, last))]

    def _fill_hole(self, x: Array, corners: dict[Array, list[tuple[int, ...]]]) -> None:
        """A term that just covers the zeros of another goes in their place."""
        update, (around, hole) = self._holes[x].primitive, present(self._holes[x].inputs)
        assert isinstance(update, UpdateSlice)
        starts = {each.axis: each.start for each in update.region.slices if each.step == 1}
        corner = tuple(starts.get(axis, 0) for axis in range(x.ndim))
        if len(starts) < len(update.region.slices) or corners.get(x) != [(0,) * x.ndim]:
            return
        for part, places in corners.items():
            if part.type == hole.type and places == [corner] and x.shape == self._whole.shape:
                corners[self._new(update, around, part)] = corners.pop(x)
                del corners[part]
                return

    def _placed(self, x: Array, corners: list[tuple[int, ...]]) -> Iterator[Array]:
        """x among zeros, at each of those corners."""
        whole, frame = self._whole, self._whole
        furthest = [max(starts) for starts in zip(*corners, strict=True)]
        for axis, starts in enumerate(zip(*corners, strict=True)):
            frame = frame.with_axis(axis, whole.shape[axis] + max(starts) - min(starts))
        framed = self._framed(x, frame, furthest)
        for corner in corners:
            y = framed
            for axis, size in enumerate(whole.shape):
                if frame.shape[axis] != size:
                    y = self._new(StridedSlice(axis, furthest[axis] - corner[axis], size), y)
            yield y

    def _framed(self, x: Array, frame: Type, corner: list[int]) -> Array:
        axes = (axis for axis, size in enumerate(x.shape) if size != frame.shape[axis])
        if not (slices := [StridedSlice(axis, corner[axis], x.shape[axis]) for axis in axes]):
            return x
        zeros = self._new(Broadcast(frame), self._new(Literal(0.0, x.dtype)))
        return self._new(UpdateSlice(Box(tuple(slices))), zeros, x)

    def _new(self, primitive: Primitive, *inputs: Array) -> Array:
        y = Array(primitive.type(*inputs))
        self._equations.append(
            self._total._replace(primitive=primitive, inputs=inputs, outputs=(y,))
        )
        return y
