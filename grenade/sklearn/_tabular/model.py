"""A bag of networks, each trained on all but one fold of the rows. It uses only the public API.

The ideas are those of RealMLP (arXiv 2407.04491) and TabM (arXiv 2410.24210).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import grenade as g

H = dict(
    width=192,
    depth=3,
    rate=3e-3,
    scale_rate=6.0,
    decay=0.05,
    dropout=0.15,
    epochs=60,
    members=5,
    bins=8,
    steps=1.0,
    batch=128,
    waves=0,
    sigma=1.0,
    act="silu",
    fine=1.0,
    avg=0,
)

_MOST_ONE_HOT, _EMBEDDING = 16, 8


class Member(g.Module):
    def __init__(self, numbers: NDArray[Any], sizes: Sequence[int], outputs: int) -> None:
        """`numbers` is a sample of their rows, and `sizes` has each category's count of codes."""
        self.count, counts = numbers.shape[1], np.array(sizes, int)
        edges = np.quantile(numbers, np.linspace(0, 1, H["bins"] + 1), axis=0)
        self.edges, gaps = edges[:-1], np.diff(edges, axis=0)
        self.slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 1e-6)
        small, large = (
            np.flatnonzero(counts <= _MOST_ONE_HOT),
            np.flatnonzero(counts > _MOST_ONE_HOT),
        )
        self.hot_columns = self.count + np.repeat(small, counts[small] - 1)
        self.hot_codes = np.array(
            [code for size in counts[small] for code in range(1, size)], float
        )
        self.embedded, self.offsets = self.count + large, counts[large].cumsum() - counts[large]
        self.table = g.Parameter(
            (max(counts[large].sum(), 1), _EMBEDDING),
            init=lambda shape, rng: rng.normal(0, 0.1, shape),
        )
        self.number_scales = g.Parameter(self.count, init=1.0)
        self.code_scales = g.Parameter(max(len(self.hot_codes), 1), init=1.0)
        if H["waves"]:
            self.frequencies = g.Parameter(
                (H["waves"], self.count), init=lambda shape, rng: rng.normal(0, H["sigma"], shape)
            )
            self.phases = g.Parameter(
                (H["waves"], self.count), init=lambda shape, rng: rng.uniform(0, 6.28, shape)
            )
        width = (
            self.count * (1 + (H["waves"] or H["bins"]))
            + len(self.hot_codes)
            + len(large) * _EMBEDDING
        )
        layers: list[g.Layer] = []
        for _ in range(H["depth"]):
            layers += (
                g.FullyConnected(width, width := H["width"]),
                {"silu": g.Silu(), "relu": g.Relu()}[H["act"]],
                g.Dropout(H["dropout"]),
            )
        self.body = g.Sequential(*layers, g.FullyConnected(width, outputs))

    def forward(self, x: Any) -> Any:
        numbers = x[: self.count]
        if H["waves"]:
            ramps = np.sin(numbers * self.frequencies + self.phases) * H["fine"]
        else:
            ramps = (np.clip((numbers - self.edges) * self.slopes, 0, 1) - 0.5) * (
                H["fine"] * (self.slopes > 0)
            )
        parts = [numbers * self.number_scales, (ramps * self.number_scales).ravel()]
        if len(self.hot_codes):
            parts.append((x[self.hot_columns] == self.hot_codes) * self.code_scales)
        if len(self.embedded):
            parts.append(self.table[x[self.embedded].astype(int) + self.offsets].ravel())
        return self.body(np.concatenate(parts))


class Bag(g.Module):
    """The mean of its members' outputs, or with a `sharpness`, of their probabilities."""

    def __init__(self, members: Sequence[g.Layer], sharpness: float | None) -> None:
        self.members, self.sharpness = list(members), sharpness

    def forward(self, x: Any) -> Any:
        outputs = np.stack([member(x) for member in self.members])
        return np.mean(
            outputs if self.sharpness is None else g.softmax(outputs * self.sharpness), 0
        )


class Rows(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[Any]
    """Labels, or a matrix of standardized targets."""
    sample_weight: NDArray[Any] | None

    def part(self, chosen: NDArray[Any]) -> dict[str, Any]:
        return {name: it[chosen] for name, it in self._asdict().items() if it is not None}


def train(
    rows: Rows,
    numbers: int,
    sizes: Sequence[int],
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
    description = Member(sample, sizes, classes or rows.y.shape[1])
    loss = g.CrossEntropy() if classes else g.MeanSquaredError()
    trained, logits, held = [], [], []
    for fold in range(members):
        is_held = (folds == fold) & (count >= 4 * members)
        steps = epochs * -(-(count - int(is_held.sum())) // batch)
        net = g.Network(rows.x.shape[1], description, seed=int(rng.integers(2**31)))
        trainer = g.Trainer(net, _optimizer(steps), loss)
        trainer.fit(
            **rows.part(~is_held),
            epochs=epochs,
            batch_size=batch,
            validation=rows.part(is_held) if is_held.any() else None,
            callbacks=[g.EarlyStopping(epochs), lambda *_: advance(1 / members / epochs)],
            progress=False,
        )
        trained.append(trainer.network[0])
        logits.append(trainer.predict(rows.x[is_held]))
        held.append(np.flatnonzero(is_held))
    sharpness = (
        _sharpness(np.concatenate(logits), rows.part(np.concatenate(held))) if classes else None
    )
    return g.Network(rows.x.shape[1], Bag(trained, sharpness), seed=0)


def _effort(rows: int) -> tuple[int, int, int]:
    """Members, epochs and the size of a batch. Large tables need fewer passes."""
    members = H["members"] if rows < 200_000 else 2
    epochs = round(np.clip(H["epochs"] * (50_000 / rows) ** 0.7, 4, H["epochs"]))
    return (
        members,
        epochs,
        int(
            np.clip(
                rows // 16, 16, H["batch"] * (1 if rows < 20_000 else 2 if rows < 200_000 else 4)
            )
        ),
    )


def _optimizer(steps: int) -> g.Optimizer:
    def adam(rate: float, decay: float) -> g.Optimizer:
        schedule = g.CosineDecay(rate, steps, warmup=steps // 20)
        return g.AdamW(schedule, betas=(0.9, 0.95), weight_decay=decay)

    others = {
        "*_scales": adam(H["rate"] * H["scale_rate"], H["steps"] * 0.0 + H["avg"]),
        "*.bias": adam(H["rate"], 0),
    }
    return g.ByParameter(adam(H["rate"], H["decay"]), others)


def _sharpness(logits: NDArray[Any], held: dict[str, Any]) -> float:
    """The factor on the logits that predicts held-out rows best."""
    if not len(logits):
        return 1.0
    loss, weights = g.CrossEntropy(), held.get("sample_weight")
    factors = np.geomspace(0.5, 2, 21).tolist()
    return float(min(factors, key=lambda factor: loss(logits * factor, held["y"], weights)[0]))
