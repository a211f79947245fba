"""A network may give one bare number for each sample, as a dot product of two towers does."""

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close

X = noise((6, 3))
Y = (X[:, 0] > 0).astype(float)
COLUMN = g.Network(3, g.FullyConnected(3, 1), seed=0, dtype="float64")
BARE = g.Network(3, COLUMN[0], g.Lambda(lambda y: y[0]), dtype="float64")


@g.loss
def traced(output, target):
    return np.sum((output - target) ** 2)


def called(output, target, weight=None):
    return np.mean((output - target) ** 2), 2 * (output - target) / output.size


@pytest.mark.parametrize("targets", [Y, Y[:, None]], ids=["flat", "column"])
@pytest.mark.parametrize(
    "loss",
    [
        *(g.MeanSquaredError(), g.MeanAbsoluteError(), g.Huber(), g.Quantile([0.3])),
        *(g.BinaryCrossEntropy(), g.BinaryCrossEntropy(pos_weight=2), g.PoissonLikelihood()),
        *(traced, called),
    ],
    ids=lambda loss: getattr(loss, "__name__", repr(loss)),
)
def test_it_trains_as_a_column_of_one_does(loss, targets):
    def results(network):
        trainer = g.Trainer(network, g.SGD(0.1), loss)
        losses = [
            trainer.step(X, targets),
            trainer.step(X[0], targets[0]),
            trainer.step(X, targets, sample_weight=np.arange(6)),
            network.back_propagate(X, targets, loss=loss).loss,
            *trainer.evaluate(X, targets).values(),
        ]
        return np.concatenate([losses, trainer.network.parameters.to_vector()])

    assert_close(results(BARE), results(COLUMN))


def test_a_final_sigmoid_is_joined_and_the_default_loss_works():
    squashed = g.Network(3, BARE, g.Sigmoid(), dtype="float64")
    found, expected = (
        n.back_propagate(X, Y, loss=g.BinaryCrossEntropy()) for n in (squashed, BARE)
    )
    assert_close(found.to_vector(), expected.to_vector())
    assert_close(BARE.back_propagate(X, Y), COLUMN.back_propagate(X, Y))


@pytest.mark.parametrize(
    ("loss", "cause"),
    [(g.CrossEntropy(), "use BinaryCrossEntropy"), (g.GaussianLikelihood(), "cannot have 1")],
)
def test_a_loss_that_needs_more_numbers_says_so(loss, cause):
    with pytest.raises((ValueError, IndexError), match=cause):
        g.Trainer(BARE, g.SGD(0.1), loss).step(X, Y)
