"""The columns of a pandas or polars frame, an array or a list of dicts, by name or by place."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cells = list[Any] | NDArray[Any]
"""A column's values: Python's objects, or an array of numbers, dates or durations."""

_FEW_ROWS = 16  # up to here, a frame gives up all its values sooner than its columns one by one


def is_records(table: Any) -> bool:
    return isinstance(table, list | tuple) and bool(table) and isinstance(table[0], Mapping)


def labels_of(table: Any) -> list[Any] | None:
    """An array has none."""
    if is_records(table):
        if not all(isinstance(row, Mapping) for row in table):
            raise TypeError("the first row is a dict, so every row must be one")
        return _keys_of(table)
    labels = getattr(table, "columns", None)
    return labels if labels is None or isinstance(labels, list) else labels.tolist()


def _loose(label: Any) -> str:
    return str(label).strip().casefold()


def _keys_of(rows: Sequence[Mapping[Any, Any]]) -> list[Any]:
    """Keys that differ only in case or spaces are one column, unless a row has both."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if len({*map(_loose, keys)}) == len(keys):
        return keys
    apart = {key for row in rows for key, n in Counter(map(_loose, row)).items() if n > 1}
    firsts = {_loose(key): key for key in reversed(keys)}
    return [key for key in keys if _loose(key) in apart or firsts[_loose(key)] == key]


def _value(row: Mapping[Any, Any], label: Any, labels: Sequence[Any]) -> Any:
    if label in row:
        return row[label]
    loose = _loose(label)
    return next((row[key] for key in row if _loose(key) == loose and key not in labels), None)


def places_of(names: Sequence[str], labels: Sequence[Any]) -> list[int]:
    """Where each name is among the labels, if need be in another case or with other spaces."""
    found = [str(label) for label in labels]
    places = {name: place for place, name in enumerate(found)}
    if len(places) < len(found):
        counts = Counter(found)
        if repeated := [name for name in names if counts[name] > 1]:
            raise ValueError(f"several columns are named {repeated[0]!r}: rename or drop them")
    if absent := [name for name in names if name not in places]:
        spare = places.keys() - set(names)
        counts = Counter(map(_loose, [*spare, *absent]))
        alike = {_loose(name): places[name] for name in spare}
        for name in absent:
            if (key := _loose(name)) in alike and counts[key] == 2:
                places[name] = alike[key]
        if missing := "".join(f"\n- {name}" for name in absent if name not in places):
            raise ValueError(f"columns that the model was fitted on are missing:{missing}")
    return [places[name] for name in names]


def is_categorical(table: Any, place: int) -> bool:
    """Whether the frame itself stores the column as categories."""
    if not hasattr(table, "columns"):
        return False
    return str(_series(table, place).dtype).lower().startswith(("category", "categorical", "enum"))


def column(table: Any, labels: Sequence[Any] | None, place: int) -> Cells:
    if labels is not None and is_records(table):
        return [_value(row, labels[place], labels) for row in table]
    return _cells(_series(table, place))


def columns(table: Any, labels: Sequence[Any] | None, places: Sequence[int]) -> Iterator[Cells]:
    if len(table) > _FEW_ROWS or labels is None:
        return (column(table, labels, place) for place in places)
    if is_records(table):
        rows = [[_value(row, label, labels) for label in labels] for row in table]
    else:
        rows = table.to_numpy(object).tolist() if hasattr(table, "iloc") else table.rows()
    return ([row[place] for row in rows] for place in places)


def _series(table: Any, place: int) -> Any:
    return getattr(table, "iloc", table)[:, place]


def _cells(series: Any) -> Cells:
    is_array = isinstance(series, np.ndarray)
    if getattr(series.dtype, "tz", None):  # pandas would make an object of each
        series = series.dt.tz_convert(None)
    values: NDArray[Any] = series if is_array else series.to_numpy()
    if values.ndim > 1 or values.dtype.kind not in "biufMm":
        return values.tolist()  # type: ignore[no-any-return]
    # Integers with gaps come as floats, which merge those past 2⁵³.
    if not is_array and values.dtype == np.float64 and (np.abs(values) >= 2**53).any():
        return series.to_list()  # type: ignore[no-any-return]
    return values
