"""Where an estimator could give a wrong answer in silence, or refuse what it can do."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import grenade as g

pytest.importorskip("sklearn")

from scipy.special import log_expit, log_softmax
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline

from grenade.sklearn import GrenadeClassifier, GrenadeRegressor

pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.ConvergenceWarning")
both_kinds = pytest.mark.parametrize("kind", [GrenadeClassifier, GrenadeRegressor])

X, Y = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 3
BLANK, COIN = np.zeros((40, 1)), np.arange(40) % 2
NINE_TO_ONE = 1 + 8 * COIN
PATIENT = {"learning_rate_init": 0.005, "n_iter_no_change": np.inf, "random_state": 0}


def squared(output, target, weight):
    shares = weight[:, None] / weight.sum() / output.shape[1]
    return np.sum(shares * (output - target) ** 2), 2 * shares * (output - target)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 40])
@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({"class_weight": {0: 1, 1: 9}}, None),
        ({}, NINE_TO_ONE / 1000),
        ({"class_weight": {1: 3}}, 1 + 2 * COIN),
        ({"loss": g.CrossEntropy(weight=[1, 9])}, None),
        ({"loss": g.BinaryCrossEntropy()}, NINE_TO_ONE),
        ({"loss": squared}, NINE_TO_ONE),
    ],
)
def test_weights_set_the_odds_in_batches_of_any_size(settings, weight, batch_size):
    model = GrenadeClassifier((), batch_size=batch_size, max_iter=40 * batch_size, **PATIENT)
    model.set_params(**settings).fit(BLANK, COIN, weight)
    assert model.predict_proba(BLANK)[0, 1] == pytest.approx(0.9, abs=0.02)


def test_weights_count_for_balanced_classes_several_labels_and_regression():
    settings = PATIENT | {"hidden_layer_sizes": (), "batch_size": 1, "max_iter": 60}
    rare = GrenadeClassifier(class_weight="balanced", **settings).fit(BLANK, np.arange(40) < 8)
    assert rare.predict_proba(BLANK)[0] == pytest.approx([0.5, 0.5], abs=0.04)
    several = GrenadeClassifier(**settings).fit(BLANK, np.eye(2)[COIN], NINE_TO_ONE)
    assert several.predict_proba(BLANK)[0] == pytest.approx([0.1, 0.9], abs=0.02)
    regressor = GrenadeRegressor(**settings).fit(BLANK, COIN, NINE_TO_ONE)
    assert regressor.predict(BLANK)[0] == pytest.approx(0.9, abs=0.03)
    assert regressor.loss_ == pytest.approx(0.09, abs=0.005)


def test_weights_count_across_calls_of_partial_fit():
    settings = PATIENT | {"hidden_layer_sizes": (), "learning_rate_init": 0.02}
    classifier = GrenadeClassifier(class_weight={0: 1, 1: 9}, **settings)
    regressor = GrenadeRegressor(**settings)
    for label in [0, 1] * 300:
        classifier.partial_fit([[0]], [label], [0, 1])
        regressor.partial_fit([[0]], [label], [9] if label else None)
    assert classifier.predict_proba([[0]])[0, 1] == pytest.approx(0.9, abs=0.02)
    assert regressor.predict([[0]])[0] == pytest.approx(0.9, abs=0.02)


@both_kinds
def test_weighted_training_goes_on_exactly_as_one_fit_would(kind):
    settings = {"batch_size": 7, "dropout": 0.2, "random_state": 0}
    whole, parts = kind(max_iter=3, **settings).fit(X, Y, Y + 1), kind(**settings)
    classes = {"classes": [0, 1, 2]} if kind is GrenadeClassifier else {}
    for _ in range(3):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X, Y, sample_weight=Y + 1, **classes)))
    assert whole.network_.parameters == parts.network_.parameters


def test_weighted_training_starts_from_a_network_that_was_put_in_and_may_be_saturated():
    model = GrenadeClassifier((), class_weight={1: 9}, alpha=0, dtype="float32")
    model.partial_fit([[0]], [0], [0, 1])
    model.network_ = model.network_.with_parameters({"0.weight": [[0], [0]], "0.bias": [200, 0]})
    assert model.partial_fit([[0]], [1]).loss_ == pytest.approx(200)
    assert 1e-4 < model.network_[0].bias[1] <= 1e-3  # Adam's second step


def test_weighted_early_stopping_keeps_the_best_network_with_its_statistics():
    y = (X[:, :2] > 0).astype(int)
    settings = PATIENT | {"layers": g.BatchNorm(4), "early_stopping": True, "batch_size": 9}
    model = GrenadeClassifier(max_iter=60, **settings).fit(X, y, Y + 1)
    best = np.argmax(model.validation_scores_) + 1
    shorter = GrenadeClassifier(max_iter=best, **settings).fit(X, y, Y + 1)
    assert np.array_equal(model.predict_proba(X), shorter.predict_proba(X))
    assert model.network_.buffers["0.running_mean"].all()


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 95), ("float32", 166), ("float64", 900)])
@pytest.mark.parametrize("several", [False, True])
def test_log_probabilities_do_not_underflow(dtype, gap, several):
    model = GrenadeClassifier((), max_iter=1, dtype=dtype)
    model.fit(BLANK, np.eye(2)[COIN] if several else COIN)
    model.network_ = model.network_.with_parameters({"0.weight": [[0], [1]], "0.bias": [0, 0]})
    logits = np.array([[0, -gap], [0, 1]], float)
    expected = log_expit(logits) if several else log_softmax(logits, axis=1)
    assert model.predict_log_proba([[-gap], [1]]) == pytest.approx(expected, abs=1e-5)


@both_kinds
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, v)
            for name in ("early_stopping", "shuffle", "warm_start")
            for v in ("False", None, 2)
        ),
        *((name, np.nan) for name in ("tol", "alpha", "learning_rate_init", "dropout")),
        *((name, np.nan) for name in ("validation_fraction", "n_iter_no_change", "max_iter")),
        ("n_iter_no_change", 2.5),
        ("verbose", "no"),
        ("verbose", -1),
        ("hidden_layer_sizes", [(4, 4)]),
        ("loss", "hinge"),
        ("loss", 3),
        ("optimizer", 0),
    ],
)
def test_what_scikit_learn_refuses_is_refused_by_name(kind, name, value):
    classes = {"classes": [0, 1, 2]} if kind is GrenadeClassifier else {}
    with pytest.raises((TypeError, ValueError), match=name):
        kind(**{name: value}).fit(X, Y)
    with pytest.raises((TypeError, ValueError), match=name):
        kind(**{name: value}).partial_fit(X, Y, **classes)


@pytest.mark.parametrize("weight", [np.nan, np.inf, -1])
def test_a_bad_class_weight_is_named(weight):
    with pytest.raises(ValueError, match="class_weight must be finite and not negative"):
        GrenadeClassifier(class_weight={1: weight}).fit(X, Y)


def test_flags_may_be_numpys_but_not_numbers():
    plain = GrenadeRegressor(max_iter=1, random_state=0, shuffle=False).fit(X, Y)
    same = GrenadeRegressor(max_iter=1, random_state=0, shuffle=np.False_, verbose=0).fit(X, Y)
    assert same.network_ == plain.network_
    with pytest.raises(ValueError, match="shuffle must be True or False, not 0"):
        GrenadeRegressor(shuffle=0).fit(X, Y)


def test_a_warm_start_needs_every_class_but_partial_fit_does_not():
    model = GrenadeClassifier(max_iter=1, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=r"warm_start needs the same classes.*lacks \[2\]"):
        model.fit(X, Y % 2)
    assert len(model.partial_fit(X, Y % 2).loss_curve_) == 2


@both_kinds
@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate_init": 0.1, "optimizer": g.SGD(0.01)},
        {"alpha": 0, "optimizer": g.SGD(0.01)},
        {"activation": "tanh", "layers": [g.Relu()]},
        {"hidden_layer_sizes": np.array([3, 3]), "layers": []},
        {"dropout": 0.5, "hidden_layer_sizes": ()},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_an_ignored_setting_warns_at_the_users_line(kind, settings):
    with pytest.warns(UserWarning, match=f"{next(iter(settings))} is ignored") as caught:
        make_pipeline(kind(max_iter=1, **settings)).fit(X, Y)
    assert {warning.filename for warning in caught} == {__file__}


@both_kinds
def test_settings_left_at_their_defaults_do_not_warn(kind):
    model = kind([100], layers=[g.Relu()], optimizer=g.SGD(0.01), max_iter=1, warm_start=True)
    pickle.loads(pickle.dumps(model.fit(X, Y))).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden_layer_sizes", 3),
        ("activation", g.Tanh()),
        ("dropout", 0.5),
        ("layers", []),
        ("dtype", "float32"),
    ],
)
def test_a_new_architecture_for_a_network_that_goes_on_is_refused(name, value):
    model = GrenadeRegressor(max_iter=1, warm_start=True).fit(X, Y).set_params(**{name: value})
    for train in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=f"the new {name} cannot be used"):
            train(X, Y)
    model.set_params(warm_start=False).fit(X, Y).partial_fit(X, Y)


@both_kinds
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
@pytest.mark.parametrize("form", [np.ma.asarray, list])
def test_masked_values_are_refused(kind, name, form):
    data = {"X": X, "y": Y, "sample_weight": np.ones(60)}
    model = kind(max_iter=1).fit(**data | {name: np.ma.masked_invalid(data[name])})
    data[name] = np.ma.array(data[name])
    data[name][5] = np.ma.masked
    data[name] = form(data[name])
    for method in model.score, model.partial_fit, model.fit:
        with pytest.raises(ValueError, match=f"{name} has masked values"):
            method(**data)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba"])
def test_nothing_is_predicted_from_masked_values(method):
    with pytest.raises(ValueError, match="X has masked values"):
        getattr(GrenadeClassifier(max_iter=1).fit(X, Y), method)(np.ma.masked_less(X, 0))


@pytest.mark.parametrize(
    "y", [np.arange(120) % 20, np.minimum(np.arange(120), 10), np.arange(120) == 0]
)
def test_early_stopping_takes_small_classes_and_trains_on_each(y):
    classes = np.unique(y)
    for seed in range(3):
        model = GrenadeClassifier((), early_stopping=True, max_iter=1, alpha=0, random_state=seed)
        x = np.eye(len(classes))[np.searchsorted(classes, y)]
        assert np.array_equal(model.fit(x, y).classes_, classes)
        assert model.network_.optimizer_state["exp_avg_sq"]["0.weight"].any(axis=0).all()


@pytest.mark.parametrize(
    ("kind", "name", "loss"),
    [
        (GrenadeRegressor, "squared_error", None),
        (GrenadeRegressor, "absolute_error", g.MeanAbsoluteError()),
        (GrenadeRegressor, "huber", g.Huber()),
        (GrenadeClassifier, "log_loss", None),
    ],
)
def test_losses_have_scikit_learns_names(kind, name, loss):
    named, given = (kind(loss=each, max_iter=2, random_state=0).fit(X, Y) for each in (name, loss))
    assert named.network_ == given.network_


def test_the_poisson_loss_estimates_a_mean_count():
    y = 10 * COIN
    model = GrenadeRegressor((), loss="poisson", max_iter=500, batch_size=10, **PATIENT)
    means = model.fit(BLANK, y, NINE_TO_ONE).predict(BLANK)
    assert means == pytest.approx(9, abs=0.1)
    deviance = mean_poisson_deviance(y, means, sample_weight=NINE_TO_ONE)
    assert model.loss_ == pytest.approx(deviance / 2, rel=0.01)
    with pytest.raises(ValueError, match="needs y of 0 or more"):
        model.partial_fit(BLANK, y - 1)
    with pytest.raises(ValueError, match='to or from "poisson"'):
        model.set_params(loss=None).partial_fit(BLANK, y)


def test_early_stopping_watches_the_scoring():
    x = np.random.default_rng(0).normal(size=(2000, 4))
    y = np.where(x[:, 0] * x[:, 1] > 1.8, "rare", "usual")
    by_accuracy, by_auc = (
        GrenadeClassifier(early_stopping=True, scoring=scoring, random_state=0).fit(x, y)
        for scoring in (None, "roc_auc")
    )
    assert by_auc.n_iter_ > by_accuracy.n_iter_
    assert by_auc.best_validation_score_ > 0.97
    regressor = GrenadeRegressor(early_stopping=True, scoring="neg_mean_absolute_error", tol=0.1)
    assert regressor.fit(x, x[:, 0]).best_validation_score_ < 0


def test_layers_take_samples_of_several_axes():
    images = np.random.default_rng(0).normal(size=(60, 1, 4, 4))
    model = GrenadeClassifier(layers=[g.Convolution(1, 4, 3), g.Relu()], learning_rate_init=0.05)
    y = images[:, 0, 1, 1] > 0
    assert model.fit(images, y).score(images, y) > 0.95
    with pytest.raises(ValueError, match="dim 4"):
        GrenadeClassifier().fit(images, y)


@pytest.mark.parametrize("targets", [1, 3])
def test_the_penalty_is_scikit_learn_s_and_spares_the_intercept(targets):
    x = np.random.default_rng(0).normal(size=(200, 3))
    y, settings = 10 + x[:, :targets].squeeze(), {"max_iter": 2000, "tol": 1e-6, "random_state": 0}
    model = GrenadeRegressor((), alpha=200, learning_rate_init=0.05, **settings).fit(x, y)
    expected = Ridge(alpha=200).fit(x, y).predict(x)
    np.testing.assert_allclose(model.predict(x), expected, atol=0.02)
