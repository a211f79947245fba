"""Where a chain finds each array, behind any views, slices, transposes and broadcasts."""

from typing import Any, NamedTuple

from grenade._base.sizes import Extent
from grenade._program.primitives.memory import Access, Rearrangement, whole
from grenade._program.primitives.sources import Literal
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, present
from grenade._program.types import Type, sizes


def domain_of(type: Type) -> tuple[Extent, ...]:
    """All its sizes but the ones, which make no difference to a chain."""
    return tuple([size for size in sizes(type.all_axes) if size != 1])


def squeezed(access: Access, type: Type) -> Access:
    pairs = zip(access.strides, sizes(type.all_axes), strict=True)
    return Access(tuple([stride for stride, size in pairs if size != 1]), access.offset)


class StridedView(NamedTuple):
    """The elements of `source`, with an `Access` for `how`. With no source, `how` is a number."""

    source: Array | None
    how: Any


class StridedViews:
    def __init__(self, equations: list[Equation]) -> None:
        self._indirect: dict[Array | None, StridedView] = {}
        self._strided: set[Array | None] = set()
        for primitive, inputs, outputs, *_ in equations:
            if isinstance(primitive, Literal):
                self._indirect[outputs[0]] = StridedView(None, primitive.value)
            elif isinstance(primitive, Rearrangement | View):
                self._see_through(primitive, *present(inputs + outputs))

    def _see_through(self, primitive: Rearrangement | View, x: Array, y: Array) -> None:
        source, how = self.own(x)
        if source is None:
            pass
        elif isinstance(primitive, Rearrangement):
            how = primitive.access(x.type, how)
        elif x not in self._strided:
            how = whole(y.type)
        elif domain_of(x.type) == domain_of(y.type):
            strides = iter(squeezed(how, x.type).strides)
            spaced = (0 if size == 1 else next(strides) for size in sizes(y.type.all_axes))
            how = Access(tuple(spaced), how.offset)
        else:
            return
        self._indirect[y] = StridedView(source, how)
        if x in self._strided or isinstance(primitive, Rearrangement):
            self._strided.add(y)

    def is_indirect(self, x: Array | None) -> bool:
        """Whether a chain can read it without its being made."""
        return x in self._indirect

    def is_strided(self, x: Array | None) -> bool:
        """Whether making it would also take a copy."""
        return x in self._strided

    def source(self, x: Array | None) -> Array | None:
        return self._indirect[x].source if x in self._indirect else x

    def own(self, x: Array) -> StridedView:
        return self._indirect.get(x) or StridedView(x, whole(x.type))

    def within(self, x: Array, result: Type) -> StridedView:
        """For a chain whose domain is that of a result to which x is broadcast."""
        source, how = reading = self.own(x)
        if source is None:
            return reading
        return StridedView(source, squeezed(how.spread(x.type, result), result))
