import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(23, 4)), RNG.normal(size=(23, 3))


def network(*middle):
    layers = g.FullyConnected(4, 5), *middle, g.Tanh(), g.FullyConnected(5, 3)
    return g.Network(4, *layers, seed=0, dtype=np.float64)


@g.objective
def squares(net, x, y):
    return np.mean((net(x) - y) ** 2)


def test_it_trains_as_the_same_loss_does():
    net = network(g.BatchNorm(5), g.Dropout(0.3))
    ours, theirs = (g.Trainer(net, g.Adam(0.01), f) for f in (squares, g.MeanSquaredError()))
    options = {"epochs": 2, "batch_size": 6, "validation": (X, Y)}
    history = ours.fit(X, Y, **options)
    for name, values in theirs.fit(X, Y, **options).items():
        np.testing.assert_allclose(history[name], values, rtol=1e-7)
    assert (ours.network.parameters - theirs.network.parameters).norm() < 1e-7
    assert (ours.network.buffers - theirs.network.buffers).norm() < 1e-7
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))


def test_it_is_traced_once_unless_python_needs_a_size():
    seen = []

    @g.objective
    def free(net, x):
        seen.append(x.shape)
        return np.sum(net(x) ** 2) / x.shape[0]

    @g.objective
    def contrastive(net, x):
        return np.sum(g.log_softmax(net(x) @ net(x).T) * np.eye(len(x)))

    net = network()
    first, second = (g.Trainer(net, g.SGD(0.0), f) for f in (free, contrastive))
    for size in 23, 22, 21, 22:
        y = net.predict(X[:size])
        assert first.step(X[:size]) == pytest.approx(np.sum(y**2) / size)
        assert second.step(X[:size]) == pytest.approx(np.trace(g.log_softmax(y @ y.T)))
    assert len(seen) == 2  # the second run is to see that it does the same


def test_terms_and_reports_are_kept_apart():
    @g.objective
    def penalized(net, x, y):
        g.report("bias", np.mean(net(x) - y))
        return {"fit": squares(net, x, y), "decay": 0.1 * np.sum(net[0].weight ** 2)}

    net = network()
    history = g.Trainer(net, g.SGD(0.0), penalized).fit(X, Y, batch_size=5, validation=(X, Y))
    error, decay = net.predict(X) - Y, 0.1 * np.sum(net[0].weight ** 2)
    fit = np.mean(error**2)
    expected = {"loss": fit + decay, "loss/fit": fit, "loss/decay": decay, "bias": error.mean()}
    for name, value in expected.items():
        assert history[name] == [pytest.approx(value)] == history[f"validation_{name}"]
    assert penalized(net, X, Y) == pytest.approx(fit + decay)


def test_layers_slices_and_parameters_are_traced():
    @g.objective
    def in_pieces(net, x, y):
        hidden = net[:2](x)
        return np.mean((hidden @ net.parameters["2.weight"].T + net[-1].bias - y) ** 2)

    ours, theirs = (network().back_propagate(X, Y, f) for f in (in_pieces, squares))
    assert (ours - theirs).norm() < 1e-12


def test_first_axes_may_differ_in_a_step_and_in_own_batches():
    @g.objective
    def two_sets(net, x):
        return np.mean(net(x["inside"]) ** 2) + x["scale"] * np.mean(net(x["edge"]))

    net = network()
    trainer = g.Trainer(net, g.SGD(0.0), two_sets)
    for inside, edge in (20, 3), (7, 7), (20, 3):
        x = {"inside": X[:inside], "edge": X[-edge:], "scale": 2.0}
        expected = np.mean(net(X[:inside]) ** 2) + 2 * np.mean(net(X[-edge:]))
        assert trainer.step(x) == pytest.approx(expected)
    history = trainer.fit([{"x": x}], validation={"x": x})
    assert history == {
        "loss": [pytest.approx(expected)],
        "validation_loss": [pytest.approx(expected)],
    }
    with pytest.raises(g.ShapeError, match=r"x\[inside\] has 20 samples.*pass a list of batches"):
        trainer.fit(x)


