"""What a column is found to hold, and what is learned of it to make it a network's input."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade.sklearn._tabular import columns, units, words
from grenade.sklearn._tabular.columns import Kind, Level
from grenade.sklearn._tabular.frames import Cells
from grenade.sklearn._tabular.spellings import SPELLINGS, AmbiguityError, Style, tidied

_FEWEST_OF_A_LEVEL = 3  # rarer ones, such as identifiers, share code 0 with those never seen
_FEW_LEVELS, _MOST_LEVELS = 15, 50_000
_MOST_SAMPLES = 1000
_MOST_STRAYS = 0.1  # the share of a column of quantities that may be something else
_PADDED_CODE = re.compile(r"0\d+")
_NOISE = 1e-12  # a spread below this share of the values is rounding
_DAY = 86400.0
CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY
ITSELF, IS_MISSING, FIRST_CYCLE = range(3)


@dataclass
class Encoding:
    """What one column becomes. It is plain data, to be saved as JSON."""

    kind: Kind
    scalings: list[tuple[int, float, float]] = field(default_factory=list)
    """For each derived number that varies: which it is, its centre and its spread."""
    levels: list[Level] = field(default_factory=list)
    style: Style = ""
    unit: str = ""
    strays: Sequence[Level] = ()
    """The cells of `fit` that were not of the kind. Those that recur are `levels` too."""
    sorts: Sequence[str] = ()
    """What a category's cells were in `fit`, by `columns.sort_of`."""
    terms: Sequence[int] = ()
    bag_length: int = 0
    is_verbatim: bool = False
    """Whether the levels are those of release 0.1.0."""

    @property
    def is_used(self) -> bool:
        return bool(self.scalings or self.levels or self.terms)

    def quantities(self, name: str, cells: Cells) -> Cells:
        """The floats that `scalings` apply to. For a text, that is its length."""
        if self.kind == "text":
            return columns.mapped(lambda cell: math.log1p(len(text_of(cell))), cells)
        if self.unit:
            cells = columns.mapped(lambda cell: units.stripped(cell, self.unit), cells)
        return columns.quantities(name, cells, self.kind, self.style, self.strays)

    def refuse_another_kind(self, cells: Cells) -> None:
        """For a category's cells, none of which is a known level."""
        found = {cell: columns.sort_of(cell) for cell in columns.counted(cells)}
        filled = {cell: sort for cell, sort in found.items() if sort != "empty"}
        if filled and not any(
            sort in ("string", *self.sorts)
            or (sort == "whole number" and (isinstance(cell, str) or "fraction" in self.sorts))
            for cell, sort in filled.items()
        ):
            cell, sort = next(iter(filled.items()))
            raise TypeError(
                f"held categories in fit, and now holds the {sort} {cell}. {columns.WAY_BACK}"
            )


def text_of(cell: Any) -> str:
    return (columns.level(cell) or "")[1:]


def is_constant(values: NDArray[Any]) -> bool:
    return not values.size or np.ptp(values / 2) <= _NOISE * np.abs(values).max()


def fitted(name: str, cells: Cells, *, is_categorical: bool) -> Encoding:
    if is_categorical:
        return _of_levels(columns.counted(cells))
    if isinstance(cells, np.ndarray):
        encoding = _scaled(name, Encoding(columns.kind_of_array(cells)), cells)
        is_rounded_away = cells.dtype.kind in "iu" and not encoding.is_used
        return _of_levels(columns.counted(cells)) if is_rounded_away else encoding
    counts = columns.counted(cells)
    if quantities := _of_quantities(counts):
        return _scaled(name, quantities, cells)
    text = _of_text(_levels(counts))
    return _scaled(name, text, cells) if text else _of_levels(counts)


def _of_quantities(counts: Counter[Any]) -> Encoding | None:
    """The encoding of numbers, dates or durations, if that is what the cells are."""
    texts = columns.strings_in(counts)
    filled = {
        cell: count
        for cell, count in counts.items()
        if (tidied(cell) in texts if isinstance(cell, str) else columns.kind_of(cell) != "empty")
    }
    are_codes = all(map(str.isdecimal, texts)) and any(map(_PADDED_CODE.fullmatch, texts))
    if not filled or are_codes:
        return None
    recur = _rare(filled) <= _MOST_STRAYS * sum(filled.values())
    # Durations come before units, so that 3 days is one.
    for kind in "date", "duration":
        if encoding := _of_kind(kind, filled):
            return encoding
    if unit := units.shared(filled, recur=recur):
        bare: Counter[Any] = Counter()
        for cell, count in filled.items():
            bare[units.split(cell)[0]] += count
        if encoding := _of_kind("number", bare):
            encoding.unit = unit
            return encoding
    return _of_kind("number", filled)


