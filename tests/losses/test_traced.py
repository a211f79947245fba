"""Losses that users write, and built-in ones on traced arrays."""

import pickle

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(9, 4)), RNG.normal(size=(9, 3)), RNG.integers(3, size=9)
WEIGHTS = RNG.uniform(size=9) * (np.arange(9) != 2)
SEQUENCES, LENGTHS = RNG.normal(size=(9, 5, 4)), np.array([5, 0, 1, 2, 3, 4, 5, 1, 2])


@g.loss
def squares(output, target):
    return np.mean((output - target) ** 2)


def dense(shape=4, *last):
    return g.Network(shape, g.FullyConnected(4, 3), *last, seed=0, dtype=np.float64)


def assert_alike(ours, theirs):
    assert ours.loss == pytest.approx(theirs.loss, rel=1e-12)
    assert (ours - theirs).norm() < 1e-12


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_it_is_the_weighted_mean_over_samples(weights):
    y = Y if weights is None else np.where(weights[:, None] > 0, Y, np.nan)
    both = (
        dense().back_propagate(X, y, f, sample_weight=weights)
        for f in (squares, g.MeanSquaredError())
    )
    assert_alike(*both)


def test_one_sample_needs_no_batch():
    assert_alike(*(dense().back_propagate(X[0], Y[0], f) for f in (squares, g.MeanSquaredError())))


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("weights", [None, WEIGHTS, RNG.uniform(size=(9, 5))])
def test_it_sees_each_real_step(lengths, weights):
    @g.loss
    def of_a_step(output, target):
        assert output.shape == target.shape == (3,)
        return np.sum((output - target) ** 2) / 3

    net, y = dense(("time", 4)), RNG.normal(size=(9, 5, 3))
    if lengths is not None:
        y[np.arange(5) >= lengths[:, None]] = np.nan
    options = {"lengths": lengths, "sample_weight": weights}
    assert_alike(
        *(net.back_propagate(SEQUENCES, y, f, **options) for f in (of_a_step, g.MeanSquaredError()))
    )


def test_the_target_may_be_labels_or_a_dict_with_booleans():
    @g.loss
    def chosen(output, target):
        return np.where(~target["done"], -g.log_softmax(output)[target["action"]], 0.0)

    trainer, logits = g.Trainer(dense(), g.SGD(0.0), chosen), g.log_softmax(dense().predict(X))
    for done in WEIGHTS > 0.5, WEIGHTS > 0.2:
        expected = np.mean(-logits[np.arange(9), LABELS] * ~done)
        assert trainer.step(X, {"action": LABELS, "done": done}) == pytest.approx(expected)
    assert trainer.fit(X, {"action": LABELS, "done": done}, batch_size=4)["loss"] == [
        pytest.approx(expected)
    ]
    with pytest.raises(TypeError, match="take booleans and integers only"):
        trainer.step(X, {"action": LABELS, "done": done.astype(np.float32)})
    with pytest.raises(g.RangeError):
        trainer.step(X, {"action": LABELS + 1, "done": done})


def test_it_is_called_like_a_built_in_loss():
    for loss, twin in (
        (squares, g.MeanSquaredError()),
        (0.5 * squares, np.float64(0.5) * g.MeanSquaredError()),
    ):
        for arguments in (X[:, :3], Y), (X[:, :3], Y), (X[:, :3], Y, WEIGHTS), (X[0, :3], Y[0]):
            (value, gradient), (expected, slope) = loss(*arguments), twin(*arguments)
            assert value == pytest.approx(expected)
            np.testing.assert_allclose(gradient, slope)
    assert expected == pytest.approx(0.5 * np.mean((X[0, :3] - Y[0]) ** 2))


PROBABILITIES = g.softmax(RNG.normal(size=(9, 3)))
SMOOTHED = g.CrossEntropy(weight=[1, 2, 5], label_smoothing=0.2, ignore_index=1)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("loss", "target", "last"),
    [
        (g.MeanSquaredError(), Y, ()),
        (g.MeanAbsoluteError(), Y, ()),
        (g.Huber(delta=0.5), Y, ()),
        (g.BinaryCrossEntropy(), PROBABILITIES, ()),
        (g.BinaryCrossEntropy(pos_weight=[1, 2, 3]), PROBABILITIES, [g.Sigmoid()]),
        (
            g.BinaryCrossEntropy(from_logits=False),
            PROBABILITIES,
            [g.Lambda(lambda x: 0.5 + np.tanh(x) / 4)],
        ),
        (g.CrossEntropy(), LABELS, ()),
        (g.CrossEntropy(), LABELS, [g.Softmax()]),
        (g.CrossEntropy(), LABELS, [g.Lambda(g.softmax)]),
        (SMOOTHED, LABELS, ()),
        (SMOOTHED, PROBABILITIES, ()),
        (squares, Y, ()),
        (0.3 * squares, Y, ()),
    ],
)
def test_on_traced_arrays_a_loss_gives_its_value(loss, target, last, weights):
    net = dense(4, *last)
    ours = g.grad(lambda net, x, y, w: loss(net(x), y, w))(net, X, target, weights)
    assert_alike(ours, net.back_propagate(X, target, loss, sample_weight=weights))


def test_an_entropy_is_joined_to_a_softmax_inside_a_module():
    net = g.Network(2, g.Lambda(lambda x: g.Softmax()(x)))
    inside = g.loss(lambda output, label: g.CrossEntropy()(output, label))
    for loss in g.CrossEntropy(), inside:
        assert net.back_propagate([[0.0, 500.0]], [0], loss).loss == 500


def test_reports_go_to_the_history_and_not_to_the_loss():
    @g.loss
    def watched(output, target):
        g.report("largest error", np.max(np.abs(output - target)))
        return squares(output, target)

    def noting(x):
        g.report("spread", np.std(x))
        return x

    net = dense(4, g.Lambda(noting))
    history = g.Trainer(net, g.SGD(0.0), watched).fit(X, Y, batch_size=4, validation=(X, Y))
    error = net.predict(X) - Y
    expected = {"loss": np.mean(error**2), "largest error": np.abs(error).max(1).mean()}
    for name, value in (expected | {"spread": net.predict(X).std(1).mean()}).items():
        assert history[name] == [pytest.approx(value)] == history[f"validation_{name}"]
    assert "validation_score" in history


def test_a_decorated_loss_pickles_by_name():
    assert pickle.loads(pickle.dumps(0.5 * squares)).loss is squares


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda y, t: (y - t) ** 2, g.ShapeError, r"must be one number, and has shape \(3,\)"),
        (lambda y, t: None, TypeError, "return statement missing"),
        (lambda y, t: (y.sum(), y), TypeError, "must be one number"),
        (lambda y, t: np.mean(y - t[:2]), g.ShapeError, r"(?s)\(3,\) and \(2,\).*y - t\[:2\]"),
        (lambda y, t: g.report("loss", y.sum()), ValueError, "uses the name 'loss' itself"),
    ],
)
def test_mistakes_are_named(function, error, cause):
    with pytest.raises(error, match=cause):
        dense().back_propagate(X, Y, g.loss(function))


def test_a_target_must_have_the_samples_and_the_steps():
    with pytest.raises(g.ShapeError, match=r"9 samples, but the target has shape \(8, 3\)"):
        dense().back_propagate(X, Y[:8], squares)
    with pytest.raises(g.ShapeError, match="an entry for each step of each sample"):
        dense(("time", 4)).back_propagate(SEQUENCES, SEQUENCES[:, 1:, :3], squares)
