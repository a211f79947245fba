import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import grenade as g
from tests import checks
from tests.checks import noise
from tests.engine import assert_close, bits
from tests.networks import Case


class Scale(g.CustomLayer):
    def output_shape(self, shape):
        return shape

    def initial_parameters(self, shape, rng):
        return {"gain": rng.uniform(1, 2, shape[-1])}

    def forward(self, parameters, x, context):
        return x, x * parameters["gain"]

    def backward(self, parameters, saved, dy):
        return {"gain": (saved * dy).reshape(-1, dy.shape[-1]).sum(0)}, dy * parameters["gain"]


class MyTanh(g.CustomLayer):
    def output_shape(self, shape):
        return shape

    def forward(self, parameters, x, context):
        return np.tanh(x), np.tanh(x)

    def backward(self, parameters, saved, dy):
        return {}, dy * (1 - saved**2)


class MeanOverTime(g.CustomLayer):
    def output_shape(self, shape):
        return shape[1:]

    def forward(self, parameters, x, context):
        counts = x.shape[1] if context.lengths is None else context.lengths[:, None]
        return (x.shape, counts), x.sum(1) / counts

    def backward(self, parameters, saved, dy):
        return {}, np.broadcast_to((dy / saved[1])[:, None], saved[0])


def with_methods(**methods):
    return type("Faulty", (Scale,), methods)()


@pytest.mark.parametrize(
    ("shape", "build", "options"),
    [
        ((2, 5, 5), lambda f: [g.Convolution(2, 3, 2), f, g.Pooling(2)], {}),
        ((5,), lambda f: [g.Residual(g.Sequential(g.FullyConnected(5, 5), f)), g.Frozen(f)], {}),
        (("time", 5), lambda f: [g.GRU(5, 3), f, g.LastStep()], {"lengths": np.arange(16) % 6}),
        (("time", 5), lambda f: [g.Convolution1D(5, 3, 2, stride=2), f, g.EachStep(f)], {}),
        (("time", 5), lambda f: [g.Bidirectional(g.Sequential(g.LSTM(5, 2), f))], {}),
    ],
)
def test_works_wherever_a_built_in_layer_does(shape, build, options):
    x, results = noise((16, *(5 if axis == "time" else axis for axis in shape))), []
    for layer in (g.Tanh(), MyTanh()):
        network = g.Network(shape, *build(layer), seed=0)
        tape, y = network.run_forwards(x, **options)
        gradients, dx = network.run_backwards(tape, noise(y.shape))
        trainer = g.Trainer(network, g.SGD(0.1), g.Huber())
        for _ in range(3):
            trainer.step(x, noise(y.shape), **options)
        results.append({"y": y, "dx": dx, "trained": trainer.predict(x, **options), **gradients})
    assert_close(*results)


def test_its_parameters_are_learned_and_its_tapes_reusable():
    network, x = g.Network(3, Scale(), Scale(), seed=0), noise((8, 3))
    assert list(network.parameters) == ["0.gain", "1.gain"]
    checks.check_purity(Case(network, x))
    trainer = g.Trainer(network, g.Adam(0.05), g.MeanSquaredError())
    assert [trainer.step(x, 3 * x) for _ in range(200)][-1] < 1e-4


def test_padding_reaches_it_as_zeros_with_lengths():
    network, x = g.Network(("time", 2), g.FullyConnected(2, 2), MeanOverTime()), noise((2, 4, 2))
    x[1, 2:] = np.nan
    tape, y = network.run_forwards(x, lengths=[4, 2])
    assert_close(y[1], network(x[1, :2]))
    assert not network.run_backwards(tape, y)[1][1, 2:].any()


def test_the_time_axis_that_it_names_is_its_inputs():
    layer = with_methods(output_shape=lambda self, shape: ["time", shape[-1]])
    network = g.Network(("time", 2), g.Convolution1D(2, 2, 2, stride=2), layer)
    assert network(np.ones((3, 9, 2))).shape == (3, 4, 2)
    assert layer.initialized(("time", 2)).run_forwards(np.ones((5, 2)))[1].shape == (5, 2)


