"""What an inspection gives, and how it is shown."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from grenade._tools.summary import tabulate

_HEADINGS = "", "layer", "mean", "spread", "dead", "saturated", "gradient", "update", ""


@dataclass(frozen=True)
class LayerInspection:
    """One row. A figure that does not apply to the layer is None."""

    name: str
    """As in `summary`, or "input"."""
    layer: str
    mean: float | None = None
    spread: float | None = None
    """The standard deviation of its outputs."""
    dead: float | None = None
    """The share of its units that are zero for every sample."""
    saturated: float | None = None
    """The share of its outputs that lie where a sigmoid or tanh is flat."""
    gradient: float | None = None
    """The norm of the gradient of its own parameters."""
    update: float | None = None
    """The norm of the change that a step would make to those, over their norm."""
    problem: str = ""


@dataclass(frozen=True, repr=False)
class Inspection:
    """It prints as a table, iterates over its rows, and is indexed by their names."""

    loss: float
    layers: tuple[LayerInspection, ...]
    advice: str = ""
    """The likeliest cause of the problems that are marked, and what to try."""

    def __iter__(self) -> Iterator[LayerInspection]:
        return iter(self.layers)

    def __getitem__(self, name: str) -> LayerInspection:
        return {row.name: row for row in reversed(self.layers)}[name]

    def __repr__(self) -> str:
        return f"{tabulate([_HEADINGS, *map(_cells, self)], '<<>>>>>><')}\n{self._verdict}"

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, cells: tuple[str, ...], style: str = "") -> str:
            left = ' style="text-align: left; white-space: pre"'
            inner = (
                f"<{tag}{left * (n in (0, 1, 8))}>{escape(cell)}</{tag}>"
                for n, cell in enumerate(cells)
            )
            return f"<tr{style}>{''.join(inner)}</tr>"

        marked = ' style="background: #f553"'
        rows = "".join(line("td", _cells(row), marked * bool(row.problem)) for row in self)
        table = f"<table>{line('th', _HEADINGS)}{rows}</table><p>{escape(self._verdict)}</p>"
        return f'<div class="tex2jax_ignore">{table}</div>'

    @property
    def _verdict(self) -> str:
        loss = f"{self.loss:.4g}" if math.isfinite(self.loss) else self.loss
        return f"The loss is {loss}. {self.advice or 'Nothing looks wrong.'}"


def _cells(row: LayerInspection) -> tuple[str, ...]:
    figures = row.mean, row.spread, row.dead, row.saturated, row.gradient, row.update
    formats = ".3g", ".3g", ".0%", ".0%", ".1e", ".1e"
    shown = ("" if x is None else format(x, f) for x, f in zip(figures, formats, strict=True))
    indent = "  " * row.name.count(".")
    return row.name, indent + row.layer, *shown, row.problem and f"<- {row.problem}"
