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
    x[x > 0] = x


def fills(self, x):
    np.zeros(4)[0] = x[0]


def remembers(self, x):
    self.last = x


@pytest.mark.parametrize(
    ("body", "way_out"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "use np.where"),
        (lambda self, x: max(x[0], 0), "np.maximum"),
        (assigns, r"x\[\.\.\.\] = np.where"),
        (fills, "make a traced array with like="),
        (remembers, "cannot set self.last: make parts in __init__"),
        (lambda self, x: x[x > 0], r"np.where\(mask, x, 0\)"),
        (lambda self, x: np.array([x, x]), r"write np.stack\(\[a, b\]\)"),
        (lambda self, x: TABLE[x], r"g.constant\(table\)\[x\]"),
        (lambda self, x: np.poly(x), "CustomLayer"),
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


def test_losses_of_the_wrong_kind():
    net = g.Network(4, g.FullyConnected(4, 1))
    with pytest.raises(TypeError, match=r"write g.loss\(function\)"):
        net.back_propagate(X, X[:, 0], lambda y, t: np.mean((y - t) ** 2))
    with pytest.raises(TypeError, match=r"use g\.objective"):
        g.loss(lambda net, x, y: 0)


def crossed(net, x, y):
    return np.mean((net(x) - y) ** 2)


@pytest.mark.parametrize(
    ("f", "y"),
    [
        (crossed, X[:, 0]),
        (lambda net, x, y: np.mean((net(x).ravel() - y.reshape(-1, 1)) ** 2), X[:, 0]),
        (lambda net, x, y: np.mean(np.sum((net(x) - y) ** 2, axis=1)), X[:, 0]),
        (lambda net, x, y: np.mean(np.where(y > 0, net(x), 0)), X[:, 0]),
        (lambda net, x, y: np.mean((net(x) - y - net(-x).max(1)) ** 2), X[:, 0]),
        (lambda net, x, y: np.mean((g.grad(lambda x: net(x).sum())(x)[:, 0] - net(x)) ** 2), X),
        (lambda net, x, y: np.mean((net(x)[:, 0] - y) ** 2), X[:, :1]),
        (lambda net, x, y: np.mean(-(2 * y - 1) * np.tanh(net(x))), X[:, 0]),
        (lambda net, x, y: np.mean(np.abs(net(x)[:, :1] / y["a"])) * len(x), {"a": X[:, 0]}),
    ],
)
def test_a_column_of_outputs_against_a_vector_of_data_is_refused(f, y):
    net = g.Network(4, g.FullyConnected(4, 1))
    for call in lambda: net.back_propagate(X, y, g.objective(f)), lambda: g.grad(f)(net, X, y):
        with pytest.raises(g.ShapeError, match=r"did you mean net\(x\)\[:, 0\]"):
            call()


@pytest.mark.parametrize(
    "pairs",
    [
        lambda s, y: s - y[None, :],
        lambda s, y: (s - s[:, 0]) * (y[:, None] > y),
        lambda s, y: y[:, None] - s.T,
        lambda s, y: s**2 + g.stop_gradient(s[::-1, 0]) ** 2 - 2 * s @ s[::-1].T,
        lambda s, y: g.logsumexp(s - 2 * s[:, 0], axis=1),
    ],
)
def test_every_pair_may_be_meant(pairs):
    net, y = g.Network(4, g.FullyConnected(4, 1)), X[:, 0]
    objective = g.objective(lambda net, x, y: np.mean(pairs(net(x), y) ** 2))
    expected = np.mean(pairs(net(X), y) ** 2)
    assert net.back_propagate(X, y, objective).loss == pytest.approx(expected, rel=1e-5)


def test_a_loss_with_no_gradient_by_the_network_is_refused():
    net = g.Network(4, g.FullyConnected(4, 4))
    for loss in [
        g.objective(lambda _, x, y: np.mean(net(x))),
        g.objective(lambda own, x, y: np.mean(g.stop_gradient(own(x)))),
        g.loss(lambda output, target: np.mean(output > target)),
    ]:
        with pytest.raises(ValueError, match="nothing would be learned"):
            g.Trainer(net, g.SGD(0.1), loss).step(X, X)
    with pytest.raises(ValueError, match="nothing would be learned"):
        g.grad(lambda _, x: np.mean(net(x)))(net, X)


@pytest.mark.parametrize("name", ["backward", "__call__", "run_forwards"])
def test_a_method_that_a_network_would_pass_over_is_refused(name):
    kind = type("Doubled", (g.FullyConnected,), {name: lambda self, x: 2 * x})
    for layer in kind(4, 4), g.Residual(kind(4, 4)):
        with pytest.raises(TypeError, match=f"Doubled.{name} would never run"):
            g.Network(4, layer)


def test_a_module_s_own_call_is_honoured_in_traced_code_and_refused_in_a_network():
    class Doubled(g.Module):
        def __call__(self, x):
            return 2 * super().__call__(x)

        def forward(self, x):
            return x + 1

    assert g.Network(1, g.Lambda(lambda x: Doubled()(x)))([1]) == 4
    with pytest.raises(TypeError, match=r"Doubled\.__call__ would never run"):
        g.Network(1, Doubled())


def test_a_loss_s_own_call_is_refused():
    class Doubled(g.MeanSquaredError):
        def __call__(self, output, target, weight=None):
            return tuple(2 * each for each in super().__call__(output, target, weight))

    net = g.Network(4, g.FullyConnected(4, 4))
    assert Doubled()(X, X + 1)[0] == pytest.approx(2)
    for call in [
        lambda: g.Trainer(net, g.SGD(0.1), 2 * Doubled()),
        lambda: net.back_propagate(X, X, Doubled()),
    ]:
        with pytest.raises(TypeError, match=r"Doubled\.__call__ would never run"):
            call()


class Around(g.Module):
    def __init__(self, inner, twice=False):
        self.inner, self.again = inner, inner if twice else None

    def forward(self, x):
        return np.tanh(self.inner(x))


def nested(depth, **options):
    layer = g.FullyConnected(4, 4)
    for _ in range(depth):
        layer = Around(layer, **options)
    return layer


def test_modules_nest_to_the_stated_limit(tmp_path):
    trainer = g.Trainer(g.Network(4, nested(63)), g.SGD(0.1), g.Huber())
    trainer.step(X, X)
    trainer.save(tmp_path / "deep")
    np.testing.assert_array_equal(g.load(tmp_path / "deep")(X), trainer.predict(X))


@pytest.mark.parametrize("layer", [nested(65), nested(5000), nested(40, twice=True)], ids="abc")
def test_modules_past_the_limits_are_refused(layer):
    for call in (
        lambda: g.Network(4, layer),
        lambda: layer.initialized(4),
        lambda: layer.output_shape(4),
    ):
        with pytest.raises(ValueError, match="64 deep"):
            call()


def test_a_subclass_of_lambda_may_define_forward():
    class Doubled(g.Lambda):
        def forward(self, x):
            return 2 * self.function(x)

    assert g.Network(1, Doubled(np.square))([3]) == 18