def _rare(counts: dict[Any, int]) -> int:
    """How many cells would be unknown as levels."""
    return sum(count for count in counts.values() if count < _FEWEST_OF_A_LEVEL)


def _of_kind(kind: Kind, counts: dict[Any, int]) -> Encoding | None:
    """The encoding, if few cells are of another kind, or if as levels more would be lost."""
    style = SPELLINGS[kind].style_of(columns.strings_in(counts))
    total, rare = sum(counts.values()), _rare(counts)
    # Among a few distinct values, as in 1, 2, 3 and X, a stray is a level like the others.
    allowed = _MOST_STRAYS * total if kind == "date" or len(counts) > _FEW_LEVELS else 0
    strays: Counter[Any] = Counter()
    stray_count = rare_strays = 0
    for cell, count in counts.items():
        # Reading raises this again, if the column proves to be of the kind.
        with contextlib.suppress(AmbiguityError):
            if columns.quantity(cell, kind, style) is None:
                strays[cell] = count
                stray_count += count
                rare_strays += count if count < _FEWEST_OF_A_LEVEL else 0
        if stray_count > allowed and 2 * rare_strays >= rare:
            return None
    enough = min(max(_FEW_LEVELS, _MOST_STRAYS * (total - stray_count)), total / 2)
    if stray_count > allowed and rare - rare_strays <= enough:
        return None
    levels = _levels(strays)
    known = {columns.loosened(level) for level, _ in levels.most_common(_MOST_LEVELS)}
    return Encoding(kind, levels=_recurring(levels), style=style, strays=sorted(known, key=str))


def _derived(kind: Kind, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Itself, whether it is missing, and for a date, how far round each cycle it is."""
    yield values
    yield np.isnan(values).astype(float)
    for period in CYCLES if kind == "date" else ():
        yield values % period


def _scaled(name: str, encoding: Encoding, cells: Cells) -> Encoding:
    quantities = np.asarray(encoding.quantities(name, cells), np.float64)
    for number, values in enumerate(_derived(encoding.kind, quantities)):
        if not is_constant(values := values[np.isfinite(values)]):
            lowest, lower, centre, upper, highest = np.quantile(values / 2, [0, 0.25, 0.5, 0.75, 1])
            is_narrow = upper - lower <= _NOISE * abs(centre)
            spread = (highest - lowest) / 2 if is_narrow else upper - lower
            encoding.scalings.append((number, float(centre), float(spread)))
    return encoding


def _levels(counts: Counter[Any]) -> Counter[Level]:
    levels: Counter[Level] = Counter()
    for cell, count in counts.items():
        levels[columns.level(cell)] += count
    return levels


def _recurring(levels: Counter[Level]) -> list[Level]:
    common = [level for level, n in levels.most_common(_MOST_LEVELS) if n >= _FEWEST_OF_A_LEVEL]
    return sorted(common, key=str)


def _of_levels(counts: Counter[Any]) -> Encoding:
    levels = _levels(counts)
    sorts = {columns.sort_of(cell) for cell, _ in counts.most_common(_MOST_SAMPLES)}
    return Encoding(
        "category", levels=_recurring(levels) if len(levels) > 1 else [], sorts=sorted(sorts)
    )


def _of_text(levels: Counter[Level]) -> Encoding | None:
    """The encoding of free text: many different sentences, or phrases that often do not recur."""
    texts = Counter({level[1:]: count for level, count in levels.items() if level})
    rare = sum(count for count in texts.values() if count < _FEWEST_OF_A_LEVEL)
    fewest_words = 2 if rare > 0.2 * texts.total() else 4
    if len(texts) <= _FEW_LEVELS or words.typical_words(texts) < fewest_words:
        return None
    terms, length = words.vocabulary(texts)
    return Encoding("text", terms=terms, bag_length=length) if terms else None
