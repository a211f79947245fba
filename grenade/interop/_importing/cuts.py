"""Where a graph is cut into segments: wherever one value alone goes on, with the batch first.

The nodes that depend on the inputs are the graph's *spine*, and a cut lies between two of them. Any
other node is run in each segment that needs it.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from grenade._base.shapes import MOST_AXES
from grenade._base.sizes import Extent, Size, is_same_size, symbol, symbols_in
from grenade._program import Array
from grenade.interop._importing.graph import ForeignGraph, ForeignNode, Survey

_MOST_REPEATS = 4  # of a graph's nodes in all its segments, on average

Span = tuple[int, int]
"""The first and the last place on the spine that need something."""


class Piece(NamedTuple):
    """A segment's share of one graph."""

    nodes: list[ForeignNode]
    spine: list[ForeignNode]
    takes: str | None
    gives: str | None
    """The values at its two cuts. The first piece takes the inputs, and the last gives outputs."""
    weights: dict[str, str]
    measured: list[str]
    """The values of earlier pieces whose shapes it needs."""


class Cutting:
    """One graph's possible cuts, each by the number of nodes of the spine before it."""

    def __init__(
        self, graph: ForeignGraph, survey: Survey, is_batch: Callable[[Array], bool]
    ) -> None:
        self.graph, self.values, self._is_batch = graph, survey.values, is_batch
        self._dependents = graph.dependents()
        self.known = {
            name: value
            for name, value in self.values.items()
            if name not in self._dependents and _is_known(value)
        }
        """What the graph fixes, and so needs no node."""
        nodes = [
            node for node in graph.nodes if not all(name in self.known for name in node.writes)
        ]
        self._nodes = nodes
        self._makers = {name: number for number, node in enumerate(nodes) for name in node.writes}
        self._spine = [node for node in nodes if self._is_on_spine(node)]
        self._made_at = dict.fromkeys(graph.inputs.values(), -1)
        self._made_at |= {name: n for n, node in enumerate(self._spine) for name in node.writes}
        self._spans, self._measured_until = self._uses()
        self.cuts = dict(self._possible_cuts())
        """The value at each."""

    def _is_on_spine(self, node: ForeignNode) -> bool:
        return not self._dependents.isdisjoint(node.writes)

    def _uses(self) -> tuple[dict[str, Span], dict[str, int]]:
        """Where each value is needed, and until where the shapes of those on the spine are."""
        end = len(self._spine)
        spans = dict.fromkeys(self.graph.outputs.values(), (end, end))
        measured_until: dict[str, int] = {}
        for node in reversed(self._nodes):
            if self._is_on_spine(node):
                span = (self._made_at[node.writes[0]],) * 2
            elif needed := [spans[name] for name in node.writes if name in spans]:
                span = _joined(needed)
            else:
                continue
            for name in node.reads:
                if node.measures and name in self._dependents:
                    measured_until[name] = max(span[1], measured_until.get(name, 0))
                else:
                    spans[name] = _joined([span, spans.get(name, span)])
        return spans, measured_until

    def _possible_cuts(self) -> Iterator[tuple[int, str]]:
        ending: dict[int, list[str]] = {}
        for name in self._made_at:
            if name in self._spans:
                ending.setdefault(self._spans[name][1], []).append(name)
        live = {name for name in self.graph.inputs.values() if name in self._spans}
        clocks_until: dict[str, int] = {}
        self._note_clocks(self.graph.inputs.values(), clocks_until)
        for place, (node, following) in enumerate(itertools.pairwise(self._spine)):
            live.update(name for name in node.writes if name in self._spans)
            live.difference_update(ending.get(place, ()))
            others = (name for name in node.writes if name not in live)
            self._note_clocks(others, clocks_until)
            if len(live) == 1 and not following.joins:
                (name,) = live
                needed = {clock for clock, until in clocks_until.items() if until > place}
                if name in node.writes and self._can_begin_segment(name, needed):
                    yield place + 1, name
            self._note_clocks(node.writes, clocks_until)

    def _note_clocks(self, names: Any, clocks_until: dict[str, int]) -> None:
        """Until where each free size is needed, for the shapes of those values."""
        for name in names:
            if name in self._measured_until:
                for clock in _clocks(self.values[name].shape):
                    until = max(self._measured_until[name], clocks_until.get(clock, 0))
                    clocks_until[clock] = until

    def is_batch_of_floats(self, name: str) -> bool:
        """Whether the value could pass between two layers."""
        x = self.values.get(name)
        if not isinstance(x, Array) or x.dtype.kind != "f" or not 1 < x.ndim <= 1 + MOST_AXES:
            return False
        return x.size != 0 and self._is_batch(x)

    def _can_begin_segment(self, name: str, clocks: set[str]) -> bool:
        """Whether a network could take the value, and tell from it those free sizes."""
        if not self.is_batch_of_floats(name):
            return False
        steps, *rest = self.values[name].shape[1:]
        return not _clocks(rest) and all(is_same_size(steps, symbol(clock)) for clock in clocks)

    def labels(self) -> dict[Hashable, int]:
        """A label for each cut, by which the graph of the other mode may know it."""
        counts, labels = Counter[Hashable](), dict[Hashable, int]()
        for place, name in self.cuts.items():
            steps, *rest = self.values[name].shape[1:]
            label = self._spine[place - 1].sources, str(steps), *rest
            counts[label] += 1
            labels[label, counts[label]] = place
        return labels

    def indivisibles(self) -> Iterator[tuple[Hashable, Span]]:
        """What must lie in one segment: each weight, and each set of random numbers."""
        for name, key in self.graph.weights.items():
            if name in self._spans:
                yield key, self._spans[name]
        for node in self._nodes:
            if node.is_random and not self._is_on_spine(node):
                yield from ((id(node), self._spans[n]) for n in node.writes if n in self._spans)

    def pieces(self, places: list[int]) -> list[Piece] | None:
        """None if they would repeat too much."""
        pieces, room = [], _MOST_REPEATS * len(self._nodes)
        for start, stop in zip([0, *places], [*places, None], strict=True):
            spine = self._spine[start:stop]
            takes, gives = self.cuts.get(start), None if stop is None else self.cuts[stop]
            at_hand = {takes} if takes else {*self.graph.inputs.values()}
            at_hand.update(name for node in spine for name in node.writes)
            waiting = [name for node in spine for name in node.reads]
            waiting += self.graph.outputs.values() if stop is None else ()
            numbers, weights, measured = {self._makers[node.writes[0]] for node in spine}, {}, []
            while waiting:
                if (name := waiting.pop()) in at_hand or name in self.known:
                    continue
                at_hand.add(name)
                if name in self.graph.weights:
                    weights[name] = self.graph.weights[name]
                elif name in self._dependents:
                    measured.append(name)
                elif name in self._makers:
                    numbers.add(self._makers[name])
                    waiting += self._nodes[self._makers[name]].reads
            if (room := room - len(numbers)) < 0:
                return None
            nodes = [self._nodes[number] for number in sorted(numbers)]
            pieces.append(Piece(nodes, spine, takes, gives, weights, measured))
        return pieces


