"""Numeric tables with a label column."""

import os
import re
import warnings
from collections.abc import Sequence
from typing import SupportsFloat, SupportsIndex, TypedDict, Unpack, overload

import numpy as np

from grenade.data._cells import EMPTY_ROW, is_comment, quote
from grenade.data._columns import Columns, Key
from grenade.data._files import MEBIBYTE, open_source
from grenade.data._layout import Layout, find_layout
from grenade.data._lines import join_quoted, read_lines
from grenade.data._rows import Features, Labels, RowParser

_GZIP_ALLOWANCE = 32 * MEBIBYTE
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum)( *[^\w ]|$|\s+[0-9])", re.IGNORECASE)


class _Options(TypedDict, total=False):
    ignore: Sequence[Key]
    header: bool | None
    skip_lines: int | None
    delimiter: str | None
    decimal: str | None
    missing: SupportsFloat | None
    encoding: str | None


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
) -> tuple[Features, Labels | None]:
    """Read a table of numbers, gzipped or not, as `(features, labels)`.

    `features` is float64, `(rows, other columns)`. `labels` is `(rows,)`: exact int64 if all are
    whole numbers, strings if they are text, otherwise float64. The encoding, delimiter, decimal
    mark, titles and header are worked out from the file; the options settle what it leaves open.

    Args:
        label: The label column's position (from 0, or from the end if negative) or name. With
            None, every column is a feature and `labels` is None.
        ignore: Columns to leave out, by position or name. They may hold text.
        header: Whether a line of column names stands above the rows.
        skip_lines: How many lines stand above the table. No other line is then taken for a title.
        delimiter: The character between cells; `" "` is any run of white space.
        decimal: `"."` or `","`. The other may then separate thousands.
        missing: The value of features that are empty, `NA`, `NaN` or the like.
        encoding: A codec's name, for text that is neither Unicode nor Windows-1252.

    Raises `ValueError`, naming the line and the cause, for anything damaged or ambiguous.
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
        lines = read_lines(source, encoding, skip_lines or 0)
        doubts = list(join_quoted(lines, delimiter))[:1]
        name = label if isinstance(label, str) else None
        layout = find_layout(lines, delimiter, header, name, titles=skip_lines is None)
        if label is None and delimiter is None:
            _refuse_lone_decimal_commas(lines, layout, decimal)
        columns = Columns(layout, label, ignore, confirmed=bool(header))
        parser = RowParser(lines, layout, columns, None if missing is None else float(missing))
        features, labels = parser.read(decimal)
    doubts += columns.doubts + parser.doubts[:1] + _doubt_total(lines, columns, features, labels)
    for doubt in doubts + ([] if missing is None else _doubt_empty_rows(lines, layout)):
        warnings.warn(f"{os.fspath(path)}: {doubt}", stacklevel=2)
    return features, labels


def _refuse_lone_decimal_commas(lines: list[str], layout: Layout, decimal: str | None) -> None:
    """`1,5` is two cells, unless a single name above it or `decimal` suggests one number."""
    rows = layout.first_rows
    titled = any(line.lstrip(EMPTY_ROW) for line in lines[: rows[0].number]) if rows else False
    suggested = layout.names is None and layout.delimiter == "," and (titled or decimal == ",")
    if suggested and all(_DECIMAL_COMMA.fullmatch(row.line) for row in rows):
        raise ValueError(
            f"line {rows[0].number}, {quote(rows[0].line)}, could be two numbers or one; "
            "pass delimiter=',' for two or delimiter=';' for one"
        )


def _doubt_empty_rows(lines: list[str], layout: Layout) -> list[str]:
    """With `missing=`, an empty row could as well be a sample that is missing throughout."""
    sign = layout.delimiter if len(layout.columns) > 1 else ""
    for number, line in enumerate(lines[layout.start :], layout.start):
        if not line.lstrip(EMPTY_ROW) and sign in line.strip(" "):
            return [f"line {number} is left out, as are all empty rows; write NA to keep one"]
    return []


def _doubt_total(lines: list[str], columns: Columns, x: Features, y: Labels | None) -> list[str]:
    """A last row that is called a total, or that sums the others."""
    filled = (n for n in reversed(range(len(lines))) if lines[n].lstrip(EMPTY_ROW))
    last = next((number for number in filled if not is_comment(lines[number])), 0)
    parts = [x] if y is None or columns.text_label else [y.astype(float), x]
    with np.errstate(all="ignore"):
        sums = all(
            (abs(p[:-1].sum(0, where=p[:-1] == p[:-1]) - p[-1]) <= 1e-3 * abs(p[-1])).all()
            for p in parts
        )
    enough = len(x) > (2 if columns.text else 3) and x[-1].any()  # In fewer, sums come by chance.
    named = columns.text and any(map(_TOTAL.match, re.split("[,;|\t]", lines[last])))
    if (sums and enough) or named:
        return [f"line {last} looks like a total, but is read as a row; if it is one, delete it"]
    return []
