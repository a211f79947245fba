"""A graph of layers, and how it nests into series and branches."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import grenade as g
from grenade._base.shapes import Shape, as_shape
from grenade._program import Array
from grenade.interop._layers import both_ways, in_series, reshaping

MOST_BRANCHES = 1000
_WIDEST_SUM = 64  # A chain of Adds becomes one Merge, which is made afresh for each of them.

_numbers = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class LayerVertex:
    """The input; or a layer on one parent; or an empty `Concat` or `Merge` of several."""

    shape: Shape
    layer: g.Layer
    parents: tuple["LayerVertex", ...] = ()
    subject: str = ""
    """For a join, its node in the file."""
    number: int = field(default_factory=lambda: next(_numbers))

    @classmethod
    def start(cls, shape: Shape) -> "LayerVertex":
        return cls(shape, g.Trivial())

    def then(self, layer: g.Layer) -> "LayerVertex":
        return LayerVertex(as_shape(layer.output_shape(self.shape)), layer, (self,))

    def viewed(self, shape: Shape) -> "LayerVertex":
        layers = reshaping(self.shape, shape)
        return self.then(layers[0]) if layers else self


@dataclass(frozen=True)
class Reversed(g.Layer):
    """A sequence from its end to its start. It must turn out to be part of a `Bidirectional`."""

    subject: str

    def forward(self, x: Array) -> Array:
        return x


class _Branch(NamedTuple):
    origin: LayerVertex
    layers: list[g.Layer]


def layers_up_to(output: LayerVertex) -> list[g.Layer]:
    vertices, waiting = {output}, [output]
    while waiting:
        found = set(waiting.pop().parents) - vertices
        vertices |= found
        waiting += found
    reduction = _BlockFinder(Counter(parent for vertex in vertices for parent in vertex.parents))
    for vertex in sorted(vertices, key=lambda vertex: vertex.number):
        if len(vertex.parents) > 1:
            reduction.join(vertex)
    return _finished(reduction.extended(_Branch(output, [])).layers)


class _BlockFinder:
    """Replaces each join, and the paths that meet there, by one block."""

    def __init__(self, readers: Counter[LayerVertex]) -> None:
        self._readers = readers
        self._blocks: dict[LayerVertex, _Branch] = {}

    def extended(self, path: _Branch) -> _Branch:
        """The path from as far back as there is no fork."""
        origin, earlier = path.origin, []
        while origin.parents and self._readers[origin] <= 1:
            origin, layers = self._blocks.get(origin) or (origin.parents[0], [origin.layer])
            earlier.append(layers)
        return _Branch(origin, [*itertools.chain(*reversed(earlier)), *path.layers])

    def join(self, vertex: LayerVertex) -> None:
        paths = [self.extended(_Branch(parent, [])) for parent in vertex.parents]
        is_sum = isinstance(vertex.layer, g.Merge)
        while True:
            fork = max((path.origin for path in paths), key=lambda origin: origin.number)
            places = [index for index, path in enumerate(paths) if path.origin is fork]
            is_last = len(places) == len(paths)
            are_together = is_sum or places[-1] - places[0] < len(places)
            if not is_last and not (are_together and len(places) == self._readers[fork]):
                raise ValueError(
                    f"{vertex.subject}: the graph is not series-parallel here:"
                    " branches must join in the reverse of the order in which they forked"
                )
            branches = [paths[index].layers for index in places]
            joined = _Branch(fork, _sum(branches) if is_sum else _concatenation(branches))
            self._readers[fork] -= len(places) - 1
            if is_last:
                self._blocks[vertex] = joined
                return
            paths = [path for path in paths if path.origin is not fork]
            paths.insert(places[0], self.extended(joined))


def _finished(layers: list[g.Layer]) -> list[g.Layer]:
    result: list[g.Layer] = []
    for layer in layers:
        inner = layer
        while isinstance(inner, g.EachStep):
            inner = inner.block
        if isinstance(inner, Reversed):
            raise ValueError(f"{inner.subject}: only half of a Bidirectional can run in reverse")
        result.append(layer)
    return result


def _block(layers: list[g.Layer]) -> g.Layer:
    return in_series(_finished(layers))


def _sum(branches: list[list[g.Layer]]) -> list[g.Layer]:
    if len(branches) == 2 and not all(branches):
        return [g.Residual(_block(branches[0] or branches[1]))]
    first, *others = map(_block, branches)
    if isinstance(first, g.Merge) and len(first.branches) < _WIDEST_SUM:
        return [g.Merge(*first.branches, *others)]
    return [g.Merge(first, *others)]


def _concatenation(branches: list[list[g.Layer]]) -> list[g.Layer]:
    return _bidirectional(*branches) or [g.Concat(*map(_block, branches))]


def _bidirectional(ahead: list[g.Layer], *others: list[g.Layer]) -> list[g.Layer] | None:
    """Recognizes `block` beside `reversal, block, reversal`, or both with a LastStep to end."""
    if len(others) != 1 or not ahead or not others[0]:
        return None
    behind = others[0]
    is_shared = isinstance(ahead[0], g.Reshape) and repr(ahead[0]) == repr(behind[0])
    views = ahead[:1] if is_shared else []
    ahead, behind = ahead[len(views) :], behind[len(views) :]
    if not ahead or len(behind) < 2 or not isinstance(behind[0], Reversed):
        return None
    last = isinstance(behind[-1], g.LastStep) and isinstance(ahead[-1], g.LastStep)
    if not last and not isinstance(behind[-1], Reversed):
        return None
    directions = _block(ahead[:-1] if last else ahead), _block(behind[1:-1])
    if directions[0]._structure() != directions[1]._structure():
        return None
    return [*views, both_ways(*directions, last=last)]
