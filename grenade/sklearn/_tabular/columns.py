"""A column's cells as quantities or as levels, whatever type they are stored in."""

import datetime
import decimal
import enum
import functools
import math
import numbers
import re
import unicodedata
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from grenade.sklearn._tabular import spellings
from grenade.sklearn._tabular.frames import Cells
from grenade.sklearn._tabular.spellings import SPELLINGS, Style

Kind = Literal["number", "date", "duration", "category", "text", "empty"]
Level = str | None
"""A category, as "#" and a number or "'" and a string. None is that of missing cells."""

WAY_BACK = "Give it values like those of fit, or None where they are missing, or fit again"

_SECOND = np.timedelta64(1, "s")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_KINDS: list[tuple[Any, Kind]] = [
    (datetime.date | np.datetime64, "date"),
    (datetime.timedelta | datetime.time | np.timedelta64, "duration"),
    ((numbers.Real, decimal.Decimal, np.bool_), "number"),
    (str | bytes | uuid.UUID | enum.Enum, "category"),
]
_PANDAS_KINDS: dict[str, Kind] = {"Period": "date", "Interval": "category"}


def is_missing(cell: Any) -> bool:
    if cell is None:
        return True
    is_same = cell == cell  # for pandas' NA, that is NA again
    return is_same is not True and is_same is not np.True_ and np.ndim(is_same) == 0


@functools.cache
def _kind_of_type(type_: Any) -> Kind:
    kinds = (kind for each, kind in _KINDS if issubclass(type_, each))
    if kind := next(kinds, _PANDAS_KINDS.get(type_.__name__)):
        return kind
    if type_.__hash__ is None:
        raise TypeError(f"cannot be used: unhashable type: {type_.__name__!r}")
    raise TypeError(f"holds {type_.__name__}, which cannot be used")


def is_time(type_: type) -> bool:
    times = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
    return issubclass(type_, times) or type_.__name__ == "Period"


def kind_of(cell: Any) -> Kind:
    """How a cell is stored, so that any string is a category."""
    type_: type = type(cell)
    return "empty" if is_missing(cell) else _kind_of_type(type_)


def kind_of_array(cells: NDArray[Any]) -> Kind:
    type_: type = cells.dtype.type
    return _kind_of_type(type_)


def counted(cells: Cells) -> Counter[Any]:
    if isinstance(cells, np.ndarray):
        distinct, counts = np.unique(cells, return_counts=True)
        return Counter(dict(zip(distinct, counts.tolist(), strict=True)))
    try:
        return Counter(cells)
    except TypeError as error:
        raise TypeError(f"cannot be used: {error}") from None


def mapped(function: Callable[[Any], Any], cells: Cells) -> Cells:
    """The function of each cell, called once for each distinct one."""
    if isinstance(cells, np.ndarray):
        distinct, places = np.unique(cells, return_inverse=True)
        return np.array([function(cell) for cell in distinct])[places]
    if len(cells) == 1:
        return [function(cells[0])]
    results = {cell: function(cell) for cell in counted(cells)}
    return [results[cell] for cell in cells]


def strings_in(cells: Iterable[Any]) -> set[str]:
    """Those that are not blank, without the spaces around them."""
    texts = {spellings.tidied(cell) for cell in cells if isinstance(cell, str)}
    return {text for text in texts if not spellings.is_blank(text)}


# Quantities


def _as_float(cell: Any) -> float:
    """Times are in seconds."""
    match cell:
        case datetime.datetime():
            return spellings.since_epoch(cell)
        case datetime.date():
            return (cell - spellings.EPOCH.date()).total_seconds()
        case datetime.timedelta():
            return cell.total_seconds()
        case datetime.time():
            return cell.hour * 3600 + cell.minute * 60 + cell.second
        case np.datetime64() | np.timedelta64():
            return float(_as_floats(np.asarray(cell)))
    return _as_float(cell.start_time) if hasattr(cell, "start_time") else float(cell)


def _as_floats(cells: NDArray[Any]) -> NDArray[np.float64]:
    if cells.dtype.kind == "M":
        cells = cells.astype("M8[us]") - np.datetime64(0, "s")
    return cells / _SECOND if cells.dtype.kind == "m" else cells.astype(np.float64, copy=False)


