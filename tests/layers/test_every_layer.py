"""One table of layers, each held to the same checks."""

import copy
import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import grenade as g
from grenade.layers._built_in import BUILT_IN
from tests import checks
from tests.engine import DTYPES, assert_close, bits
from tests.networks import Case, randomized


class Row(NamedTuple):
    layer: g.Layer
    shape: tuple
    output: tuple
    refuses: tuple | None = None
    """None if it takes any shape."""
    in_torch: object = None
    """Makes the same layer from `torch.nn`."""


FC, IMAGE, STEPS, FLAT = g.FullyConnected, (4, 7, 8), (6, 4), (5,)
WINDOW = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
VOLUME = (4, 6, 4, 5)
DEEP = {"stride": (2, 1, 2), "padding": (1, 0, 1), "dilation": (2, 1, 1), "groups": 2}
TABLE = [
    Row(FC(5, 3), FLAT, (3,), (4,), lambda nn: nn.Linear(5, 3)),
    Row(FC(4, 3, bias=False), STEPS, (6, 3), (4, 6), lambda nn: nn.Linear(4, 3, bias=False)),
    Row(g.SparseLinear(5, 3), FLAT, (3,), (4,), lambda nn: nn.Linear(5, 3)),
    Row(g.Embedding(9, 3), FLAT, (5, 3), (1,) * 8, lambda nn: nn.Embedding(9, 3)),
    Row(g.Convolution(4, 2, 3), IMAGE, (2, 5, 6), (3, 7, 8), lambda nn: nn.Conv2d(4, 2, 3)),
    Row(g.Convolution(1, 2, 3), STEPS, (2, 4, 2), (2, 9)),
    Row(g.Convolution(4, 6, (3, 2), **WINDOW), IMAGE, (6, 4, 10), FLAT,
        lambda nn: nn.Conv2d(4, 6, (3, 2), **WINDOW)),
    Row(g.Convolution(4, 2, (2, 4), padding="same"), IMAGE, (2, 7, 8), ("time", 4),
        lambda nn: nn.Conv2d(4, 2, (2, 4), padding="same")),
    Row(g.Convolution3D(4, 2, 3), VOLUME, (2, 4, 2, 3), IMAGE, lambda nn: nn.Conv3d(4, 2, 3)),
    Row(g.Convolution3D(4, 6, (2, 3, 1), **DEEP), VOLUME, (6, 3, 2, 4), (4, 6, 2, 5),
        lambda nn: nn.Conv3d(4, 6, (2, 3, 1), **DEEP)),
    Row(g.Convolution3D(4, 2, (4, 1, 2), padding="same", bias=False), VOLUME, (2, 6, 4, 5),
        (3, 6, 4, 5), lambda nn: nn.Conv3d(4, 2, (4, 1, 2), padding="same", bias=False)),
    Row(g.Deconvolution(4, 6, 3, output_padding=1, **WINDOW), IMAGE, (6, 14, 9), (3, 7, 8),
        lambda nn: nn.ConvTranspose2d(4, 6, 3, output_padding=1, **WINDOW)),
    Row(g.Pooling(2), IMAGE, (4, 3, 4), (4, 1, 8), lambda nn: nn.MaxPool2d(2)),
    Row(g.Pooling(3, stride=2, padding=1, dilation=(2, 1), ceil_mode=True), IMAGE, (4, 3, 5), FLAT,
        lambda nn: nn.MaxPool2d(3, 2, 1, (2, 1), ceil_mode=True)),
    Row(g.AveragePooling(3, padding=1), IMAGE, (4, 3, 3), FLAT,
        lambda nn: nn.AvgPool2d(3, padding=1)),
    Row(g.AveragePooling(3, stride=2, padding=1, count_include_pad=False), IMAGE, (4, 4, 4), FLAT,
        lambda nn: nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    Row(g.GlobalAveragePooling(), IMAGE, (4, 1, 1), FLAT, lambda nn: nn.AdaptiveAvgPool2d(1)),
    Row(g.Pad(1, 2, 3, 0), IMAGE, (4, 9, 12), FLAT, lambda nn: nn.ZeroPad2d((1, 3, 2, 0))),
    Row(g.Crop(1, 2, 3, 0), IMAGE, (4, 5, 4), (4, 2, 8), lambda nn: nn.ZeroPad2d((-1, -3, -2, 0))),
    Row(g.Reshape(-1, 2, 3), STEPS, (4, 2, 3), FLAT),
    Row(g.Flatten(), IMAGE, (224,), ("time", 4), lambda nn: nn.Flatten()),
    Row(g.Slice(1, 3), IMAGE, (2, 7, 8), (2,)),
    Row(g.Slice(-3, None), STEPS, (6, 3), ("time",)),
    Row(g.Trivial(), FLAT, FLAT, None, lambda nn: nn.Identity()),
    Row(g.Relu(), IMAGE, IMAGE, None, lambda nn: nn.ReLU()),
    Row(g.LeakyRelu(), FLAT, FLAT, None, lambda nn: nn.LeakyReLU()),
    Row(g.Elu(alpha=0.5), FLAT, FLAT, None, lambda nn: nn.ELU(0.5)),
    Row(g.Gelu(), STEPS, STEPS, None, lambda nn: nn.GELU()),
    Row(g.Gelu(approximate="tanh"), FLAT, FLAT, None, lambda nn: nn.GELU("tanh")),
    Row(g.Silu(), FLAT, FLAT, None, lambda nn: nn.SiLU()),
    Row(g.Softplus(beta=2, threshold=1), FLAT, FLAT, None, lambda nn: nn.Softplus(2, 1)),
    Row(g.Tanh(), FLAT, FLAT, None, lambda nn: nn.Tanh()),
    Row(g.Logit(), FLAT, FLAT, None, lambda nn: nn.Sigmoid()),
    Row(g.Sinusoid(), FLAT, FLAT),
    Row(g.Softmax(), IMAGE, IMAGE, ("time",), lambda nn: nn.Softmax(-1)),
    Row(g.Dropout(0.4), STEPS, STEPS),
    Row(g.BatchNorm(5), FLAT, FLAT, (4,), lambda nn: nn.BatchNorm1d(5)),
    Row(g.BatchNorm(4), STEPS, STEPS, (4, 6), lambda nn: nn.BatchNorm1d(4)),
    Row(g.BatchNorm(4, eps=0.1, momentum=0.3, affine=False), IMAGE, IMAGE, (7, 8, 4),
        lambda nn: nn.BatchNorm2d(4, 0.1, 0.3, affine=False)),
    Row(g.LayerNorm(8), IMAGE, IMAGE, FLAT, lambda nn: nn.LayerNorm(8)),
    Row(g.LayerNorm(5, bias=False), FLAT, FLAT, STEPS, lambda nn: nn.LayerNorm(5, bias=False)),
    Row(g.Sequential(FC(5, 3), g.Tanh(), g.Sequential(FC(3, 2))), FLAT, (2,), (4,),
        lambda nn: nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Sequential(nn.Linear(3, 2)))),
    Row(g.Network(5, FC(5, 3), seed=0), FLAT, (3,), (6, 5)),
    Row(g.RecurrentNetwork(4, g.GRU(4, 3), seed=0), STEPS, (6, 3), (4,)),
    Row(g.Concat(FC(4, 3), g.Trivial(), g.GRU(4, 2)), STEPS, (6, 9), (4,)),
    Row(g.Merge(FC(5, 5), g.Trivial(), g.Tanh()), FLAT, FLAT, (4,)),
    Row(g.Residual(g.Convolution(4, 4, 3, padding=1)), IMAGE, IMAGE, (3, 7, 8)),
    Row(g.Inception(4, 1, 2, 3), IMAGE, (6, 7, 8), (3, 7, 8)),
    Row(g.InceptionMini(4, 1, 2, bias=False), IMAGE, (3, 7, 8), FLAT),
    Row(g.Frozen(g.Sequential(FC(5, 3), g.BatchNorm(3), g.Dropout(0.5))), FLAT, (3,), (4,)),
    Row(g.LSTM(4, 3), STEPS, (6, 3), (4,), lambda nn: nn.LSTM(4, 3, batch_first=True)),
    Row(g.GRU(4, 3), STEPS, (6, 3), (4, 6), lambda nn: nn.GRU(4, 3, batch_first=True)),
    Row(g.BasicRecurrent(4, 3, activation="relu", bias=False), STEPS, (6, 3), IMAGE,
        lambda nn: nn.RNN(4, 3, nonlinearity="relu", bias=False, batch_first=True)),
    Row(g.PeepholeLSTM(4, 3), STEPS, (6, 3), ("time",)),
    Row(g.Bidirectional(g.LSTM(4, 3)), STEPS, (6, 6), (4,)),
    Row(g.Bidirectional(g.GRU(4, 3), last=True), STEPS, (6,), (6, 5)),
    Row(g.LastStep(), STEPS, (4,), FLAT),
    Row(g.EachStep(g.Convolution(1, 2, 3)), IMAGE, (4, 2, 5, 6), STEPS),
    Row(g.Convolution1D(4, 6, 3, stride=2, padding=1, groups=2), STEPS, (3, 6), (6, 3),
        lambda nn: nn.Conv1d(4, 6, 3, stride=2, padding=1, groups=2)),
    Row(g.Convolution1D(4, 2, 3, padding="causal", dilation=2), STEPS, (6, 2), FLAT),
    Row(g.Pooling1D(2), STEPS, (3, 4), (1, 4), lambda nn: nn.MaxPool1d(2)),
    Row(g.Pooling1D(3, stride=2, padding=1, dilation=2, ceil_mode=True), STEPS, (3, 4), IMAGE,
        lambda nn: nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True)),
    Row(g.AveragePooling1D(3, padding=1), STEPS, (2, 4), FLAT,
        lambda nn: nn.AvgPool1d(3, padding=1)),
    Row(g.AveragePooling1D(3, stride=1, padding=1, count_include_pad=False), STEPS, STEPS, IMAGE,
        lambda nn: nn.AvgPool1d(3, 1, 1, count_include_pad=False)),
    Row(g.GlobalAveragePooling1D(), STEPS, (4,), ("time",)),
    Row(g.GlobalMaxPooling1D(), STEPS, (4,), IMAGE),
    Row(g.MultiHeadAttention(4, 2), STEPS, STEPS, (4, 6),
        lambda nn: nn.MultiheadAttention(4, 2, batch_first=True)),
    Row(g.MultiHeadAttention(4, 2, window=2, rotary=True, key_heads=1, dropout=0.3, bias=False),
        STEPS, STEPS, (4,)),
    Row(g.TransformerBlock(4, 2), STEPS, STEPS, IMAGE,
        lambda nn: nn.TransformerEncoderLayer(4, 2, 16, 0, "gelu", 1e-5, True, norm_first=True)),
    Row(g.TransformerBlock(4, 1, hidden=5, norm_first=False, activation=g.Silu(), bias=False),
        STEPS, STEPS, (6, 5),
        lambda nn: nn.TransformerEncoderLayer(4, 1, 5, 0, nn.SiLU(), 1e-5, True, bias=False)),
    Row(g.TransformerBlock(4, 2, causal=True, dropout=0.2), STEPS, STEPS, ("time",)),
    Row(g.PositionEmbedding(7, 4), STEPS, STEPS, (8, 4)),
    Row(g.RMSNorm(8), IMAGE, IMAGE, FLAT, lambda nn: nn.RMSNorm(8)),
    Row(g.GroupNorm(2, 4), IMAGE, IMAGE, FLAT, lambda nn: nn.GroupNorm(2, 4)),
    Row(g.GroupNorm(2, 4, eps=0.1), STEPS, STEPS, (4, 6), lambda nn: nn.GroupNorm(2, 4, 0.1)),
    Row(g.Upsample(2), IMAGE, (4, 14, 16), FLAT, lambda nn: nn.Upsample(scale_factor=2)),
    Row(g.Upsample((3, 2), mode="bilinear"), IMAGE, (4, 21, 16), ("time", 4),
        lambda nn: nn.Upsample(scale_factor=(3, 2), mode="bilinear")),
    Row(g.LogSoftmax(), IMAGE, IMAGE, ("time",), lambda nn: nn.LogSoftmax(-1)),
    Row(g.PRelu(), STEPS, STEPS, None, lambda nn: nn.PReLU()),
    Row(g.PRelu(4, init=0.1), IMAGE, IMAGE, FLAT, lambda nn: nn.PReLU(4, 0.1)),
]  # fmt: skip


