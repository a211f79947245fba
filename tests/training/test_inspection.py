import numpy as np
import pytest

import grenade as g

X = np.random.default_rng(0).normal(size=(64, 8))
Y = (X[:, 0] > 0).astype(int)


def perceptron(activation, depth=2):
    hidden = [layer for _ in range(depth) for layer in (g.FullyConnected(32, 32), activation)]
    return g.Network(8, g.FullyConnected(8, 32), *hidden, g.FullyConnected(32, 2), seed=0)


def trainer_of(network, optimizer=None):
    return g.Trainer(network, optimizer or g.Adam(1e-3), g.CrossEntropy())


def marked(table):
    return {row.name: row.problem for row in table if row.problem}


@pytest.mark.parametrize("activation", [g.Relu(), g.Tanh(), g.Gelu()])
@pytest.mark.parametrize("optimizer", [g.Adam(1e-3), g.Adam(1e-2), g.SGD(0.1)])
def test_a_sound_network_has_no_marks(activation, optimizer):
    table = trainer_of(perceptron(activation), optimizer).inspect(X, Y)
    assert not marked(table)
    assert "Nothing looks wrong" in str(table)


def test_the_figures_are_those_of_the_step_that_is_not_taken():
    trainer = trainer_of(network := perceptron(g.Relu()))
    table = trainer.inspect(X, Y)
    assert (trainer.steps, trainer.network.parameters) == (0, network.parameters)
    hidden, gradients = network[:3].predict(X), network.back_propagate(X, Y, trainer.loss)
    assert table["2"].spread == pytest.approx(hidden.std(), 1e-5)
    assert table["2"].dead == (hidden == 0).all(0).mean()
    assert table.loss == pytest.approx(trainer.step(X, Y))

    def own(arrays):
        return np.concatenate([arrays["1.weight"].ravel(), arrays["1.bias"]])

    before, after, norm = own(network.parameters), own(trainer.network.parameters), np.linalg.norm
    assert table["1"].gradient == pytest.approx(norm(own(gradients)), 1e-5)
    assert table["1"].update == pytest.approx(norm(after - before) / norm(before), 1e-4)


def test_deep_sigmoids():
    table = trainer_of(perceptron(g.Sigmoid(), 8)).inspect(X, Y)
    assert marked(table)["0"] == "vanishing gradient"
    assert "through 8 sigmoids" in table.advice


def test_dead_relus():
    network = perceptron(g.Relu()).with_parameters({"1.bias": np.full(32, -9)}, strict=False)
    table = trainer_of(network).inspect(X, Y)
    assert marked(table)["2"] == "dead"
    assert table.advice.startswith("In layer 2 (Relu), 100%")


@pytest.mark.parametrize("optimizer", [g.Adam(1.0), g.SGD(100.0), g.SGD(10.0, momentum=0.9)])
def test_a_rate_far_too_high(optimizer):
    assert "rate is too high" in trainer_of(perceptron(g.Relu()), optimizer).inspect(X, Y).advice


@pytest.mark.parametrize("optimizer", [g.Adam(1e-3), g.SGD(0.1)])
def test_unscaled_inputs(optimizer):
    table = trainer_of(perceptron(g.Tanh()), optimizer).inspect(X * [1, 1, 500, 1, 1, 1, 1, 1], Y)
    assert marked(table)["input"] == "unscaled"
    assert "feature 2" in table.advice


class Inner(g.Module):
    def __init__(self, function):
        self.function, self.before, self.after = function, g.Relu(), g.FullyConnected(8, 2)

    def forward(self, x):
        return self.after(self.function(self.before(x)))


class Outer(g.Module):
    def __init__(self, function):
        self.up, self.blocks = g.FullyConnected(8, 8), [Inner(function)]
        self.unused = g.FullyConnected(1, 1)

    def forward(self, x):
        return self.blocks[0](self.up(x))


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: np.log(x - 9), "the first NaN"),
        (lambda x: np.sqrt(x - g.stop_gradient(x)), "the first gradient that is not finite"),
    ],
)
def test_a_nan_in_a_nested_module(function, problem):
    trainer = trainer_of(g.Network(8, g.Tanh(), Outer(function), seed=0))
    assert marked(trainer.inspect(X, Y)) == {"1.blocks.0": problem}
    with pytest.raises(g.DivergenceError, match=r"cause: layer 1\.blocks\.0 \(Inner\) gives"):
        trainer.fit(X, Y)


def test_names_are_the_summarys():
    network = g.Network(8, g.Residual(g.Sequential(g.Tanh(), g.Relu())), Outer(np.sin), seed=0)
    table, outputs = trainer_of(network).inspect(X, Y), network.activations(X)
    names = [line.split()[0] for line in network.summary().splitlines()[2:-1]]
    assert [row.name for row in table][1:] == names
    assert marked(table) == {"1.unused": "no gradient"}
    assert outputs.keys() == set(names) - {"1.unused"}
    np.testing.assert_allclose(outputs["1"], network.predict(X), atol=1e-6)
    np.testing.assert_allclose(outputs["1.up"], network["1.up"](outputs["0"]), atol=1e-6)
    assert network["1.blocks.0.after"] == network[1].blocks[0].after
    assert network.activations(X[0])["1.up"].shape == (8,)
    with pytest.raises(KeyError, match=r"no layer named '1\.down'"):
        network["1.down"]


def test_padding_and_indices_are_not_figures():
    layers = g.Embedding(500, 4), g.GRU(4, 4), g.LastStep(), g.FullyConnected(4, 2)
    trainer, texts = trainer_of(g.Network("time", *layers, seed=0)), [[499, 3], [7] * 9]
    table, vectors = trainer.inspect(texts, [0, 1]), trainer.network.activations(texts)["0"]
    assert not marked(table)
    assert table["0"].spread == pytest.approx(np.concatenate(vectors).std())


def test_an_objective_is_inspected_and_names_stay_text():
    function = lambda x: x  # noqa: E731
    function.__name__ = "<b>"
    network = g.Network(8, g.FullyConnected(8, 8), g.Lambda(function), seed=0)
    loss = g.objective(lambda net, x: np.mean(g.grad(lambda v: net(v).sum())(x) ** 2))
    table = g.Trainer(network, g.SGD(0.1), loss).inspect(X)
    assert table["0"].gradient > 0
    assert "&lt;b&gt;" in table._repr_html_()
