"""Working out from its first lines how a table is laid out: delimiter, titles, header, columns.

A line is passed over only if it cannot be a row of data. Whatever is in doubt is left to be read
as a row, so that it stops the reader instead of vanishing.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from grenade.data import _cells
from grenade.data._cells import EMPTY_ROW, is_boolean, is_missing, is_number, is_text, quote

_EXCEL_HINT = re.compile(r'"?sep=([\t;|,])"?', re.IGNORECASE)
_WORD = re.compile(r'[^\s,;|"]+')
_YEAR = re.compile(r"(1[89]|20)[0-9]{2}(\.0)?")
_NEAR_YEAR = re.compile(r"[12][0-9]{3}(\.[0-9]+)?")
_WHOLE = re.compile(r"[0-9]{1,9}(\.0)?")
_HEAD_LINES, _HEAD_CHARACTERS = 100, 2**20
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 20, 2000
_MIN_COUNTING_HEADER = 10  # In narrower tables, 0,1,2… is a likely row.


@dataclass(frozen=True)
class _Record:
    number: int
    line: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def is_row(self) -> bool:
        values = [cell for cell in self.cells if not is_missing(cell)]
        return bool(values) and all(is_number(cell) or is_boolean(cell) for cell in values)

    def is_words(self) -> bool:
        """Whether this is surely no row, not even a damaged one."""
        words = (c.lstrip("_") for c in self.cells if not (is_missing(c) or is_boolean(c)))
        return not any(map(is_number, self.cells)) and any(word[:1].isalpha() for word in words)

    def is_prose(self) -> bool:
        """Whether this could be a title: it has words, and does not consist mostly of numbers."""
        words = _WORD.findall(" ".join(self.cells)[:_SAMPLE_CHARACTERS])
        numbers = sum(is_number(word) or is_missing(word) for word in words)
        return 2 * numbers <= len(words) or (words[0][0].isalpha() and len(self.filled) == 1)

    def spans(self, columns: range) -> bool:
        return any(self.cells[columns[-1] : columns.stop]) and not any(self.cells[columns.stop :])


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its file."""

    delimiter: str
    columns: range  # The cells of a line that are not empty margin.
    names: list[str] | None
    width_line: int  # A line that has the table's width, for messages.
    start: int  # The line after the titles and names.
    first_rows: list[_Record]

    def sample(self, column: int) -> list[str]:
        position = self.columns[column]
        return [row.cells[position] for row in self.first_rows if len(row.cells) > position]


