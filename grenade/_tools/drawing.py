"""A network as a picture: its series-parallel graph, with shapes and parameter counts."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from grenade._base.shapes import show_all
from grenade._model.blueprint import Blueprint
from grenade._model.module import Module
from grenade._model.tree import Node
from grenade._tools import figures
from grenade._tools.figures import Figure
from grenade._tools.summary import own_parameter_count
from grenade.layers._block import Wrapper, brief
from grenade.layers._parallel import Residual
from grenade.layers._series import Sequential, Series

_MOST_BOXES = 200
_MOST_IN_SERIES = 60
_MOST_BRANCHES = 6
_LONGEST_PATTERN = 8
_FEWEST_REPEATS = 3


class _Part:
    """A node, with all that the picture says of it. Each fact is found once, from those below."""

    def __init__(self, node: Node) -> None:
        self.node, self.parts = node, [_Part(child) for child in node.children]
        self.output = show_all(node.outputs)
        self.layers: int = sum(part.layers for part in self.parts) or 1
        self.parameters: int = own_parameter_count(node) + sum(p.parameters for p in self.parts)
        self.nesting: int = max((part.nesting + 1 for part in self.parts), default=0)

    @cached_property
    def look(self) -> object:
        """Equal for parts that differ only in their weights."""
        layer, shape = self.node.layer, show_all(self.node.inputs)
        if not self.parts or isinstance(layer, Module):
            return layer._structure(), shape
        return type(layer), shape, self.output, [part.look for part in self.parts]

    @cached_property
    def runs(self) -> list[tuple[list["_Part"], int]]:
        return list(_runs(self.parts))

    @cached_property
    def title(self) -> str:
        return f"{self.node.position} {brief(self.node.layer)}"

    @cached_property
    def facts(self) -> str:
        facts = [self.output or "not called"]
        facts += [_counted(self.layers, "layer")] if self.parts else []
        facts += [_counted(self.parameters, "parameter")] if self.parameters else []
        return " · ".join(facts)

    @cached_property
    def box(self) -> Figure:
        node = self.node
        tint = figures.LEARNING if self.parameters and not node.frozen else figures.PLAIN
        return figures.box(self.title, self.facts, node.remark, tint=tint)


def draw(blueprint: Blueprint) -> str:
    """SVG. Blocks are opened to the greatest depth at which the picture stays a sensible size."""
    whole = _Part(blueprint.root)
    body = _series(whole, depth=0)
    for depth in range(1, whole.nesting):
        deeper = _series(whole, depth)
        if deeper.boxes > _MOST_BOXES:
            break
        body = deeper
    total = f"{_counted(blueprint.parameters.size, 'parameter')}, {blueprint.dtype}"
    ends = (
        figures.box(f"input {show_all(blueprint.inputs)}"),
        figures.box(f"output {show_all(blueprint.outputs)}", total),
    )
    return figures.svg(figures.column([ends[0], body, ends[1]]), f"A network of {total}")


def _figure(part: _Part, depth: int) -> Figure:
    layer = part.node.layer
    if not part.parts or not depth:
        return part.box
    if isinstance(layer, Series):
        inner = _series(part, depth - 1)
        return inner if isinstance(layer, Sequential) else figures.frame(inner, part.title)
    if isinstance(layer, Wrapper) and not isinstance(layer, Residual):
        return figures.frame(_figure(part.parts[0], depth - 1), part.title)
    shown = part.parts[: _MOST_BRANCHES - (len(part.parts) > _MOST_BRANCHES)]
    branches = [_figure(child, depth - 1) for child in shown]
    if hidden := part.parts[len(shown) :]:
        count = sum(branch.parameters for branch in hidden)
        branches.append(figures.box(f"{len(hidden):,} more branches", _counted(count, "parameter")))
    if isinstance(layer, Module):  # only its forward knows how its parts are joined
        return figures.frame(figures.row(branches), f"{part.title}: {part.facts}")
    shortcut = [figures.WIRE] if isinstance(layer, Residual) else []
    join = figures.box(part.title, part.output, tint=figures.JOINING)
    return figures.column([figures.row(branches + shortcut), join])


def _series(series: _Part, depth: int) -> Figure:
    def drawn(runs: Sequence[tuple[list[_Part], int]]) -> Iterator[Figure]:
        for run, period in runs:
            once = figures.column([_figure(part, depth) for part in run[:period]])
            times = len(run) // period
            yield once if times == 1 else figures.frame(once, f"× {times:,}: {_span(run)}")

    runs = series.runs
    if sum(period for _, period in runs) <= _MOST_IN_SERIES:
        return figures.column([*drawn(runs)])
    kept = min(_MOST_IN_SERIES // 6, (len(runs) - 1) // 2)
    hidden = [part for run, _ in runs[kept:-kept] for part in run]
    gap = figures.box(f"⋮ {_span(hidden)}", hidden[-1].output)
    return figures.column([*drawn(runs[:kept]), gap, *drawn(runs[-kept:])])


def _runs(parts: list[_Part]) -> Iterator[tuple[list[_Part], int]]:
    """Splits a series into single layers and repeats of a pattern, each with its period."""
    looks = [part.look for part in parts]

    def repeats(start: int, period: int) -> int:
        end = start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        return (end - start) // period

    start = 0
    while start < len(parts):
        patterns = ((period, repeats(start, period)) for period in range(1, _LONGEST_PATTERN + 1))
        period, times = next((p for p in patterns if p[1] >= _FEWEST_REPEATS), (1, 1))
        yield parts[start : start + period * times], period
        start += period * times


def _span(parts: list[_Part]) -> str:
    count = _counted(sum(part.parameters for part in parts), "parameter")
    return f"layers {parts[0].node.position} to {parts[-1].node.position}, {count}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
