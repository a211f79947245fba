"""Networks with dicts of inputs and outputs."""

import pickle

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
COUNT = 13
X = {"series": RNG.normal(size=(COUNT, 6, 3)), "shop": RNG.normal(size=(COUNT, 5))}
LENGTHS = {"series": RNG.integers(1, 7, COUNT)}
Y = {"kind": RNG.integers(3, size=COUNT), "level": RNG.normal(size=(COUNT, 6, 1))}
LOSSES = {"kind": 0.3 * g.CrossEntropy(), "level": g.MeanSquaredError()}


class Forecaster(g.Module):
    def __init__(self):
        self.gru = g.GRU(3, 4)
        self.shop = g.FullyConnected(5, 4)
        self.kind = g.FullyConnected(4, 3)
        self.level = g.FullyConnected(4, 1)

    def forward(self, series, shop):
        hidden = self.gru(series) + np.tanh(self.shop(shop))
        return {"kind": g.Softmax()(self.kind(hidden[-1])), "level": self.level(hidden)}


@pytest.fixture
def net():
    return g.Network({"series": ("time", 3), "shop": 5}, Forecaster(), seed=0, dtype=np.float64)


def spoiled(array):
    """With NaN in its padding."""
    is_real = np.arange(6) < LENGTHS["series"][:, None]
    return np.where(is_real[..., None], array, np.nan)


def one(index):
    return {"series": X["series"][index, : LENGTHS["series"][index]], "shop": X["shop"][index]}


def by_hand(net):
    outputs = [net.predict(one(index)) for index in range(COUNT)]
    entropy = -np.mean(
        [np.log(y["kind"][label]) for y, label in zip(outputs, Y["kind"], strict=True)]
    )
    errors = [y["level"] - t[: len(y["level"])] for y, t in zip(outputs, Y["level"], strict=True)]
    return 0.3 * entropy, np.mean(np.concatenate(errors) ** 2)


def test_shapes_are_dicts(net):
    assert net.shapes == (
        {"series": ("time", 3), "shop": (5,)},
        {"kind": (3,), "level": ("time", 1)},
    )
    assert "series (time[series], 3), shop (5,)" in net.summary()
    assert "kind (3,)" in net._repr_html_()
    assert [row.position for row in net.profile(4, steps=5)] == [
        "0",
        "0.gru",
        "0.shop",
        "0.kind",
        "0.level",
    ]


def test_a_padded_batch_is_its_samples(net):
    for _ in range(2):  # the second time by the fast path
        y = net.predict({"shop": X["shop"], "series": spoiled(X["series"])}, lengths=LENGTHS)
        for index, length in enumerate(LENGTHS["series"]):
            alone = net.predict(one(index))
            np.testing.assert_allclose(y["kind"][index], alone["kind"], atol=1e-12)
            np.testing.assert_allclose(y["level"][index, :length], alone["level"], atol=1e-12)
            assert not y["level"][index, length:].any()


def test_many_samples_go_in_chunks(net):
    rows = RNG.integers(COUNT, size=3000)
    many = net.predict(
        {k: x[rows] for k, x in X.items()}, lengths={"series": LENGTHS["series"][rows]}
    )
    for name, y in net.predict(X, lengths=LENGTHS).items():
        np.testing.assert_allclose(many[name], y[rows], atol=1e-12)


def test_each_time_axis_has_its_own_length():
    def joined(a, b):
        return np.concatenate([a.mean(axis=0), b[-1]])

    net = g.Network({"a": ("time", 2), "b": ("time", 2)}, g.Lambda(joined))
    a, b = RNG.normal(size=(2, 3, 2)), RNG.normal(size=(2, 7, 2))
    y = net.predict({"a": a, "b": b}, lengths={"b": [2, 7]})
    np.testing.assert_allclose(y, np.hstack([a.mean(1), b[[0, 1], [1, 6]]]), atol=1e-6)
    with pytest.raises(g.ShapeError, match=r"time\[a\].*time\[b\].*columns of one input"):
        g.Network({"a": ("time", 2), "b": ("time", 2)}, g.Lambda(lambda a, b: a + b))


