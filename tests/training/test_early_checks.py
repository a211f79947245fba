"""What `fit` finds before its first step."""

import functools
import os
import pickle
from collections import deque

import numpy as np
import pytest

import grenade as g

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(1500, 3)), RNG.integers(3, size=1500)  # more than one chunk
TOKENS = RNG.integers(5, size=(1500, 3))
LENGTHS = np.array([2, 5, 3, 4])
PADDED = RNG.normal(size=(4, 5, 3)) * (np.arange(5) < LENGTHS[:, None])[..., None]


def trainer_for(loss, *layers):
    network = g.Network(3, *layers or [g.FullyConnected(3, 3)], seed=0)
    return g.Trainer(network, g.SGD(0.1), loss)


def ending_in(array, value):
    array = np.array(array, np.result_type(array, value))
    array[-1] = value
    return array


@pytest.mark.parametrize("form", [lambda pair: pair, lambda pair: [pair]], ids=["pair", "list"])
@pytest.mark.parametrize(
    ("loss", "y", "wrong", "cause"),
    [
        (g.CrossEntropy(), LABELS, 3, "label 3 is out of range"),
        (g.CrossEntropy(), LABELS, -1, "label -1 is out of range"),
        (g.CrossEntropy(), LABELS, 0.5, "whole numbers"),
        (g.BinaryCrossEntropy(), X > 0, 2, "from 0 to 1"),
    ],
)
def test_a_bad_validation_target_in_the_last_row(loss, y, wrong, cause, form):
    trainer = trainer_for(loss)
    with pytest.raises(ValueError, match=rf"(?s){cause}.*validation data"):
        trainer.fit(X, y, validation=form((X, ending_in(y, wrong))))
    assert trainer.steps == 0


def test_a_bad_validation_token_in_the_last_row():
    trainer = trainer_for(g.CrossEntropy(), g.Embedding(5, 1), g.Flatten())
    with pytest.raises(g.RangeError, match="index 5"):
        trainer.fit(TOKENS, LABELS, validation=(ending_in(TOKENS, 5), LABELS))
    assert trainer.steps == 0


def test_a_label_that_does_not_count_may_be_anything():
    validation = {"x": X, "y": ending_in(LABELS, 9), "sample_weight": ending_in(np.ones(1500), 0)}
    trainer = trainer_for(g.CrossEntropy())
    history = trainer.fit(X, LABELS, validation=validation)
    assert history["validation_score"] == [trainer.score(X[:-1], LABELS[:-1])]


@pytest.mark.parametrize("form", [tuple, lambda pair: [pair], lambda pair: deque([pair])])
@pytest.mark.parametrize("name", "xy")
def test_nan_in_the_validation_data_is_named(form, name):
    trainer, held_out = trainer_for(g.Huber()), {"x": X, "y": X, name: ending_in(X, np.nan)}
    validation = form((held_out["x"], held_out["y"]))
    with pytest.raises(ValueError, match=f"its {name} has NaN at row 1499, column 0"):
        trainer.fit(X, X, validation=validation, callbacks=[g.EarlyStopping(3)])
    assert trainer.steps == 0


@pytest.mark.parametrize(
    ("monitor", "validation", "hint"),
    [
        ("validaton_loss", (X, X), "did you mean 'validation_loss'"),
        ("val_loss", None, "fit has no validation="),
    ],
)
def test_a_monitor_that_no_earlier_callback_could_add(monitor, validation, hint, tmp_path):
    trainer = trainer_for(g.Huber())
    callbacks = [g.Checkpoint(tmp_path / "a"), g.EarlyStopping(1, monitor=monitor), print]
    with pytest.raises(ValueError, match=hint):
        trainer.fit(X, X, validation=validation, callbacks=callbacks)
    assert trainer.steps == 0


@pytest.mark.parametrize("figure", ["loss", "score"])
def test_the_bar_s_names_can_be_monitored(figure):
    def fit(monitor):
        callbacks = [g.EarlyStopping(1, monitor=monitor)]
        return trainer_for(g.Huber()).fit(X, X, epochs=9, validation=(X, -X), callbacks=callbacks)

    assert fit(f"val_{figure}") == fit(f"validation_{figure}")
    assert len(fit(f"val_{figure}")["loss"]) < 9


def test_a_checkpoint_that_cannot_be_written(tmp_path, monkeypatch):
    trainer = trainer_for(g.Huber())
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)  # or else root could write anywhere
    for path, error in [
        (tmp_path, IsADirectoryError),
        (tmp_path / "file" / "model", FileExistsError),
        (tmp_path / "model", PermissionError),
    ]:
        with pytest.raises(error):
            trainer.fit(X, X, callbacks=[g.Checkpoint(path)])
    assert trainer.steps == 0


def recurrent():
    return g.Trainer(g.RecurrentNetwork(3, g.GRU(3, 3), seed=0), g.SGD(0.1), g.Huber())


