"""Turning lines into numbers: by NumPy where they are plain, otherwise cell by cell."""

import math
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np
from jaxtyping import Float64, Shaped

from grenade.data import _text
from grenade.data._layout import Columns, TableLayout
from grenade.data._text import EMPTY_ROW, is_boolean, is_missing, is_number, is_text, quote

Features = Float64[np.ndarray, "rows features"]
Labels = Shaped[np.ndarray, " rows"]

_EXACT_LIMIT = 2**53  # From here on, a float64 cannot hold every whole number.
_BLOCK_SIZE, _SMALLEST_SPLIT = 2**18, 4096  # Characters. A block and its numbers stay in cache.


class RowParser:
    """Parses the rows of one file."""

    def __init__(
        self, lines: list[str], layout: TableLayout, columns: Columns, missing: float | None
    ):
        self._lines, self._layout, self._columns, self._missing = lines, layout, columns, missing
        self._separator = None if layout.delimiter == _text.SPACES else layout.delimiter
        self._large_labels: dict[int, Decimal] = {}  # By row: those that a float64 may round.
        self._assumed_point = False  # Whether 1.234 was read as a fraction without proof.
        self._classes: dict[str, int] = {}
        self._words: dict[str, str] = {}  # The likes of NA and True met so far, and their numbers.
        edge = re.escape(layout.delimiter) + r"\n"
        self._stray_quote = re.compile(f'"(?<=[^{edge}]")[^{edge}]')

    def read(self, decimal: str | None) -> tuple[Features, Labels | None]:
        self._mark, self._proof = decimal, decimal and f"decimal={decimal!r}"
        table = self._read()
        return self._read() if self._assumed_point and self._mark == "," else table

    def _read(self) -> tuple[Features, Labels | None]:
        self._rows, kept, label = 0, np.array(self._columns.features), self._columns.label
        count, size = len(self._lines), sum(map(len, self._lines))
        features = np.empty((min(count, size // max(len(kept) - 1, 1)), len(kept)))
        labels = np.empty(len(features))
        for start in range(self._layout.start, count, step := _BLOCK_SIZE * count // size + 1):
            table = self._parse(start, self._lines[start : start + step])
            if self._missing is not None:
                table[np.isnan(table)] = self._missing
            features[self._rows - len(table) : self._rows] = table.take(kept, axis=1)
            labels[self._rows - len(table) : self._rows] = table[:, label or 0]
        if self._rows == 0:
            raise ValueError("it holds no rows of numbers")
        features.resize((self._rows, len(kept)), refcheck=False)
        return features, None if label is None else self._type_labels(labels[: self._rows])

    def _type_labels(self, labels: Labels) -> Labels:
        """Strings, or int64 if that loses nothing, with large ones as the file spells them."""
        if self._columns.text_label:
            return np.array(list(self._classes)).take(labels.astype(int))
        large = self._large_labels
        fit = all(-(2**63) <= exact < 2**63 and exact == int(exact) for exact in large.values())
        if not fit or (labels != np.trunc(labels)).any():
            return labels
        whole = labels.clip(-_EXACT_LIMIT, _EXACT_LIMIT).astype(np.int64)
        whole[list(large)] = [int(exact) for exact in large.values()]
        return whole

    def _parse(self, start: int, lines: list[str]) -> Float64[np.ndarray, "rows columns"]:
        """The rows in lines numbered from `start`, with arbitrary numbers in ignored columns."""
        table = self._parse_plain([line for line in lines if line.lstrip(EMPTY_ROW)])
        if table is not None:
            self._rows += len(table)
            return table
        if (half := len(lines) // 2) and sum(map(len, lines)) > _SMALLEST_SPLIT:
            upper = self._parse(start, lines[:half])  # One odd line should not slow its neighbours.
            return np.concatenate([upper, self._parse(start + half, lines[half:])])
        rows = []
        for number, line in enumerate(lines, start):
            if _text.is_comment(line):
                self._check_comment(number, line)
            elif line.lstrip(EMPTY_ROW):
                rows.append(self._parse_line(number, line))
                self._rows += 1
        return np.array(rows, np.float64).reshape(len(rows), len(self._layout.columns))

    def _parse_plain(self, lines: list[str]) -> Float64[np.ndarray, "rows columns"] | None:
        """The lines as `_parse_line` would read them, or None if they need a closer look."""
        delimiter, columns, mark = self._layout.delimiter, self._layout.columns, self._mark
        if "".join(lines[:1]).count(delimiter) >= len(columns):  # Empty cells at the right edge.
            lines = [line.rstrip(delimiter) for line in lines]
        text = given = "\n".join(lines)
        if columns.start > 0 or not text.strip() or (self._columns.text and "#" in text):
            return None  # Free text could pass a comment off as a row.
        if '"' in text and (text.count('"') % 2 or self._stray_quote.search(text)):
            return None
        if self._words:
            text = delimiter + (edge := f"{delimiter}\n{delimiter}").join(lines) + delimiter
            for word, number in [*self._words.items()] * 2:  # Neighbours share a delimiter.
                text = text.replace(word.join(2 * delimiter), number.join(2 * delimiter))
            text = text[1:-1].replace(edge, "\n")
        marks = {each for each in ".," if each != delimiter and each in text}
        if not marks <= {mark} or ("," in marks and "." in "".join(self._classes)):
            return None
        if "," in marks or text is not given:
            lines = (text.replace(",", ".") if "," in marks else text).split("\n")
        readers: dict[int | str, Callable[[str], int]] = dict.fromkeys(self._columns.text, len)
        if (label := self._columns.label) is not None and self._columns.text_label:
            readers[label] = lambda cell: self._classes[cell.strip()]  # New or rewritten ones fail.
        try:
            table = np.loadtxt(lines, float, None, self._separator, readers, ndmin=2, quotechar='"')
        except ValueError:
            return None
        if table.shape != (len(lines), len(columns)) or np.isinf(table).any():
            return None
        if label is not None and not (np.abs(table[:, label]) < _EXACT_LIMIT).all():
            return None
        return table

    def _check_comment(self, number: int, line: str) -> None:
        """Refuse a line such as `# 5,2,150` where the first column holds text."""
        cells = _text.split_cells(line, self._layout.delimiter) or []
        width, text = len(self._layout.columns), self._columns.text
        values = [cell for column, cell in enumerate(cells) if cell and column not in text]
        fits = len(cells) >= width and not any(cells[width:])
        if 0 in text and fits and not all(map(is_text, values)):
            raise ValueError(
                f"line {number}, {quote(line)}, could be a comment or a row; "
                "delete the line, or put its first cell in quotes to keep it"
            )

    def _parse_line(self, number: int, line: str) -> list[float]:
        layout, columns, text = self._layout, self._layout.columns, self._columns.text
        _text.check_line(number, line, layout.delimiter)
        cells = _text.split_cells(line, layout.delimiter)
        if cells is None:
            raise ValueError(f"line {number} has a stray or unclosed quote: {quote(line)}")
        if len(cells) < columns.stop or any(cells[: columns.start]) or any(cells[columns.stop :]):
            found = len(cells) - (0 if any(cells[: columns.start]) else columns.start)
            raise ValueError(
                f"line {number} has {found} cell{'' if found == 1 else 's'},"
                f" but line {layout.width_line} "
                f"has {len(columns)}: {quote(line)}{self._advise_on_first_row()}"
            )
        return [
            # Short whole numbers are the bulk of most files, and need no checks.
            float(cell)
            if len(cell) < 16 and cell.isascii() and cell.isdigit() and column not in text
            else self._parse_cell(cell, number, column)
            for column, cell in enumerate(cells[columns.start : columns.stop])
        ]

    def _parse_cell(self, cell: str, number: int, column: int) -> float:
        if column in self._columns.ignored:
            return 0.0
        is_label, word, absent = column == self._columns.label, cell.lower(), is_missing(cell)
        if column in self._columns.text and word != "nan" and (is_text(cell) or not absent):
            if cell not in self._classes and _text.UNDECODED.search(cell):
                raise ValueError(f"line {number} has the unreadable label {quote(cell)}")
            return self._classes.setdefault(cell, len(self._classes))
        place = f"line {number}, column {column + 1}"
        if self._layout.names and (name := self._layout.names[column]) and name.isprintable():
            place += f" ({quote(name)})"
        if absent and (is_label or self._missing is None):
            fault = "label is missing" if is_label else "value is missing; pass missing= to fill it"
            raise ValueError(f"{place}: the {fault}{self._advise_on_first_row()}")
        if absent or is_boolean(cell):
            plain = "+nAn" if absent else "+1E0" if word == "true" else "+0E0"  # Unlike any class.
            forms = (cell, f" {cell}", f'"{cell}"') if self._separator else (cell or '""',)
            self._words.update({form: plain for form in forms if form in self._lines[number]})
            return float(plain)
        if not is_number(cell):
            advice = self._advise_on_first_row()
            if self._rows == 0 and not is_label:
                advice += f"; to leave the column out, pass ignore=[{column}]"
            raise ValueError(f"{place}: {quote(cell)} is not a number{advice}")
        value = float(plain := self._spell(cell, place))
        if math.isinf(value) and "inf" not in plain.lower():
            raise ValueError(f"{place}: {quote(cell)} is too large for a float64")
        if is_label and not abs(value) < _EXACT_LIMIT:
            if not math.isfinite(value):
                raise ValueError(f"{place}: the label is {value}")
            exact = self._large_labels[self._rows] = Decimal(plain)
            if plain.lstrip("+-").isdigit() and not -(2**63) <= exact < 2**63:
                raise ValueError(f"{place}: the label {quote(cell)} is too large for an int64")
        return value

    def _spell(self, cell: str, place: str) -> str:
        """A cell that is a number under some decimal mark, as `float` reads it under the file's."""
        if not self._proof and ("," in cell or "." in cell):
            # Where a point separates thousands, spreadsheets write semicolons or tabs.
            if self._layout.delimiter in ", " and "," not in cell and cell.count(".") == 1:
                self._mark, self._assumed_point = ".", True
            else:
                self._mark, self._proof = self._prove_mark(f"{quote(cell)} in {place}")
        if plain := _text.spell_plainly(cell, self._mark or "."):
            return plain
        raise ValueError(f"{place}: {quote(cell)} and {self._proof} have different decimal marks")

    def _prove_mark(self, doubtful: str) -> tuple[str, str]:
        """The mark and place of the first cell that is a number under one mark only, like `0,5`."""
        layout = self._layout
        for number, line in enumerate(self._lines[layout.start :], layout.start):
            cells = [] if _text.is_comment(line) else _text.split_cells(line, layout.delimiter)
            for column, cell in enumerate((cells or [])[layout.columns.start :]):
                marks = [mark for mark in ".," if _text.spell_plainly(cell, mark)]
                if len(marks) == 1 and column not in self._columns.text:
                    return marks[0], f"{quote(cell)} in line {number}"
        raise ValueError(
            f"{doubtful} could have a decimal mark or a thousands separator; "
            "pass decimal='.' or decimal=',' to say which is the decimal mark"
        )

    def _advise_on_first_row(self) -> str:
        advice = ", such as a row of units, pass" if self._layout.names else ", pass header=True or"
        return "" if self._rows else f"; if the line is not data{advice} skip_lines="
