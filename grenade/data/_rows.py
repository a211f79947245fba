"""Turning lines into numbers: by NumPy where they are plain, otherwise cell by cell."""

import math
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np
from jaxtyping import Float64, Shaped

from grenade.data import _cells
from grenade.data._cells import EMPTY_ROW, is_boolean, is_missing, is_number, is_text, quote
from grenade.data._columns import Columns
from grenade.data._decimal_mark import DecimalMark
from grenade.data._layout import Layout

Features = Float64[np.ndarray, "rows features"]
Labels = Shaped[np.ndarray, " rows"]

_EXACT_LIMIT = 2**53  # From here on, a float64 cannot hold every whole number.
_BLOCK_SIZE, _SMALLEST_SPLIT = 2**18, 4096  # Characters. A block and its numbers stay in cache.
_TWO_MARKS = re.compile(r"[0-9][.,][0-9]{3}[.,][0-9]")


class RowParser:
    """Parses the rows of one file, and notes `doubts` about lines that it leaves out."""

    def __init__(self, lines: list[str], layout: Layout, columns: Columns, missing: float | None):
        self._lines, self._layout, self._columns, self._missing = lines, layout, columns, missing
        self._separator = None if layout.delimiter == _cells.SPACES else layout.delimiter
        self._large_labels: dict[int, Decimal] = {}  # By row: those that a float64 may round.
        self._classes: dict[str, int] = {}
        self._words: dict[str, str] = {}  # The likes of NA and True met so far, and their numbers.
        edge = re.escape(layout.delimiter) + r"\n"
        self._stray_quote = re.compile(f'"(?<=[^{edge}]")[^{edge}]')

    def read(self, decimal: str | None) -> tuple[Features, Labels | None]:
        delimiter = self._layout.delimiter
        try:
            return self._read(DecimalMark(decimal, delimiter))
        except ValueError:  # A number such as 1,234.5 settles the mark for the lines above it too.
            for row in filter(_TWO_MARKS.search, self._lines[self._layout.start :]):
                cells = [] if _cells.is_comment(row) else _cells.split_cells(row, delimiter) or []
                for place, cell in enumerate(cells[self._layout.columns.start :]):
                    numeric = place not in self._columns.text and is_number(cell)
                    if numeric and _TWO_MARKS.search(cell):
                        mark = DecimalMark(decimal, delimiter)
                        mark.spell(cell, f"line {self._lines.index(row)}")
                        return self._read(mark)
            raise

    def _read(self, decimal: DecimalMark) -> tuple[Features, Labels | None]:
        self._decimal, self._rows, self.doubts = decimal, 0, list[str]()
        kept, label = np.array(self._columns.features), self._columns.label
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
        decimal.check_settled()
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
            comment = _cells.is_comment(line)
            if self._only_looks_commented(number) if comment else line.lstrip(EMPTY_ROW):
                rows.append(self._parse_line(number, line))
                self._rows += 1
        return np.array(rows, np.float64).reshape(len(rows), len(self._layout.columns))

    def _parse_plain(self, lines: list[str]) -> Float64[np.ndarray, "rows columns"] | None:
        """The lines as `_parse_line` would read them, or None if they need a closer look."""
        delimiter, columns, mark = self._layout.delimiter, self._layout.columns, self._decimal.mark
        if "" not in self._words or "".join(lines[:1]).count(delimiter) >= len(columns):
            lines = [line.rstrip(delimiter) for line in lines]
        text = given = "\n".join(lines)
        if columns.start > 0 or not text.strip():
            return None
        if self._columns.text and ("#" in text or (mark and not self._decimal.settled)):
            return None  # Free text could pass a comment off as a row, or settle the mark.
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
        self._decimal.notice(text)
        return table

    def _only_looks_commented(self, number: int) -> bool:
        """Whether a line such as `# 12 Oak St,2,150` is a row whose first cell is text."""
        cells = _cells.split_cells(self._lines[number], self._layout.delimiter) or []
        width, text = len(self._layout.columns), self._columns.text
        values = [cell for column, cell in enumerate(cells) if cell and column not in text]
        if 0 not in text or len(cells) < width or any(cells[width:]) or all(map(is_text, values)):
            return False
        kept = is_text(cells[0][1:]) and bool(self._layout.names or self._rows)
        if not (kept := kept and not any(map(is_text, values))):
            self.doubts.append(f"line {number} is left out as a comment; if a row, quote the '#'")
        return kept

    def _parse_line(self, number: int, line: str) -> list[float]:
        layout, columns, text = self._layout, self._layout.columns, self._columns.text
        _cells.check_line(number, line, layout.delimiter)
        cells = _cells.split_cells(line, layout.delimiter)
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
            if len(cell) < 16 and cell.isascii() and cell.isdigit() and column not in text
            else self._parse_cell(cell, number, column)
            for column, cell in enumerate(cells[columns.start : columns.stop])
        ]

    def _parse_cell(self, cell: str, number: int, column: int) -> float:
        if column in self._columns.ignored:
            return 0.0
        is_label, word, absent = column == self._columns.label, cell.lower(), is_missing(cell)
        if column in self._columns.text and word != "nan" and (is_text(cell) or not absent):
            return self._classes.setdefault(cell, len(self._classes))
        place = f"line {number}, column {column + 1}"
        if self._layout.names and self._layout.names[column]:
            place += f" ({quote(self._layout.names[column])})"
        if absent and is_label:
            raise ValueError(f"{place}: the label is missing{self._advise_on_first_row()}")
        if absent and self._missing is None:
            advice = self._advise_on_first_row()
            raise ValueError(f"{place}: the value is missing; pass missing= to fill it in{advice}")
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
        value = float(plain := self._decimal.spell(cell, place))
        if math.isinf(value) and "inf" not in plain.lower():
            raise ValueError(f"{place}: {quote(cell)} is too large for a float64")
        if is_label and not abs(value) < _EXACT_LIMIT:
            if not math.isfinite(value):
                raise ValueError(f"{place}: the label is {value}")
            exact = self._large_labels[self._rows] = Decimal(plain)
            if plain.lstrip("+-").isdigit() and not -(2**63) <= exact < 2**63:
                raise ValueError(f"{place}: the label {quote(cell)} is too large for an int64")
        return value

    def _advise_on_first_row(self) -> str:
        advice = ", such as a row of units, pass" if self._layout.names else ", pass header=True or"
        return "" if self._rows else f"; if the line is not data{advice} skip_lines="
