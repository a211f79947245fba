"""An entropy on a network that ends in probabilities, and targets that do not suit one."""

import warnings

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close

X, Y = np.array([[-6.0, 6, -6, 6]]), np.array([[0.0, 1, 0, 1]])
RIGHT = np.log1p(np.exp(-6))


def trainer_of(loss, shape, *layers):
    return g.Trainer(g.Network(shape, *layers, seed=0, dtype="float64"), g.SGD(0.1), loss)


@pytest.mark.parametrize(
    "after",
    [
        [g.Reshape(1, 2, 2)],
        [g.Trivial(), g.Flatten()],
        [g.Slice(1, 3)],
        [g.Reshape(2, 2), g.LastStep()],
        [g.Concat(g.Slice(0, 1), g.Slice(1, 4))],
        [g.Dropout(0)],
        [g.Relu(), g.Elu()],
        [g.Reshape(1, 2, 2), g.Pooling((2, 1))],
        [g.Reshape(1, 2, 2), g.AveragePooling((2, 1))],
        [g.Reshape(1, 2, 2), g.Crop(0, 1, 0, 0)],
    ],
    ids=repr,
)
def test_probabilities_are_never_squashed_again(after):
    trainer = trainer_of(g.BinaryCrossEntropy(), 4, g.Sigmoid(), *after)
    y = g.Network(4, *after)(Y)
    assert trainer.score(X, y) == 1
    assert trainer.network.back_propagate(X, y, trainer.loss).loss == pytest.approx(RIGHT)
    assert trainer.step(X, y) == pytest.approx(RIGHT)


def test_each_branch_may_end_in_its_own_sigmoid():
    heads = (g.Sequential(g.Slice(start, start + 2), g.Sigmoid()) for start in (0, 2))
    trainer = trainer_of(g.BinaryCrossEntropy(), 4, g.Concat(*heads))
    assert trainer.step(X * 100, 1 - Y) == pytest.approx(600)  # which only logits can give


def test_dropout_after_a_sigmoid_drops_the_logits():
    trainer = trainer_of(g.BinaryCrossEntropy(), 4, g.Sigmoid(), g.Dropout(1))
    assert trainer.score(X, Y) == 1
    assert trainer.step(X, Y) == pytest.approx(np.log(2))


@pytest.mark.parametrize("after", [g.LastStep(), g.Flatten(), g.Slice(0, 2), g.Reshape(1, 2, 3)])
def test_a_softmax_is_never_taken_again(after):
    trainer, x = trainer_of(g.CrossEntropy(axis=-1), (2, 3), g.Softmax(), after), noise((5, 2, 3))
    p = trainer.predict(x)
    assert trainer.step(x, np.ones(p.shape[:-1], int)) == pytest.approx(-np.log(p[..., 1]).mean())


@pytest.mark.parametrize("loss", [g.CrossEntropy(), g.CrossEntropy(from_logits=False)])
def test_a_sigmoid_under_cross_entropy_is_refused(loss):
    trainer = trainer_of(loss, 4, g.Sigmoid())
    for call in [
        lambda: trainer.step(X, [1]),
        lambda: trainer.network.back_propagate(X, [1], loss),
        lambda: g.grad(lambda net, x, y: loss(net(x), y))(trainer.network, X, np.array([1])),
    ]:
        with pytest.raises(ValueError, match=r"ends in a Sigmoid.*Softmax"):
            call()


def test_one_output_is_no_set_of_classes():
    with pytest.raises(g.ShapeError, match="BinaryCrossEntropy"):
        trainer_of(g.CrossEntropy(), 4, g.FullyConnected(4, 1)).fit(X, [[1]])
    with pytest.raises(g.RangeError, match="BinaryCrossEntropy"):
        trainer_of(g.CrossEntropy(), 4, g.FullyConnected(4, 1)).fit(X, [1])


def test_targets_that_are_no_distribution():
    loss, output = g.CrossEntropy(), np.zeros((1, 2))
    loss(output, np.array([[0.5, 0.5]]))  # so that the next takes the fast path
    with pytest.raises(ValueError, match="probability must be from 0 to 1, not -1"):
        loss(output, np.array([[-1.0, 2]]))
    with pytest.warns(UserWarning, match="do not add up to 1"):
        loss(np.zeros((1, 3)), [[1, 1, 0]])


