"""Working out from its first lines a table's delimiter, titles, header, features and label.

A line is passed over only if it cannot be a row of data. Whatever is in doubt is left to be read
as a row, so that it stops the reader instead of vanishing.
"""

import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import SupportsIndex

from grenade.data import _text
from grenade.data._text import EMPTY_ROW, is_boolean, is_missing, is_number, is_text, is_word

Key = SupportsIndex | str

_EXCEL_HINT = re.compile(r'"?sep=([\t;|,])"?', re.IGNORECASE)
_WORD = re.compile(r'[^\s,;|"]+')
_YEAR = re.compile(r"(1[89]|20)[0-9]{2}(\.0)?")
_NEAR_YEAR = re.compile(r"[12][0-9]{3}(\.[0-9]+)?")
_WHOLE = re.compile(r"-?[0-9]+(\.0)?")
_DIGITS = re.compile("[0-9]+")
_HEAD_LINES, _HEAD_CHARACTERS = 100, 2**20
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 20, 2000
_NAMES_SHOWN = 8
_UNNAMED = re.compile(r"(Unnamed: [0-9.]+)?")  # pandas names an index so when it reads it back.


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
        return not any(map(is_number, self.cells)) and any(map(is_word, self.cells))

    def is_prose(self) -> bool:
        """Whether this could be a title: it has words, and does not consist mostly of numbers."""
        words = _WORD.findall(" ".join(self.cells)[:_SAMPLE_CHARACTERS])
        numbers = sum(is_number(word) or is_missing(word) for word in words)
        return 2 * numbers <= len(words) or (is_word(words[0]) and len(self.filled) == 1)

    def spans(self, columns: range) -> bool:
        return any(self.cells[columns[-1] : columns.stop]) and not any(self.cells[columns.stop :])


@dataclass(frozen=True)
class TableLayout:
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
) -> TableLayout:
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
    records = [record for record in everything if not _text.is_comment(record.line)]
    if not any(record.filled for record in records):
        raise ValueError("it holds no rows of numbers")
    columns, width_line = _find_columns(records)

    if header is not False:
        if _lacks_name_for_row_names(records[0], records[1:], columns):
            records[0].cells.insert(0, "")
        named = (r for r in everything if name and name.strip() in r.cells and r.spans(columns))
        candidates = records if titles else records[:1]
        if names := next(named, None) or _find_header(candidates, columns, header):
            for title in records:
                if title.number < names.number and not (titles and title.is_prose()):
                    raise ValueError(
                        f"line {title.number} is no title, but stands above the names in "
                        f"line {names.number}; pass skip_lines= to leave it out"
                    )
            cells = names.cells[columns.start : columns.stop]
            rows = [record for record in records if record.number > names.number]
            return TableLayout(delimiter, columns, cells, names.number, names.number + 1, rows)

    rows = [r for r in records if not (titles and _is_title(r, columns))] or records
    in_doubt = header is None and _could_be_names(rows[0], rows[1:], columns)
    if in_doubt and not _text_recurs(rows[0], lines, delimiter):
        raise ValueError(
            f"line {rows[0].number}, {_text.quote(rows[0].line)}, could be column names or a row; "
            "pass header=True or header=False"
        )
    start = max((r.number + 1 for r in records if r.number < rows[0].number), default=start)
    # Without names, an empty first column may as well be missing values as a margin.
    return TableLayout(delimiter, range(columns.stop), None, width_line, start, rows)


