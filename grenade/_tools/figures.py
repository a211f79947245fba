"""Boxes in SVG, and the wires between them, laid out in rows from top to bottom.

Ink is the page's own text colour and fills are translucent, so light and dark themes both suit.
"""

import html
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

PLAIN, LEARNING, JOINING = "#888888", "#2f81f7", "#e3a008"

_CHARACTER = 7.3  # of a 12 px monospace font
_LINE = 16
_MARGIN = 10
_GAP = 14
_ARROW = 6
_TALLEST_BAND = 70

Ends: TypeAlias = Mapping[Hashable, float]
"""Where wires meet an edge of a figure. The key of an exit joins it to each entry with that key."""


class Figure(NamedTuple):
    """A drawing whose origin is the middle of its top edge. Wires run from top to bottom."""

    width: float
    height: float
    markup: str
    boxes: int
    entries: Ends
    exits: Ends

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.1f} {y:.1f})">{self.markup}</g>'


def box(
    lines: Sequence[str], entries: Collection[Hashable], exits: Iterable[Hashable], tint: str
) -> Figure:
    """The first line is its title."""
    lines = [lines[0], *filter(None, lines[1:])]
    width, height = max(map(_width, lines)) + 2 * _MARGIN, _LINE * len(lines) + _MARGIN
    markup = _rectangle(width, height, f'fill="{tint}" fill-opacity="0.18"')
    for index, line in enumerate(lines):
        style = 'opacity="0.8"' if index else 'font-weight="bold"'
        markup += _text(line, _LINE * (index + 1) + 1, style)
    figure = Figure(width, height, markup, 1, dict.fromkeys(entries, 0), dict.fromkeys(exits, 0))
    if not entries:
        return figure
    arrow = _vertical(0, 0, _ARROW) + f'<polygon points="-3,1 3,1 0,{_ARROW}" opacity="0.7"/>'
    return figure._replace(height=_ARROW + height, markup=arrow + figure.at(0, _ARROW))


def frame(figure: Figure, label: str) -> Figure:
    """A dashed outline, with a label at its head. Wires pass behind the label."""
    head = _LINE + _GAP + 2
    width = max(figure.width, _width(label)) + 2 * _MARGIN
    bottom = head + figure.height
    markup = [
        _rectangle(width, bottom + _MARGIN, 'fill="none" stroke-dasharray="4 3"'),
        _text(label, _LINE + 1, 'font-style="italic"'),
        figure.at(0, head),
    ]
    for x in sorted({*figure.entries.values()}):
        markup.append(_wire(f"M{x:.1f} 0L{x:.1f} 4M{x:.1f} {head - _MARGIN}L{x:.1f} {head}"))
    markup += (_vertical(x, bottom, bottom + _MARGIN) for x in sorted({*figure.exits.values()}))
    return figure._replace(width=width, height=bottom + _MARGIN, markup="".join(markup))


def graph(figures: Sequence[Figure], exits: Collection[Hashable]) -> Figure:
    """The figures, wired together. Each must come after those that feed it.

    A wire that none of them gives is an entry of the whole.
    """
    rows, last_rows = _rows(figures)
    given = {key for figure in figures for key in figure.exits}
    last_rows |= {key: len(rows) for key in exits if key in given}
    outer = [key for key in last_rows if key not in given]
    entries: Ends = {}
    wires: Ends = dict.fromkeys(outer, 0)  # those that reach the row, and where they come from
    markup, y, left, right = [], 0.0, 0.0, 0.0
    for number, own in enumerate(rows):
        passing = [key for key in wires if last_rows[key] > number]
        row = _placed([*own, *_lanes(passing, wires, merge=number > 0)], wires)
        if number == 0:
            entries = wires = _entries(row)
        band, y = _band(wires, row, y, least=_GAP if number else 0)
        markup.append(band)
        bottom = y + max(figure.height for figure, _ in row)
        wires = {}
        for figure, x in row:
            leaving = {key: x + at for key, at in figure.exits.items() if key in last_rows}
            markup.append(figure.at(x, y) if figure.markup else "")
            markup += (
                _vertical(at, y + figure.height, bottom) for at in sorted({*leaving.values()})
            )
            left, right = min(left, x - figure.width / 2), max(right, x + figure.width / 2)
            wires |= leaving
        y = bottom
    left, right = min([left, *entries.values()]), max([right, *entries.values()])
    shift = -(left + right) / 2
    boxes = sum(figure.boxes for figure in figures)
    whole = Figure(right - left, y, "".join(markup), boxes, {}, {})
    return whole._replace(
        markup=whole.at(shift, 0),
        entries={key: x + shift for key, x in entries.items()},
        exits={key: x + shift for key, x in wires.items()},
    )


class _Placed(NamedTuple):
    figure: Figure
    x: float


