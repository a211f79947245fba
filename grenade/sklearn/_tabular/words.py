"""Free text as a bag of hashed words, and the layer that takes such bags."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import murmurhash3_32

import grenade as g
from grenade.sklearn._tabular.spellings import folded

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S|\s\s+")
_BREAK = re.compile(rf"[\s,;|/@]+|[{_UNSPACED}]")
_FEWEST_OF_A_TERM, _MOST_TERMS, _LONGEST_BAG = 3, 10_000, 256
_EMBEDDING, _SCALE = 16, 0.3


def typical_words(texts: Collection[str]) -> float:
    return statistics.median(len(_BREAK.findall(text)) + 1 for text in texts) if texts else 0


def _terms(text: str) -> list[int]:
    """The distinct hashes of its words and signs, then of their pairs, the two ends included."""
    tokens = _TOKEN.findall(folded(text))
    pairs = itertools.pairwise(["", *tokens, ""] if tokens else [])
    terms = dict.fromkeys([*tokens, *map(" ".join, pairs)])
    return [murmurhash3_32(term.encode(errors="replace")) for term in terms]


def vocabulary(texts: Mapping[str, int]) -> tuple[list[int], int]:
    """The commonest terms that tell rows apart, and how many of them a bag must hold."""
    counts: Counter[int] = Counter()
    for text, rows in texts.items():
        counts.update(_terms(text) if rows == 1 else dict.fromkeys(_terms(text), rows))
    most = sum(texts.values()) - _FEWEST_OF_A_TERM
    useful = [term for term, count in counts.items() if _FEWEST_OF_A_TERM <= count <= most]
    known = set(sorted(useful, key=lambda term: (-counts[term], term))[:_MOST_TERMS])
    longest = max((len(known.intersection(_terms(text))) for text in texts), default=0)
    return sorted(known), min(longest, _LONGEST_BAG)


def bag(text: str, codes: Mapping[int, int], length: int) -> list[int]:
    """The codes of the terms that are known, padded with zeros."""
    known = [codes[term] for term in _terms(text) if term in codes][:length]
    return known + [0] * (length - len(known))


class TextSlots(NamedTuple):
    """Where a text's codes are in a row of features, and how many codes there are."""

    start: int
    stop: int
    codes: int


class WordEmbedding(g.Module):
    """A row of features to a vector of `width`: each text's terms, embedded and summed."""

    def __init__(self, texts: Sequence[TextSlots]) -> None:
        self.spans = [(it.start, it.stop) for it in texts]
        self.width = len(texts) * _EMBEDDING
        self.tables = [
            g.Embedding(it.codes, _EMBEDDING, padding_index=0, sparse=True, init=_faint)
            for it in texts
        ]
        # Whole terms are dropped, so that no row is known by a rare one. Long texts can spare more.
        self.dropouts = [g.Dropout(min((stop - start) / 80, 0.75)) for start, stop in self.spans]

    def forward(self, x: Any) -> Any:
        sums = []
        for (start, stop), table, dropout in zip(
            self.spans, self.tables, self.dropouts, strict=True
        ):
            codes = x[start:stop]
            is_term = np.minimum(codes, 1)
            weights = dropout(is_term) * _SCALE / np.sqrt(1 + is_term.sum())
            sums.append(weights @ table(codes.astype(int)))
        return np.concatenate(sums)


def _faint(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    return rng.normal(0, 0.01, shape)
