"""A table as a matrix of floats: scaled numbers, then the codes of categories, then of words."""

import dataclasses
import html
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from grenade.sklearn._tabular import columns, features, frames, words
from grenade.sklearn._tabular.features import Encoding
from grenade.sklearn._tabular.frames import Cells
from grenade.sklearn._tabular.spellings import AmbiguityError, UnclearNumberError

_CELLS_AT_ONCE = 2**21  # so that a large frame is never copied whole in double precision


class InputLayout(NamedTuple):
    numbers: int
    """One at least, as a network needs an input."""
    sizes: list[int]
    """How many codes each category has."""
    texts: list[words.TextSlots]


class Reader:
    """The encodings of a table's columns. Without `names`, columns are matched by place."""

    def __init__(self, encodings: Sequence[Encoding], names: Sequence[str] | None) -> None:
        self.encodings, self.names = list(encodings), None if names is None else list(names)
        self._used = [place for place, it in enumerate(encodings) if it.is_used]
        self._scaler = _Scaler([it for it in encodings if it.scalings])
        self._coders = {place: _Coder(it) for place, it in enumerate(encodings) if it.levels}
        self._terms = {place: _numbered(it.terms) for place, it in enumerate(encodings) if it.terms}
        sizes = [len(it.levels) + 1 for it in encodings if it.levels]
        self.layout = InputLayout(max(self._scaler.count, 1), sizes, [])
        self.width = self.layout.numbers + len(sizes)
        for place, terms in self._terms.items():
            start, self.width = self.width, self.width + encodings[place].bag_length
            self.layout.texts.append(words.TextSlots(start, self.width, len(terms) + 1))

    @classmethod
    def fitted(cls, table: Any, categorical: Any, kept: NDArray[np.bool_] | None) -> Self:
        """`kept` marks the rows to learn from, if not all."""
        labels = frames.labels_of(table)
        names = [str(label) for label in (range(table.shape[1]) if labels is None else labels)]
        chosen, encodings = _chosen(categorical, names), []
        for name, place in zip(names, frames.places_of(names, names), strict=True):
            cells = _rows(frames.column(table, labels, place), kept)
            is_categorical = place in chosen or frames.is_categorical(table, place)
            try:
                encodings.append(features.fitted(name, cells, is_categorical=is_categorical))
            except (TypeError, AmbiguityError) as error:
                raise _naming(name, error) from None
        return cls(encodings, None if labels is None else names)

    @classmethod
    def migrated(cls, encodings: Iterable[Encoding], names: Sequence[str] | None) -> Self:
        """The reader of encodings that release 0.1.0 saved."""
        return cls([dataclasses.replace(it, is_verbatim=True) for it in encodings], names)

    def as_data(self) -> dict[str, Any]:
        """Plain data for JSON, without the fields that are empty."""
        each = [{name: it for name, it in vars(one).items() if it} for one in self.encodings]
        return {"encodings": each, "names": self.names}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls([Encoding(**each) for each in data["encodings"]], data["names"])

    def kinds(self) -> dict[Any, str]:
        names = self.names or range(len(self.encodings))
        pairs = zip(names, self.encodings, strict=True)
        return {name: it.kind if it.is_used else "unused" for name, it in pairs}

    def as_html(self) -> str:
        rows = "".join(
            f"<tr><td>{html.escape(str(name))}</td><td>{html.escape(kind)}</td></tr>"
            for name, kind in self.kinds().items()
        )
        table = f"<table><tr><th>Column</th><th>Read as</th></tr>{rows}</table>"
        return f'<div style="max-height: 24em; overflow: auto">{table}</div>'

    def read(self, table: Any, kept: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
        labels, places = frames.labels_of(table), self._used
        if self.names is not None and labels is not None:
            places = frames.places_of([self.names[place] for place in places], labels)
        count = len(table) if kept is None else int(kept.sum())
        matrix = np.zeros((count, self.width), np.float32)
        quantities, code, texts = [], self.layout.numbers, iter(self.layout.texts)
        for place, found in zip(self._used, frames.columns(table, labels, places), strict=True):
            encoding, cells = self.encodings[place], _rows(found, kept)
            name = self.names[place] if self.names else str(place)
            try:
                if encoding.scalings:
                    values = encoding.quantities(name, cells)
                    quantities.append(values if count == 1 else np.asarray(values, np.float64))
                if encoding.levels:
                    matrix[:, code] = columns.mapped(self._coders[place], cells)
                    if encoding.sorts and not self._coders[place].knows(matrix[:, code]):
                        encoding.refuse_another_kind(cells)
                    code += 1
                if encoding.terms:
                    start, stop, _ = next(texts)
                    for row, cell in zip(matrix[:, start:stop], cells, strict=True):
                        row[:] = words.bag(features.text_of(cell), self._terms[place], len(row))
            except (TypeError, AmbiguityError) as error:
                raise _naming(name, error) from None
        if quantities:
            self._scaler.write(quantities, matrix)
        return matrix


class _Scaler:
    """Derives and scales the numbers of all the columns at once, which makes one row quick."""

    def __init__(self, encodings: Sequence[Encoding]) -> None:
        rows = [(place, *each) for place, it in enumerate(encodings) for each in it.scalings]
        sources, derived, centres, spreads = np.array(rows, np.float64).reshape(-1, 4).T
        self.count, self.sources = len(rows), sources.astype(int)
        self.centres, self.spreads = centres[:, None], spreads[:, None]
        self.flags = np.flatnonzero(derived == features.IS_MISSING)
        self.cycles = np.flatnonzero(derived >= features.FIRST_CYCLE)
        periods = derived[self.cycles, None].astype(int) - features.FIRST_CYCLE
        self.periods = np.array(features.CYCLES)[periods]

    def write(self, quantities: Sequence[Cells], matrix: NDArray[np.float32]) -> None:
        step = max(_CELLS_AT_ONCE // self.count, 1)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            values = np.array([each[rows] for each in quantities], np.float64)[self.sources]
            values[self.flags] = np.isnan(values[self.flags])
            values[self.cycles] %= self.periods
            with np.errstate(over="ignore"):  # halves cannot overflow, but their quotient can
                scaled = ((values / 2 - self.centres) / self.spreads).clip(-1e6, 1e6)
            scaled[np.isnan(scaled)] = 0
            matrix[rows, : self.count] = (scaled / np.sqrt(1 + (scaled / 3) ** 2)).T


class _Coder:
    """A cell's code: that of its level, or else of the one level spelled like it, or else 0."""

    def __init__(self, encoding: Encoding) -> None:
        self.is_verbatim, self.codes = encoding.is_verbatim, _numbered(encoding.levels)
        self.alike: dict[columns.Level, int] = {}
        for level, code in self.codes.items():
            loose = columns.loosened(level)
            self.alike[loose] = 0 if loose in self.alike else code

    def knows(self, codes: NDArray[Any]) -> bool:
        """Whether any is that of a level, other than the level of missing cells."""
        return not {*codes.tolist()} <= {0, self.alike.get(None, 0)}

    def __call__(self, cell: Any) -> int:
        if self.is_verbatim:
            return self.codes.get(columns.verbatim_level(cell), 0)
        level = columns.level(cell)
        return self.codes.get(level) or self.alike.get(columns.loosened(level), 0)


def _numbered(items: Iterable[Any]) -> dict[Any, int]:
    return {item: code for code, item in enumerate(items, 1)}


def _rows(cells: Cells, kept: NDArray[np.bool_] | None) -> Cells:
    if kept is None:
        return cells
    return cells[kept] if isinstance(cells, np.ndarray) else [cells[n] for n in kept.nonzero()[0]]


def listed(categorical: Any) -> list[Any]:
    """The labels that `categorical` names, which may be one or None."""
    if isinstance(categorical, str | int):
        return [categorical]
    return [] if categorical is None else list(categorical)


def _chosen(categorical: Any, names: list[str]) -> set[int]:
    """The places of the columns that `categorical` names. An array's names are its places."""
    wanted = listed(categorical)
    if unknown := [label for label in wanted if str(label) not in names]:
        raise ValueError(f"`categorical` names {unknown}, but the table has no such columns")
    return {names.index(str(label)) for label in wanted}


def _naming(name: str, error: Exception) -> Exception:
    if isinstance(error, UnclearNumberError):
        return ValueError(
            f"the column {name!r} holds numbers, but {error}. Convert it to plain numbers in one "
            "unit first or, if it holds codes, name it in `categorical`"
        )
    if isinstance(error, AmbiguityError):
        return ValueError(
            f"the column {name!r} holds dates, but {error}. Convert it first, as with "
            f"pd.to_datetime(frame[{name!r}], format=...), or write its dates as 2024-01-31"
        )
    return TypeError(f"the column {name!r} {error}")
