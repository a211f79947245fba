"""A network inside a trace does what it does outside."""

import numpy as np
import pytest

import grenade as g
from tests.optim.rules import Lion

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(3, 8, 4)), RNG.normal(size=(3, 8, 2))


class Starting(g.Optimizer):
    """Its state does not start as zeros, and is not shaped as the weight."""

    def init(self, weight):
        return {"size": np.sum(weight**2) + 1}

    def update(self, weight, gradient, state, rate, step):
        return weight - rate * gradient / state["size"], {"size": state["size"] + step}


OPTIMIZERS = [
    g.SGD(0.1),
    g.Adam(g.CosineDecay(0.1, 9, warmup=2), amsgrad=True),
    g.RMSProp(g.StepDecay(0.01, 2), momentum=0.5),
    g.LearningParameters(g.ExponentialDecay(0.1, 0.5), 0.9, 0.01),
    Lion(0.01),
    Starting(0.1),
    g.ByParameter(g.Adam(0.1), {"0.*": Starting(0.1), "*.bias": None}),
]


def network(*middle):
    layers = g.FullyConnected(4, 5), *middle, g.Tanh(), g.FullyConnected(5, 2)
    return g.Network(4, *layers, dtype=np.float64, seed=0)


def loss(net, x, y):
    return np.mean((net(x) - y) ** 2)


