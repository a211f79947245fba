"""Each function fails, given arrays that are as their annotations say."""

import numpy as np
from jaxtyping import Float, Int

import grenade as g

Images = Float[np.ndarray, "count 28 28 1"]
ROWS, LABELS = np.ones((5, 3)), np.ones(5, int)
NET = g.Network(4, g.FullyConnected(4, 2))


def predict(x: Float[np.ndarray, "batch 3"] = ROWS):
    NET.predict(x)  # E: a batch (batch, 4); x has shape (batch, 3)


def a_call_with_any_leading_axes(x: "Float[np.ndarray, '*batch 3']" = ROWS):
    NET(x)  # E: x has shape (..., 3)


def too_many_axes(x: Float[np.ndarray, "a b c"] = ROWS[None]):
    NET.run_forwards(x)  # E: x has shape (a, b, c)


def _load(read=np.ones) -> Images:
    return read((2, 28, 28, 1)) + 1


def a_functions_result(classes=3):
    net = g.Network((1, 28, 28), g.Flatten(), g.FullyConnected(784, classes))
    g.Trainer(net, g.SGD(0.1), g.CrossEntropy()).fit(_load(), [0, 1])  # E: (count, 28, 28, 1)


def a_variable(rows=ROWS):
    x: Float[np.ndarray, "n 3"] = rows
    g.Trainer(NET, g.SGD(0.1), g.MeanSquaredError()).step(x, x)  # E: x has shape (n, 3)


def targets(y: Float[np.ndarray, "n 3"] = ROWS):
    trainer = g.Trainer(NET, g.SGD(0.1), g.MeanSquaredError())
    trainer.step(np.ones((5, 4)), y)  # E: the target has shape (n, 3); the output has (5, 2)


def labels(y: Int[np.ndarray, "n 1"] = LABELS[:, None]):
    NET.back_propagate(np.ones((5, 4)), y, g.CrossEntropy())  # E: the target has (n, 1)


def a_network_after_an_update(x: Float[np.ndarray, "n 3"] = ROWS):
    trainer = g.Trainer(NET.with_parameters(NET.parameters), g.SGD(0.1), g.Huber())
    trainer.network.train(g.SGD(0.1), x, x)  # E: x has shape (n, 3)


def one_networks_output_in_another(x=(1, 2, 3, 4)):
    NET.jacobian(NET(x))  # E: x has shape (..., 2)


def sequences(x: Float[np.ndarray, "batch time 3"] = ROWS[None]):
    g.RecurrentNetwork(2, g.GRU(2, 2)).predict(x)  # E: x has shape (batch, time, 3)


def one_step():
    net = g.RecurrentNetwork(2, g.GRU(2, 2))
    net.run_recurrent(net.initial_state(), np.zeros(3))  # E: x has shape (3,)


def random_numbers():
    rng = np.random.default_rng(0)
    NET.predict(rng.normal(size=(100, 7)))  # E: x has shape (100, 7)


def random_numbers_in_another_dtype():
    NET.predict(np.random.default_rng().random((9, 3)).astype(np.float32))  # E: x has shape (9, 3)


def too_few_quantiles(y=LABELS):
    net = g.Network(4, g.FullyConnected(4, 3))
    trainer = g.Trainer(net, g.SGD(0.1), g.Quantile([0.1, 0.9]))
    trainer.fit(np.ones((5, 4)), y)  # E: there are 2 quantiles; the output's last axis has 3
