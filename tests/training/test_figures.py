"""What scores, metrics and logs are given, and what they leave out."""

import csv

import numpy as np
import pytest
from sklearn.metrics import f1_score

import grenade as g

X = np.random.default_rng(0).normal(size=(8, 2))


def identity(shape, loss):
    return g.Trainer(g.Network(shape, g.Trivial()), g.SGD(0), loss)


def accuracy(y, outputs):
    return np.mean(outputs.argmax(-1) == y)


TAGS = np.array([[-100, 1, -100, 0], [1, 1, 0, -100]])
PERFECT = np.eye(2)[TAGS.clip(0)]


@pytest.mark.parametrize(
    ("shape", "axis", "x", "y", "lengths"),
    [
        (2, None, PERFECT[0], TAGS[0], None),
        ((4, 2), None, PERFECT, TAGS, None),
        (("time", 2), None, PERFECT, TAGS, None),
        (("time", 2), None, PERFECT, TAGS, [4, 2]),
        ((2, 1, 4), 0, PERFECT.swapaxes(1, 2)[:, :, None], TAGS[:, None], None),
    ],
)
def test_ignored_labels_reach_no_metric(shape, axis, x, y, lengths):
    trainer = identity(shape, g.CrossEntropy(axis=axis))
    figures = trainer.evaluate(x, y, lengths=lengths, metrics={"accuracy": accuracy})
    assert figures["accuracy"] == figures["score"] == 1


def test_nor_do_targets_of_no_weight():
    y, weights = np.where(np.arange(8)[:, None] < 2, np.nan, X), np.arange(8) // 2
    metrics = {"worst": lambda y, outputs: np.abs(y - outputs).max()}
    figures = identity(2, g.Huber()).evaluate(X, y, sample_weight=weights, metrics=metrics)
    assert figures["worst"] < 1e-6


def test_a_metric_that_fails_is_named():
    with pytest.raises(ValueError, match=r"metric 'f1' failed.*int64 \(8,\).*float32 \(8, 2\)"):
        identity(2, g.CrossEntropy()).evaluate(X, np.arange(8) % 2, metrics={"f1": f1_score})


@pytest.mark.parametrize("rows", [1, 8])
def test_a_target_with_no_class_has_no_score(rows):
    trainer, y = identity(2, g.CrossEntropy()), np.eye(2)[X.argmax(1)]
    y[:rows] = 0
    with pytest.raises(ValueError, match="all zeros has no class"):
        trainer.score(X, y)
    y[-1] = np.eye(2)[X[-1].argmax()]
    assert trainer.score(X, y, sample_weight=y.sum(1)) == 1


def learner():
    return g.Trainer(g.Network(2, g.FullyConnected(2, 2), seed=0), g.SGD(0.1), g.Huber())


def every_second_epoch(*values):
    def add(trainer, history):
        if (epoch := len(history["loss"])) % 2:
            history.setdefault("bleu", []).append(values[epoch // 2])

    return add


def column(path, name):
    with open(path, newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_log_leaves_a_figure_out_where_an_epoch_has_none(order, tmp_path):
    callbacks = [every_second_epoch(8, 12, 12), g.CSVLogger(tmp_path / "log.csv")][::order]
    history = learner().fit(X, X, epochs=5, callbacks=callbacks)
    assert column(tmp_path / "log.csv", "bleu") == ["8", "", "12", "", "12"]
    assert history["bleu"] == [8, 12, 12]
    assert list(history.plot().axes[1].lines[0].get_xdata()) == [1, 3, 5]


def test_patience_counts_only_the_epochs_that_have_the_figure():
    trainer, stopping = learner(), g.EarlyStopping(2, monitor="bleu", mode="max")
    history = trainer.fit(X, X, epochs=20, callbacks=[every_second_epoch(1, 3, 2, 2, 9), stopping])
    assert (len(history["loss"]), trainer.steps) == (7, 3)


def test_a_second_run_keeps_the_first_one_s_log(tmp_path):
    path, texts = tmp_path / "log.csv", []
    for size in 8, 2, 4:
        learner().fit(X, X, epochs=3, batch_size=size, callbacks=[g.CSVLogger(path)])
        assert column(path, "steps") == [str(8 // size * epoch) for epoch in (1, 2, 3)]
        texts.append(path.read_text())
    assert [(tmp_path / f"log.{n}.csv").read_text() for n in (1, 2)] == texts[:2]


def test_a_figure_may_first_come_in_a_later_epoch():
    def add(trainer, history):
        if len(history["loss"]) % 3 == 0:
            history.setdefault("bleu", []).append(-trainer.steps)

    trainer, stopping = learner(), g.EarlyStopping(1, monitor="bleu", mode="max")
    history = trainer.fit(X, X, epochs=20, callbacks=[add, stopping])
    assert (len(history["loss"]), trainer.steps) == (6, 3)
    with pytest.raises(ValueError, match="monitors 'bleu'"):
        trainer.fit(X, X, epochs=2, callbacks=[add, stopping])


def test_a_figure_may_be_replaced_in_each_epoch():
    def replace(trainer, history):
        history["own"] = [trainer.steps]

    trainer = learner()
    trainer.fit(X, X, epochs=5, callbacks=[replace, g.EarlyStopping(1, monitor="own", mode="max")])
    assert trainer.steps == 5


def test_a_figure_that_comes_after_its_monitor_is_refused():
    callbacks = [print, g.EarlyStopping(1, monitor="bleu", mode="max"), every_second_epoch(1, 2)]
    with pytest.raises(ValueError, match="list it after the callback that adds"):
        learner().fit(X, X, epochs=4, callbacks=callbacks)