def _detect_delimiter(lines: list[str]) -> str:
    """The delimiter that leaves the largest share of numbers in the cells that it makes."""
    scores = dict.fromkeys(_text.DELIMITERS, 0.0)
    for line in itertools.filterfalse(_text.is_comment, lines):
        start = line[:_SAMPLE_CHARACTERS]
        start = start.rpartition('"')[0] if start != line and start.count('"') % 2 else start
        for delimiter in scores:
            cells = _text.split_cells(start, delimiter) or []
            if len(cells) > 1 and (numbers := sum(is_number(c) or is_boolean(c) for c in cells)):
                scores[delimiter] += numbers / (len(cells) - sum(map(is_missing, cells)))
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _split(number: int, line: str, delimiter: str) -> _Record:
    _text.check_line(number, line, delimiter)
    bare = line[1:] if _text.is_comment(line) else line  # numpy.savetxt writes its header so.
    return _Record(number, line, _text.split_cells(bare, delimiter) or line.split(delimiter))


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
    rows = [row for row in rows if len(row.cells) >= columns.stop]
    names = list(filter(is_number, first.cells))
    if not (rows and names and first.spans(columns)):
        return False
    text = [p for p in columns if is_word(first.cells[p] or rows[0].cells[p])]
    if any(all(is_number(row.cells[p]) for row in rows) for p in text):
        return True
    numbers = [float(_text.spell_plainly(name.replace(",", "."), ".") or 0) for name in names]
    rising, falling = numbers == sorted(numbers), numbers == sorted(numbers, reverse=True)
    if len(set(names)) < len(names) or not (text or len(names) > 1):
        return False
    over_classes = all(len({row.cells[p] for row in rows}) < len(rows) for p in text)
    if not all(map(_WHOLE.fullmatch, names)):  # Fractions fall into order by chance in short rows.
        ordered = (rising and len(names) > 2) or (falling and len(names) > 4)
        return bool(text) and (ordered or over_classes)
    values = [cell for row in rows[:_SAMPLE_LINES] for cell in row.cells if is_number(cell)]
    over_fractions = 2 * len(list(filter(_WHOLE.fullmatch, values))) < len(values)
    over_years = 2 * len(list(filter(_NEAR_YEAR.fullmatch, values))) > len(values)
    years = all(map(_YEAR.fullmatch, names)) and not over_years
    if text:
        ordered = (rising and len(names) > 1) or (falling and len(names) > 2)
        return ordered or years or over_fractions or over_classes
    if numbers == list(range(len(names))):  # A next row that counts on is from np.arange.
        counts_on = values[: len(names)] == [str(len(names) + n) for n in range(len(names))]
        return not counts_on and (len(columns) > 2 or over_fractions)
    return (years and (rising or falling)) or (rising and len(names) > 2 and over_fractions)


def _text_recurs(first: _Record, lines: list[str], delimiter: str) -> bool:
    """Whether a text cell comes again in its column, digits aside, as classes and codes do."""
    text = {p: _DIGITS.sub("0", cell) for p, cell in enumerate(first.cells) if is_word(cell)}
    below = (line for line in lines[first.number :] if text and line != first.line)
    rows = (_text.split_cells(line, delimiter) or [] for line in below)
    return any(_DIGITS.sub("0", row[p]) == text[p] for row in rows for p in text if p < len(row))


class Columns:
    def __init__(
        self, layout: TableLayout, label: Key | None, ignore: Iterable[Key], confirmed: bool
    ):
        self.label = None if label is None else next(_positions([label], layout))
        line = layout.width_line
        if self.label is not None and layout.names and not (layout.names[self.label] or confirmed):
            raise ValueError(
                f"line {line}: the label column has no name, as if it held row numbers; "
                "choose another with label=, or pass header=True to confirm it"
            )
        self.ignored = set(_positions(ignore, layout))
        if self.label in self.ignored:
            raise ValueError(f"the column at position {self.label} is both the label and ignored")
        chosen = self.ignored | {self.label}
        for column, name in enumerate(layout.names or ()):
            if not _UNNAMED.fullmatch(name):
                break
            cells = [] if column in chosen else layout.sample(column)
            if not all(map(is_text, cells)) and len(set(filter(str.isdigit, cells))) < len(cells):
                raise ValueError(
                    f"line {line}: column {column + 1} has no name, and could be a row index; pass "
                    f"ignore={sorted({column, *self.ignored})} if it is one, or else give it a name"
                )
            if cells:  # A saved row index: words, or whole numbers that do not repeat.
                self.ignored.add(column)
        self.features = sorted(set(range(len(layout.columns))) - self.ignored - chosen)
        if not self.features:
            raise ValueError(f"line {line} has no column left for features; check the delimiter")
        labels = Counter([] if self.label is None else layout.sample(self.label))
        self.text_label = 2 * sum(labels[c] for c in labels if is_text(c)) > labels.total()
        self.text = self.ignored | {c for c in [self.label] if c is not None and self.text_label}


def _positions(keys: Iterable[Key], layout: TableLayout) -> Iterator[int]:
    names, width, line = layout.names, len(layout.columns), layout.width_line
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(names or ()):
        alike.setdefault(name.casefold(), []).append(position)
    for key in keys:
        if not isinstance(key, str):
            if not -width <= operator.index(key) < width:
                raise ValueError(f"position {key} is outside the {width} columns of line {line}")
            found = [operator.index(key) % width]
        elif names is None:
            raise ValueError(f"no header names the columns of line {line}, so none is {key!r}")
        elif found := alike.get(key.strip().casefold(), []):
            found = [position for position in found if names[position] == key.strip()] or found
        else:
            some = list(filter(_text.UNDECODED.search, names))[:1] or names[:_NAMES_SHOWN]
            shown = ", ".join(map(_text.quote, some)) + (", ..." if len(some) < width else "")
            raise ValueError(f"line {line} has no column called {key!r}, only {shown}")
        if len(found) > 1:
            raise ValueError(f"line {line} has {len(found)} columns called {key!r}; use a position")
        yield found[0]
