"""A network as a picture: its series-parallel graph, with shapes and parameter counts."""

from collections.abc import Iterator, Sequence

from grenade._running.blueprint import Blueprint, Node
from grenade._shapes import as_shape, show
from grenade._tools import figures
from grenade._tools.figures import Figure
from grenade._tools.summary import parameter_count
from grenade.layers._block import Block, Wrapper, brief
from grenade.layers._parallel import Residual
from grenade.layers._series import Sequential, Series

_MOST_BOXES = 200
_MOST_IN_SERIES = 60
_MOST_BRANCHES = 6
_LONGEST_PATTERN = 8
_FEWEST_REPEATS = 3


def draw(blueprint: Blueprint) -> str:
    """SVG. Blocks are opened to the greatest depth at which the picture stays a sensible size."""
    body = _series(blueprint.root.children, depth=0)
    root = blueprint.description
    for depth in range(1, root._nesting if isinstance(root, Block) else 0):
        deeper = _series(blueprint.root.children, depth)
        if deeper.boxes > _MOST_BOXES:
            break
        body = deeper
    total = f"{_counted(blueprint.parameters.size, 'parameter')}, {blueprint.dtype}"
    ends = (
        figures.box(f"input {show(blueprint.input_shape)}"),
        figures.box(f"output {show(blueprint.output_shape)}", total),
    )
    return figures.svg(figures.column([ends[0], body, ends[1]]), f"A network of {total}")


def _figure(node: Node, depth: int) -> Figure:
    layer = node.layer
    if not node.children or not depth:
        return _box(node)
    if isinstance(layer, Series):
        inner = _series(node.children, depth - 1)
        return inner if isinstance(layer, Sequential) else figures.frame(inner, _title(node))
    if isinstance(layer, Wrapper) and not isinstance(layer, Residual):
        return figures.frame(_figure(node.children[0], depth - 1), _title(node))
    shown = node.children[: _MOST_BRANCHES - (len(node.children) > _MOST_BRANCHES)]
    branches = [_figure(child, depth - 1) for child in shown]
    if hidden := node.children[len(shown) :]:
        count = sum(map(parameter_count, hidden))
        branches.append(figures.box(f"{len(hidden):,} more branches", _counted(count, "parameter")))
    shortcut = [figures.WIRE] if isinstance(layer, Residual) else []
    join = figures.box(_title(node), _output(node), tint=figures.JOINING)
    return figures.column([figures.row(branches + shortcut), join])


def _series(nodes: list[Node], depth: int) -> Figure:
    def drawn(runs: Sequence[tuple[list[Node], int]]) -> Iterator[Figure]:
        for run, period in runs:
            once = figures.column([_figure(node, depth) for node in run[:period]])
            times = len(run) // period
            yield once if times == 1 else figures.frame(once, f"× {times:,}: {_span(run)}")

    runs = list(_runs(nodes))
    if sum(period for _, period in runs) <= _MOST_IN_SERIES:
        return figures.column([*drawn(runs)])
    kept = min(_MOST_IN_SERIES // 6, (len(runs) - 1) // 2)
    hidden = [node for run, _ in runs[kept:-kept] for node in run]
    gap = figures.box(f"⋮ {_span(hidden)}", _output(hidden[-1]))
    return figures.column([*drawn(runs[:kept]), gap, *drawn(runs[-kept:])])


def _runs(nodes: list[Node]) -> Iterator[tuple[list[Node], int]]:
    """Splits a series into single layers and repeats of a pattern, each with its period."""
    looks = [(node.layer._structure(), show(node.shape)) for node in nodes]

    def repeats(start: int, period: int) -> int:
        end = start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        return (end - start) // period

    start = 0
    while start < len(nodes):
        patterns = ((period, repeats(start, period)) for period in range(1, _LONGEST_PATTERN + 1))
        period, times = next((p for p in patterns if p[1] >= _FEWEST_REPEATS), (1, 1))
        yield nodes[start : start + period * times], period
        start += period * times


def _box(node: Node) -> Figure:
    count, inside = parameter_count(node), sum(not below.children for below in node.walk())
    facts = [_output(node)]
    facts += [_counted(inside, "layer")] if node.children else []
    facts += [_counted(count, "parameter")] if count else []
    tint = figures.LEARNING if count and not node.frozen else figures.PLAIN
    return figures.box(_title(node), " · ".join(facts), node.layer._remark(node.shape), tint=tint)


def _title(node: Node) -> str:
    return f"{node.position} {brief(node.layer)}"


def _output(node: Node) -> str:
    return show(as_shape(node.layer.output_shape(node.shape)))


def _span(nodes: list[Node]) -> str:
    count = sum(map(parameter_count, nodes))
    return f"layers {nodes[0].position} to {nodes[-1].position}, {_counted(count, 'parameter')}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
