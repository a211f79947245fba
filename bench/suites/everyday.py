"""What conveniences cost: sequences of unequal length, averaged weights, and rules in NumPy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.case import GRENADE, Case, Form, Timed, deferred, no_evidence
from bench.models import spec
from bench.models.catalog import WORKLOADS

_TEXTS, _BATCH, _WORDS = 2048, 32, 1000


def _epoch(given: str, dtype: str) -> Timed:
    """Of a GRU on texts of 5 to 20 tokens, and one of 400."""
    import grenade as g

    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(5, 21, _TEXTS - 1), 400)
    x, y = rng.integers(_WORDS, size=(_TEXTS, 400)), rng.integers(2, size=_TEXTS)
    layers = g.Embedding(_WORDS, 32), g.GRU(32, 64), g.LastStep(), g.FullyConnected(64, 2)
    trainer = g.Trainer(g.Network("time", *layers, dtype=dtype), g.Adam(1e-3), g.CrossEntropy())
    by_hand = [
        {"x": x[rows, : lengths[rows].max()].copy(), "y": y[rows], "lengths": lengths[rows]}
        for rows in rng.permutation(_TEXTS).reshape(-1, _BATCH)
    ]
    texts = [text[:length] for text, length in zip(x, lengths, strict=True)]
    fits: dict[str, Any] = {
        "trimmed-by-hand": partial(trainer.fit, by_hand),
        "padded": partial(trainer.fit, x, y, lengths=lengths, batch_size=_BATCH),
        "lists": partial(trainer.fit, texts, y, batch_size=_BATCH),
    }
    return Timed(fits[given], evidence=no_evidence)


def _steps(workload: spec.Workload, average: float | None) -> Timed:
    from bench.models.with_grenade import train

    return train(workload, workload.steps_in_a_run(), average=average)


def cases(dtype: str) -> Iterator[Case]:
    for given in "trimmed-by-hand", "padded", "lists":
        yield Case(
            f"texts/{given}", [Form(GRENADE, partial(_epoch, given, dtype))], given == "lists"
        )
    for name in "circles", "mlp-1", "mlp-128", "lenet-64", "char":
        workload = replace(WORKLOADS[name], dtype=dtype)
        for group, average in ("plain", None), ("averaged", 0.999):
            yield Case(f"{name}/{group}", [Form(GRENADE, partial(_steps, workload, average))])
    for name in "circles", "mlp-128", "lenet-64", "gpt":
        workload = replace(WORKLOADS[name], dtype=dtype)
        for rule in "Adam", "Lion", "Muon", "SOAP":
            build = deferred("bench.models.rules:train", workload, rule)
            yield Case(f"{name}/{rule}", [Form(GRENADE, build)])
