"""Columns as a matrix of floats: scaled numbers first, then the codes of categories."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade.sklearn._tabular.columns import Column, Kind

_FEWEST_OF_A_LEVEL = 3  # rarer ones, such as identifiers, share code 0 with those never seen
_MOST_LEVELS = 50_000
_NOISE = 1e-12  # a spread below this share of the values is rounding
_DAY = 86400.0
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY


def is_constant(values: NDArray[Any]) -> bool:
    return not values.size or np.ptp(values / 2) <= _NOISE * np.abs(values).max()


def _derived(kind: Kind, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Itself, whether it is missing, and for a date, how far round each cycle it is."""
    yield values
    yield np.isnan(values).astype(float)
    for period in _CYCLES if kind == "date" else ():
        yield values % period


@dataclass
class Encoding:
    """What one column becomes. It is plain data, to be saved as JSON."""

    kind: Kind
    scalings: list[tuple[int, float, float]] = field(default_factory=list)
    """For each derived number that varies: which it is, its centre and its spread."""
    levels: list[str | None] = field(default_factory=list)


def fitted(column: Column) -> Encoding:
    encoding = Encoding(column.kind)
    if column.kind == "category":
        counts: Counter[str | None] = Counter()
        for level, count in zip(column.levels, np.bincount(column.values).tolist(), strict=False):
            counts[level] += count
        common = [level for level, n in counts.most_common(_MOST_LEVELS) if n >= _FEWEST_OF_A_LEVEL]
        encoding.levels = sorted(common, key=str) if len(counts) > 1 else []
        return encoding
    for number, values in enumerate(_derived(column.kind, column.values)):
        if not is_constant(values := values[np.isfinite(values)]):
            lowest, lower, centre, upper, highest = np.quantile(values / 2, [0, 0.25, 0.5, 0.75, 1])
            is_narrow = upper - lower <= _NOISE * abs(centre)
            spread = (highest - lowest) / 2 if is_narrow else upper - lower
            encoding.scalings.append((number, float(centre), float(spread)))
    return encoding


def encoded(encodings: list[Encoding], columns: Iterable[Column], rows: int) -> NDArray[np.float32]:
    """With one number at least, as a network needs an input."""
    count, sizes = layout(encodings)
    matrix, numbers, codes = np.zeros((rows, count + len(sizes)), np.float32), 0, count
    for encoding, column in zip(encodings, columns, strict=True):
        if encoding.levels:
            own, known = column.as_categories(), {it: n for n, it in enumerate(encoding.levels, 1)}
            matrix[:, codes] = np.array([known.get(level, 0) for level in own.levels])[own.values]
            codes += 1
        derived = (
            [*_derived(encoding.kind, column.as_kind(encoding.kind))] if encoding.scalings else []
        )
        for number, centre, spread in encoding.scalings:
            with np.errstate(over="ignore"):  # halves cannot overflow, but their quotient can
                scaled = np.nan_to_num((derived[number] / 2 - centre) / spread).clip(-1e6, 1e6)
            matrix[:, numbers] = scaled / np.sqrt(1 + (scaled / 3) ** 2)
            numbers += 1
    return matrix


def layout(encodings: list[Encoding]) -> tuple[int, list[int]]:
    """How many numbers there are, and how many codes each category has."""
    count = sum(len(each.scalings) for each in encodings)
    return max(count, 1), [len(each.levels) + 1 for each in encodings if each.levels]