def test_without_y_an_array_is_data_and_a_list_is_batches():
    energy = g.objective(lambda net, x: np.mean(net(x) ** 2))
    trainer, expected = g.Trainer(network(), g.SGD(0.0), energy), np.mean(network()(X) ** 2)
    for data, steps in (X, 3), ([X[:20], (X[20:],)], 2):
        before = trainer.steps
        history = trainer.fit(data, batch_size=8, validation=data)
        assert history["loss"] == history["validation_loss"] == [pytest.approx(expected)]
        assert trainer.steps == before + steps


def test_padding_affects_nothing():
    net = g.Network(("time", 4), g.GRU(4, 3), seed=0, dtype=np.float64)
    x, y, lengths = RNG.normal(size=(4, 5, 4)), RNG.normal(size=(4, 5, 3)), np.array([5, 0, 2, 3])
    for array in x, y:
        array[np.arange(5) >= lengths[:, None]] = np.nan
    ours, theirs = (
        net.back_propagate(x, y, f, lengths=lengths) for f in (squares, g.MeanSquaredError())
    )
    assert ours.loss == pytest.approx(theirs.loss)
    assert (ours - theirs).norm() < 1e-12


def test_each_call_of_a_batch_norm_moves_its_statistics_in_order():
    net = g.Network(4, g.BatchNorm(4), dtype=np.float64)
    twice = g.objective(lambda net, x, y: np.sum(net(x) ** 3) + np.sum(net(y) ** 3))
    still, first, second = g.SGD(0.0), X[:9], 3 * X[9:]
    expected = net.train(still, first, first).train(still, second, second).buffers
    trainer = g.Trainer(net, still, twice)
    trainer.step(first, second)
    for moved in trainer.network, net.apply_update(still, g.grad(twice)(net, first, second) * 2):
        assert (moved.buffers - expected).norm() < 1e-12


def test_each_call_draws_its_own_dropout():
    net = g.Network(1000, g.Dropout(0.5))
    apart = g.objective(lambda net, x: np.mean(net(x) != net(x)))
    assert g.Trainer(net, g.SGD(0.1), apart).step(np.ones((2, 1000))) == pytest.approx(
        0.5, abs=0.05
    )


def test_tables_and_frozen_layers_update_as_ever():
    layers = g.Embedding(9, 2), g.Frozen(g.FullyConnected(2, 2)), g.Flatten()
    net, tokens, y = g.Network(2, *layers, seed=0), RNG.integers(5, size=(23, 2)), X
    ours, theirs = (net.train(g.Adam(0.1), tokens, y, f) for f in (squares, g.MeanSquaredError()))
    assert (ours.parameters - theirs.parameters).norm() < 1e-5
    assert ours[1].parameters == net[1].parameters


def test_mistakes_are_named():
    trainer = g.Trainer(network(), g.SGD(0.1), squares)
    with pytest.raises(TypeError, match="needs a y"):
        trainer.step(X)
    with pytest.raises(TypeError, match="takes no sample_weight"):
        trainer.fit(X, Y, sample_weight=np.ones(23))
    with pytest.raises(g.ShapeError, match=r"(?s)\(23, 3\) and \(23, 2\).*net\(x\) - y"):
        trainer.step(X, Y[:, :2])
    with pytest.raises(g.ShapeError, match=r"expects \(4,\), gets \(3,\)"):
        trainer.step(Y, Y)
    with pytest.raises(TypeError, match="takes no y"):
        g.Trainer(network(), g.SGD(0.1), g.objective(lambda net, x: 0.0)).step(X, Y)
    with pytest.raises(TypeError, match="y is missing"):
        g.Trainer(network(), g.SGD(0.1), g.MeanSquaredError()).step(X)
    with pytest.raises(g.DivergenceError, match="y has NaN at row 0"):
        trainer.step(X, Y * np.nan)
    assert not trainer.steps
