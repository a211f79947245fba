"""`EarlyStopping` takes every array back to the best epoch, and copies no lazy table to do so."""

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
TOKENS, Y = RNG.integers(200, size=(16, 2)), RNG.normal(size=16)


def fresh(rows=200, **options):
    layers = (
        g.Embedding(rows, 8, sparse=True),
        g.Flatten(),
        g.BatchNorm(16),
        g.FullyConnected(16, 1),
    )
    return g.Trainer(g.Network(2, *layers, seed=0), g.Adam(0.1), g.Huber(), **options)


class Shifting:
    """Each epoch touches other rows."""

    def __init__(self, trainer):
        self.trainer = trainer

    def __iter__(self):
        for _ in range(2):
            yield (TOKENS + 7 * self.trainer.steps) % 200, Y


def stopping(name, *values):
    def add(trainer, history):
        history.setdefault(name, []).append(values[len(history["loss"]) - 1])

    return [add, g.EarlyStopping(9, monitor=name, mode="min")]


def set_clip_norm(trainer, history):
    trainer.clip_norm = None


@pytest.mark.parametrize("average", [None, 0.9])
@pytest.mark.parametrize(
    "others", [[], [set_clip_norm], stopping("other", 1, 2, 0, 3, 4, 5)], ids=["", "set", "two"]
)
def test_it_goes_on_as_if_it_had_stopped_at_the_best_epoch(average, others, tmp_path):
    found, expected = fresh(average=average), fresh(average=average)
    found.fit(Shifting(found), epochs=6, callbacks=[*others, *stopping("own", 3, 4, 1, 2, 5, 6)])
    expected.fit(Shifting(expected), epochs=3)
    for name, trainer in ("found", found), ("expected", expected):
        assert trainer.steps == 6
        trainer.fit(Shifting(trainer))
        trainer.save(tmp_path / name)
    assert (tmp_path / "found").read_bytes() == (tmp_path / "expected").read_bytes()


def test_sparse_inputs_go_back_too():
    x = g.Sparse([[row] for row in range(16)], [[1.0]] * 16)
    net = g.Network(99, g.SparseLinear(99, 3), g.FullyConnected(3, 1), seed=0)
    found, expected = (g.Trainer(net, g.Adam(0.1), g.Huber()) for _ in range(2))
    found.fit(x, Y, epochs=4, batch_size=4, callbacks=stopping("own", 2, 1, 3, 4))
    expected.fit(x, Y, epochs=2, batch_size=4)
    assert found.network == expected.network


def test_a_bookmark_copies_no_lazy_table():
    bookmark = fresh(rows=100_000)._step.bookmark()
    assert sum(copy.size for _, copy in bookmark._copies) < 1000
