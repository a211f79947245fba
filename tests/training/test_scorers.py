import sys

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression

import grenade as g
from grenade._training.scorers import _OF_VALUES, SCORERS

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(60, 4)), RNG.uniform(0.1, 2, 60)
SIGNAL = X[:, :3] + RNG.normal(size=(60, 3))
LABELS, FLAGS = SIGNAL.argmax(1), SIGNAL > 0


def like(estimator, *last, weight=None):
    """A network with the weights of a linear model."""
    weight = np.atleast_2d(estimator.coef_ if weight is None else weight)
    net = g.Network(4, g.FullyConnected(4, len(weight)), *last, dtype=np.float64)
    bias = np.r_[np.zeros(len(weight) - np.size(estimator.intercept_)), estimator.intercept_]
    return net.with_parameters({"0.weight": weight, "0.bias": bias})


def dense(outputs, *last):
    return g.Network(4, g.FullyConnected(4, outputs), *last, seed=0)


def figures(net, loss, x, y, names, **options):
    found = g.Trainer(net, g.SGD(0.1), loss).evaluate(x, y, metrics=names, **options)
    return [found[name] for name in names]


def assert_as_scikit_learn(estimator, net, loss, y, names, given=None):
    compared = 0
    for options in {}, {"sample_weight": WEIGHTS}:
        for name in sorted(names):
            try:
                expected = sk.get_scorer(name)(estimator, X, y, **options)
            except (TypeError, ValueError):
                with pytest.raises((TypeError, ValueError), match=f"metric '{name}' failed"):
                    figures(net, loss, X, y if given is None else given, [name], **options)
                continue
            (found,) = figures(net, loss, X, y if given is None else given, [name], **options)
            assert found == pytest.approx(expected), name
            compared += 1
    assert compared > len(names)


@g.loss
def own_loss(output, target):
    return np.sum(output) + np.sum(target)


@g.objective
def own_objective(net, x, y):
    return np.mean(net(x))


COMMON = ["accuracy", "roc_auc", "roc_auc_ovr", "f1", "f1_macro", "neg_log_loss"]


def test_every_scorer_is_known():
    assert set(sk.get_scorer_names()) <= SCORERS


@pytest.mark.filterwarnings("ignore:.*k. \\(2\\) greater")
@pytest.mark.parametrize("y", [FLAGS[:, 0].astype(int), LABELS])
def test_every_scorer_of_classes(y):
    estimator = LogisticRegression().fit(X, y)
    loss = g.CrossEntropy() if y.max() > 1 else g.BinaryCrossEntropy()
    names = set(sk.get_scorer_names()) - _OF_VALUES
    if y.max() > 1:  # it ranks samples by raw logits, which mean nothing apart from their row
        names.remove("average_precision")
    assert_as_scikit_learn(estimator, like(estimator), loss, y, names)


@pytest.mark.parametrize("y", [SIGNAL[:, 0] + 9, SIGNAL + 9])
def test_every_scorer_of_values(y):
    estimator = LinearRegression().fit(X, y)
    assert_as_scikit_learn(estimator, like(estimator), g.Huber(), y, _OF_VALUES)


@pytest.mark.parametrize("last", [(), (g.Sigmoid(),)])
@pytest.mark.parametrize("loss", [g.BinaryCrossEntropy(), own_loss, own_objective])
def test_one_output_is_a_yes_or_no(loss, last):
    estimator, y = LogisticRegression().fit(X, FLAGS[:, 0]), FLAGS[:, 0]
    expected = [sk.get_scorer(name)(estimator, X, y) for name in COMMON]
    assert figures(like(estimator, *last), loss, X, y, COMMON) == pytest.approx(expected)


@pytest.mark.parametrize("last", [(), (g.Softmax(),)])
@pytest.mark.parametrize("loss", [g.CrossEntropy(), own_loss])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("y", [FLAGS[:, 0].astype(int), LABELS])
def test_several_outputs_are_classes(loss, last, one_hot, y):
    estimator = LogisticRegression().fit(X, y)
    weight = np.r_[np.zeros((1, 4)), estimator.coef_] if y.max() == 1 else None
    net, given = like(estimator, *last, weight=weight), np.eye(y.max() + 1)[y] if one_hot else y
    assert_as_scikit_learn(estimator, net, loss, y, COMMON, given)


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("last", [(), (g.Sigmoid(),)])
def test_several_labels(last, labels):
    net, y, weighed = dense(labels, *last), FLAGS[:, :labels], {"sample_weight": WEIGHTS}
    chances = net(X) if last else expit(net(X))
    names = ["accuracy", "f1_micro", "roc_auc", "average_precision", "neg_mean_squared_error"]
    expected = [
        sk.accuracy_score(y, chances > 0.5, **weighed),
        sk.f1_score(y, chances > 0.5, average="micro", **weighed),
        sk.roc_auc_score(y, chances, **weighed),
        sk.average_precision_score(y, chances, **weighed),
        -sk.mean_squared_error(y, chances, **weighed),
    ]
    assert figures(net, g.BinaryCrossEntropy(), X, y, names, **weighed) == pytest.approx(expected)


def test_large_logits_keep_their_order():
    net, x = g.Network(1, g.Sigmoid()), np.float32([[100], [200], [300], [400]])
    assert figures(net, g.BinaryCrossEntropy(), x, [0, 0, 1, 1], ["roc_auc"]) == [1]