def test_classes_on_the_channels():
    x, masks = noise((2, 3, 4, 5)), np.random.default_rng(0).integers(3, size=(2, 4, 5))
    one_hot = np.moveaxis(np.eye(3)[masks], -1, 1)
    value, slope = g.CrossEntropy()(np.moveaxis(x, 1, -1), masks, np.ones((2, 4, 5)))
    with warnings.catch_warnings(action="error"):
        for axis, y in [(None, masks), (0, masks), (0, one_hot), (-3, one_hot)]:
            found = (loss := g.CrossEntropy(axis=axis))(x, y)
            assert found[0] == pytest.approx(value)
            assert_close(found[1], np.moveaxis(slope, -1, 1))
            trainer = trainer_of(loss, (3, 4, 5))
            assert trainer.score(x, y) == (x.argmax(1) == masks).mean()
            assert trainer.fit(x, y, validation=(x, y))["loss"] == pytest.approx([value])
    with pytest.raises(g.ShapeError, match="batch does not count"):
        g.CrossEntropy(axis=3)(x, masks)


def one_hot_channels(*shape):
    labels = np.random.default_rng(0).integers(shape[1], size=(shape[0], *shape[2:]))
    return np.moveaxis(np.eye(shape[1])[labels], -1, 1)


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((3, 4, 5), one_hot_channels(2, 3, 4, 5)),
        ((3, 4, 5), 0.7 * one_hot_channels(2, 3, 4, 5)),
        ((3, 3, 3), np.zeros((2, 3, 3), int)),
        ((3, 2, 4, 5), one_hot_channels(2, 3, 2, 4, 5)),
        ((3, 3, 3, 3), np.zeros((2, 3, 3, 3), int)),
    ],
)
def test_an_unclear_axis_of_classes_is_refused(shape, target):
    x, loss = noise((2, *shape)), g.CrossEntropy()
    for call in [
        lambda: loss(x, target),
        lambda: trainer_of(loss, shape).step(x, target),
        lambda: g.grad(loss)(x, target),
        lambda: g.loss(lambda output, target: loss(output, target))(x, target),
    ]:
        with pytest.raises(g.ShapeError, match="pass axis=0"):
            call()
    assert np.isfinite(g.CrossEntropy(axis=0)(x, target)[0])


def test_one_hot_targets_show_the_axis_of_their_classes():
    x, target = noise((2, 3, 8)), one_hot_channels(2, 3, 8)
    with pytest.raises(g.ShapeError, match="pass axis=0"):
        g.CrossEntropy()(x, target)
    x, target = noise((2, 4, 5, 3)), np.moveaxis(one_hot_channels(2, 3, 4, 5), 1, -1)
    assert g.CrossEntropy()(x, target)[0] == g.CrossEntropy(axis=-1)(x, target)[0]


def test_soft_targets_that_do_not_add_up_keep_pytorch_s_value():
    x, target = noise((2, 3)).astype(float), np.array([[0.5, 0.1, 0], [1, 1, 0]])
    with pytest.warns(UserWarning, match="do not add up to 1"):
        value, slope = g.CrossEntropy()(x, target)
    assert value == pytest.approx(-(target * g.log_softmax(x)).sum(1).mean())
    assert_close(slope, (g.softmax(x) * target.sum(1, keepdims=True) - target) / 2)


def test_a_softmax_across_the_classes_is_refused():
    x, masks, loss = noise((2, 3, 4, 5)), np.zeros((2, 4, 5), int), g.CrossEntropy()
    by_channel = g.Lambda(lambda x: g.softmax(x, axis=0))
    for last, y in (g.Softmax(), masks), (by_channel, np.zeros((2, 3, 4), int)):
        trainer = trainer_of(loss, (3, 4, 5), last)
        with pytest.raises(ValueError, match="but the classes lie along axis"):
            trainer.step(x, y)
        with pytest.raises(ValueError, match="but the classes lie along axis"):
            g.grad(lambda net, x, y: loss(net(x), y))(trainer.network, x, y)
    with warnings.catch_warnings(action="error"):
        trainer = trainer_of(loss, (3, 4, 5), g.Lambda(lambda x: g.softmax(x, axis=0)))
        assert trainer.step(x, masks) == pytest.approx(loss(x, masks)[0])


def test_the_axis_is_saved(tmp_path):
    trainer_of(g.CrossEntropy(axis=0), (3, 4)).save(tmp_path / "t")
    assert g.Trainer.load(tmp_path / "t").loss == g.CrossEntropy(axis=0)


def test_an_impossible_ignore_index_is_refused_by_name():
    with pytest.raises(ValueError, match="ignore_index must be at most"):
        g.CrossEntropy(ignore_index=2**70)
