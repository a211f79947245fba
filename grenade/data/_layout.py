"""Working out from its first lines how a table is laid out: delimiter, titles, header, columns.

A line is passed over only if it cannot be a row of data. Whatever is in doubt is left to be read
as a row, so that it stops the reader instead of vanishing.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from grenade.data._cells import (
    SPACES,
    check_width,
    is_comment,
    is_missing,
    is_number,
    quote,
    split_cells,
)
from grenade.data._lines import Block

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # The comma comes late: it may be a decimal mark.
_EXCEL_HINT = re.compile(r'"?sep=([\t;|,])"?', re.IGNORECASE)
_WORD = re.compile(r'[^\s,;|"]+')
_SAMPLE_LINES = 20
_SAMPLE_CHARACTERS = 2000
_MAX_HEADER_LINES = 8  # Quoted names can hold line breaks.
_MIN_COUNTING_HEADER = 10  # In narrower tables, 0,1,2… is a likely row.


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its file."""

    delimiter: str
    columns: range  # The cells of a line that are not empty margin.
    names: list[str] | None
    width_line: int  # A line that has the table's width, for messages.
    start: int  # Of the rows, as an index into the first lines.


@dataclass(frozen=True)
class _Record:
    """A line split into cells; several lines, if a quoted cell spans them."""

    start: int
    stop: int
    cells: list[str]
    comment: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def is_row(self) -> bool:
        return (
            not self.comment
            and all(is_number(cell) or is_missing(cell) for cell in self.cells)
            and any(map(is_number, self.cells))
        )

    def is_words(self) -> bool:
        """Whether this is surely no row, not even a damaged one."""
        return not any(map(is_number, self.cells)) and any(
            cell.lstrip("_")[:1].isalpha() and not is_missing(cell) for cell in self.cells
        )

    def is_prose(self) -> bool:
        """Whether this could be a title: it has words, and does not consist mostly of numbers."""
        words = _WORD.findall(" ".join(self.cells)[:_SAMPLE_CHARACTERS])
        numbers = sum(is_number(word) or is_missing(word) for word in words)
        return 2 * numbers <= len(words) or (words[0][0].isalpha() and len(self.filled) == 1)

    def spans(self, columns: range) -> bool:
        cells = self.cells
        return (
            len(cells) >= columns.stop
            and bool(cells[columns[-1]])
            and not any(cells[columns.stop :])
        )


def find_layout(
    head: Block, *, delimiter: str | None, header: bool | None, name: str | None, titles: bool
) -> Layout:
    """The layout of a table that starts with `head`, and has a column called `name` if given."""
    if hint := _EXCEL_HINT.match(head.lines[0]):
        delimiter = delimiter or hint[1]
    delimiter = delimiter or _detect_delimiter(head.lines[-_SAMPLE_LINES:])
    everything = list(_split_records(head, delimiter, start=1 if hint else 0))
    records = [record for record in everything if not record.comment]
    if not any(record.filled for record in records):
        raise ValueError("it holds no rows of numbers")
    columns, model = _find_columns(records)

    names = None
    if name is not None:
        names = next((r for r in everything if name in r.cells and r.spans(columns)), None)
    if names is None and header is not False:
        names = _find_header(head, records if titles else records[:1], columns, header)

    if names is not None:
        for title in records:
            if title.start < names.start and not (titles and title.is_prose()):
                raise ValueError(
                    f"line {head.numbers[title.start]} is no title, but stands above the names in "
                    f"line {head.numbers[names.start]}; pass skip_lines= to leave it out"
                )
        cells = names.cells[columns.start : columns.stop]
        return Layout(delimiter, columns, cells, head.numbers[names.start], names.stop)

    rows = [r for r in records if not (titles and _is_title(r, columns))] or records
    if header is None:
        _refuse_counting_header(head, rows, columns)
    # Without names, an empty first column may as well be missing values as a margin.
    return Layout(delimiter, range(columns.stop), None, head.numbers[model.start], rows[0].start)


def _detect_delimiter(lines: list[str]) -> str:
    """The delimiter that leaves the largest share of numbers in the cells that it makes."""
    lines = [line for line in lines if not is_comment(line)]
    lines = [line if len(line) < _SAMPLE_CHARACTERS else _shorten(line) for line in lines]

    def score(delimiter: str) -> float:
        total = 0.0
        for line in lines:
            cells = split_cells(line, delimiter) or []
            if len(cells) > 1 and (numbers := sum(map(is_number, cells))):
                total += numbers / (len(cells) - sum(map(is_missing, cells)))
        return total

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 0 else ","


def _shorten(line: str) -> str:
    """The line's start, cut outside quotes."""
    start = line[:_SAMPLE_CHARACTERS]
    return start.rpartition('"')[0] if start.count('"') % 2 else start


def _split_records(head: Block, delimiter: str, *, start: int) -> Iterator[_Record]:
    while start < len(head.lines):
        line = head.lines[start]
        check_width(head.numbers[start], line, delimiter)
        stop = start + 1
        if comment := is_comment(line):
            cells = split_cells(line[1:], delimiter)  # numpy.savetxt writes its header so.
        else:
            for stop in range(start + 1, start + 1 + _MAX_HEADER_LINES):
                if cells := split_cells(" ".join(head.lines[start:stop]), delimiter):
                    break
        if cells is None:
            stop, cells = start + 1, line.split(delimiter)
        yield _Record(start, stop, cells, comment)
        start = stop


def _find_columns(records: list[_Record]) -> tuple[range, _Record]:
    """The cells that the table fills, and the first record of the table's usual width."""
    records = [record for record in records if record.filled]
    widths = [width for width, _ in Counter(len(r.cells) for r in records).most_common()]
    width = next(
        (w for w in widths if any(len(r.cells) == w and r.is_row() for r in records)),
        len(records[-1].cells),
    )
    usual = [record for record in records if len(record.cells) == width]
    usual = [r for r in usual if len(r.filled) > 1 or r.is_row()] or usual
    used = [any(cells) for cells in zip(*(record.cells for record in usual), strict=True)]
    return range(used.index(True), width - used[::-1].index(True)), usual[0]


def _find_header(
    head: Block, records: list[_Record], columns: range, header: bool | None
) -> _Record | None:
    for record, following in zip(records, [*records[1:], None], strict=True):
        if record.spans(columns):
            if not (header or record.is_words()):
                if record.is_prose() and following and following.is_words():
                    continue
                return None
            if following and following.spans(columns) and following.is_words():
                set_apart = head.numbers[following.start] > head.numbers[record.stop - 1] + 1
                if set_apart or len(columns) == 1:
                    continue
            return record
        if record.is_row():
            break
    if header:
        raise ValueError(f"header=True, but no line above the rows has {len(columns)} names")
    return None


def _is_title(record: _Record, columns: range) -> bool:
    """With no header below it, a title must be a single cell: more could be a faulty header."""
    return (
        len(columns) > 1 and len(record.filled) == 1 and record.is_prose() and not record.is_row()
    )


def _refuse_counting_header(head: Block, rows: list[_Record], columns: range) -> None:
    """A data frame's columns are called 0, 1, 2… unless they are given names."""
    if len(columns) < _MIN_COUNTING_HEADER or len(rows) < 2:
        return

    def counts_from(start: int, record: _Record) -> bool:
        return record.filled == [str(start + offset) for offset in range(len(record.filled))]

    first = rows[0]
    if first.spans(columns) and counts_from(0, first) and not counts_from(len(columns), rows[1]):
        raise ValueError(
            f"line {head.numbers[first.start]}, {quote(head.lines[first.start])}, could be column "
            "names or a row; pass header=True or header=False"
        )