def rows(condition=lambda row: True):
    chosen = list(filter(condition, TABLE))
    return pytest.mark.parametrize("row", chosen, ids=lambda row: f"{row.layer!r:.50}")


def case_of(row, dtype="float64", batch=9):
    rng = np.random.default_rng(0)
    network = randomized(g.Network(row.shape, row.layer, seed=0, dtype=dtype), rng)
    if isinstance(row.layer, g.Embedding):
        return Case(network, rng.integers(9, size=(batch, *row.shape)), has_indices=True)
    return Case(network, checks.noise((batch, *row.shape), 6).astype(dtype))


def test_the_table_has_every_layer():
    random = {g.RandomFlip, g.RandomShift}  # no oracle knows their draws: see test_augmenting.py
    assert {type(row.layer) for row in TABLE} == set(BUILT_IN.values()) - random


@rows()
def test_shape_rule(row):
    assert row.layer.output_shape(row.shape) == row.output
    case = case_of(row)
    assert case.network(case.x).shape == (9, *row.output)
    if row.refuses:
        with pytest.raises(g.ShapeError):
            row.layer.output_shape(row.refuses)
    else:
        assert all(row.layer.output_shape(s) == s for s in [FLAT, IMAGE, ("time", 2), ("time",)])


@rows()
def test_finite_differences(row):
    assert checks.check_finite_differences(case_of(row, batch=4))


