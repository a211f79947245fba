"""A column of pandas, polars or NumPy as one of a few kinds, whatever type it is stored in."""

import datetime
import decimal
import numbers
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "date", "duration", "category", "empty"]

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NUMBERS = numbers.Real, decimal.Decimal, np.bool_
_SECOND = np.timedelta64(1, "s")


class Column(NamedTuple):
    name: str
    kind: Kind
    values: NDArray[Any]
    """Floats, in seconds for a time, with NaN for what is missing; or else numbers of `levels`."""
    levels: tuple[str | None, ...] = ()

    def as_categories(self) -> "Column":
        if self.kind == "category":
            return self
        distinct, places = np.unique(self.values, return_inverse=True)
        return Column(self.name, "category", places, tuple(map(_level, distinct.tolist())))

    def as_kind(self, kind: Kind) -> NDArray[np.float64]:
        """The column's numbers, for a model that was fitted on that kind."""
        if self.kind in (kind, "empty"):
            return self.values
        if (self.kind, kind) == ("category", "number"):
            try:
                each = [np.nan if level is None else float(level[1:]) for level in self.levels]
                return np.array(each)[self.values]  # type: ignore[no-any-return]
            except ValueError:
                pass
        raise TypeError(
            f"the column {self.name!r} held a {kind} in fit, and now holds a {self.kind}"
        )


def _is_missing(value: Any) -> bool:
    is_same = value == value  # for pandas' NA, that is NA again
    return value is None or not isinstance(is_same, bool | np.bool_) or not is_same


def _level(value: Any) -> str | None:
    """The same for 1, 1.0 and True, and another for "1"."""
    if _is_missing(value):
        return None
    if isinstance(value, _NUMBERS):
        number: Any = value
        return f"#{int(number) if abs(number) < np.inf and number % 1 == 0 else float(number)}"
    return f"'{value}"


def _as_seconds(value: Any) -> float:
    match value:
        case datetime.datetime():
            return (value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
        case datetime.date():
            return (value - _EPOCH.date()).total_seconds()
        case datetime.timedelta():
            return value.total_seconds()
        case datetime.time():
            return value.hour * 3600 + value.minute * 60 + value.second
    return float(value)


_KINDS: list[tuple[Any, Kind]] = [
    (_NUMBERS, "number"),
    (datetime.date, "date"),
    (datetime.timedelta | datetime.time, "duration"),
    (str | bytes, "category"),
]


def read_column(name: str, column: Any) -> Column:
    stored = str(column.dtype).lower()
    values = np.asarray(column.to_numpy() if hasattr(column, "to_numpy") else column)
    if values.ndim > 1 or values.dtype.kind not in "biufMmOUST":
        raise TypeError(f"the column {name!r} holds {column.dtype}, which cannot be used")
    if values.dtype.kind in "OUST":
        found = _of_objects(name, values.tolist())
    elif values.dtype.kind in "Mm":
        is_date = values.dtype.kind == "M"
        spans = values.astype("M8[us]") - np.datetime64(0, "s") if is_date else values
        found = Column(name, "date" if is_date else "duration", spans / _SECOND)
    else:
        found = Column(name, "number", values.astype(np.float64, copy=False))
    if found.kind != "category" and np.isnan(found.values).all():
        return found._replace(kind="empty")
    return found.as_categories() if stored.startswith(("category", "enum")) else found


def _of_objects(name: str, items: list[Any]) -> Column:
    numbering: dict[Any, int] = {}
    try:
        places = np.array([numbering.setdefault(item, len(numbering)) for item in items])
    except TypeError as error:
        raise TypeError(f"the column {name!r} cannot be used: {error}") from None
    kinds = set()
    for type_ in {type(item) for item in numbering if not _is_missing(item)}:
        if not (kind := next((kind for each, kind in _KINDS if issubclass(type_, each)), None)):
            raise TypeError(f"the column {name!r} holds {type_.__name__}, which cannot be used")
        kinds.add(kind)
    if "category" in kinds or len(kinds) > 1:
        return Column(name, "category", places, tuple(map(_level, numbering)))
    seconds = [np.nan if _is_missing(item) else _as_seconds(item) for item in numbering]
    return Column(name, kinds.pop() if kinds else "empty", np.array(seconds)[places])
