"""Whole programs to ONNX and PyTorch, and back."""

import os
import pickle

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, to_onnx, to_torch
from tests.interop.c import check, compiled, needs_c
from tests.interop.samples import assert_agree, random_program
from tests.networks import random_case
from tests.program import test_short_sequences as short
from tests.saving.modules import LENGTHS, X, forecaster

torch, onnxruntime = map(pytest.importorskip, ("torch", "onnxruntime"))
COUNT = int(os.environ.get("GRENADE_NETWORKS", "150")) // 2


def in_onnx(network, path, x, lengths=None):
    to_onnx(network, path, lengths=True)
    session = onnxruntime.InferenceSession(path)
    dtype = np.int64 if "int64" in session.get_inputs()[0].type else network.dtype
    feeds = {"input": x.astype(dtype)} | ({} if lengths is None else {"lengths": lengths})
    return session.run(["output"], feeds)[0]


@pytest.fixture(params=["ONNX", "PyTorch"])
def export(request, tmp_path):
    """A function that exports a network, and runs that on a batch."""

    def run(network, x, lengths=None):
        lengths = None if lengths is None else np.asarray(lengths)
        if request.param == "ONNX":
            return in_onnx(network, tmp_path / "model", np.asarray(x), lengths)
        return to_torch(network, lengths=True)(torch.tensor(x), lengths).detach().numpy()

    return run


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_networks(seed, tmp_path):
    network, x, lengths, *_ = random_case(seed)
    expected, x = network.predict(x, lengths=lengths), np.nan_to_num(x)
    assert_agree(in_onnx(network, tmp_path / "model", x, lengths), expected, network)
    module = to_torch(network, lengths=True)
    assert_agree(module(torch.tensor(x), lengths).detach().numpy(), expected, network)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_programs(seed, tmp_path):
    network, x = random_program(seed)
    assert_agree(in_onnx(network, tmp_path / "model", x), expected := network(x))
    assert_agree(from_onnx(tmp_path / "model")(x), expected)
    assert_agree(to_torch(network)(torch.tensor(x)).detach().numpy(), expected)


def test_running_products_and_two_derivatives(tmp_path):
    slope = g.grad(lambda x: np.sum(np.cumprod(x) ** 2))
    curvature = g.grad(lambda x: np.sum(slope(x) ** 2))
    network = g.Network(7, g.Lambda(lambda x: np.stack([np.cumprod(x), slope(x), curvature(x)])))
    x = np.random.default_rng(0).uniform(0.7, 1.2, (3, 7)).astype(np.float32)
    x[1, 3] = 0
    assert_agree(in_onnx(network, tmp_path / "model", x), network(x))
    assert_agree(to_torch(network)(torch.tensor(x)).detach().numpy(), network(x))


def test_a_gradient_through_layers_that_formats_keep_whole(export):
    class Saliency(g.Module):
        def __init__(self):
            layers = g.Convolution1D(3, 4, 2), g.LayerNorm(4), g.Dropout(0.5), g.LSTM(4, 2)
            self.inner = g.Sequential(*layers, g.BatchNorm(2), g.AveragePooling1D(2), g.LastStep())

        def forward(self, x):
            return g.grad(lambda x: self.inner(x).sum())(x)

    network = g.Network((5, 3), Saliency())
    x = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    assert_agree(export(network, x), network(x))


def test_padding_joins_no_segment(export):
    network = g.Network(("time", 2), g.Lambda(lambda x: g.segment_sum(x[:, 0] + 1, x[:, 1], 2)))
    x = np.float32([[[1, 0], [0, 0], [0, 0]], [[1, 0], [2, 1], [3, 1]]])
    assert export(network, x, [1, 3]).tolist() == [[2, 0], [2, 7]]


@pytest.mark.parametrize("lengths", [None, [1]])
def test_rows_before_a_sequence_of_one_step_count(export, lengths):
    first = np.float32([[5, 7]])
    network = g.Network(("time", 2), g.Lambda(lambda x: np.concatenate([first, x[:-1]]).sum(0)))
    assert export(network, np.ones((1, 1, 2), np.float32), lengths).tolist() == [[5, 7]]


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_slices_of_short_sequences(export, seed):
    function, lines = short.drawn_function(seed)
    network, x = short.network_of(function), np.nan_to_num(short.X)
    batches = (x, short.LENGTHS), (x[:2, :2], [1, 2]), (x[3:, :1], None), (x[3:, :3], None)
    for x, lengths in batches:
        found, expected = export(network, x, lengths), network(x, lengths=lengths)
        np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=str(lines), strict=True)


def edges(x):
    whole = x.astype(int)
    extremes = x.max(), x.min(), x.argmax(), x.argmin(), np.sign(x[1])
    quotients = x[0] // x[2], x[0] % x[2], whole[0] // whole[2], whole[0] % whole[2]
    return np.stack([*extremes, *quotients, whole[1] % 1009]).astype(float)


EDGES = np.float32([[1, np.nan, 0], [3, 1, np.nan], [-7, np.inf, 2], [-np.inf, -1e30, -1]])


def test_the_edges_of_arithmetic(export):
    network = g.Network(3, g.Lambda(edges))
    y = export(network, EDGES)
    np.testing.assert_equal(y[0], [np.nan, np.nan, 1, 1, np.nan, np.inf, np.nan, 0, 0, 0])
    np.testing.assert_equal(y, network(EDGES))


@needs_c
def test_the_edges_of_arithmetic_in_c(tmp_path):
    check(g.Network(3, g.Lambda(edges)), EDGES, tmp_path)