def test_context():
    seen = []

    def forward(self, parameters, x, context):
        seen.append((x.shape, context.training, context.rng.random()))
        return x, x

    network = g.Network(3, with_methods(forward=forward), seed=0)
    network.run_forwards(np.ones(3))
    network(np.ones((2, 3)))
    network.train(g.SGD(0), np.ones(3), np.ones(3)).run_forwards(np.ones(3))
    shapes, modes, draws = zip(*seen, strict=True)
    assert shapes == ((1, 3), (2, 3), (1, 3), (1, 3))
    assert modes == (True, False, True, True)
    assert draws[0] == draws[1]  # each is the first of its mode
    assert len({draws[0], draws[2], draws[3]}) == 3


def test_it_cannot_harm_the_callers_arrays_or_the_weights():
    def forward(self, parameters, x, context):
        x *= 2
        assert not parameters["gain"].flags.writeable
        return x, x

    x = noise((2, 3))
    before = bits(x)
    assert_close(g.Network(3, with_methods(forward=forward))(x), 2 * x)
    assert bits(x) == before


@dataclass(frozen=True, slots=True)
class Times(g.CustomLayer):
    factor: float = 2.0

    def output_shape(self, shape):
        return shape

    def forward(self, parameters, x, context):
        return None, x * self.factor


def test_it_may_keep_its_settings_in_slots(tmp_path):
    network = g.Network(2, Times(3.0), g.FullyConnected(2, 2))
    g.save(network, tmp_path / "net")
    for copy in pickle.loads(pickle.dumps(network)), g.load(tmp_path / "net", layers=[Times]):
        assert copy[0].factor == 3.0
        assert bits(copy([1.0, 2.0])) == bits(network[1:]([3.0, 6.0]))


def test_it_may_run_another_network():
    inner, x = g.Network(3, g.FullyConnected(3, 3), g.Tanh(), g.FullyConnected(3, 3)), noise((9, 3))
    layer = with_methods(forward=lambda self, parameters, x, context: (x, inner(x)))
    network = g.Network(3, g.Tanh(), g.Residual(layer))
    assert_close(network(x), np.tanh(x) + inner(np.tanh(x)))


def fail(*arguments):
    raise ZeroDivisionError("mine")


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ({"forward": fail}, ZeroDivisionError, "mine .in the forward of"),
        ({"backward": fail}, ZeroDivisionError, "mine .in the backward of"),
        ({"forward": lambda s, p, x, c: x}, TypeError, "must return .saved, output"),
        ({"forward": lambda s, p, x, c: (x, x.T)}, g.ShapeError, r"\(3, 2\), not \(2, 3\)"),
        ({"forward": lambda s, p, x, c: (x, None)}, TypeError, "real numbers"),
        ({"backward": lambda s, p, x, dy: ({}, dy)}, g.ShapeError, "not .'gain'."),
        ({"backward": lambda s, p, x, dy: ({"gain": dy}, dy)}, g.ShapeError, "for 'gain'"),
        ({"backward": lambda s, p, x, dy: ({"gain": dy[0]}, dy[0])}, g.ShapeError, "input grad"),
    ],
)
def test_its_faults_name_it_and_leave_the_trainer_whole(methods, error, message):
    network = g.Network(3, g.FullyConnected(3, 3), g.Sequential(with_methods(**methods)))
    trainer = g.Trainer(network, g.SGD(1), g.Huber())
    with pytest.raises(error, match=message) as caught:
        trainer.step(noise((2, 3)), np.ones((2, 3)))
    assert "layer 1.0 (Faulty)" in str(caught.value)
    assert (trainer.steps, trainer.network.parameters) == (0, network.parameters)


@pytest.mark.parametrize(
    ("methods", "error"),
    [
        ({"output_shape": lambda self, shape: (0,)}, g.ShapeError),
        ({"output_shape": lambda self, shape: None}, g.ShapeError),
        ({"output_shape": lambda self, shape: ("time", 3)}, g.ShapeError),
        ({"output_shape": fail}, ZeroDivisionError),
        ({"initial_parameters": fail}, ZeroDivisionError),
        ({"initial_parameters": lambda self, shape, rng: [1]}, TypeError),
    ],
)
def test_faults_found_at_construction_name_it(methods, error):
    with pytest.raises(error, match="Faulty"):
        g.Network(3, with_methods(**methods))
