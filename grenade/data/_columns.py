"""Which of a table's columns are the features, and which is the label."""

import operator
import re
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from grenade.data._cells import is_text, quote, spellings
from grenade.data._layout import Layout

Key = SupportsIndex | str

_NAMES_SHOWN = 8
_UNNAMED = re.compile(r"(Unnamed: [0-9.]+)?")  # pandas names an index so when it reads it back.


class Columns:
    def __init__(self, layout: Layout, label: Key | None, ignore: Iterable[Key], confirmed: bool):
        self.label = None if label is None else next(_positions([label], layout))
        line = layout.width_line
        if self.label is not None and layout.names and not (layout.names[self.label] or confirmed):
            raise ValueError(
                f"line {line}: the label column has no name, as if it held row numbers; "
                "choose another with label=, or pass header=True to confirm it"
            )
        self.ignored = set(_positions(ignore, layout))
        self.doubts: list[str] = []
        if self.label in self.ignored:
            raise ValueError(f"the column at position {self.label} is both the label and ignored")
        chosen = self.ignored | {self.label}
        for column, name in enumerate(layout.names or ()):
            if not _UNNAMED.fullmatch(name):
                break
            cells = [] if column in chosen else layout.sample(column)
            if not all(map(is_text, cells)) and len(set(filter(str.isdigit, cells))) < len(cells):
                self.doubts.append(f"a column has no name; if an index, pass ignore=[{column}]")
            elif cells:  # A saved row index: words, or whole numbers that do not repeat.
                self.ignored.add(column)
        self.features = sorted(set(range(len(layout.columns))) - self.ignored - chosen)
        if not self.features:
            raise ValueError(f"line {line} has no column left for features; check the delimiter")
        cells = [] if self.label is None else layout.sample(self.label)
        self.text_label = 2 * sum(map(is_text, cells)) > len(cells)  # A stray word is a slip.
        self.text = self.ignored | {c for c in [self.label] if c is not None and self.text_label}


def _positions(keys: Iterable[Key], layout: Layout) -> Iterator[int]:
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
        elif found := next(filter(None, (alike.get(s.casefold()) for s in spellings(key))), []):
            found = [position for position in found if names[position] == key.strip()] or found
        else:
            shown = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", ..." * (width > _NAMES_SHOWN)
            raise ValueError(f"line {line} has no column called {key!r}, only {shown}")
        if len(found) > 1:
            raise ValueError(f"line {line} has {len(found)} columns called {key!r}; use a position")
        yield found[0]
