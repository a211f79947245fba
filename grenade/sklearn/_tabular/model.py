"""A bag of networks, each trained on all but one fold of the rows. It uses only the public API.

The ideas are those of RealMLP (arXiv 2407.04491) and TabM (arXiv 2410.24210).
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import grenade as g
from grenade.sklearn._tabular.words import TextSlots, WordEmbedding

_WIDTH, _DEPTH, _DROPOUT = 128, 3, 0.1
_RAMPS, _MOST_ONE_HOT, _EMBEDDING = 16, 16, 8
_RATE, _DECAY = 8e-3, 0.15
_SCALES_RATE, _SCALES_DECAY = 8e-2, 0.03  # quick, so that useless features fade early


class Member(g.Module):
    """Each number also becomes ramps between its quantiles, and each feature learns a scale."""

    def __init__(
        self,
        numbers: NDArray[Any],
        sizes: Sequence[int],
        texts: Sequence[TextSlots],
        outputs: int,
        activation: g.Layer,
    ) -> None:
        """`numbers` is a sample of their rows, and `sizes` has each category's count of codes."""
        self.count, counts = numbers.shape[1], np.array(sizes, int)
        edges = np.quantile(numbers, np.linspace(0, 1, _RAMPS + 1), axis=0)
        self.edges, gaps = edges[:-1], np.diff(edges, axis=0)
        self.slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 1e-6)
        self.number_scales = g.Parameter(self.count, init=1.0)

        small = np.flatnonzero(counts <= _MOST_ONE_HOT)
        self.hot_columns = self.count + np.repeat(small, counts[small] - 1)
        self.hot_codes = np.array(
            [code for size in counts[small] for code in range(1, size)], float
        )
        if len(small):
            self.code_scales = g.Parameter(len(self.hot_codes), init=1.0)

        large = np.flatnonzero(counts > _MOST_ONE_HOT)
        self.embedded, self.offsets = self.count + large, counts[large].cumsum() - counts[large]
        if len(large):
            self.table = g.Embedding(int(counts[large].sum()), _EMBEDDING, sparse=True, init=_faint)

        width = self.count * (1 + _RAMPS) + len(self.hot_codes) + len(large) * _EMBEDDING
        if texts:
            self.words = WordEmbedding(texts)
            width += self.words.width
        layers: list[g.Layer] = []
        for inputs in [width] + [_WIDTH] * (_DEPTH - 1):
            layers += g.FullyConnected(inputs, _WIDTH), activation, g.Dropout(_DROPOUT)
        self.body = g.Sequential(*layers, g.FullyConnected(_WIDTH, outputs))

    def forward(self, x: Any) -> Any:
        numbers = x[: self.count]
        ramps = np.clip((numbers - self.edges) * self.slopes, 0, 1) - 0.5 * (self.slopes > 0)
        parts = [numbers * self.number_scales, (ramps * self.number_scales).ravel()]
        if len(self.hot_codes):
            parts.append((x[self.hot_columns] == self.hot_codes) * self.code_scales)
        if len(self.embedded):
            parts.append(self.table(x[self.embedded].astype(int) + self.offsets).ravel())
        if hasattr(self, "words"):
            parts.append(self.words(x))
        return self.body(np.concatenate(parts))