def assert_alike(found, expected):
    assert found.steps == expected.steps
    assert [*found.optimizer_state] == [*expected.optimizer_state]
    pairs = [(found.parameters, expected.parameters), (found.buffers, expected.buffers)]
    pairs += zip(found.optimizer_state.values(), expected.optimizer_state.values(), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.to_vector(), theirs.to_vector(), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_a_jitted_step_and_a_scan_of_steps(optimizer):
    def step(net, x, y):
        return net.apply_update(optimizer, 2 * g.grad(loss)(net, x, y))

    def epoch(net, xs, ys):
        return g.scan(lambda net, batch: (step(net, *batch), None), net, (xs, ys))[0]

    jitted, jitted_epoch = g.jit(step), g.jit(epoch)
    expected = stepped = scanned = network()
    for _ in range(2):
        expected, scanned = epoch(expected, X, Y), jitted_epoch(scanned, X, Y)
        for x, y in zip(X, Y, strict=True):
            stepped = jitted(stepped, x, y)
        assert_alike(stepped, expected)
        assert_alike(scanned, expected)
    assert_alike(step(scanned, X[0], Y[0]), step(expected, X[0], Y[0]))


@pytest.mark.parametrize("by_hand", [False, True])
def test_running_statistics_move(by_hand):
    def step(net, x, y):
        gradients = g.grad(loss)(net, x[0], y[0]) + g.grad(loss)(net, x[1], y[1])
        g.grad(loss)(net, x[2], y[2])
        if by_hand:
            return net.with_parameters(net.parameters - 0.1 * gradients)
        return net.apply_update(g.SGD(0.1), gradients)

    net = network(g.BatchNorm(5))
    found = g.jit(step)(net, X, Y)
    assert found.buffers != net.buffers
    assert_alike(found, step(net, X, Y))


def test_a_lazy_table_moves_only_where_it_is_read():
    def step(net, x):
        return net.apply_update(g.AdamW(0.1), g.grad(lambda net, x: np.sum(net(x) ** 2))(net, x))

    found = expected = g.Network(2, g.LookupTable(6, 3), dtype=np.float64, seed=0)
    for x in np.array([[[0, 1]], [[1, 4]]]):
        found, expected = g.jit(step)(found, x), step(expected, x)
    assert_alike(found, expected)


def test_it_is_in_inference_mode_unless_it_is_differentiated():
    net, x = network(g.Dropout(0.5)), X[0]
    np.testing.assert_allclose(g.jit(lambda net, x: net(x))(net, x), net(x))
    np.testing.assert_allclose(g.jit(lambda x: net(x))(x), net(x))
    slope = g.value_and_grad(loss)
    value, gradients = g.jit(slope)(net, x, Y[0], seed=3)
    assert value == slope(net, x, Y[0], seed=3)[0] != loss(net, x, Y[0])
    assert gradients == slope(net, x, Y[0], seed=3)[1]


def test_the_gradient_by_several_networks():
    def both(nets, x):
        return np.sum(nets["a"](x) * nets["b"](2 * x))

    nets = {"a": network(), "b": network(g.Relu())}
    found = g.grad(both)(nets, X[0])
    for key, other in "ab", "ba":
        alone = g.grad(lambda net, rest, x, k=key, o=other: both({k: net, o: rest}, x))
        assert found[key] == alone(nets[key], nets[other], X[0])
        assert nets[key].apply_update(g.SGD(0.1), found[key]).steps == 1


def test_arithmetic_on_parameters():
    def f(net, gradients):
        moved = (net.parameters - gradients / gradients.norm()).to_vector()
        return -net.parameters.from_vector(moved * 2)

    net = network()
    gradients = g.grad(loss)(net, X[0], Y[0])
    found = g.jit(f)(net, gradients)
    assert type(found) is g.Tensors
    np.testing.assert_allclose(found.to_vector(), f(net, gradients).to_vector())


def test_an_objective_learns_through_an_update_and_saves(tmp_path):
    def adapted_loss(net, x, y):
        return loss(net.apply_update(g.SGD(0.3), g.grad(loss)(net, x, y)), -x, y)

    net = network()
    found = g.grad(adapted_loss)(net, X[0], Y[0]).to_vector()
    step = net.parameters.from_vector(1e-6 * RNG.normal(size=found.size))
    ahead, behind = (net.with_parameters(net.parameters + s) for s in (step, -step))
    slope = (adapted_loss(ahead, X[0], Y[0]) - adapted_loss(behind, X[0], Y[0])) / 2
    assert found @ step.to_vector() == pytest.approx(slope, rel=1e-5)
    trainer = g.Trainer(net, g.Adam(0.1), g.objective(adapted_loss))
    trainer.step(X[0], Y[0])
    trainer.save(tmp_path / "run")
    assert g.Trainer.load(tmp_path / "run").step(X[1], Y[1]) == trainer.step(X[1], Y[1])


def test_the_jacobian_by_a_network():
    net = network()
    found = g.jacobian(lambda net, x: net(x))(net, X[0, 0])
    for i in range(2):
        for key, expected in g.grad(lambda net, x, i=i: net(x)[i])(net, X[0, 0]).items():
            np.testing.assert_allclose(found[key][i], expected)


@pytest.mark.parametrize("layer", [g.Slice(0, 2), g.PRelu(4), g.Lambda(lambda x: x[1:] * x[-1])])
def test_steps_stay_steps_where_their_number_is_fixed(layer):
    net = g.Network(("time", 3, 4), layer, dtype=np.float64)
    net = net.with_parameters({k: RNG.normal(size=w.shape) for k, w in net.parameters.items()})
    x = RNG.normal(size=(2, 4, 3, 4))
    for call in g.jit(net), g.vmap(net), g.jit(lambda x: net(x) + 0 * x.shape[1].__index__()):
        np.testing.assert_allclose(call(x), net(x), strict=True)
    np.testing.assert_allclose(g.jit(lambda: net(x))(), net(x), strict=True)


def test_an_image_stays_an_image():
    net, x = g.Network((4, 3, 4), g.Slice(0, 2), dtype=np.float64), RNG.normal(size=(4, 3, 4))
    np.testing.assert_allclose(g.jit(net)(x), net(x), strict=True)


def test_a_while_loop_carries_a_network():
    def train(net, optimizer):
        def step(net):
            return net.apply_update(optimizer, g.grad(loss)(net, X[0], Y[0]))

        return g.while_loop(lambda net: net.steps < 3, step, net, max_steps=9)

    assert_alike(g.jit(train)(network(), g.Adam(0.1)), train(network(), g.Adam(0.1)))


def test_a_network_in_aux_leaves_training_mode():
    def f(net, x):
        return g.grad(lambda net: (net(x).sum(), net), has_aux=True)(net)[1](x)

    net = network(g.Dropout(0.5))
    np.testing.assert_allclose(g.jit(f)(net, X[0]), net(X[0]))


def test_a_trainer_s_network_is_followed():
    trainer = g.Trainer(network(), g.SGD(0.1), g.MeanSquaredError())
    f = g.jit(lambda x: trainer.network(x))
    for _ in range(2):
        np.testing.assert_allclose(f(X[0]), trainer.predict(X[0]))
        trainer.step(X[0], Y[0])


def test_mistakes():
    nets, stepped = (
        (network(), network(g.Relu())),
        network().apply_update(g.SGD(0), network().parameters),
    )
    with pytest.raises(g.ShapeError, match="must keep its layers"):
        g.jit(lambda nets: g.scan(lambda s, _: (s[::-1], None), nets, None, length=1))(nets)
    with pytest.raises(TypeError, match="would round"):
        g.jit(lambda a, b: b)(g.Network(1, g.Tanh()), network())
    with pytest.raises(ValueError, match="has had 1 steps"):
        g.jit(lambda n: n.apply_update(g.SGD(g.CosineDecay(1, 9)), n.parameters))(stepped)
