"""The state of a loop. If a step widens it, as from integers to floats, that is traced again."""

from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.types import BOOL
from grenade._program.flattening import flattened, promoted
from grenade._program.loops.arguments import alike, same_names
from grenade._program.loops.iteration import Iteration
from grenade._program.primitives.callbacks import PythonCall
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.trace import Array, Equation
from grenade._program.trees import filled, named
from grenade._program.types import Axes, Type, broadcast


class Carry:
    def __init__(self, loop: str, state: Any, batch: Axes) -> None:
        self._loop, self.batch = loop, batch
        self.variables: list[Array] = []
        self.nexts: list[Array] = []
        self._start_from(state)

    def _start_from(self, state: Any) -> None:
        self.first, self._flat = state, flattened(state, "state")
        self.spread_over(*self._flat.arrays.values())

    def spread_over(self, *arrays: Array) -> bool:
        """Gives it a value for every sample that they have. Returns whether it had one already."""
        batches = [Type((), BOOL, self.batch), *(x.type.with_axes() for x in arrays)]
        before, self.batch = self.batch, broadcast(batches, BOOL).batch
        return self.batch == before

    @property
    def types(self) -> list[Type]:
        return [x.type._replace(batch=self.batch) for x in self._flat.arrays.values()]

    @property
    def firsts(self) -> dict[str, Array]:
        pairs = zip(self._flat.arrays.items(), self.types, strict=True)
        return {name: broadcast_to(x, type) for (name, x), type in pairs}

    def inside(self, iteration: Iteration) -> Any:
        """The state as a step gets it."""
        self.variables = [*map(iteration.state, self.types)]
        return self._flat.rebuilt(self.variables)

    def settles(self, after: Any) -> bool:
        """Takes the state that the step returned. If that is wider, it now starts so."""
        old, new = named(self.first, "state"), named(after, "state")
        same_names(old, new, "state", self._loop)
        wider = [promoted(leaf, new[name]) for name, leaf in old.items()]
        if any(a is not b for a, b in zip(wider, old.values(), strict=True)):
            self._start_from(filled(self.first, wider))
            return False
        after = filled(self.first, [promoted(new[name], leaf) for name, leaf in old.items()])
        found = alike(self._flat.arrays, flattened(after, "state").arrays, "state", self._loop)
        if not self.spread_over(*found):
            return False
        pairs = zip(found, self.types, strict=True)
        self.nexts = [broadcast_to(cast(x, type.dtype), type) for x, type in pairs]
        return True

    @property
    def next(self) -> Any:
        """The state that the step returned, all in arrays: a recording would keep a number."""
        return self._flat.rebuilt(self.nexts)

    def last(self, iteration: Iteration) -> Any:
        return self._flat.rebuilt(map(iteration.last, self.variables))


def cut_out(iteration: Iteration, where: str) -> list[Equation]:
    """The equations of a step, if it is one that can be repeated."""
    equations = iteration.cut()
    for primitive, _, outputs, _, place, _ in equations:
        if isinstance(primitive, NormalizeBatch) and outputs[2] is not None:
            problem, fix = "a BatchNorm in training", "use LayerNorm, or put it in Frozen"
        elif isinstance(primitive, PythonCall):
            problem, fix = "a CustomLayer", "write it as a Module"
        else:
            continue
        raise ShapeError(f"cannot have {problem} in {where}: {place}", fix=fix)
    return equations
