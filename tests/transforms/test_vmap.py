import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)

NETWORKS = {
    "dense": (4, [g.FullyConnected(4, 5), g.LayerNorm(5), g.Gelu(), g.FullyConnected(5, 3)]),
    "convolutional": (
        (2, 8, 8),
        [g.Convolution(2, 3, 3), g.Relu(), g.Pooling(2), g.Flatten(), g.FullyConnected(27, 3)],
    ),
    "recurrent": ((6, 4), [g.LSTM(4, 5), g.GRU(5, 3), g.Lambda(lambda x: x[-1])]),
    "transformer": ((6, 4), [g.TransformerBlock(4, 2), g.Lambda(lambda x: x.mean(0)[:3])]),
    "table": ((5,), [g.Embedding(7, 3), g.Lambda(lambda x: np.tanh(x).sum(0))]),
    "frozen": (4, [g.Frozen(g.FullyConnected(4, 5)), g.Tanh(), g.FullyConnected(5, 3)]),
}


@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_sample_s_gradient(name, count):
    shape, layers = NETWORKS[name]
    net = g.Network(shape, *layers, dtype=np.float64, seed=0)
    size = count, *np.atleast_1d(shape)
    x = RNG.integers(7, size=size) if name == "table" else RNG.normal(size=size)
    y = RNG.integers(3, size=count)
    gradient = g.grad(lambda net, x, y: g.CrossEntropy()(net(x), y))
    found = g.vmap(gradient, (None, 0, 0))(net, x, y)
    assert type(found) is dict
    for i in range(count):
        for key, expected in net.back_propagate(x[i], y[i], g.CrossEntropy()).items():
            np.testing.assert_allclose(found[key][i], expected, atol=1e-12, err_msg=key)


def test_an_ensemble_of_weights():
    net = g.Network(*NETWORKS["convolutional"][:1], *NETWORKS["convolutional"][1], dtype=np.float64)
    stacks = {key: RNG.normal(size=(3, *x.shape)) for key, x in net.parameters.items()}
    x = RNG.normal(size=(5, 2, 8, 8))
    found = g.vmap(lambda net, weights, x: net.with_parameters(weights)(x), (None, 0, None))
    for i, y in enumerate(found(net, stacks, x)):
        np.testing.assert_allclose(y, net.with_parameters({k: w[i] for k, w in stacks.items()})(x))


def test_each_sample_and_each_iteration_draws_apart():
    def walk(x):
        return g.scan(lambda h, _: (h, x + g.random_uniform(2)), None, None, length=3)[1]

    found = g.vmap(g.vmap(walk))(np.zeros((4, 5, 2)))
    assert len(np.unique(found)) == found.size == 120
    net = g.Network(50, g.Dropout(0.5), g.FullyConnected(50, 1))
    slopes = g.vmap(g.value_and_grad(lambda net, x: net(x)[0]), (None, 0))
    values, gradients = slopes(net, np.ones((6, 50), np.float32))
    kept = gradients["1.weight"][:, 0]
    assert len({each.tobytes() for each in kept}) == 6
    np.testing.assert_allclose(values, kept @ net[1].weight[0] + net[1].bias, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_in_a_module_on_ragged_sequences(axis, tmp_path):
    def f(x):
        return g.vmap(lambda v: np.log(np.cumsum(v * v)) * v.max(), axis)(x).swapaxes(0, axis)

    net = g.Network(("time", 3), g.Lambda(f), dtype=np.float64)
    g.save(net, tmp_path / "net")
    sequences = [RNG.normal(size=(length, 3)) for length in (4, 2, 5)]
    for x, y in zip(sequences, g.load(tmp_path / "net")(sequences), strict=True):
        expected = np.log(np.cumsum(x * x, 1 - axis)) * x.max(1 - axis, keepdims=True)
        np.testing.assert_allclose(y, expected)
    g.check_gradients(g.Lambda(f), ("time", 3))


def test_trees_keywords_and_constant_results():
    def f(pair, *, scale):
        return {"product": pair["a"] @ pair["b"] * scale, "one": 1, "none": None}

    a, b = RNG.normal(size=(3, 4)), RNG.normal(size=3)
    found = g.vmap(f, ({"a": -1, "b": None},))({"a": a, "b": b}, scale=np.arange(4))
    np.testing.assert_allclose(found["product"], b @ a * np.arange(4))
    assert (found["one"].tolist(), found["none"]) == ([1] * 4, None)


@pytest.mark.parametrize(
    ("in_axes", "arguments", "message"),
    [
        (0, (np.ones(3), np.ones(4)), r"argument \[0\] has \(3,\), argument \[1\] has \(4,\)"),
        ((0, 0, 0), (np.ones(3), np.ones(3)), "3 entries, and add is given 2"),
        (0, (np.ones(3), 2.0), "no axis 0 to map"),
        ((0, 2), (np.ones(3), np.ones((3, 3))), "no axis 2"),
        (None, (np.ones(3), np.ones(3)), "needs an array to map"),
        (0, (g.Network(3, g.Tanh()), np.ones(3)), "must be None"),
        ((0, "rows"), (np.ones(3), np.ones(3)), "does not fit"),
    ],
)
def test_mistakes(in_axes, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        g.vmap(np.add, in_axes)(*arguments)
    with pytest.raises((TypeError, ValueError), match=r"test_vmap.py:\d+: .*g.vmap"):
        g.jit(lambda *given: g.vmap(np.add, in_axes)(*given))(*arguments)


def test_a_batch_norm_in_training_is_refused():
    net = g.Network((2, 3), g.BatchNorm(3))
    with pytest.raises(g.ShapeError, match="BatchNorm in training in vmap"):
        g.vmap(g.grad(lambda net, x: net(x).sum()), (None, 0))(net, np.ones((4, 2, 3)))


def test_two_maps_over_the_gradient_of_nested_loops():
    def inner(x):
        return g.scan(lambda x, _: (np.sin(x), None), x, None, length=2)[0]

    slope = g.grad(lambda x: g.scan(lambda x, _: (inner(x), None), x, None, length=3)[0])
    x = np.array([[0.25, 0.5], [0.75, 1]])
    np.testing.assert_allclose(g.vmap(g.vmap(slope))(x), np.vectorize(slope)(x))


def test_a_network_with_no_parameters():
    slopes = g.vmap(g.grad(lambda net, x: net(x).sum()), (None, 0))
    assert slopes(g.Network(2, g.Tanh()), np.ones((3, 2))) == {}
