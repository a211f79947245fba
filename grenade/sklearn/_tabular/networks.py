"""The networks of a table's model. They use only the public API.

The ideas are those of RealMLP (arXiv 2407.04491) and TabM (arXiv 2410.24210).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import grenade as g
from grenade.sklearn._tabular.words import TextSlots, WordEmbedding

_MOST_ONE_HOT, _EMBEDDING = 16, 8
_WIDTH, _LEAST_WIDTH = 64, 16
_MOST_SKIPPED_OUTPUTS = 16
# These keep a wide table's model small: its columns get fewer features each, then a thinner layer.
_MOST_FEATURES, _MOST_FIRST_WEIGHTS = 2400, 200_000


class Architecture(NamedTuple):
    depth: int
    activation: g.Layer
    dropout: float
    ramps: int
    """For each number, between its quantiles."""
    mixtures: int = 0
    """If any, a number's ramps enter only as this many learned sums."""
    waves: int = 0
    """For each number, cosines of learned frequencies."""
    has_skip: bool = False
    """Whether a linear function of the features is added to the output."""


class Inputs(NamedTuple):
    """What a row holds: numbers, then the codes of categories, then those of texts."""

    numbers: NDArray[Any]
    """A sample of their rows."""
    sizes: Sequence[int]
    """Each category's count of codes."""
    texts: Sequence[TextSlots]


def _normal(spread: float) -> Any:
    return lambda shape, rng: rng.normal(0, spread, shape)