def quantity(cell: Any, kind: Kind, style: Style) -> float | None:
    """NaN for a cell that is missing, and None for one that is not of the kind."""
    if isinstance(cell, str):
        value = SPELLINGS[kind].read(text := spellings.tidied(cell), style)
        return math.nan if value is None and spellings.is_blank(text) else value
    if (stored := kind_of(cell)) == "empty":
        return math.nan
    return _as_float(cell) if stored == kind else None


def quantities(
    name: str, cells: Cells, kind: Kind, style: Style, known_strays: Collection[Level]
) -> Cells:
    """Floats. If `fit` saw strays, a cell not of the kind counts as missing, with a warning."""
    if isinstance(cells, np.ndarray) and kind_of_array(cells) == kind:
        return _as_floats(cells)
    if kind == "number" and all(type(cell) in (float, int) for cell in cells):
        return cells
    if not style and (texts := strings_in(cells)):
        style = SPELLINGS[kind].style_of(texts)

    strays: dict[Any, None] = {}

    def refusal(cell: Any) -> TypeError:
        manner = f" with a {style}" if style.startswith("decimal") else ""
        shown = repr(cell) if isinstance(cell, str) else f"the {kind_of(cell)} {cell}"
        return TypeError(f"held a {kind}{manner} in fit, and now holds {shown:.80}. {WAY_BACK}")

    def read(cell: Any) -> float:
        if (value := quantity(cell, kind, style)) is not None:
            return value
        if not known_strays or not isinstance(cells, list):
            raise refusal(cell)
        strays[cell] = None
        return math.nan

    values = mapped(read, cells)
    known = set(known_strays) if strays else set()
    new = dict.fromkeys(cell for cell in strays if loosened(level(cell)) not in known)
    if new and sum(cell in new for cell in cells) > np.count_nonzero(~np.isnan(values)):
        raise refusal(next(iter(new)))
    if shown := [str(cell)[:40] for cell in list(strays)[:3]]:
        warnings.warn(
            f"the column {name!r} is read as {kind}s, so cells such as {shown} count as "
            "missing. If it holds codes, name it in `categorical`",
            stacklevel=2,
        )
    return values


# Levels


def _level(cell: Any) -> Level:
    if (kind := kind_of(cell)) in ("empty", "category"):
        return None if kind == "empty" else f"'{cell}"
    number = cell if kind == "number" else _as_float(cell)
    return f"#{int(number) if math.isfinite(number) and number % 1 == 0 else float(number)}"


def level(cell: Any) -> Level:
    """The same for 1, 1.0, True and " 1"."""
    if not isinstance(cell, str):
        return _level(cell)
    if not (text := unicodedata.normalize("NFC", cell).strip()):
        return None
    return f"#{text}" if _INTEGER.fullmatch(text) else f"'{text}"


def verbatim_level(cell: Any) -> Level:
    """A level as release 0.1.0 had them: strings as they stand, and numbers as floats."""
    return _level(float(cell) if kind_of(cell) == "number" else cell)


def loosened(found: Level) -> Level:
    """The same for levels that another file might spell alike: "007" and 7, or "Yes" and "yes"."""
    if found is None or found.startswith("#"):
        return found
    if spellings.is_blank(text := spellings.tidied(found[1:])):
        return None
    if text.isdecimal() and len(text) < 100:
        return _level(int(text))
    try:
        value = spellings.number(text, "")
        value = spellings.date(text, "") if value is None else value
    except spellings.AmbiguityError:
        value = None
    return _level(" ".join(spellings.folded(text).split()) if value is None else value)


def sort_of(cell: Any) -> str:
    """What a category's cell is, finely enough to tell codes from measurements."""
    kind = kind_of(cell)
    if kind in ("date", "duration", "empty"):
        return kind
    if not (found := loosened(level(cell))):
        return "empty"
    if found.startswith("'"):
        return "string"
    if isinstance(cell, str) and spellings.number(spellings.tidied(cell), "") is None:
        return "date"
    return "whole number" if _INTEGER.fullmatch(found[1:]) else "fraction"