def cut(cuttings: Sequence[Cutting]) -> list[tuple[Piece, ...]]:
    """For each segment, its piece of each graph."""
    labelled = [cutting.labels() for cutting in cuttings]
    common: list[tuple[int, ...]] = []
    for label in labelled[0]:
        if all(label in labels for labels in labelled):
            places = tuple(labels[label] for labels in labelled)
            if not common or all(map(int.__gt__, places, common[-1])):
                common.append(places)
    segments: dict[Hashable, Span] = {}
    for number, cutting in enumerate(cuttings):
        places = tuple(each[number] for each in common)
        for key, (first, last) in cutting.indivisibles():
            span = bisect.bisect(places, first), bisect.bisect(places, last)
            segments[key] = _joined([span, segments.get(key, span)])
    reach = [0] * (len(common) + 1)
    for first, last in segments.values():
        reach[first] = max(reach[first], last)
    furthest = itertools.accumulate(reach, max)
    kept = [each for n, (each, last) in enumerate(zip(common, furthest, strict=False)) if last <= n]
    while True:
        by_graph = [c.pieces([each[n] for each in kept]) for n, c in enumerate(cuttings)]
        if all(by_graph):
            return [*zip(*filter(None, by_graph), strict=True)]
        kept = kept[-1:0:-2][::-1]  # half as many, and the last for as long as there are two


def _joined(spans: list[Span]) -> Span:
    return min(first for first, _ in spans), max(last for _, last in spans)


def _clocks(shape: Sequence[Extent]) -> set[str]:
    return {name for size in shape if isinstance(size, Size) for name in symbols_in(size)}


def _is_known(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, int | float | None)