@rows()
@pytest.mark.parametrize("dtype", DTYPES)
def test_oracle(row, dtype):
    assert checks.check_against_oracle(case_of(row, dtype))


@rows()
def test_a_batch_is_its_samples(row):
    network, x, *_ = case_of(row)
    layer, dy = network[0], checks.noise((9, *row.output))
    tape, y = layer.run_forwards(x, training=False)
    gradients, dx = layer.run_backwards(tape, dy)
    tapes, outputs = zip(*(layer.run_forwards(sample, training=False) for sample in x), strict=True)
    each, slopes = zip(*map(layer.run_backwards, tapes, dy), strict=True)
    assert_close(y, outputs)
    assert_close(dx, slopes)
    assert_close(gradients, sum(each))


@rows()
def test_an_empty_batch_has_zero_gradients(row):
    network, x, *_ = case_of(row, batch=0)
    tape, y = network.run_forwards(x)
    gradients, dx = network.run_backwards(tape, y)
    assert (y.shape, network(x).shape, dx.shape) == ((0, *row.output), y.shape, x.shape)
    assert gradients.norm() == 0
    assert network.apply_update(g.SGD(1), gradients).buffers == network.buffers


@rows(lambda row: not isinstance(row.layer, g.Embedding))
def test_nan_propagates_within_its_sample_only(row, isa):
    network, x, *_ = case_of(row, "float32")
    x[3] = np.nan
    assert [np.isnan(y).any() for y in network(x)] == [sample == 3 for sample in range(9)]