def test_losses_are_summed_and_reported_apart(net):
    trainer, (entropy, squares) = g.Trainer(net, g.SGD(0.0), LOSSES), by_hand(net)
    x, y = X | {"series": spoiled(X["series"])}, Y | {"level": spoiled(Y["level"])}
    data = {"x": x, "y": y, "lengths": LENGTHS}
    assert [trainer.step(**data) for _ in range(2)] == [pytest.approx(entropy + squares)] * 2
    history = trainer.fit(**data, batch_size=4, validation=data)
    expected = {"loss": entropy + squares, "loss/kind": entropy, "loss/level": squares}
    expected |= {f"validation_{name}": value for name, value in expected.items()}
    expected |= {f"validation_score/{name}": value for name, value in trainer.score(**data).items()}
    assert history == {name: [pytest.approx(value)] for name, value in expected.items()}
    assert expected["validation_score/kind"] == np.mean(
        net.predict(X, lengths=LENGTHS)["kind"].argmax(-1) == Y["kind"]
    )


def test_the_gradient_is_that_of_the_sum(net):
    gradients = net.back_propagate(X, Y, LOSSES, lengths=LENGTHS)
    direction = net.parameters.from_vector(RNG.normal(size=net.parameters.to_vector().size))
    up, down = (
        sum(by_hand(net.with_parameters(net.parameters + direction * h))) for h in (1e-6, -1e-6)
    )
    assert gradients.to_vector() @ direction.to_vector() == pytest.approx((up - down) / 2e-6, 1e-6)


def test_the_two_passes_take_and_give_dicts(net):
    for _ in range(2):
        tape, y = net.run_forwards(X)
        gradients, dx = net.run_backwards(tape, {name: 2 * each for name, each in y.items()})
        squares = g.grad(lambda x, net: sum(np.sum(y**2) for y in net(x).values()))
        for name, expected in squares(X, net).items():
            np.testing.assert_allclose(dx[name], expected, atol=1e-12)
    assert gradients.keys() == net.parameters.keys()


def test_one_traced_loss_sees_all_the_outputs(net):
    @g.loss
    def both(output, target):
        entropy = g.CrossEntropy()(output["kind"], target["kind"])
        return entropy + np.mean(np.abs(output["level"] - target["level"]))

    outputs = [net.predict(one(index)) for index in range(COUNT)]
    each = [
        -np.log(y["kind"][label]) + np.abs(y["level"] - level[: len(y["level"])]).mean()
        for y, label, level in zip(outputs, Y["kind"], Y["level"], strict=True)
    ]
    y, weights = Y | {"level": spoiled(Y["level"])}, RNG.uniform(size=COUNT)
    loss = net.back_propagate(X, y, both, lengths=LENGTHS, sample_weight=weights).loss
    assert loss == pytest.approx(np.average(each, weights=weights))


def test_weights_may_differ_by_output_and_a_loss_may_be_any_function(net):
    def squares(output, target, weight):
        assert weight.shape == (COUNT,)
        return 1.5, np.zeros_like(output)

    weights = {"level": np.ones(COUNT), "kind": np.eye(COUNT)[2]}
    losses = {"kind": g.CrossEntropy(), "level": squares}
    loss = net.back_propagate(X, Y, losses, sample_weight=weights).loss
    assert loss == pytest.approx(1.5 - np.log(net.predict(X)["kind"][2, Y["kind"][2]]))


def test_a_pickled_trainer_goes_on_alike(net):
    trainer = g.Trainer(net, g.Adam(0.01), LOSSES)
    trainer.fit(X, Y, lengths=LENGTHS, batch_size=4)
    twin = pickle.loads(pickle.dumps(trainer))
    assert twin.fit(X, Y, batch_size=4) == trainer.fit(X, Y, batch_size=4)
    assert twin.network == trainer.network