def find_layout(
    lines: list[str], delimiter: str | None, header: bool | None, name: str | None, titles: bool
) -> Layout:
    """The layout of a table that has a column called `name`, if given."""
    filled = ((number, line) for number, line in enumerate(lines) if line.lstrip(EMPTY_ROW))
    head = list(itertools.islice(filled, _HEAD_LINES))
    size = sum(len(line) for _, line in head) + 1
    del head[max(3, _HEAD_CHARACTERS * len(head) // size) :]  # Of very long lines, a few will do.
    start = 1
    if head and (hint := _EXCEL_HINT.match(head[0][1])):
        delimiter, start = delimiter or hint[1], head.pop(0)[0] + 1
    delimiter = delimiter or _detect_delimiter([line for _, line in head[-_SAMPLE_LINES:]])
    everything = [_split(number, line, delimiter) for number, line in head]
    records = [record for record in everything if not _cells.is_comment(record.line)]
    if not any(record.filled for record in records):
        raise ValueError("it holds no rows of numbers")
    columns, width_line = _find_columns(records)

    if header is not False:
        if _lacks_name_for_row_names(records[0], records[1:], columns):
            records[0].cells.insert(0, "")
        wanted = set() if name is None else set(_cells.spellings(name))
        names = next((r for r in everything if wanted & {*r.cells} and r.spans(columns)), None)
        if names := names or _find_header(records if titles else records[:1], columns, header):
            for title in records:
                if title.number < names.number and not (titles and title.is_prose()):
                    raise ValueError(
                        f"line {title.number} is no title, but stands above the names in "
                        f"line {names.number}; pass skip_lines= to leave it out"
                    )
            cells = names.cells[columns.start : columns.stop]
            rows = [record for record in records if record.number > names.number]
            return Layout(delimiter, columns, cells, names.number, names.number + 1, rows)

    rows = [r for r in records if not (titles and _is_title(r, columns))] or records
    if header is None and len(rows) > 1 and _could_be_names(rows[0], rows[1:], columns):
        raise ValueError(
            f"line {rows[0].number}, {quote(rows[0].line)}, could be column names or a row; "
            "pass header=True or header=False"
        )
    start = max((r.number + 1 for r in records if r.number < rows[0].number), default=start)
    # Without names, an empty first column may as well be missing values as a margin.
    return Layout(delimiter, range(columns.stop), None, width_line, start, rows)


def _detect_delimiter(lines: list[str]) -> str:
    """The delimiter that leaves the largest share of numbers in the cells that it makes."""
    scores = dict.fromkeys(_cells.DELIMITERS, 0.0)
    for line in itertools.filterfalse(_cells.is_comment, lines):
        start = line[:_SAMPLE_CHARACTERS]
        start = start.rpartition('"')[0] if start != line and start.count('"') % 2 else start
        for delimiter in scores:
            cells = _cells.split_cells(start, delimiter) or []
            if len(cells) > 1 and (numbers := sum(is_number(c) or is_boolean(c) for c in cells)):
                scores[delimiter] += numbers / (len(cells) - sum(map(is_missing, cells)))
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _split(number: int, line: str, delimiter: str) -> _Record:
    _cells.check_line(number, line, delimiter)
    bare = line[1:] if _cells.is_comment(line) else line  # numpy.savetxt writes its header so.
    return _Record(number, line, _cells.split_cells(bare, delimiter) or line.split(delimiter))


def _find_columns(records: list[_Record]) -> tuple[range, int]:
    """The cells that the table fills, and the first line of the table's usual width."""
    records = [record for record in records if record.filled]
    widths = [width for width, _ in Counter(len(r.cells) for r in records).most_common()]
    proven = (w for w in widths if any(len(r.cells) == w and r.is_row() for r in records))
    width = next(proven, len(records[-1].cells))
    usual = [record for record in records if len(record.cells) == width]
    usual = [r for r in usual if len(r.filled) > 1 or r.is_row()] or usual
    used = [any(cells) for cells in zip(*(record.cells for record in usual), strict=True)]
    return range(used.index(True), width - used[::-1].index(True)), usual[0].number


def _lacks_name_for_row_names(first: _Record, rows: list[_Record], columns: range) -> bool:
    """R writes no name above its row names, which are quoted, or words, or count from 1."""
    if not rows or not 1 < len(first.filled) == len(first.cells) == columns.stop - 1:
        return False
    keys = (row.cells[0] for row in rows)
    named = rows[0].line[0] == '"' or all(is_text(k) or k == str(n) for n, k in enumerate(keys, 1))
    close = rows[0].number == first.number + 1
    return named and close and first.is_words() and not rows[0].is_words()


def _find_header(records: list[_Record], columns: range, header: bool | None) -> _Record | None:
    for record, below in itertools.pairwise([*records, _Record(0, "", [])]):
        if record.spans(columns):
            pairs = list(zip(record.cells, below.cells, strict=False))
            over = [a for a, b in pairs if is_number(b)]
            gaps = any(over) and all(map(is_missing, over))  # A named row with no values.
            if not header and (gaps or any(is_boolean(a) and is_boolean(b) for a, b in pairs)):
                return None
            if not (header or record.is_words() or all(map(is_boolean, record.cells))):
                if record.is_prose() and below.is_words():
                    continue
                return None
            set_apart = below.number > record.number + 1 or len(columns) == 1
            if not (set_apart and below.spans(columns) and below.is_words()):
                return record
        elif record.is_row():
            break
    if header:
        raise ValueError(f"header=True, but no line above the rows has {len(columns)} names")
    return None


def _is_title(record: _Record, columns: range) -> bool:
    """With no header below it, a title must be a single cell: more could be a faulty header."""
    return len(columns) > 1 == len(record.filled) and record.is_prose() and not record.is_row()


def _could_be_names(first: _Record, rows: list[_Record], columns: range) -> bool:
    """Names can be numbers: years, wavelengths, or the 0, 1, 2… of a data frame's columns."""
    above, below = (list(filter(is_number, record.cells)) for record in (first, rows[0]))
    words = [n for n, cell in enumerate(first.cells) if cell[:1].isalpha() and is_text(cell)]
    if len(above) < (1 if words else 2) or not first.spans(columns):
        return False
    if any(all(is_number("".join(r.cells[p : p + 1])) for r in rows) for p in words):
        return True
    values = (cell for row in rows[:_SAMPLE_LINES] for cell in row.cells if is_number(cell))
    numbers = [int(cell.removesuffix(".0")) for cell in above if _WHOLE.fullmatch(cell)]
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    if all(map(_YEAR.fullmatch, above)) and (words or all(0 < abs(s) <= 10 for s in steps)):
        return 2 * sum(near := [bool(_NEAR_YEAR.fullmatch(v)) for v in values]) <= len(near) > 0
    even = words and len(above) == len(numbers) > 2 and len(steps) == 1 and steps != {0}
    if even and 2 * sum(whole := [bool(_WHOLE.fullmatch(v)) for v in values]) < len(whole):
        return True
    count = [str(number) for number in range(len(columns) + len(below))]
    likely = len(columns) >= _MIN_COUNTING_HEADER or (first.cells[0], rows[0].cells[0]) == ("", "0")
    return likely and above == count[: max(len(above), 2)] and below != count[len(columns) :]
