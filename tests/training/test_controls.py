import csv

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import grenade as g
from grenade.data import Vocabulary

X = np.random.default_rng(0).normal(size=(100, 3))
Y = (X[:, :1] + np.sin(np.arange(100))[:, None] > 0).astype(float)


def new_trainer(rate=0.05):
    network = g.Network(3, g.FullyConnected(3, 1), g.Sigmoid(), seed=0)
    return g.Trainer(network, g.Adam(rate), g.BinaryCrossEntropy())


def test_a_fraction_is_the_last_rows():
    expected = new_trainer().fit(X[:80], Y[:80], validation=(X[80:], Y[80:]), epochs=2)
    assert new_trainer().fit(X, Y, validation=0.2, epochs=2) == expected


def held_out_by_fraction(y, classes, loss=None):
    net = g.Network(3, g.FullyConnected(3, classes))
    trainer = g.Trainer(net, g.SGD(0.1), loss or g.CrossEntropy())
    return trainer.fit(np.ones((len(y), 3)), y, validation=0.2)


@pytest.mark.parametrize(
    ("y", "classes", "loss", "cause"),
    [
        (np.arange(100) // 40, 3, None, r"only those have the classes \[2\]"),
        (np.arange(150) // 50, 3, None, "sorted by class"),
        (np.eye(3)[np.arange(100) // 40], 3, g.MeanSquaredError(), r"classes \[2\]"),
        (np.arange(100) // 2, 50, None, r"classes \[40, 41"),
        (np.repeat([-1, 1], [80, 20]), 1, g.Huber(), r"classes \[1\]"),
        (np.arange(100) > 97, 1, g.BinaryCrossEntropy(), r"classes \[1\]"),
        (np.repeat([0, 1, 0, 1, 2], [20, 20, 20, 25, 15]), 3, None, r"classes \[2\]"),
    ],
)
def test_a_fraction_of_sorted_classes_is_refused(y, classes, loss, cause):
    with pytest.raises(ValueError, match=f"{cause}.*shuffle the rows"):
        held_out_by_fraction(y, classes, loss)


@pytest.mark.filterwarnings("error")
def test_a_rare_token_may_be_only_in_held_out_text():
    tokens = np.random.default_rng(0).zipf(1.5, 400).clip(max=48)
    tokens[-3] = 49
    assert np.isfinite(held_out_by_fraction(tokens, 50)["validation_loss"])


def test_a_metric_sees_all_that_predict_gives():
    trainer, metrics = new_trainer(), {"auc": roc_auc_score, "top": lambda y, p: p.max()}
    history = trainer.fit(X, Y, validation=0.3, metrics=metrics, epochs=2)
    outputs = trainer.predict(X[70:])
    assert history["validation_auc"][-1] == roc_auc_score(Y[70:], outputs)
    figures = trainer.evaluate(X[70:], Y[70:], metrics=metrics)
    assert figures == {k: history[f"validation_{k}"][-1] for k in ("loss", "score", "auc", "top")}
    assert figures["top"] == outputs.max()
    assert trainer.history is history


def test_a_metric_sees_only_real_steps():
    trainer = g.Trainer(g.Network(("time", 3), g.GRU(3, 3)), g.SGD(0.1), g.MeanSquaredError())
    sequences = [X[:2], X[2:7]]
    metrics = {"steps": lambda y, p: len(y) + len(p), "sum": lambda y, p: y.sum()}
    figures = trainer.evaluate(sequences, sequences, metrics=metrics)
    assert (figures["steps"], figures["sum"]) == (14, pytest.approx(X[:7].sum()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 0.2, "metrics": {"m": lambda y, p: None}}, "'m' must return one number"),
        ({"validation": 0.2, "metrics": {"m": lambda y, p: y - p}}, "'m' must return one number"),
        ({"validation": 0.2, "metrics": {"loss": max}}, "another name"),
        ({"metrics": {"auc": roc_auc_score}}, "pass validation="),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"validation": 0.999}, "leaves a part empty"),
        ({"callbacks": [g.ReduceOnPlateau(1, monitor="los")]}, "did you mean 'loss'"),
    ],
)
def test_mistakes_are_found_before_a_step(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        (trainer := new_trainer()).fit(X, Y, **options)
    assert trainer.steps == 0


def test_a_plateau_lowers_the_rate_as_in_pytorch():
    trainer, scales = new_trainer(0.5), []
    callbacks = [g.ReduceOnPlateau(1, factor=0.5), lambda t, h: scales.append(t.rate_scale)]
    losses = trainer.fit(X, Y, epochs=15, batch_size=8, callbacks=callbacks)["loss"]
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    assert scales == [theirs.step(loss) or optimizer.param_groups[0]["lr"] for loss in losses]
    assert scales[-1] < 1


def test_a_plateau_and_a_log_resume_exactly(tmp_path):
    def fit(trainer, name, epochs):
        saving = g.Checkpoint(tmp_path / name), g.CSVLogger(tmp_path / f"{name}.csv")
        trainer.fit(X, Y, epochs=epochs, batch_size=8, callbacks=[*saving, g.ReduceOnPlateau(1)])
        return trainer

    whole = fit(new_trainer(0.5), "whole", 12)
    fit(new_trainer(0.5), "broken", 1)
    for _ in range(11):
        resumed = fit(g.Trainer.load(tmp_path / "broken"), "broken", 1)
    assert (resumed.network, resumed.rate_scale) == (whole.network, whole.rate_scale)
    assert (tmp_path / "broken.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_a_log_keeps_names_as_text_and_spares_other_files(tmp_path):
    metrics = {"a,\n": lambda y, p: 1}
    callbacks = [lambda t, h: h.setdefault("=cmd()", []).append(2), g.CSVLogger(tmp_path / "log")]
    for _ in range(2):
        history = new_trainer().fit(
            X, Y, epochs=2, validation=0.2, metrics=metrics, callbacks=callbacks
        )
    with open(tmp_path / "log", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows] == history["loss"]
    assert (rows[1]["epoch"], rows[1]["'=cmd()"], rows[1]["validation_a,\n"]) == ("2", "2", "1.0")
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not one of its logs"):
        new_trainer().fit(X, Y, callbacks=[g.CSVLogger(tmp_path / "data.csv")])


def test_find_rate_changes_nothing_and_finds_one_that_learns():
    layers = g.FullyConnected(3, 16), g.Tanh(), g.FullyConnected(16, 3)
    optimizer = g.SGD(g.CosineDecay(1e-9, 10, warmup=5))
    trainer = g.Trainer(network := g.Network(3, *layers, seed=0), optimizer, g.MeanSquaredError())
    found = trainer.find_rate(X, X)
    assert trainer.network.parameters == network.parameters
    assert found.plot().axes[0].get_xscale() == "log"
    assert (
        g.Trainer(network, g.SGD(found.best), trainer.loss).fit(X, X, epochs=30)["loss"][-1] < 0.1
    )


def test_a_vocabulary_has_added_symbols_and_limits(tmp_path):
    words = ["b", "a", "c", "b", "c", "c", "d", "d", "<unk>"]
    vocabulary = Vocabulary(words, unknown="<unk>", padding="<pad>", min_count=2, max_size=4)
    assert vocabulary.symbols == ("<pad>", "<unk>", "b", "c")
    assert vocabulary.encode(["c", "a", "z"]).tolist() == [3, 1, 1]
    with pytest.raises(ValueError, match="unknown="):
        Vocabulary(words).encode(["z"])
    metadata = {"words": vocabulary, "letters": Vocabulary("hello"), "note": "text"}
    new_trainer().fit(X, Y, callbacks=[g.Checkpoint(tmp_path / "model", metadata=metadata)])
    assert g.read_metadata(tmp_path / "model") == metadata