def _knots(values: NDArray[Any], ramps: int) -> NDArray[Any]:
    """Quantiles, in which a value that many rows share takes up no more than one ramp."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = np.minimum(counts, len(values) / ramps).cumsum()
    return distinct[np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], ramps + 1))]


class NumberFeatures(g.Module):
    """Each number, its ramps and its waves, times a scale that it learns."""

    def __init__(self, sample: NDArray[Any], form: Architecture, emphasis: NDArray[Any]) -> None:
        count = sample.shape[1]
        room = _MOST_FEATURES // count
        self.ramps = min(form.ramps, room) if room > 1 else 0
        self.mixtures, self.waves = min(form.mixtures, self.ramps), min(form.waves, room // 4)
        self.emphasis, self.scales = emphasis, g.Parameter(count, init=1.0)
        self.width = count * (1 + self.mixtures + self.waves)
        if self.ramps:
            knots = np.stack([_knots(column, self.ramps) for column in sample.T], axis=1)
            self.starts, gaps = knots[:-1], np.diff(knots, axis=0)
            self.slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 1e-6)
            self.means = self._ramps_of(sample[:1000, None]).mean(0)
        if self.mixtures:
            shape = self.mixtures, self.ramps, count
            self.shape_mix = g.Parameter(shape, init=_normal(self.ramps**-0.5))
        elif self.ramps:
            self.sloped = np.flatnonzero(self.slopes)
            self.width += len(self.sloped)
        if self.waves:
            self.shape_frequencies = g.Parameter((self.waves, count), init=_normal(0.3))
            self.shape_phases = g.Parameter((self.waves, count), init=_normal(np.pi))

    def _ramps_of(self, numbers: Any) -> Any:
        return np.clip((numbers - self.starts) * self.slopes, 0, 1)

    def forward(self, numbers: Any) -> Any:
        scales = self.scales * self.emphasis
        parts = [numbers * scales]
        if self.mixtures:
            parts.append(((self._ramps_of(numbers) - self.means) * self.shape_mix).sum(1) * scales)
        elif self.ramps and len(self.sloped):
            parts.append(((self._ramps_of(numbers) - self.means) * scales).ravel()[self.sloped])
        if self.waves:
            angles = 2 * np.pi * self.shape_frequencies * numbers + self.shape_phases
            parts.append(np.cos(angles) * (0.5 * scales))
        return np.concatenate([part.ravel() for part in parts])


class CategoryFeatures(g.Module):
    """One-hot codes for the small categories, and embeddings for the rest."""

    def __init__(self, sizes: NDArray[Any], emphasis: NDArray[Any]) -> None:
        is_small = sizes <= _MOST_ONE_HOT
        is_small &= (sizes[is_small] - 1).sum() <= _MOST_FEATURES
        small, self.embedded = np.flatnonzero(is_small), np.flatnonzero(~is_small)
        self.hot_columns = np.repeat(small, sizes[small] - 1)
        self.width = len(self.hot_columns)
        if len(small):
            self.hot_codes = np.concatenate([np.arange(1.0, size) for size in sizes[small]])
            self.emphasis = emphasis[self.hot_columns]
            self.scales = g.Parameter(self.width, init=1.0)
        if len(self.embedded):
            large = sizes[self.embedded]
            length = int(np.clip(_MOST_FEATURES // len(large), 1, _EMBEDDING))
            self.offsets = large.cumsum() - large
            self.table = g.Embedding(int(large.sum()), length, sparse=True, init=_normal(0.1))
            self.width += len(large) * length

    def forward(self, codes: Any) -> Any:
        parts = []
        if len(self.hot_columns):
            is_hot = codes[self.hot_columns] == self.hot_codes
            parts.append(is_hot * (self.scales * self.emphasis))
        if len(self.embedded):
            parts.append(self.table(codes[self.embedded].astype(int) + self.offsets).ravel())
        return np.concatenate(parts)


class Perceptron(g.Module):
    """One member. `emphasis` multiplies the features of each number and each small category."""

    def __init__(
        self, inputs: Inputs, form: Architecture, emphasis: NDArray[Any], outputs: int
    ) -> None:
        count = inputs.numbers.shape[1]
        end = count + len(inputs.sizes)
        self.features: list[Any] = [NumberFeatures(inputs.numbers, form, emphasis[:count])]
        self.spans: list[tuple[int, int | None]] = [(0, count)]
        if inputs.sizes:
            self.features.append(CategoryFeatures(np.array(inputs.sizes), emphasis[count:]))
            self.spans.append((count, end))
        if inputs.texts:
            self.features.append(WordEmbedding(inputs.texts))
            self.spans.append((0, None))
        features = sum(part.width for part in self.features)
        width = int(np.clip(_MOST_FIRST_WEIGHTS // features, _LEAST_WIDTH, _WIDTH))
        layers: list[g.Layer] = []
        for size in [features] + [width] * (form.depth - 1):
            layers += g.FullyConnected(size, width), form.activation, g.Dropout(form.dropout)
        self.hidden, self.head = g.Sequential(*layers), g.FullyConnected(width, outputs)
        self.has_skip = form.has_skip and outputs <= _MOST_SKIPPED_OUTPUTS
        if self.has_skip:
            self.skip = g.Parameter((features, outputs))

    def forward(self, x: Any) -> Any:
        parts = zip(self.features, self.spans, strict=True)
        features = np.concatenate([part(x[start:stop]) for part, (start, stop) in parts])
        output = self.head(self.hidden(features))
        return output + features @ self.skip if self.has_skip else output


class Blend(g.Module):
    """A weighted mean of its members' outputs or, given factors for logits, of probabilities."""

    def __init__(
        self, members: Sequence[g.Layer], shares: NDArray[Any], sharpness: NDArray[Any] | None
    ) -> None:
        self.members, self.shares, self.sharpness = list(members), shares, sharpness

    def forward(self, x: Any) -> Any:
        outputs = np.stack([member(x) for member in self.members])
        if self.sharpness is not None:
            outputs = g.softmax(outputs * self.sharpness[:, None])
        return (outputs * self.shares[:, None]).sum(0)


class TargetUnits(g.Module):
    """From standardized targets back to their own units and range."""

    def __init__(self, figures: NDArray[Any]) -> None:
        self.mean, self.spread, self.lowest, self.highest = figures.reshape(4, -1)

    def forward(self, x: Any) -> Any:
        return np.clip(self.mean + self.spread * x, self.lowest, self.highest)
