"""Boxes and wires in SVG, composed in columns and rows.

Ink is the page's own text colour and fills are translucent, so light and dark themes both suit.
"""

import html
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

PLAIN, LEARNING, JOINING = "#888888", "#2f81f7", "#e3a008"

_CHARACTER = 7.3  # of a 12 px monospace font
_LINE = 16
_MARGIN = 10
_GAP = 14


class Figure(NamedTuple):
    """Data enters at the middle of its top edge, which is its origin, and leaves at the bottom."""

    width: float
    height: float
    markup: str
    boxes: int = 0

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.1f} {y:.1f})">{self.markup}</g>'


WIRE = Figure(_GAP, 0, "")


def box(title: str, *details: str, tint: str = PLAIN) -> Figure:
    lines = [title, *filter(None, details)]
    width, height = max(map(_width, lines)) + 2 * _MARGIN, _LINE * len(lines) + _MARGIN
    markup = _rectangle(width, height, f'fill="{tint}" fill-opacity="0.18"')
    for index, line in enumerate(lines):
        style = 'opacity="0.8"' if index else 'font-weight="bold"'
        markup += _text(line, _LINE * (index + 1) + 1, style)
    return Figure(width, height, markup, 1)


def column(figures: Sequence[Figure]) -> Figure:
    """Each figure feeding the one below."""
    markup, y = [], 0.0
    for index, figure in enumerate(figures):
        if index:
            markup.append(_wire(f"M0 {y:.1f}v{_GAP}" + "m-3 -5l3 5l3 -5" * bool(figure.height)))
            y += _GAP
        markup.append(figure.at(0, y))
        y += figure.height
    width = max((figure.width for figure in figures), default=0)
    return Figure(width, y, "".join(markup), sum(figure.boxes for figure in figures))


def row(figures: Sequence[Figure]) -> Figure:
    """Figures side by side, between a fork and a join."""
    width = sum(figure.width + _GAP for figure in figures) - _GAP
    height = max(figure.height for figure in figures) + 2 * _GAP
    markup: list[str] = []
    middles, left = [0.0], -width / 2
    for figure in figures:
        middles.append(x := left + figure.width / 2)
        around = f"M{x:.1f} 0v{_GAP}m0 {figure.height:.1f}V{height:.1f}"
        markup += _wire(around), figure.at(x, _GAP)
        left += figure.width + _GAP
    markup += (_wire(f"M{min(middles):.1f} {y:.1f}H{max(middles):.1f}") for y in (0, height))
    return Figure(width, height, "".join(markup), sum(figure.boxes for figure in figures))


def frame(figure: Figure, label: str) -> Figure:
    """A dashed outline, with a label at its head."""
    head = _LINE + _GAP + 2
    width = max(figure.width, _width(label)) + 2 * _MARGIN
    height = head + figure.height + _MARGIN
    markup = (
        _rectangle(width, height, 'fill="none" stroke-dasharray="4 3"')
        + _text(label, _LINE + 1, 'font-style="italic"')
        + figure.at(0, head)
        + _wire(f"M0 {head}v-{_MARGIN}M0 {height:.1f}v-{_MARGIN}")
    )
    return Figure(width, height, markup, figure.boxes)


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


def _wire(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="currentColor" stroke-opacity="0.7"/>'


def _text(text: str, y: float, style: str) -> str:
    return f'<text y="{y:.1f}" text-anchor="middle" {style}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    """Control characters become spaces, since XML has no way to write them."""
    return html.escape("".join(c if c.isprintable() else " " for c in text))


def _width(text: str) -> float:
    return _CHARACTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
