"""Models as exporters write them."""

import os

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, to_onnx
from tests.interop.samples import assert_agree, plain_case

pytest.importorskip("onnx")

NETWORKS = int(os.environ.get("GRENADE_NETWORKS", "150"))
MODULES = [
    *("dense", "activations", "images", "tokens", "signals", "residual", "inception", "view"),
    *("lstm", "final state", "gru", "frames", "conv1d", "rnn"),
]


def round_trip(net, directory):
    to_onnx(net, directory / "net.onnx")
    return from_onnx(directory / "net.onnx")


def test_random_networks_round_trip(tmp_path):
    for seed in range(NETWORKS):
        net, x = plain_case(seed, np.float64 if seed % 2 else np.float32)
        back = round_trip(net, tmp_path)
        assert back.dtype == net.dtype
        assert_agree(back(x), net(x), (seed, net))


def test_a_round_trip_trains_the_same(tmp_path):
    block = g.Sequential(g.Convolution1D(4, 4, 2, padding="causal"), g.BatchNorm(4), g.Silu())
    net = g.Network(
        ("time",),
        g.Embedding(7, 4), g.Residual(block), g.PeepholeLSTM(4, 3), g.Dropout(0.0),
        g.Bidirectional(g.LSTM(3, 2), last=True),
        g.Concat(g.FullyConnected(4, 1), g.Merge(g.Tanh(), g.LayerNorm(4), g.Softplus())),
    )  # fmt: skip
    back = round_trip(net, tmp_path)
    x, lengths = [[1, 2, 6], [3, 4, 0]], [3, 2]
    ours, theirs = (n.train(g.SGD(0.1), x, np.ones((2, 5)), lengths=lengths) for n in (back, net))
    assert not np.allclose(theirs(x), net(x), atol=1e-3)
    assert_agree(ours(x, lengths=lengths), theirs(x, lengths=lengths))


def test_a_thousand_blocks(tmp_path):
    net = g.Network(2, *[g.Residual(g.Tanh())] * 1000)
    back = round_trip(net, tmp_path)
    assert len(back) == 1000
    assert_agree(back([0.5, -1]), net([0.5, -1]))


def check_export(name, directory, *, batch, **options):
    torch = pytest.importorskip("torch")
    from tests.interop.modules import example

    shape, module, x = example(name, batch)
    is_free = "dynamic_axes" in options or "dynamic_shapes" in options
    if shape[0] == "time" and "dynamic_axes" in options:
        options["dynamic_axes"]["x"][1] = "time"
    torch.onnx.export(module, (x,), directory / "m.onnx", input_names=["x"], **options)
    net = from_onnx(directory / "m.onnx")
    _, module, x = example(name, 3, steps=7 if net.shapes[0][0] == "time" and is_free else 5)
    assert_agree(net(x), module(x).detach().numpy())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODULES)
def test_pytorchs_older_exporter(name, tmp_path):
    check_export(name, tmp_path, batch=1, dynamo=False)
    check_export(name, tmp_path, batch=2, dynamo=False, opset_version=17)
    check_export(name, tmp_path, batch=2, dynamo=False, dynamic_axes={"x": {0: "batch"}})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["activations", "images", "residual", "lstm"])
def test_pytorchs_dynamo_exporter(name, tmp_path):
    pytest.importorskip("onnxscript")
    options = {} if name == "lstm" else {"dynamic_shapes": ({0: "batch"},)}
    check_export(name, tmp_path, batch=2, dynamo=True, verbose=False, **options)
