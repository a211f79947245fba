"""Numeric tables with a label column."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import SupportsFloat, SupportsIndex, TypedDict, Unpack, overload

import numpy as np

from grenade.data._files import MEBIBYTE, open_source
from grenade.data._layout import Columns, Key, TableLayout, find_layout
from grenade.data._rows import Features, Labels, RowParser
from grenade.data._text import EMPTY_ROW, TOTAL_WORDS, is_comment, quote, read_lines, split_cells

_GZIP_ALLOWANCE = 32 * MEBIBYTE
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_MOST_SUMMARIES = 8  # the rows of pandas' `describe`
_IS_AVERAGE = re.compile(r"\W*(mean|median|average|avg)\b", re.IGNORECASE)
_MENTIONS_TOTAL = re.compile(rf"\b({TOTAL_WORDS})\b", re.IGNORECASE)
_IS_TOTAL = re.compile(rf"\W*({TOTAL_WORDS})(\W*$|:| \()|average \w", re.IGNORECASE)
_COLUMNS_SUMMED = 8  # Of a wide table, a few will do.
_TOLERANCE = 1e-3  # Spreadsheets save the rounded numbers that they show.


class _Options(TypedDict, total=False):
    ignore: Sequence[Key]
    header: bool | None
    skip_lines: int | None
    delimiter: str | None
    decimal: str | None
    missing: SupportsFloat | None
    encoding: str | None
    check_totals: bool


@overload
def read_csv(
    path: str | os.PathLike[str], *, label: Key = 0, **options: Unpack[_Options]
) -> tuple[Features, Labels]: ...
@overload
def read_csv(
    path: str | os.PathLike[str], *, label: None, **options: Unpack[_Options]
) -> tuple[Features, None]: ...
def read_csv(
    path: str | os.PathLike[str],
    *,
    label: Key | None = 0,
    ignore: Sequence[Key] = (),
    header: bool | None = None,
    skip_lines: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    missing: SupportsFloat | None = None,
    encoding: str | None = None,
    check_totals: bool = True,
) -> tuple[Features, Labels | None]:
    r"""Read a table of numbers, gzipped or not, as `(features, labels)`.

    `features` is float64, `(rows, other columns)`. `labels` is `(rows,)`: exact int64 if all are
    whole numbers, strings if they are text, otherwise float64. The delimiter, decimal mark,
    titles and header are worked out from the file; the options settle what it leaves open.

    Args:
        path: The file.
        label: The label column's position (from 0, or from the end if negative) or name. With
            None, every column is a feature and `labels` is None.
        ignore: Columns to leave out, by position or name. They may hold text.
        header: Whether a line of column names stands above the rows.
        skip_lines: How many lines stand above the table. No other line is then taken for a title.
        delimiter: The character between cells; `" "` is any run of white space.
        decimal: `"."` or `","`. The other may then separate thousands.
        missing: The value of features that are empty, `NA`, `NaN` or the like.
        encoding: A codec's name, for labels or names that are not in UTF-8, UTF-16 or UTF-32.
        check_totals: Whether to refuse a row that looks like a total of the others.

    Raises `ValueError`, naming the line and the cause, for anything damaged or ambiguous.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("plants.csv").write_text("height;kind\n1,5;fir\n0,25;oak\n")
        >>> features, labels = g.data.read_csv("plants.csv", label="kind")
        >>> features.tolist(), labels.tolist()
        ([[1.5], [0.25]], ['fir', 'oak'])
    """
    if isinstance(label, bool) or not isinstance(label, SupportsIndex | str | None):
        raise TypeError(f"label must be a position, a name or None, not {label!r}")
    if isinstance(ignore, str):
        raise TypeError(f"ignore takes a list of columns, such as [{ignore!r}]")
    if not isinstance(header, bool | None):
        raise TypeError(f"header must be True, False or None, not {header!r}")
    if isinstance(label, str) and header is False:
        raise ValueError(f"label={label!r} needs a header, but header=False")
    if skip_lines is not None and skip_lines < 0:
        raise ValueError(f"skip_lines must be 0 or more, not {skip_lines}")
    if delimiter is not None and (
        len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"+-.\r\n\0'
    ):
        raise ValueError(f"delimiter must be one character that no number holds, not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")

    with open_source(path, allowance=_GZIP_ALLOWANCE) as source:
        lines = read_lines(source, encoding, skip_lines or 0, delimiter)
        name = label if isinstance(label, str) else None
        layout = find_layout(lines, delimiter, header, name, titles=skip_lines is None)
        if label is None and delimiter is None:
            _refuse_lone_decimal_commas(lines, layout, decimal)
        columns = Columns(layout, label, ignore, confirmed=bool(header))
        parser = RowParser(lines, layout, columns, None if missing is None else float(missing))
        features, labels = parser.read(decimal)
        if missing is not None or (len(layout.columns) == 1 and '""' in lines):  # pandas' NaN
            _refuse_empty_rows(lines, layout, labelled=label is not None)
        if check_totals:
            _refuse_totals(lines, layout, features, labels)
    return features, labels


def _refuse_lone_decimal_commas(lines: list[str], layout: TableLayout, decimal: str | None) -> None:
    """`1,5` is two cells, unless a single name above it or `decimal` suggests one number."""
    rows = layout.first_rows
    titled = any(line.lstrip(EMPTY_ROW) for line in lines[: rows[0].number]) if rows else False
    suggested = layout.names is None and layout.delimiter == "," and (titled or decimal == ",")
    if suggested and all(_DECIMAL_COMMA.fullmatch(row.line) for row in rows):
        raise ValueError(
            f"line {rows[0].number}, {quote(rows[0].line)}, could be two numbers or one; "
            "pass delimiter=',' for two or delimiter=';' for one"
        )


def _refuse_empty_rows(lines: list[str], layout: TableLayout, labelled: bool) -> None:
    """With `missing=`, a row of empty cells could as well be a sample that is all missing."""
    sign = layout.delimiter if len(layout.columns) > 1 else ""
    for number, line in enumerate(lines[layout.start :], layout.start):
        if not line.lstrip(EMPTY_ROW) and sign in line.strip(" "):
            if (labelled or not line) and not "".join(lines[number:]).lstrip(EMPTY_ROW):
                return  # Spreadsheets and editors leave such rows at the end.
            raise ValueError(
                f"line {number} is empty, and could be a gap or a row of missing values; "
                "delete it, or write NA for its features and fill in any label"
            )


@np.errstate(all="ignore")
def _refuse_totals(lines: list[str], layout: TableLayout, x: Features, y: Labels | None) -> None:
    """Refuse a row that sums those above or below it, or is near the end and called a total."""
    table = x[:, :: x.shape[1] // _COLUMNS_SUMMED + 1]
    if y is not None and y.dtype.kind != "U":
        table = np.vstack([table.T, y]).T  # Columns that lie together are quicker to sum.
    sums = list(_find_sums(table))
    filled = (n for n in reversed(range(layout.start, len(lines))) if lines[n].lstrip(EMPTY_ROW))
    upwards = (number for number in filled if not is_comment(lines[number]))
    rows = list(upwards if sums else islice(upwards, _MOST_SUMMARIES))[::-1]
    totals = [rows[row] for row, sure in sums if sure or _MENTIONS_TOTAL.search(lines[rows[row]])]
    for row in rows[-_MOST_SUMMARIES:]:
        words = filter(_IS_TOTAL.match, split_cells(lines[row], layout.delimiter) or [])
        if row != rows[-1]:  # Amid the rows, a firm may be called Total.
            words = filter(_IS_AVERAGE.match, words)
        if any(sum(word in line for line in lines[layout.start :]) == 1 for word in words):
            totals.append(row)  # A word that recurs is a class, as "total" is of eclipses.
    if totals:
        raise ValueError(
            f"line {totals[0]}, {quote(lines[totals[0]])}, could be a total or an average; "
            "delete all such lines, or pass check_totals=False to read them as rows"
        )


def _find_sums(table: Features) -> Iterator[tuple[int, bool]]:
    """Each row with sums in half of its columns, and whether that is too much to be chance."""
    running = np.nancumsum(table, axis=0)  # At a total, this is twice the total.
    rows, columns = np.nonzero((abs(running) < 3 * np.nanmax(abs(table), initial=0)) & (table != 0))
    for on_top in False, True:
        totals = table[0 if on_top else rows, columns]
        ends = rows[abs(running[rows, columns] - 2 * totals) < abs(totals) * _TOLERANCE]
        for end, count in zip(*np.unique(ends, return_counts=True), strict=True):
            row, terms = (0, table[1 : end + 1]) if on_top else (end, table[:end])
            total, last = abs(table[row]), end == len(table) - 1
            if 2 * count < len(total) or (end == 1 and count < len(total)):
                continue
            # Small counts and even steps, as in 10, 20, 30, add up by chance.
            larger, uneven = ~(abs(terms) >= total).any(0), ~np.isclose(total, 3 * abs(terms[0]))
            telling = larger & ((np.count_nonzero(terms, 0) > 2) | (last & uneven & (total > 10)))
            enough = telling.sum() >= (1 if last and end > 2 else 2)
            if 2 * larger.sum() >= len(total) or (total > 10).any():
                yield row, enough and count == np.count_nonzero(total > 0)