def _faint(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    return rng.normal(0, 0.1, shape)


class Bag(g.Module):
    """The mean of its members' outputs, or with a `sharpness`, of their probabilities."""

    def __init__(self, members: Sequence[g.Layer], sharpness: float | None) -> None:
        self.members, self.sharpness = list(members), sharpness

    def forward(self, x: Any) -> Any:
        outputs = np.stack([member(x) for member in self.members])
        return np.mean(
            outputs if self.sharpness is None else g.softmax(outputs * self.sharpness), 0
        )


class Examples(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[Any]
    """Labels, or a column of standardized targets."""
    sample_weight: NDArray[Any] | None

    def part(self, chosen: NDArray[Any]) -> dict[str, Any]:
        return {name: it[chosen] for name, it in self._asdict().items() if it is not None}


def train(
    rows: Examples,
    numbers: int,
    sizes: Sequence[int],
    texts: Sequence[TextSlots],
    classes: int | None,
    rng: np.random.Generator,
    advance: Callable[[float], object],
) -> g.Network:
    """`advance` is told each share of the work as it is done."""
    count = len(rows.x)
    members, epochs, batch = _effort(count)
    order = rng.permutation(count)
    order = order[np.argsort(rows.y[order], kind="stable")] if classes else order
    folds = np.argsort(order) % max(members, min(count // 4000, 20))
    sample = rows.x[rng.choice(count, min(count, 20_000), replace=False), :numbers]
    loss = g.CrossEntropy() if classes else g.MeanSquaredError()
    seeds, is_cancelled = rng.integers(2**31, size=members).tolist(), threading.Event()

    def after_epoch(*_: object) -> bool:
        advance(1 / members / epochs)
        return is_cancelled.is_set()

    def fitted(fold: int) -> tuple[g.Layer, NDArray[Any], NDArray[Any]]:
        """A member at its best epoch, the rows that it has not seen, and its outputs for those."""
        is_held = (folds == fold) & (count >= 4 * members)
        steps = epochs * -(-(count - int(is_held.sum())) // batch)
        member = Member(sample, sizes, texts, classes or 1, g.Silu() if fold % 2 else g.Relu())
        net = g.Network(rows.x.shape[1], member, seed=seeds[fold])
        trainer = g.Trainer(net, _optimizer(steps), loss)
        trainer.fit(
            **rows.part(~is_held),
            epochs=epochs,
            batch_size=batch,
            validation=rows.part(is_held) if is_held.any() else None,
            callbacks=[g.EarlyStopping(epochs), after_epoch],
            progress=False,
        )
        return trainer.network[0], np.flatnonzero(is_held), trainer.predict(rows.x[is_held])

    # Such small steps gain little from a second core, so each core takes a member.
    with ThreadPoolExecutor(g.runtime_info()["threads"]) as pool:
        try:
            trained, held, logits = zip(*pool.map(fitted, range(members)), strict=True)
        finally:
            is_cancelled.set()
    unseen = rows.part(np.concatenate(held))
    sharpness = _sharpness(np.concatenate(logits), unseen) if classes else None
    return g.Network(rows.x.shape[1], Bag(trained, sharpness), seed=0)


def _effort(rows: int) -> tuple[int, int, int]:
    """Members, epochs and the size of a batch. Large tables need fewer passes."""
    members = 10 if rows < 100_000 else 4 if rows < 400_000 else 2
    epochs = round(60 * min(50_000 / rows, 1) ** 0.7)
    largest = 128 if rows < 20_000 else 256 if rows < 200_000 else 512
    return members, max(epochs, 4), min(max(rows // 16, 16), largest)


def _optimizer(steps: int) -> g.Optimizer:
    def adam(rate: float, decay: float) -> g.Optimizer:
        schedule = g.CosineDecay(rate, steps, warmup=steps // 20)
        return g.AdamW(schedule, betas=(0.9, 0.95), weight_decay=decay)

    others = {"*_scales": adam(_SCALES_RATE, _SCALES_DECAY), "*.bias": adam(_RATE, 0)}
    return g.ByParameter(adam(_RATE, _DECAY), others)


def _sharpness(logits: NDArray[Any], held: dict[str, Any]) -> float:
    """The factor on the logits that predicts held-out rows best."""
    if not len(logits):
        return 1.0
    loss, weights = g.CrossEntropy(), held.get("sample_weight")
    factors = np.geomspace(0.5, 2, 21).tolist()
    return float(min(factors, key=lambda factor: loss(logits * factor, held["y"], weights)[0]))