def test_indices_stay_exact_and_samples_may_be_sparse():
    class Mixed(g.Module):
        def __init__(self):
            self.words = g.SparseLinear(50, 2)

        def forward(self, words, code):
            return self.words(words) + code.astype(int) % 2

    net = g.Network({"words": 50, "code": 1}, Mixed())
    words, code = RNG.uniform(size=(3, 50)).round(), np.array([[2**40 + 1], [2**40], [3]])
    expected = net[0].words(words) + np.c_[[1, 0, 1]]
    sparse = pytest.importorskip("scipy.sparse").csr_array(words)
    for given in words, sparse:
        np.testing.assert_allclose(net.predict({"words": given, "code": code}), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (X["shop"], {}, "takes a dict of series, shop; x is one array"),
        ({"shop": X["shop"]}, {}, "x is a dict of shop"),
        (X | {"shop": X["shop"][:4]}, {}, "series has 13, shop has 4"),
        (X | {"shop": X["shop"][0]}, {}, "shop has no batch axis"),
        (X | {"shop": X["shop"][:, :4]}, {}, r"x\[shop\] has shape \(13, 4\)"),
        (X, {"lengths": LENGTHS["series"]}, "lengths is one array, and x is a dict"),
        (X, {"lengths": {"shop": [1] * COUNT}}, "lengths are for sequences"),
        (
            X,
            {"lengths": {"series": [7] * COUNT}},
            r"7 is not from 0 to 6, the steps in x\[series\]",
        ),
    ],
)
def test_inputs_that_do_not_fit_are_named(net, x, options, cause):
    net.predict(X, lengths=LENGTHS)
    with pytest.raises(g.ShapeError, match=cause):
        net.predict(x, **options)


def test_losses_and_targets_that_do_not_fit_are_named(net):
    with pytest.raises(g.ShapeError, match="pass a dict of losses"):
        g.Trainer(net, g.SGD(0.1), g.MeanSquaredError())
    with pytest.raises(g.ShapeError, match="a loss for price; the output is a dict of kind, level"):
        g.Trainer(net, g.SGD(0.1), {"price": g.MeanSquaredError()})
    trainer = g.Trainer(net, g.SGD(0.1), LOSSES)
    with pytest.raises(g.ShapeError, match="y is a dict of kind, and the loss"):
        trainer.step(X, {"kind": Y["kind"]})
    with pytest.raises(g.DivergenceError, match=r"x\[shop\] has NaN at row 3, column 0"):
        trainer.fit(X | {"shop": np.where(np.arange(COUNT)[:, None] == 3, np.nan, X["shop"])}, Y)
    with pytest.raises(ValueError, match="did you mean 'loss/kind'"):
        trainer.fit(X, Y, callbacks=[g.EarlyStopping(1, monitor="loss/knd")])
    assert not trainer.steps


def test_only_a_module_takes_a_dict():
    with pytest.raises(g.ShapeError, match="a Module or Lambda takes those by name"):
        g.Network({"a": 2, "b": 2}, g.FullyConnected(4, 1))
    with pytest.raises(g.ShapeError, match="takes a, c, but its inputs are a, b"):
        g.Network({"a": 2, "b": 2}, g.Lambda(lambda a, c: a + c))


def test_an_input_may_be_one_bare_number(tmp_path):
    class Town(g.Module):
        def __init__(self):
            self.cities = g.Embedding(5, 2)

        def forward(self, city, age):
            return self.cities(city) * age

    net = g.Network({"city": (), "age": ()}, Town(), seed=0)
    x = {"city": np.array([1, 4, 2]), "age": np.array([0.5, 1, 2])}
    expected = net.parameters["0.cities.weight"][x["city"]] * x["age"][:, None]
    np.testing.assert_allclose(net(x), expected)
    np.testing.assert_allclose(net({"city": 4, "age": 1}), expected[1])
    trainer = g.Trainer(net, g.Adam(0.1), g.Huber())
    assert trainer.fit(x, -expected, epochs=100, batch_size=2)["loss"][-1] < 1e-2
    g.save(net, tmp_path / "town")
    np.testing.assert_allclose(g.load(tmp_path / "town")(x), expected)
    with pytest.raises(g.ShapeError, match="takes one number or a batch of them"):
        net(x | {"age": np.ones((3, 2))})


@pytest.mark.parametrize("layer", [g.Softmax(), g.Slice(0, 1), g.Concat(g.Relu(), g.Tanh())])
def test_layers_that_need_an_axis_refuse_a_bare_number(layer):
    with pytest.raises(g.ShapeError, match="expects an array with axes"):
        g.Network((), layer)