@rows()
def test_is_an_immutable_value(row):
    network, x, *_ = case_of(row)
    assert repr(eval(repr(row.layer), vars(g))) == repr(row.layer)
    for layer in (row.layer, network[0]):
        with pytest.raises(dataclasses.FrozenInstanceError):
            layer.anything = 1
    for twin in (pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
        assert bits(twin.run_forwards(x)[1]) == bits(network.run_forwards(x, seed=network._seed)[1])


@rows(lambda row: row.in_torch)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_pytorch(row, training):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, (network, x, *_) = row.in_torch(torch.nn).double().train(training), case_of(row)

    def renamed(named):
        return {name.removesuffix("_l0"): value for name, value in dict(named).items()}

    layer = network[0].with_parameters(renamed(module.state_dict()))
    given = torch.tensor(x, requires_grad=x.dtype.kind == "f")
    time_last = x.ndim == 3 and type(module).__name__.endswith(("1d", "GroupNorm"))
    inputs = [given] * (3 if isinstance(module, torch.nn.MultiheadAttention) else 1)
    expected = module(given.mT).mT if time_last else module(*inputs)
    expected = expected[0] if isinstance(expected, tuple) else expected
    dy = checks.noise(expected.shape)
    expected.backward(torch.tensor(dy).double())

    tape, y = layer.run_forwards(x, training=training)
    gradients, dx = layer.run_backwards(tape, dy)
    assert_close(y, expected.detach())
    assert_close(dx, given.grad if given.requires_grad else np.zeros(x.shape))
    assert_close(gradients, renamed((n, p.grad.numpy()) for n, p in module.named_parameters()))
    tracked = {name: b.numpy() for name, b in module.named_buffers() if "running" in name}
    assert_close(layer.apply_update(g.SGD(0), gradients).buffers, tracked)


class Scaled(g.Module):
    def __init__(self, shape):
        self.scale = g.Parameter(shape, init=1.0)

    def forward(self, x):
        return x * self.scale


def has_cell(row):
    return any(name in repr(row.layer) for name in ("LSTM", "GRU", "Recurrent"))


@rows(lambda row: not has_cell(row))
def test_second_derivatives(row):
    network, x, *_ = case_of(row, batch=17)

    def energy(net, x):
        return np.sum(np.sin(net(x)))

    def steepness(net, x):
        by_input = np.sum(g.grad(lambda x: energy(net, x))(x) ** 2)
        return by_input + sum(np.sum(d * d) for d in g.grad(energy)(net, x).values())

    # A weight before the layer, by which to differentiate through one that has none.
    if not isinstance(row.layer, g.Embedding):
        network = g.Network(row.shape, Scaled(row.shape), network[0], dtype="float64", seed=0)
    both = g.value_and_grad(steepness)
    slopes, rng = both(network, x, seed=0)[1], np.random.default_rng(0)
    moves = {key: rng.normal(size=np.shape(slope)) for key, slope in slopes.items()}
    moves = {"0.scale": moves["0.scale"]} if isinstance(row.layer, g.Frozen) else moves

    def at(step):
        moved = {key: network.parameters[key] + step * move for key, move in moves.items()}
        return both(network.with_parameters({**network.parameters, **moved}), x, seed=0)[0]

    slope = sum(np.sum(np.asarray(slopes[key]) * move) for key, move in moves.items())
    assert slope == pytest.approx((at(1e-7) - at(-1e-7)) / 2e-7, rel=1e-4, abs=1e-5)


@rows(lambda row: has_cell(row) and not isinstance(row.layer, g.Concat))
def test_a_cell_refuses_second_derivatives_by_name(row):
    network, x, *_ = case_of(row)
    with pytest.raises(TypeError, match=r"(LSTM|GRU|Recurrent)\) has no derivative of this order"):
        g.grad(lambda net, x: g.grad(lambda x: net(x).sum())(x).sum())(network, x)