@pytest.mark.parametrize("validation", [(PADDED, PADDED), [{"x": PADDED, "y": PADDED}] * 2])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_validation_without_the_lengths_that_training_has(validation, is_streamed):
    data = {"x": PADDED, "y": PADDED, "lengths": LENGTHS}
    training = {"x": [data]} if is_streamed else data
    with pytest.raises(ValueError, match='"lengths": lengths'):
        recurrent().fit(**training, epochs=2, validation=validation)
    recurrent().fit(**training, validation=data)


def padded_with(filler):
    return np.where((np.arange(5) < LENGTHS[:, None])[..., None], PADDED, filler)


@pytest.mark.parametrize("filler", [0, -1, np.nan, np.inf, [1, 2, 3]])
@pytest.mark.parametrize("way", ["fit", "step", "file"])
def test_a_score_on_padded_arrays_needs_their_lengths(filler, way, tmp_path):
    trainer = recurrent()
    (trainer.step if way == "step" else trainer.fit)(PADDED, PADDED, lengths=LENGTHS)
    if way == "file":
        trainer.save(tmp_path / "run")
        trainer = g.Trainer.load(tmp_path / "run")
    for call in trainer.score, trainer.evaluate:
        with pytest.raises(ValueError, match="pass lengths="):
            call(padded_with(filler), PADDED)
        assert call(padded_with(filler), PADDED, lengths=LENGTHS) == call(
            PADDED, PADDED, lengths=LENGTHS
        )
    assert np.isfinite(trainer.score(PADDED[:, :2], PADDED[:, :2]))
    trainer.fit(PADDED, PADDED, lengths=[5] * 4, validation=(PADDED, PADDED))


def test_after_padding_of_any_numbers_no_array_is_taken_to_have_none():
    trainer, x = recurrent(), padded_with(np.arange(60.0).reshape(4, 5, 3))
    trainer.fit(x, x, lengths=LENGTHS)
    with pytest.raises(ValueError, match="pass lengths="):
        trainer.score(x, x)


def test_so_does_one_after_training_on_lists_of_sequences():
    trainer, x = recurrent(), [each[:n] for each, n in zip(PADDED, LENGTHS, strict=True)]
    trainer.fit(x, x)
    assert np.isfinite(trainer.score(x, x) + trainer.score(PADDED[:, :2], PADDED[:, :2]))
    with pytest.raises(ValueError, match="pass lengths="):
        trainer.score(PADDED, PADDED)


def trained(optimizer, steps=100):
    trainer = g.Trainer(g.Network(3, g.FullyConnected(3, 3), seed=0), optimizer, g.Huber())
    trainer.fit(X[:steps], X[:steps], batch_size=1)
    return trainer


@pytest.mark.parametrize(
    "optimizer",
    [
        g.SGD(g.CosineDecay(0.01, 40)),
        g.SGD(g.CosineDecay(0.01, 40, final=0.005)),
        g.SGD(g.CosineDecay(0.01, 110, warmup=10)),
        g.SGD(g.StepDecay(0.01, 20)),
        g.ByParameter(g.SGD(0.01), {"*.bias": g.SGD(g.CosineDecay(0.01, 200))}),
        g.SGD(lambda step: 0.01 * 0.9**step),
        g.Adam(g.CosineDecay(0.01, 9000, warmup=50)),  # another rule, so not the same run
    ],
)
def test_a_schedule_that_inherits_an_old_count(optimizer):
    network = trained(g.SGD(0.001)).network
    for start in g.Trainer, lambda network, optimizer, loss: network.train(optimizer, X, X, loss):
        with pytest.raises(ValueError, match=r"had 100 steps.*train network\[:\]"):
            start(network, optimizer, g.Huber())
    restarted = g.Trainer(network[:], optimizer, g.Huber())
    assert (restarted.steps, restarted.network.parameters) == (0, network.parameters)
    assert restarted.step(X, X) > restarted.step(X, X)


def test_every_way_to_an_old_count_is_refused(tmp_path):
    old = trained(g.SGD(0.001))
    old.save(tmp_path / "old")
    for start in [
        lambda optimizer: g.Trainer.load(tmp_path / "old", optimizer=optimizer),
        lambda optimizer: setattr(trained(optimizer, 1), "network", old.network),
        lambda optimizer: old.network.train(optimizer, X, X),
    ]:
        with pytest.raises(ValueError, match="at a rate of 0;"):
            start(g.SGD(g.CosineDecay(0.01, 40)))


