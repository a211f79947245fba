"""Whole programs to ONNX and PyTorch, and back."""

import os
import pickle

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, to_onnx, to_torch
from tests.interop.samples import assert_agree, random_program
from tests.networks import random_case
from tests.saving.modules import LENGTHS, X, forecaster

torch, onnxruntime = map(pytest.importorskip, ("torch", "onnxruntime"))
COUNT = int(os.environ.get("GRENADE_NETWORKS", "150")) // 2


def in_onnx(network, path, x, lengths=None):
    to_onnx(network, path, lengths=True)
    session = onnxruntime.InferenceSession(path)
    dtype = np.int64 if "int64" in session.get_inputs()[0].type else network.dtype
    feeds = {"input": x.astype(dtype)} | ({} if lengths is None else {"lengths": lengths})
    return session.run(["output"], feeds)[0]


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
