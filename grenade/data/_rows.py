"""Turning blocks of lines into numbers: by NumPy where they are plain, otherwise cell by cell."""

import math
import re
from decimal import Decimal

import numpy as np
from jaxtyping import Float64

from grenade.data._cells import (
    SPACES,
    check_width,
    is_comment,
    is_missing,
    is_number,
    quote,
    split_cells,
)
from grenade.data._decimal_mark import DecimalMark
from grenade.data._layout import Layout
from grenade.data._lines import Block

_EXACT_LIMIT = 2**53  # From here on, a float64 cannot hold every whole number.
_SMALLEST_SPLIT = 4096  # Characters


class RowParser:
    """Parses the blocks of one file, in order."""

    def __init__(
        self,
        layout: Layout,
        *,
        label: int | None,
        ignored: set[int],
        decimal: str | None,
        missing: float | None,
    ) -> None:
        self.decimal = DecimalMark(decimal, layout.delimiter)
        self.large_labels: dict[int, Decimal] = {}  # By row: those that a float64 may round.
        self._layout = layout
        self._label = label
        self._ignored = ignored
        self._missing = missing
        self._rows = 0
        edge = re.escape(layout.delimiter) + r"\n"
        self._stray_quote = re.compile(f'"(?<=[^{edge}]")[^{edge}]')

    def parse(self, block: Block) -> Float64[np.ndarray, "rows columns"]:
        """The block's rows, with arbitrary numbers in the ignored columns."""
        table = self._parse_plain(block)
        if table is not None:
            self._rows += len(table)
            return table
        if len(block.lines) > 1 and sum(map(len, block.lines)) > _SMALLEST_SPLIT:
            middle = len(block.lines) // 2  # One odd line should not slow its neighbours.
            return np.concatenate([self.parse(block[:middle]), self.parse(block[middle:])])
        rows = []
        for number, line in zip(block.numbers, block.lines, strict=True):
            if not is_comment(line):
                rows.append(self._parse_line(number, line))
                self._rows += 1
        return np.array(rows, np.float64).reshape(len(rows), len(self._layout.columns))

    def _parse_plain(self, block: Block) -> Float64[np.ndarray, "rows columns"] | None:
        """The block as `_parse_line` would read it, or None if it needs a closer look."""
        delimiter, columns = self._layout.delimiter, self._layout.columns
        lines = [line.rstrip(delimiter) for line in block.lines]
        text = "\n".join(lines)
        if columns.start > 0 or not text.isascii() or not text.strip():
            return None
        if self._ignored and ("#" in text or (not self.decimal.settled and self.decimal.mark)):
            return None  # Free text could pass a comment off as a row, or settle the mark.
        if '"' in text and (text.count('"') % 2 or self._stray_quote.search(text)):
            return None
        marks = {mark for mark in ".," if mark != delimiter and mark in text}
        if not marks <= {self.decimal.mark}:
            return None
        if "," in marks:
            lines = text.replace(",", ".").split("\n")
        try:
            table = np.loadtxt(
                lines,
                delimiter=None if delimiter == SPACES else delimiter,
                comments=None,
                quotechar='"',
                converters=dict.fromkeys(self._ignored, lambda cell: 0.0),
                ndmin=2,
            )
        except ValueError:
            return None
        if table.shape != (len(lines), len(columns)) or np.isinf(table).any():
            return None
        if self._label is not None and not (np.abs(table[:, self._label]) < _EXACT_LIMIT).all():
            return None
        if marks:
            self.decimal.notice(text)
        return table

    def _parse_line(self, number: int, line: str) -> list[float]:
        layout, columns = self._layout, self._layout.columns
        check_width(number, line, layout.delimiter)
        cells = split_cells(line, layout.delimiter)
        if cells is None:
            raise ValueError(f"line {number} has a stray or unclosed quote: {quote(line)}")
        if len(cells) < columns.stop or any(cells[: columns.start]) or any(cells[columns.stop :]):
            found = len(cells) - (0 if any(cells[: columns.start]) else columns.start)
            raise ValueError(
                f"line {number} has {found} cell{'s' * (found != 1)}, but line {layout.width_line} "
                f"has {len(columns)}: {quote(line)}{self._advise_on_first_row()}"
            )
        return [
            # Short whole numbers are the bulk of most files, and need no checks.
            float(cell)
            if len(cell) < 16 and cell.isascii() and cell.isdigit()
            else self._parse_cell(cell, number, column)
            for column, cell in enumerate(cells[columns.start : columns.stop])
        ]

    def _parse_cell(self, cell: str, number: int, column: int) -> float:
        if column in self._ignored:
            return 0.0
        place = f"line {number}, column {column + 1}"
        if self._layout.names and self._layout.names[column]:
            place += f" ({quote(self._layout.names[column])})"
        if is_missing(cell):
            if column == self._label:
                raise ValueError(f"{place}: the label is missing{self._advise_on_first_row()}")
            if self._missing is None:
                raise ValueError(f"{place}: the value is missing; pass missing= to fill it in")
            return self._missing
        if not is_number(cell):
            advice = self._advise_on_first_row()
            if self._rows == 0 and column != self._label:
                advice += f"; to leave the column out, pass ignore=[{column}]"
            raise ValueError(f"{place}: {quote(cell)} is not a number{advice}")
        plain = self.decimal.spell(cell, place)
        value = float(plain)
        if math.isinf(value) and "inf" not in plain.lower():
            raise ValueError(f"{place}: {quote(cell)} is too large for a float64")
        if column == self._label and not abs(value) < _EXACT_LIMIT:
            if not math.isfinite(value):
                raise ValueError(f"{place}: the label is {value}")
            exact = self.large_labels[self._rows] = Decimal(plain)
            if plain.lstrip("+-").isdigit() and not -(2**63) <= exact < 2**63:
                raise ValueError(f"{place}: the label {quote(cell)} is too large for an int64")
        return value

    def _advise_on_first_row(self) -> str:
        if self._rows > 0:
            return ""
        options = "skip_lines=" if self._layout.names else "header=True or skip_lines="
        return f"; if the line is not data, pass {options}"
