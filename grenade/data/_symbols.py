"""Numbering symbols, and turning their numbers into vectors."""

import operator
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, Self, SupportsIndex, TypeVar

import numpy as np
from jaxtyping import Int64, Integer, Shaped

from grenade._base.caching import cached_property
from grenade._base.checking import LARGEST_SIZE, require_sizes
from grenade._base.types import ArrayLike, DTypeLike

Symbol = TypeVar("Symbol", bound=Hashable)

_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")  # Such as <eos> and [MASK].


def one_hot(
    indices: Integer[np.ndarray, "*shape"] | ArrayLike | int,
    count: SupportsIndex,
    *,
    dtype: DTypeLike = np.float32,
) -> Shaped[np.ndarray, "*shape count"]:
    """Vectors along a new last axis of length `count`: `result[..., k] = (indices == k)`.

    Raises `ValueError` for an index that is not a whole number from 0 to `count - 1`.

    Args:
        indices: Whole numbers, in any shape.
        count: The number of classes.
        dtype: That of the result.

    Examples:
        >>> g.data.one_hot([2, 0], 3, dtype=int).tolist()
        [[0, 0, 1], [1, 0, 0]]
    """
    count = operator.index(count)
    if not 1 <= count <= LARGEST_SIZE:
        raise ValueError(f"count must be from 1 to {LARGEST_SIZE}, not {count}")
    checked = _check_indices(indices, count)
    vectors = np.zeros((*checked.shape, count), dtype)
    np.put_along_axis(vectors, checked[..., np.newaxis], 1, axis=-1)
    return vectors


