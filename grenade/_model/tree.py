"""A tree of layers, and the walk that traces it."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, as_shape, spelled
from grenade._base.types import ArrayLike
from grenade._model.declarations import Declaration
from grenade._program import Array, Equation, Type, current
from grenade._program.primitives.movement import zeros
from grenade._program.provenance import ancestry
from grenade._program.scope import Scope
from grenade._running.run import Run, Tracked


class Description:
    """What a kind of layer defines. Only `_trace_forward` has no default."""

    _freezes: ClassVar[bool] = False

    def _trace_forward(self, x: Array, site: "Site") -> Array:
        """Its output for one sample, in primitives. Raises `ShapeError` if x is unfit."""
        raise NotImplementedError(f"{type(self).__name__} must derive from CustomLayer")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        """Its parameters and buffers."""
        return {}

    def _draw(self, shape: Shape, rng: "np.random.Generator") -> Mapping[str, ArrayLike]:
        return {name: d.draw(d.shape, rng) for name, d in self._declare(shape).items()}

    def _parts(self) -> Mapping[str, "Description"]:
        """The layers inside it, by what each adds to its keys."""
        return {}

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What its constructor needs to make it again, less the keywords left at their default."""
        return (), {}

    def _why_not_after(self, previous: "Description") -> ShapeError | None:
        """An error for a neighbour whose shape fits, but which is surely a mistake."""
        return None

    # What all kinds share.

    def __repr__(self) -> str:
        positional, keywords = self._arguments()
        shown = [*map(repr, positional), *(f"{key}={value!r}" for key, value in keywords.items())]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _mismatch(self, problem: str, fix: str = "") -> ShapeError:
        return ShapeError(problem, kind=type(self).__name__, fix=fix)

    def _altered(self, **attributes: object) -> Self:
        altered = object.__new__(type(self))
        altered.__dict__.update(self.__dict__, **attributes)
        return altered

    def _portable(self) -> Self:
        """This description without any function given as `init`, for once it has been called."""
        return self

    def _over(self, shape: Shape) -> Self:
        """This description, for inputs of `shape`. Only a network fixes its own."""
        return self

    def _structure(self) -> tuple[Any, ...]:
        positional, keywords = self._arguments()
        keywords.pop("init", None)
        parts = (a._structure() if isinstance(a, Description) else a for a in positional)
        return type(self), *parts, *keywords.items()


class Node:
    """One layer in its place. The same description in two places is two nodes.

    The survey fills in what follows from the input's shape.
    """

    def __init__(self, layer: Description, position: str = "", frozen: bool = False) -> None:
        self.layer, self.position, self.frozen = layer, position, frozen
        kind = type(layer).__name__
        self.place = f"layer {position} ({kind})" if position else kind
        self.number = 0
        self.shape: Shape = ()
        self.output_shape: Shape = ()
        self.remark = self.warning = ""
        frozen = frozen or layer._freezes
        self.children = [Node(part, self.key(key), frozen) for key, part in layer._parts().items()]

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        return self.layer._declare(self.shape)

    def key(self, name: str) -> str:
        return f"{self.position}.{name}" if self.position and name else self.position or name

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of their parameters."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


class Site(Scope):
    """One call of a layer, as that layer sees it.

    Its weights are the same at every site. Random numbers, statistics and state belong to one.
    """

    def __init__(self, node: Node, run: Run, x: Array) -> None:
        self.node, self.run = node, run
        self.shape, self.batch = spelled(x.shape), x.type.batch
        self.training = run.training and not node.frozen
        self._use = run.uses[node]
        run.uses[node] += 1
        self._numbers = itertools.count(node.number + (self._use << 20), 1 << 40)

    def part(self, index: int, x: Array) -> Array:
        return call(self.node.children[index], self.run, x)

    def parameter(self, name: str) -> Array:
        declared = self.node.declarations[name]
        shape = declared.shape[::-1] if declared.transposed else declared.shape
        return self.run.parameter(self.node.key(name), shape)

    def optional(self, name: str) -> Array | None:
        """A parameter that the layer may not have."""
        return self.parameter(name) if name in self.node.declarations else None

    def buffer(self, name: str) -> Array:
        return self.run.buffer(self.node.key(name), self.node.declarations[name].shape)

    def track(self, statistics: Array, mean: str, variance: str, momentum: float) -> None:
        """Has each update move those two buffers towards the batch's statistics."""
        features, key = self.node.declarations[mean].shape[0], self.node.key
        tracked = Tracked(self.node.place, key(mean), key(variance), features, momentum)
        self.run.statistics.append((tracked, statistics))

    def _state_key(self, name: str, type: Type) -> str | None:
        """Steps that count as samples carry no state from call to call."""
        key = self.node.key(f"{name}.{self._use}" if self._use else name)
        return key if len(type.batch) == 1 else None

    def first_state(self, name: str, type: Type) -> Array:
        key = self._state_key(name, type)
        return self.run.state(key, type) if key else zeros(type)

    def keep_state(self, name: str, state: Array) -> None:
        if key := self._state_key(name, state.type):
            self.run.final_state[key] = state

    def remark(self, text: str) -> None:
        """What a summary should point out."""
        self.node.remark = text

    def warn(self, text: str) -> None:
        """For when the network is built."""
        self.node.warning = text

    def sign(self, sequence: Array) -> Array:
        """Marks a sequence as this layer's, for `signers`."""
        self.run.made_by[sequence] = self.node.layer
        return sequence

    def signers(self, x: Array) -> list[object]:
        """The layers that signed what x is made of, if its steps are still those."""
        made_by = self.run.made_by

        def passes(equation: Equation) -> bool:
            y = equation.outputs[0]
            keeps_steps = y is not None and y.ndim > 1 and y.shape[0] == x.shape[0]
            return keeps_steps and y not in made_by and not equation.primitive.is_essential

        found = ancestry(x, passes) if made_by and current().is_survey else ()
        return [made_by[y] for e, _ in found if (y := e.outputs[0]) is not None and y in made_by]


def call(node: Node, run: Run, x: Array) -> Array:
    trace = current()
    site, outer = Site(node, run, x), (trace.place, trace.scope)
    is_first = trace.is_survey and not node.shape
    if is_first:
        node.shape = site.shape
    trace.place, trace.scope = node.place, site
    try:
        y = node.layer._trace_forward(x, site)
    finally:
        trace.place, trace.scope = outer
    if is_first:
        node.output_shape = as_shape(spelled(y.shape))
    return y
