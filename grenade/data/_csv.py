"""Numeric tables with a label column."""

import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import SupportsFloat, SupportsIndex, overload

import numpy as np
from jaxtyping import Float64, Real

from grenade.data._cells import quote
from grenade.data._files import MEBIBYTE, open_source
from grenade.data._layout import Layout, find_layout
from grenade.data._lines import Block, read_blocks
from grenade.data._rows import RowParser

_GZIP_ALLOWANCE = 32 * MEBIBYTE
_HEAD_LINES = 100
_NAMES_SHOWN = 8
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")


@overload
def read_csv(
    path: str | os.PathLike[str],
    *,
    label: SupportsIndex | str = 0,
    ignore: Sequence[SupportsIndex | str] = (),
    header: bool | None = None,
    skip_lines: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    missing: SupportsFloat | None = None,
) -> tuple[Float64[np.ndarray, "rows features"], Real[np.ndarray, " rows"]]: ...


@overload
def read_csv(
    path: str | os.PathLike[str],
    *,
    label: None,
    ignore: Sequence[SupportsIndex | str] = (),
    header: bool | None = None,
    skip_lines: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    missing: SupportsFloat | None = None,
) -> tuple[Float64[np.ndarray, "rows features"], None]: ...


def read_csv(
    path: str | os.PathLike[str],
    *,
    label: SupportsIndex | str | None = 0,
    ignore: Sequence[SupportsIndex | str] = (),
    header: bool | None = None,
    skip_lines: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    missing: SupportsFloat | None = None,
) -> tuple[Float64[np.ndarray, "rows features"], Real[np.ndarray, " rows"] | None]:
    """Read a table of numbers, gzipped or not, as `(features, labels)`.

    `features` is float64, `(rows, other columns)`. `labels` is `(rows,)`: exact int64 if all are
    whole numbers, otherwise float64. The encoding, delimiter, decimal mark, titles and header are
    worked out from the file; the options settle what it leaves open.

    Args:
        label: The label column's position (from 0, or from the end if negative) or name. With
            None, every column is a feature and `labels` is None.
        ignore: Columns to leave out, by position or name. They may hold text.
        header: Whether a line of column names stands above the rows.
        skip_lines: How many lines stand above the table. No other line is then taken for a title.
        delimiter: The character between cells; `" "` is any run of white space.
        decimal: `"."` or `","`. The other may then separate thousands.
        missing: The value of features that are empty, `NA` or the like; by default an error.

    Raises `ValueError`, naming the line and the cause, for anything damaged or ambiguous.
    """
    _check_options(label, ignore, header, skip_lines, delimiter, decimal)
    fill = None if missing is None else float(missing)
    with open_source(path, allowance=_GZIP_ALLOWANCE) as source:
        source.verify()
        head, rest = _split_head(read_blocks(source, skip_lines=skip_lines or 0))
        name = label.strip() if isinstance(label, str) else None
        layout = find_layout(
            head, delimiter=delimiter, header=header, name=name, titles=skip_lines is None
        )
        if label is None and delimiter is None:
            _refuse_lone_decimal_commas(head, layout, decimal)
        column = None if label is None else _find_label(label, layout, header)
        ignored = {_find_column(key, layout) for key in ignore}
        kept = _find_features(layout, column, ignored)
        parser = RowParser(layout, label=column, ignored=ignored, decimal=decimal, missing=fill)
        tables = map(parser.parse, itertools.chain([head[layout.start :]], rest))
        features, labels = _gather(tables, kept, column)
        if len(features) == 0:
            raise ValueError("it holds no rows of numbers")
        parser.decimal.check_settled()
    return features, None if column is None else _as_whole_numbers(labels, parser.large_labels)


def _check_options(
    label: SupportsIndex | str | None,
    ignore: Sequence[SupportsIndex | str],
    header: bool | None,
    skip_lines: int | None,
    delimiter: str | None,
    decimal: str | None,
) -> None:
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