def _rows(figures: Sequence[Figure]) -> tuple[list[list[Figure]], dict[Hashable, int]]:
    """Each figure goes just below the lowest that feeds it. With the last row to read each wire."""
    rows: list[list[Figure]] = []
    first_rows: dict[Hashable, int] = {}
    last_rows: dict[Hashable, int] = {}
    for figure in figures:
        number = max((first_rows.get(key, 0) for key in figure.entries), default=0)
        if number == len(rows):
            rows.append([])
        rows[number].append(figure)
        first_rows |= dict.fromkeys(figure.exits, number + 1)
        last_rows |= {key: max(number, last_rows.get(key, 0)) for key in figure.entries}
    return rows, last_rows


def _lanes(keys: list[Hashable], wires: Ends, *, merge: bool) -> list[Figure]:
    """Room for the wires that pass a row. With `merge`, those from one place share a lane."""
    lanes: dict[Hashable, dict[Hashable, float]] = {}
    for key in keys:
        lanes.setdefault(wires[key] if merge else key, {})[key] = 0
    return [Figure(0, 0, "", 0, ends, ends) for ends in lanes.values()]


def _placed(row: list[Figure], wires: Ends) -> list[_Placed]:
    """Each figure as near as it can be to straight below what feeds it."""

    def wish(figure: Figure) -> float:
        return round(fmean([wires[k] - x for k, x in figure.entries.items()] or [0]), 1)

    if any(wires.values()):  # otherwise they go in the order in which they run, unwired ones last
        row = sorted(row, key=wish)
        wishes = [*map(wish, row)]
    else:
        row = sorted(row, key=lambda figure: not (figure.entries or figure.exits))
        wishes = [wish(row[0])] * len(row)
    return [*map(_Placed, row, _spread(wishes, [figure.width for figure in row]))]


def _entries(row: list[_Placed]) -> Ends:
    """Where the outer wires come in: each above those that it feeds, and apart from the others."""
    targets: dict[Hashable, list[float]] = {}
    for figure, x in row:
        for key, at in figure.entries.items():
            targets.setdefault(key, []).append(x + at)
    keys = sorted(targets, key=lambda key: fmean(targets[key]))
    wishes = [fmean(targets[key]) for key in keys]
    return dict(zip(keys, _spread(wishes, [0] * len(keys)), strict=True))


def _spread(wishes: Sequence[float], widths: Sequence[float]) -> list[float]:
    """The centres nearest to those wished for that keep this order and leave gaps.

    Less the room taken to its left, no centre may be below the last: an isotonic regression.
    """
    offsets, taken = [], 0.0
    pools: list[tuple[float, int]] = []  # the mean and count of each run that moves as one
    for wish, width in zip(wishes, widths, strict=True):
        offsets.append(taken + width / 2)
        taken += width + _GAP
        mean, count = wish - offsets[-1], 1
        while pools and pools[-1][0] > mean:
            other, others = pools.pop()
            mean, count = (mean * count + other * others) / (count + others), count + others
        pools.append((mean, count))
    starts = [mean for mean, count in pools for _ in range(count)]
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


def _band(wires: Ends, row: list[_Placed], top: float, least: float) -> tuple[str, float]:
    """The curves that lead to a row, and where they end. Those that go far need more height."""
    curves = {(wires[key], x + at) for figure, x in row for key, at in figure.entries.items()}
    reach = max((abs(end - start) for start, end in curves), default=0)
    height = least if reach < 0.01 else min(_GAP + round(reach / 8), _TALLEST_BAND)
    markup = [_curve(start, end, top, top + height) for start, end in sorted(curves) if height]
    return "".join(markup), top + height


def svg(figure: Figure, summary: str) -> str:
    width, height = figure.width + 2 * _MARGIN, figure.height + 2 * _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}"'
        f' role="img" aria-label="{_escaped(summary)}" fill="currentColor" font-size="12"'
        f' font-family="ui-monospace, Menlo, monospace">{figure.at(width / 2, _MARGIN)}</svg>'
    )


def _rectangle(width: float, height: float, style: str) -> str:
    return (
        f'<rect x="{-width / 2:.1f}" width="{width:.1f}" height="{height:.1f}" rx="5"'
        f' stroke="currentColor" stroke-opacity="0.45" {style}/>'
    )


def _vertical(x: float, top: float, bottom: float) -> str:
    return _wire(f"M{x:.1f} {top:.1f}L{x:.1f} {bottom:.1f}") if bottom > top else ""


def _curve(start: float, end: float, top: float, bottom: float) -> str:
    middle = (top + bottom) / 2
    controls = f"{start:.1f} {middle:.1f} {end:.1f} {middle:.1f}"
    return _wire(f"M{start:.1f} {top:.1f}C{controls} {end:.1f} {bottom:.1f}")


def _wire(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="currentColor" stroke-opacity="0.7"/>'


def _text(text: str, y: float, style: str) -> str:
    return f'<text y="{y:.1f}" text-anchor="middle" {style}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    """Control characters become spaces, since XML has no way to write them."""
    return html.escape("".join(c if c.isprintable() else " " for c in text))


def _width(text: str) -> float:
    return _CHARACTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