LOOK_UPS = {
    "an embedding": g.Embedding(3, 2),
    "computed indices": g.Sequential(g.Lambda(lambda x: x + 0.0), g.Embedding(3, 2)),
    "a sample's own rows": g.Lambda(lambda x: (x[0] + np.arange(3))[x.astype(int)]),
    "segments": g.Lambda(lambda x: g.segment_sum(x, x.astype(int), 3)),
}


@pytest.mark.parametrize("name", LOOK_UPS)
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_an_error(export, name, index):
    network, x = g.Network(2, LOOK_UPS[name]), np.float32([[0, 1], [1, 2], [2, 0]])
    assert_agree(export(network, x), network(x))
    x[1, 1] = index
    with pytest.raises(g.RangeError):
        network(x)
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        export(network, x)


@needs_c
@pytest.mark.parametrize("name", LOOK_UPS)
def test_an_index_out_of_range_is_an_error_in_c(name, tmp_path):
    statuses, _ = compiled(g.Network(2, LOOK_UPS[name]), tmp_path)([[[0, 2], [0, -1], [0, 3]]])
    assert statuses.tolist() == [[0, 1, 1]]


def test_an_index_with_a_fraction_is_an_error(export):
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        export(g.Network(1, LOOK_UPS["computed indices"]), np.float32([[0.5]]))


def test_the_maximum_of_an_emptied_sequence_is_an_error(export):
    network = g.Network(("time", 1), g.Lambda(lambda x: x[2:].max(0)))
    x = np.ones((2, 3, 1), np.float32)
    assert export(network, x, [3, 0]).tolist() == [[1], [0]]
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        export(network, x, [3, 2])


def test_the_mean_of_an_emptied_sequence_is_nan(export):
    network = g.Network(("time", 1), g.Lambda(lambda x: x[2:].mean(0)))
    y = export(network, np.ones((3, 3, 1), np.float32), [3, 2, 0])
    np.testing.assert_equal(y, [[1], [np.nan], [0]])


def test_steps_that_cannot_be_paired_are_an_error(export):
    network = short.network_of(lambda x: np.concatenate([short.ROWS, x[:-3]]) + x)
    x = np.ones((2, 4, 2))
    assert_agree(export(network, x, [3, 0]), network(x, lengths=[3, 0]))
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        export(network, x, [3, 2])


def test_several_inputs_a_scan_and_optional_lengths(tmp_path):
    to_onnx(network := forecaster(), tmp_path / "model")
    session, module = onnxruntime.InferenceSession(tmp_path / "model"), to_torch(network)
    feeds = {"series": X["series"].astype(np.float32), "shop": X["shop"]}
    for lengths, more in (None, {}), (LENGTHS, {"series_lengths": np.array(LENGTHS["series"])}):
        expected = network.predict(X, lengths=lengths)
        theirs = module({name: torch.tensor(x) for name, x in feeds.items()}, lengths)
        for name, y in zip(expected, session.run([*expected], feeds | more), strict=True):
            assert_agree(y, expected[name])
            assert_agree(theirs[name].detach().numpy(), expected[name])
    assert_agree(from_onnx(tmp_path / "model")(X)["kind"], network(X)["kind"])


def test_a_transformer_goes_through_onnx_and_back(tmp_path):
    block = g.TransformerBlock(8, 2, causal=True, rotary=True, window=3)
    network = g.Network("time", g.Embedding(5, 8), block, g.GRU(8, 2), seed=0)
    to_onnx(network, tmp_path / "model")
    g.save(from_onnx(tmp_path / "model"), tmp_path / "saved")
    x = np.arange(21).reshape(3, 7) % 5
    assert_agree(g.load(tmp_path / "saved")(x), network(x))


def test_a_rotary_base_is_exported(tmp_path):
    block = g.TransformerBlock(8, 2, rotary=True, rotary_base=3)
    network = g.Network(("time", 8), block, seed=0)
    x = np.random.default_rng(0).normal(size=(2, 9, 8)).astype(np.float32)
    to_onnx(network, tmp_path / "model")
    assert_agree(from_onnx(tmp_path / "model")(x), network(x))
    assert_agree(to_torch(network)(torch.tensor(x)).detach().numpy(), network(x))


def test_the_module_trains_alike_and_follows_its_device():
    layers = (
        g.Convolution1D(3, 4, 2),
        g.BatchNorm(4),
        g.Lambda(lambda x: x * np.arange(4)),
        g.GRU(4, 2),
    )
    network = g.Network(("time", 3), g.Frozen(g.RMSNorm(3)), *layers, g.LastStep(), dtype="float64")
    module = pickle.loads(pickle.dumps(to_torch(network))).train()
    x, lengths = torch.randn(4, 6, 3).double(), [6, 3, 2, 5]
    module(x, lengths).square().mean().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    network = network.train(g.SGD(0.1), x, np.zeros((4, 2)), g.MeanSquaredError(), lengths=lengths)
    assert module.state_dict().keys() == {*network.parameters, *network.buffers}
    for key, array in {**network.parameters, **network.buffers}.items():
        assert_agree(module.state_dict()[key].numpy(), array, key)
    assert b"numpy" not in pickle.dumps(module)
    assert module.to("meta", torch.float32)(x.to("meta")).device.type == "meta"


def test_dropout_follows_the_mode():
    module = to_torch(g.Network(99, g.Lambda(np.exp), g.Dropout(0.5)))
    assert module(torch.zeros(1, 99)).unique().tolist() == [1]
    assert module.train()(torch.zeros(1, 99)).unique().tolist() == [0, 2]