def test_a_class_may_be_absent():
    trainer = g.Trainer(dense(4, g.Softmax()), g.SGD(0.1), g.CrossEntropy())
    found = trainer.evaluate(X, LABELS, metrics=["neg_log_loss"])
    assert found["neg_log_loss"] == pytest.approx(-found["loss"])


def test_padding_ignored_labels_and_pixels():
    net = g.Network(("time", 4), g.FullyConnected(4, 3), seed=0)
    x, y, lengths = X.reshape(12, 5, 4), LABELS.reshape(12, 5).copy(), RNG.integers(6, size=12)
    y[:, 1] = -100
    real = (np.arange(5) < lengths[:, None]) & (y >= 0)
    expected = sk.f1_score(y[real], net(x).argmax(-1)[real], average="macro")
    assert figures(net, g.CrossEntropy(), x, y, ["f1_macro"], lengths=lengths) == [expected]
    images, masks = X.reshape(5, 4, 3, 4), LABELS.reshape(5, 3, 4)
    net = g.Network((4, 3, 4), g.Convolution(4, 3, 1), seed=0)
    expected = sk.accuracy_score(masks.ravel(), net(images).argmax(1).ravel())
    assert figures(net, g.CrossEntropy(), images, masks, ["accuracy"]) == [expected]
    last = g.Lambda(lambda x: g.softmax(x.transpose(1, 2, 0)))
    net = g.Network((4, 3, 4), g.Convolution(4, 3, 1), last, seed=0)
    assert figures(net, own_loss, images, np.eye(3)[masks], ["accuracy"]) == [expected]
    net, masks = g.Network((4, 3, 4), g.Convolution(4, 1, 1), seed=0), masks[:, None] > 0
    expected = sk.jaccard_score(masks.ravel(), net(images).ravel() > 0)
    assert figures(net, g.BinaryCrossEntropy(), images, masks, ["jaccard"]) == [expected]


def test_distributions_and_missing_targets():
    net, y = dense(2), SIGNAL[:, 0]
    expected = sk.r2_score(y, net(X)[:, 0])
    assert figures(net, g.GaussianLikelihood(), X, y, ["r2"]) == pytest.approx([expected])
    y = np.where(FLAGS, SIGNAL, np.nan)
    found = figures(dense(3), g.Huber(), X, y, ["r2"], sample_weight=FLAGS)
    score = g.Trainer(dense(3), g.SGD(0.1), g.Huber()).score(X, y, sample_weight=FLAGS)
    assert found == pytest.approx([score])


def test_one_of_several_outputs():
    heads = g.Lambda(lambda h: {"kind": h[:3], "size": h[3:]})
    trainer = g.Trainer(dense(4, heads), g.SGD(0.1), {"kind": g.CrossEntropy(), "size": g.Huber()})
    y, names = {"kind": LABELS, "size": SIGNAL[:, 0]}, ["accuracy/kind", "r2/size"]
    stop = g.EarlyStopping(1, monitor="validation_r2/size")
    history = trainer.fit(X, y, validation=(X, y), metrics=names, callbacks=[stop])
    assert history["validation_accuracy/kind"] == history["validation_score/kind"]
    assert history["validation_r2/size"] == pytest.approx(history["validation_score/size"])
    with pytest.raises(ValueError, match="name the one to judge, as in 'f1/kind'"):
        trainer.evaluate(X, y, metrics=["f1"])


@pytest.mark.parametrize("name", ["accuracy", "neg_log_loss", "adjusted_rand_score"])
def test_callbacks_know_the_direction(name):
    trainer = g.Trainer(dense(3), g.SGD(0.1), g.CrossEntropy())
    options = {"metrics": [name], "callbacks": [g.EarlyStopping(9, monitor=f"val_{name}")]}
    history = trainer.fit(X, LABELS, epochs=6, validation=(X, LABELS), **options)
    values = history[f"validation_{name}"]
    assert trainer.evaluate(X, LABELS, metrics=[name])[name] == max(values) > values[0]


def test_names_beside_functions():
    trainer = g.Trainer(dense(3), g.SGD(0.1), g.CrossEntropy())
    both = {"hits": "accuracy", "own": lambda y, outputs: np.mean(outputs.argmax(1) == y)}
    found = trainer.evaluate(X, LABELS, metrics=both)
    assert found["hits"] == found["own"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("accuracy", r"did you mean \['accuracy'\]"),
        (["acuracy"], "did you mean 'accuracy'"),
        (["log_loss"], "did you mean 'neg_log_loss'"),
        (["f1"], "name 'f1_macro'"),
        (["roc_auc"], "name 'roc_auc_ovr'"),
        (["f1/kind"], "the output is one array"),
        ([sk.f1_score], "metrics"),
    ],
)
def test_mistakes_cost_no_step(metrics, message):
    trainer = g.Trainer(dense(3), g.SGD(0.1), g.CrossEntropy())
    with pytest.raises((TypeError, ValueError), match=message):
        trainer.fit(X, LABELS, validation=(X, LABELS), metrics=metrics)
    assert trainer.steps == 0


def test_a_regression_has_no_classes():
    with pytest.raises(ValueError, match="is for classes, and MeanSquaredError predicts values"):
        figures(dense(1), g.MeanSquaredError(), X, FLAGS[:, 0], ["accuracy"])
    for outputs, name in (1, "accuracy"), (2, "r2"):
        with pytest.raises(ValueError, match="reads the targets as classes"):
            figures(dense(outputs), own_loss, X, SIGNAL[:, 0], [name])


def test_without_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.metrics", None)
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        figures(dense(3), g.CrossEntropy(), X, LABELS, ["accuracy"])
