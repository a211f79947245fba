import numpy as np
import pytest
from sklearn.metrics import get_scorer_names

import grenade as g
from grenade._training.scorers import SCORERS

X = np.random.default_rng(0).normal(size=(6, 2))


def fresh():
    return g.Trainer(g.Network(2, g.FullyConnected(2, 2), seed=0), g.Adam(0.1), g.Huber())


def scripted(name, values):
    def record(trainer, history):
        history.setdefault(name, []).append(values[len(history["loss"]) - 1])

    return record


def test_every_callback_sees_every_epoch_and_only_true_stops():
    seen = []
    callbacks = [
        lambda trainer, history: np.bool_(trainer.steps == 3),
        lambda trainer, history: seen.append(len(history["loss"])),
        lambda trainer, history: history["loss"][-1],
    ]
    fresh().fit(X, X, epochs=9, callbacks=callbacks)
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "values", "options", "epochs", "best"),
    [
        ("validation_loss", [3, 2, 2, 4, 0], {}, 4, 2),
        ("validation_loss", [3, 4, 2, 4, 1, 5], {}, 6, 5),  # the epochs run out
        ("validation_loss", [3, 2, 1], {}, 3, 3),
        ("validation_loss", [3, np.nan, np.nan, 0], {}, 3, 1),
        ("validation_loss", [3, 2.9, 2.8, 0], {"min_delta": 0.5}, 3, 1),
        ("own_score", [1, 3, 2, 2, 9], {"monitor": "own_score", "mode": "max"}, 4, 2),
    ],
)
def test_early_stopping_leaves_the_best_epoch_in_place(name, values, options, epochs, best):
    expected, stopping = fresh(), g.EarlyStopping(2, **options)
    expected.fit(X, X, epochs=best)
    for trainer in fresh(), fresh():  # the callback can be used again
        history = trainer.fit(
            X, X, epochs=len(values), callbacks=[scripted(name, values), stopping]
        )
        assert (len(history["loss"]), trainer.steps) == (epochs, best)
        assert trainer.network.parameters == expected.network.parameters
        assert trainer.network.optimizer_state == expected.network.optimizer_state


def test_early_stopping_watches_the_training_loss_if_there_is_no_other():
    trainer = g.Trainer(fresh().network, g.SGD(0), g.Huber())
    history = trainer.fit(X, X, epochs=9, shuffle=False, callbacks=[g.EarlyStopping(3)])
    assert len(history["loss"]) == 4
    with pytest.raises(ValueError, match=r"monitors 'accuracy'; the history has \['loss'\]"):
        trainer.fit(X, X, callbacks=[g.EarlyStopping(3, monitor="accuracy")])


def test_a_checkpoint_follows_each_epoch_and_ends_as_the_trainer_does(tmp_path):
    path, saved = tmp_path / "new" / "folder" / "model", []
    callbacks = [
        scripted("validation_loss", [2, 1, 3, 3]),
        g.Checkpoint(path),
        lambda trainer, history: saved.append(g.load(path).steps),
        g.EarlyStopping(2),
    ]
    trainer = fresh()
    trainer.fit(X, X, epochs=4, callbacks=callbacks)
    assert saved == [1, 2, 3, 4]
    assert g.Trainer.load(path).fit(X, X) == trainer.fit(X, X)


def best_epoch(name, **options):
    trainer, callbacks = fresh(), [g.EarlyStopping(9, monitor=name, **options)]
    trainer.fit(X, X, epochs=4, callbacks=[scripted(name, [2, 9, 0, 3]), *callbacks])
    return {2: "max", 3: "min"}[trainer.steps]


@pytest.mark.filterwarnings("error")
def test_losses_and_scorers_have_a_direction_and_mode_overrules_it():
    for name in "accuracy", "val_roc_auc", "validation_explained_variance", "neg_log_loss", "score":
        assert (best_epoch(name), best_epoch(name, mode="min")) == ("max", "min")
    for name in "loss/own", "validation_loss":
        assert (best_epoch(name), best_epoch(name, mode="max")) == ("min", "max")


def test_every_scorer_that_is_known_is_one_of_scikit_learn_s():
    assert SCORERS - set(get_scorer_names()) <= {"d2_brier_score", "d2_log_loss_score"}


@pytest.mark.parametrize("kind", [g.EarlyStopping, g.ReduceOnPlateau])
@pytest.mark.parametrize("name", ["gini", "auc", "dice_loss", "pinball_score", "1-accuracy"])
def test_any_other_name_needs_a_mode(kind, name):
    trainer, callbacks = fresh(), [kind(2, monitor=f"validation_{name}")]
    with pytest.raises(ValueError, match='pass mode="min" or mode="max"'):
        trainer.fit(X, X, validation=(X, X), metrics={name: lambda y, o: 0}, callbacks=callbacks)
    assert trainer.steps == 0


def test_stopping_on_a_figure_that_is_never_a_number_is_refused():
    callbacks = [scripted("score", [np.nan] * 2), g.EarlyStopping(2, monitor="score")]
    with pytest.raises(ValueError, match="no best epoch, as 'score' has been NaN"):
        fresh().fit(X, X, epochs=9, callbacks=callbacks)