def test_going_on_with_a_schedule_is_quiet(tmp_path):
    trainer = trained(g.SGD(g.ExponentialDecay(0.01, 0.9)))
    trainer.save(tmp_path / "run")
    g.Trainer.load(tmp_path / "run").step(X, X)
    g.Trainer.load(tmp_path / "run", optimizer=g.SGD(g.ExponentialDecay(0.01, 0.9))).step(X, X)
    pickle.loads(pickle.dumps(trainer)).step(X, X)
    g.Trainer(trainer.network, trainer.optimizer, g.Huber()).step(X, X)
    g.Trainer(g.load(tmp_path / "run"), g.SGD(g.ExponentialDecay(0.01, 0.9)), g.Huber()).step(X, X)
    trained(g.SGD(g.CosineDecay(0.01, 40))).step(X[:2], X[:2])


def test_a_schedule_that_has_run_out_cannot_train_again():
    trainer = trained(g.SGD(g.CosineDecay(0.01, 100)))
    for optimizer in trainer.optimizer, g.SGD(g.CosineDecay(0.01, 100)):
        with pytest.raises(ValueError, match="at a rate of 0;"):
            g.Trainer(trainer.network, optimizer, g.Huber())


def test_fit_does_not_begin_where_its_schedule_has_reached_zero():
    with pytest.raises(ValueError, match="at a rate of 0;"):
        trained(g.SGD(g.CosineDecay(0.01, 100))).fit(X, X)
    assert trained(g.SGD(g.CosineDecay(0.01, 100, final=1e-3))).fit(X[:1], X[:1])["loss"]


def halving(every, step):
    return 0.01 * 0.5 ** (step / every)


@pytest.mark.parametrize(
    "make", [lambda n: functools.partial(halving, n), lambda n: lambda step: halving(n, step)]
)
def test_schedules_from_one_factory_are_told_apart(make):
    network = trained(g.SGD(make(10))).network
    assert g.Trainer(network, g.SGD(make(10)), g.Huber()).steps == 100
    with pytest.raises(ValueError, match="had 100 steps"):
        g.Trainer(network, g.SGD(make(5)), g.Huber())


def test_a_saved_run_can_be_extended(tmp_path):
    trained(g.SGD(g.CosineDecay(0.01, 120))).save(tmp_path / "run")
    assert g.Trainer.load(tmp_path / "run", optimizer=g.SGD(g.CosineDecay(0.01, 400))).steps == 100


def test_a_pure_loop_goes_on_with_its_schedule():
    network, kept = trainer_for(g.Huber()).network, g.SGD(g.CosineDecay(0.01, 3))
    for make in lambda: kept, lambda: g.SGD(lambda step: 0.5**step):
        looped = network
        for _ in range(5):
            looped = looped.train(make(), X, X)
        assert looped.steps == 5


def test_a_function_written_for_the_network_s_count_may_begin_late():
    later = g.SGD(lambda step: 0.01 * 0.9 ** max(step - 100, 0))
    assert g.Trainer(trained(g.SGD(0.001)).network, later, g.Huber()).steps == 100


@pytest.mark.parametrize("batches", [None, [(X[:1], X[:1])] * 3])
def test_batch_norm_cannot_be_fitted_a_sample_at_a_time(batches):
    trainer = trainer_for(g.Huber(), g.FullyConnected(3, 3), g.BatchNorm(3))
    with pytest.raises(ValueError, match=r"layer 1 \(BatchNorm\) would get one sample at a time"):
        trainer.fit(batches) if batches else trainer.fit(X, X, batch_size=1)
    trainer.fit(X[:33], X[:33])
    trainer.fit([(X[:1], X[:1]), (X[:8], X[:8]), (X[:1], X[:1])])
    trainer.step(X[0], X[0])
    trainer.fit(X[:1], X[:1])


@pytest.mark.parametrize(
    "layers", [[g.Frozen(g.BatchNorm(3))], [g.Reshape(3, 1), g.BatchNorm(1), g.Flatten()]]
)
def test_batch_norm_that_needs_no_other_samples_can(layers):
    trainer = trainer_for(g.Huber(), g.FullyConnected(3, 3), *layers)
    trainer.fit(X[:4], X[:4], batch_size=1)
    assert trainer.steps == 4


def test_a_fault_of_all_the_data_is_not_put_down_to_validation():
    trainer = g.Trainer(g.Network(3, g.FullyConnected(3, 2)), g.SGD(0.1), g.Huber())
    with pytest.raises(g.ShapeError) as caught:
        trainer.fit(np.zeros((10, 3)), np.zeros((10, 5)), validation=0.2)
    assert "validation" not in "".join(getattr(caught.value, "__notes__", []))


def test_an_output_s_weights_may_be_none():
    heads = g.Lambda(lambda x: {"p": x, "q": 2 * x})
    network = g.Network(1, g.FullyConnected(1, 1), heads, seed=0)
    x, y = np.ones((2, 1)), {"p": np.eye(2, 1), "q": np.eye(2, 1)}
    losses = [
        g.Trainer(network, g.SGD(0.1), {"p": g.Huber(), "q": g.Huber()}).step(x, y, sample_weight=w)
        for w in ({"q": [1, 3]}, {"q": [1, 3], "p": None})
    ]
    assert losses[0] == losses[1]
