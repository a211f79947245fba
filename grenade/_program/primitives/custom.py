"""Results whose gradient is a function of the user's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from grenade._program.primitives.movement import zeros
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Axes, Type


class Subprogram(NamedTuple):
    """Equations that have been cut out of a trace, to be put back on other arrays."""

    arguments: tuple[Array, ...]
    captured: tuple[Array, ...]
    equations: tuple[Equation, ...]
    results: tuple[Array, ...]

    def __call__(self, arguments: Sequence[Array], captured: Sequence[Array]) -> list[Array]:
        twins: dict[Array | None, Any] = {None: None}
        twins.update(zip(self.arguments + self.captured, (*arguments, *captured), strict=True))
        for primitive, inputs, outputs, *_ in self.equations:
            found = primitive.outputs(*(twins[x] for x in inputs))
            twins.update((y, new) for y, new in zip(outputs, found, strict=True) if y is not None)
        return [twins[y] for y in present(self.results)]


class CustomGradient(Primitive):
    """It gives its first inputs, a function's results, as they are.

    After them come that function's arguments, what the pullback captures, and whatever else the
    function read, which can have no gradient.
    """

    pullback: Subprogram
    name: str

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self,)

    def parted(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The results, the arguments, the captured arrays and the others."""
        first = len(self.pullback.arguments)
        second = first + len(self.pullback.results)
        third = second + len(self.pullback.captured)
        return inputs[:first], inputs[first:second], inputs[second:third], inputs[third:]

    def type(self, *inputs: Array) -> tuple[Type, ...]:
        return tuple(y.type for y in self.parted(inputs)[0])

    def gradient(self, dy: Sequence[Array | None], y: Sequence[Array], *inputs: Array) -> list[Any]:
        results, _, captured, others = self.parted(inputs)
        seeds = [zeros(x.type) if dx is None else dx for x, dx in zip(y, dy, strict=True)]
        found = self.pullback(seeds, captured)
        return [
            *[None] * len(results),
            *found,
            *[None] * len(captured),
            *[self._lost] * len(others),
        ]

    def _lost(self) -> Array:
        raise TypeError(
            f"{self.name} has a custom gradient, and reads an array that needs a gradient but is"
            " not one of its arguments; pass that in, or use g.stop_gradient on it"
        )

    def mixed_axes(self, *inputs: Array) -> Axes:
        return ()