def _split_head(blocks: Iterator[Block]) -> tuple[Block, Iterator[Block]]:
    """The first lines, which show the layout, and the rest. Of very long lines, a few will do."""
    head = Block([], [])
    for block in blocks:
        head += block
        lines = head.lines
        if len(lines) >= _HEAD_LINES or (len(lines) >= 3 and sum(map(len, lines)) > MEBIBYTE):
            break
    if not head.lines:
        raise ValueError("it holds no rows of numbers")
    return head[:_HEAD_LINES], itertools.chain([head[_HEAD_LINES:]], blocks)


def _refuse_lone_decimal_commas(head: Block, layout: Layout, decimal: str | None) -> None:
    """`1,5` is two cells, unless a single name above it or `decimal` suggests one number."""
    if layout.names is not None or (layout.start == 0 and decimal != ","):
        return
    rows = head[layout.start :]
    if layout.delimiter == "," and all(map(_DECIMAL_COMMA.fullmatch, rows.lines)):
        raise ValueError(
            f"line {rows.numbers[0]}, {quote(rows.lines[0])}, could be two numbers or one; "
            "pass delimiter=',' for two or delimiter=';' for one"
        )


def _find_column(key: SupportsIndex | str, layout: Layout) -> int:
    names, width, line = layout.names, len(layout.columns), layout.width_line
    if not isinstance(key, str):
        position = operator.index(key)
        if not -width <= position < width:
            raise ValueError(f"position {position} is outside the {width} columns of line {line}")
        return position % width
    if names is None:
        raise ValueError(f"no header names the {width} columns of line {line}, so none is {key!r}")
    name = key.strip()
    exact = [position for position, other in enumerate(names) if other == name]
    found = exact or [p for p, other in enumerate(names) if other.casefold() == name.casefold()]
    if not found:
        shown = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", …" * (width > _NAMES_SHOWN)
        raise ValueError(f"line {line} has no column called {key!r}, only {shown}")
    if len(found) > 1:
        raise ValueError(f"line {line} has {len(found)} columns called {key!r}; give a position")
    return found[0]


def _find_label(label: SupportsIndex | str, layout: Layout, header: bool | None) -> int:
    position = _find_column(label, layout)
    if layout.names and not layout.names[position] and not header:
        raise ValueError(
            f"line {layout.width_line}: the label column has no name, as if it held row numbers; "
            "choose another with label=, or pass header=True to confirm it"
        )
    return position


def _find_features(layout: Layout, label: int | None, ignored: set[int]) -> list[int]:
    if label in ignored:
        raise ValueError(f"the column at position {label} is both the label and ignored")
    width = len(layout.columns)
    kept = [column for column in range(width) if column != label and column not in ignored]
    if not kept:
        raise ValueError(
            f"line {layout.width_line} has no column left for features; check label= and delimiter="
        )
    return kept


def _gather(
    tables: Iterable[Float64[np.ndarray, "_ _"]], kept: list[int], label: int | None
) -> tuple[Float64[np.ndarray, "rows features"], Float64[np.ndarray, " labels"]]:
    """Stack the tables. Growing one array in place takes half the memory of joining them."""
    columns = np.array(kept)
    features = np.empty((0, len(kept)))
    labels = [np.empty(0)]
    rows = 0
    for table in tables:
        end = rows + len(table)
        if end > len(features):
            features.resize((end + end // 8, len(kept)), refcheck=False)
        features[rows:end] = table.take(columns, axis=1)
        if label is not None:
            labels.append(table[:, label].copy())
        rows = end
    features.resize((rows, len(kept)), refcheck=False)
    return features, np.concatenate(labels)


def _as_whole_numbers(
    labels: Float64[np.ndarray, " rows"], large: dict[int, Decimal]
) -> Real[np.ndarray, " rows"]:
    """The labels as int64 if that loses nothing, with the `large` ones as the file spells them."""
    small = labels.copy()
    small[list(large)] = 0
    if (small != np.trunc(small)).any():
        return labels
    if not all(-(2**63) <= exact < 2**63 and exact == int(exact) for exact in large.values()):
        return labels
    whole = small.astype(np.int64)
    whole[list(large)] = [int(exact) for exact in large.values()]
    return whole
