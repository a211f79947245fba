import numpy as np
import pytest
from sklearn.metrics import accuracy_score, r2_score

import grenade as g

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2500, 3))  # more than one chunk
Y, WEIGHTS = X + RNG.normal(size=X.shape) * [0.1, 1, 3], RNG.uniform(size=2500)


def trainer(loss, *layers, shape=3):
    return g.Trainer(g.Network(shape, *layers, dtype=np.float64, seed=0), g.SGD(0), loss)


def flat(output, target, weight=None):
    return 0.0, np.zeros_like(output)


@pytest.mark.parametrize("weights", [None, WEIGHTS * (np.arange(2500) > 1500)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_r2_is_scikit_learn_s(weights, offset):
    expected = r2_score(Y + offset, X + offset, sample_weight=weights)
    for loss in g.Huber(), flat:
        found = trainer(loss).score(X + offset, Y + offset, sample_weight=weights)
        assert found == pytest.approx(expected)


def test_r2_of_a_column_and_of_a_constant():
    regressor = trainer(g.MeanSquaredError(), shape=1)
    assert regressor.score(X[:, :1], Y[:, 0]) == pytest.approx(r2_score(Y[:, 0], X[:, 0]))
    assert regressor.score([[0.1]] * 3, [0.1] * 3) == 1
    assert regressor.score([[0.2]] * 3, [0.1] * 3) == 0


@pytest.mark.parametrize("last", [g.Trivial(), g.Softmax()])
def test_accuracy_from_labels_or_probabilities(last):
    labels = Y.argmax(1)
    expected = pytest.approx(accuracy_score(labels, X.argmax(1), sample_weight=WEIGHTS))
    for loss, y in (
        (g.CrossEntropy(), labels),
        (g.CrossEntropy(), np.eye(3)[labels]),
        (flat, labels),
    ):
        assert trainer(loss, last).score(X, y, sample_weight=WEIGHTS) == expected


def test_ignored_labels_do_not_count_and_nan_is_never_right():
    x = [[1, 0, 0], [0, 1, 0], [np.nan, 0, 0]]
    assert trainer(g.CrossEntropy()).score(x, [0, -100, 0]) == 0.5


def test_binary_accuracy_from_logits_or_probabilities():
    expected = pytest.approx(np.mean((X > 0) == (Y > 0)))
    assert trainer(g.BinaryCrossEntropy()).score(X, Y > 0) == expected
    assert trainer(g.BinaryCrossEntropy(), g.Logit()).score(X, Y > 0) == expected
    probabilities = 1 / (1 + np.exp(-X))
    assert trainer(g.BinaryCrossEntropy(from_logits=False)).score(probabilities, Y > 0) == expected


def test_only_the_output_s_real_steps_are_scored():
    x, lengths = X[:90].reshape(10, 9, 3).copy(), RNG.integers(3, 10, 10)
    x[np.arange(9) >= lengths[:, None]] = np.nan
    regressor = trainer(g.Huber(), g.Convolution1D(3, 3, 3, stride=2), shape=("time", 3))
    y = Y[:40].reshape(10, 4, 3).copy()
    real = np.arange(4) < (lengths[:, None] - 1) // 2
    y[~real] = np.nan
    expected = r2_score(y[real], regressor.predict(x, lengths=lengths)[real])
    assert regressor.score(x, y, lengths=lengths) == pytest.approx(expected)


def test_what_cannot_be_scored_says_why():
    with pytest.raises(g.RangeError, match="label 3"):
        trainer(g.CrossEntropy()).score(X[:1], [3])
    with pytest.raises(ValueError, match="nothing to score"):
        trainer(g.Huber()).score(X[:0], Y[:0])
    with pytest.raises(g.ShapeError, match="a score needs"):
        trainer(flat).score(X, Y[:, :2])
    assert np.isnan(trainer(flat).fit(X, Y, validation=(X, Y[:, :2]))["validation_score"]).all()


@pytest.mark.parametrize("last", [0.5, 3, -1, np.nan])
def test_targets_that_are_no_labels_have_no_accuracy(last):
    y = np.r_[X.argmax(1)[:-1], last]
    with pytest.raises(ValueError, match="is no label of 3 classes"):
        trainer(flat).score(X, y)
    assert np.isnan(trainer(flat).fit(X, y, validation=(X, y))["validation_score"]).all()
    assert trainer(flat).score(X, y, sample_weight=np.arange(2500) < 2499) == 1