class Vocabulary(Generic[Symbol]):
    """The distinct symbols of a text or any other iterable, sorted and numbered from 0.

    Args:
        symbols: A text, for its characters, or any iterable, such as a list of words.
        unknown: A symbol to add, after `padding`, which stands for any that the vocabulary lacks.
        padding: A symbol to add at index 0.
        min_count: Symbols that are seen fewer times are left out.
        max_size: Keeps only the commonest, and counts the added ones.

    Examples:
        >>> vocabulary = g.data.Vocabulary("hello")
        >>> vocabulary.encode("hole").tolist()
        [1, 3, 2, 0]
        >>> vocabulary.decode([2, 0, 3])
        'leo'
    """

    _unknown: tuple[Symbol, ...] = ()
    _padding: tuple[Symbol, ...] = ()
    """Each of these two has its symbol, if there is one."""

    def __init__(
        self,
        symbols: Iterable[Symbol],
        *,
        unknown: Symbol | None = None,
        padding: Symbol | None = None,
        min_count: int = 1,
        max_size: int | None = None,
    ) -> None:
        self._padding, self._unknown = (() if it is None else (it,) for it in (padding, unknown))
        added = list(dict.fromkeys(self._padding + self._unknown))
        require_sizes(self, min_count=min_count)
        require_sizes(self, least=len(added), max_size=len(added) if max_size is None else max_size)
        counts = Counter(iter(_as_python(symbols)))
        if any(symbol != symbol for symbol in counts):
            raise ValueError("NaN cannot be a symbol; fill in or drop missing values first")
        try:
            kept = sorted(s for s, n in counts.items() if n >= min_count and s not in added)  # type: ignore[type-var]
        except TypeError as error:
            raise TypeError(f"the symbols cannot be sorted: {error}") from None
        if max_size is not None:
            commonest = set(sorted(kept, key=lambda s: -counts[s])[: max_size - len(added)])
            kept = [symbol for symbol in kept if symbol in commonest]
        self._number((*added, *kept), isinstance(symbols, str))

    def _number(self, symbols: tuple[Symbol, ...], is_text: bool) -> None:
        self._symbols, self._is_text = symbols, is_text
        self._indices = {symbol: index for index, symbol in enumerate(symbols)}

    @property
    def _settings(self) -> dict[str, Any]:
        """The settings from which `_of` makes it again."""
        added = {"unknown": self._unknown, "padding": self._padding}
        return {"symbols": self._symbols, "is_text": self._is_text, **added}

    @classmethod
    def _of(cls, symbols: Any, is_text: bool, unknown: Any, padding: Any) -> Self:
        vocabulary = cls.__new__(cls)
        vocabulary._number(symbols, is_text)
        vocabulary._unknown, vocabulary._padding = unknown, padding
        if len(vocabulary._indices) < len(symbols) or not {*unknown, *padding} <= {*symbols}:
            raise ValueError("its symbols are repeated or missing")
        return vocabulary

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        """The symbols in order: `symbols[i]` has the index `i`."""
        return self._symbols

    def encode(self, symbols: Iterable[Symbol]) -> Int64[np.ndarray, " length"]:
        """The index of each symbol, `(length,)`. With no `unknown`, a new one is an error.

        A string stands for its characters, so only a vocabulary of characters takes one.
        """
        symbols = _as_python(symbols)
        if isinstance(symbols, str | bytes):
            self._check_string(symbols)
        sequence = list(symbols)
        for unknown in self._unknown:
            sequence = [symbol if symbol in self._indices else unknown for symbol in sequence]
        try:
            return np.fromiter(map(self._indices.__getitem__, sequence), np.int64, len(sequence))
        except KeyError as error:
            unknown = error.args[0]
            raise ValueError(
                f"{unknown!r}, at position {sequence.index(unknown)}, is not in the vocabulary"
                " (make it with unknown= to have one symbol stand for all such)"
            ) from None

    def _check_string(self, text: str | bytes) -> None:
        """Refuse a string whose characters, or bytes, are not what the vocabulary numbers."""
        if isinstance(text, bytes):
            fits = any(isinstance(symbol, int) for symbol in self._symbols)
        else:
            tokens = self._tokens_beside_characters
            fits = self._is_text or (tokens is not None and not any(t in text for t in tokens))
        if not fits:
            raise ValueError(
                "a string would be encoded letter by letter, but the vocabulary has other "
                f"symbols; pass a list of them, such as {text[:80].split()[:8]!r}, "
                "or list(text) if letters are meant"
            )

    @cached_property
    def _tokens_beside_characters(self) -> list[str] | None:
        """The special tokens listed among the characters; None if the symbols are not such."""
        added = self._padding + self._unknown
        strings = [symbol for symbol in self._symbols if isinstance(symbol, str)]
        tokens = [string for string in strings if len(string) > 1]
        has_characters = any(len(string) == 1 and string not in added for string in strings)
        has_words = any(t not in added and not _SPECIAL_TOKEN.fullmatch(t) for t in tokens)
        if has_words or not has_characters:
            return None
        return [token for token in tokens if token not in added]

    def decode(self, indices: Integer[np.ndarray, " length"] | ArrayLike | int) -> Sequence[Symbol]:
        """The symbols at `indices`, which are `(length,)` or a single index.

        They come as a string if the vocabulary was made from a string, otherwise as a list.
        """
        checked = _check_indices(indices, len(self))
        if checked.ndim > 1:
            raise ValueError(f"decode takes one sequence of indices, not the shape {checked.shape}")
        symbols = [self._symbols[index] for index in checked.reshape(-1).tolist()]
        return "".join(symbols) if self._is_text else symbols  # type: ignore[return-value]

    def __len__(self) -> int:
        return len(self._symbols)

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._symbols)

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._indices

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Vocabulary):
            return NotImplemented
        return self._settings == other._settings

    def __hash__(self) -> int:
        return hash(self._symbols)

    def __repr__(self) -> str:
        return f"Vocabulary({self.decode(np.arange(len(self)))!r})"


def _as_python(symbols: Iterable[Symbol]) -> Iterable[Symbol]:
    """An array's elements as Python values: NumPy's print badly, and a tensor's do not hash."""
    return symbols.tolist() if hasattr(symbols, "tolist") else symbols


def _check_indices(indices: ArrayLike | int, count: int) -> Int64[np.ndarray, "..."]:
    array = np.asarray(indices)
    # Integers beyond 64 bits arrive as objects.
    if array.dtype.kind not in "biuf" and not all(
        isinstance(index, int | np.integer) for index in array.flat
    ):
        raise TypeError(f"indices must be whole numbers, not {array.dtype}")
    valid = np.asarray((array >= 0) & (array < np.int64(count)))
    if array.dtype.kind == "f":
        valid &= array == np.trunc(array)
    if not valid.all():
        position = np.argwhere(~valid)[0].tolist()
        place = f" at {position}" if position else ""
        raise ValueError(
            f"index {array[tuple(position)]}{place} is out of range: "
            f"it must be a whole number, at least 0 and less than {count}"
        )
    return array.astype(np.int64, copy=False)
