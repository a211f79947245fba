"""What beginners write. Each is reported when the network is built, at its line, with a way out."""

import math

import numpy as np
import pytest

import grenade as g

TABLE, RNG = np.ones((5, 3)), np.random.default_rng(0)
X = RNG.normal(size=(8, 4))


class Mine(g.Module):
    def __init__(self, body):
        self.body, self.dense, self.lstm = body, g.FullyConnected(4, 2), g.LSTM(4, 2)
        self.w = g.Parameter((3, 4))

    def forward(self, x):
        return self.body(self, x)


def assigns(self, x):
    x[0] = 1


def fills(self, x):
    np.zeros(4)[0] = x[0]


def remembers(self, x):
    self.last = x


@pytest.mark.parametrize(
    ("body", "way_out"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "use np.where"),
        (lambda self, x: max(x[0], 0), "np.maximum"),
        (assigns, "make a new one with np.where"),
        (fills, "np.stack to collect results"),
        (remembers, "cannot set self.last: make parts in __init__"),
        (lambda self, x: x[x > 0], r"np.where\(mask, x, 0\)"),
        (lambda self, x: np.array([x[0], x[1]]), r"write np.stack\(\[a, b\]\)"),
        (lambda self, x: TABLE[x], r"g.constant\(table\)\[x\]"),
        (lambda self, x: np.fft.fft(x), "CustomLayer"),
        (lambda self, x: math.sin(x[0]), "np.sin for math.sin"),
        (lambda self, x: x @ self.w, r"\(4,\) and \(3, 4\).*x @ w.T"),
        (lambda self, x: x.mean(axis=1), "one sample with no batch axis"),
        (lambda self, x: x[:, 0], "one sample with no batch axis"),
        (lambda self, x: x.unsqueeze(0), "write np.expand_dims"),
        (lambda self, x: x.sum(dim=0), "it takes a, axis"),
        (lambda self, x: x + self.dense(x), r"the shapes \(4,\) and \(2,\)"),
        (lambda self, x: self.dense(np.tile(x, 2)), r"did you mean FullyConnected\(8, 2\)"),
        (lambda self, x: g.FullyConnected(4, 2)(x), "assign it to an attribute in __init__"),
        (lambda self, x: x * g.Parameter(4), "assign it to an attribute in __init__"),
        (lambda self, x: self.lstm(x[None], (0, 0)), r"run_sequence\(x, state=state\)"),
        (lambda self, x: x if self.training else -x, r"call g.training\(\)"),
        (lambda self, x: self.dnese(x), "no attribute 'dnese'"),
    ],
)
def test_a_line_that_cannot_be_traced(body, way_out):
    with pytest.raises(Exception, match=way_out) as caught:
        g.Network(4, Mine(body))
    told = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    assert f"test_mistakes.py:{body.__code__.co_firstlineno + (body.__name__[0] != '<')}: " in told


def test_what_a_network_cannot_take_or_give():
    with pytest.raises(TypeError, match=r"goes in Lambda\(f\)"):
        g.Network(4, np.tanh)
    with pytest.raises(g.ShapeError, match="is its return statement missing"):
        g.Network(4, g.Lambda(lambda x: None))
    with pytest.raises(g.ShapeError, match="name several outputs in a dict"):
        g.Network(4, g.Lambda(lambda x: (x, x)))
    with pytest.raises(TypeError, match="with init= for its first values"):
        0.1 * g.Parameter(4)


def test_numpy_s_random_numbers_would_be_constants():
    for draw in lambda x: x + np.random.randn(4), lambda x: x + RNG.normal(size=4):  # noqa: NPY002
        with pytest.warns(UserWarning, match=r"use g.random_normal\(shape\)"):
            g.Network(4, g.Lambda(draw))


def test_losses_of_the_wrong_kind():
    net = g.Network(4, g.FullyConnected(4, 1))
    with pytest.raises(TypeError, match=r"write g.loss\(function\)"):
        net.back_propagate(X, X[:, 0], lambda y, t: np.mean((y - t) ** 2))
    with pytest.raises(TypeError, match=r"use g\.objective"):
        g.loss(lambda net, x, y: 0)
    with pytest.warns(UserWarning, match=r"did you mean net\(x\)\[:, 0\]"):
        net.back_propagate(X, X[:, 0], g.objective(lambda net, x, y: np.mean((net(x) - y) ** 2)))
    with pytest.warns(UserWarning, match="never uses the network that it is given"):
        net.back_propagate(X, None, g.objective(lambda _, x: np.mean(net(x))))
