"""Convolutions along three axes, into and out of the other formats."""

import numpy as np
import pytest

import grenade as g
from grenade.interop import from_onnx, from_torch, to_onnx, to_torch
from tests.interop.c import check, needs_c

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

SHAPE = 4, 6, 5, 7
X = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(np.float32)
each_setting = pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stride": (2, 1, 3), "padding": (1, 0, 2), "dilation": (2, 1, 1), "groups": 2},
        {"padding": "same", "bias": False},
    ],
)


@each_setting
def test_exports(settings, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    net = g.Network(SHAPE, g.Convolution3D(4, 6, (2, 3, 2), **settings), g.Relu(), seed=0)
    module = to_torch(net)
    assert isinstance(module[0], torch.nn.Conv3d)
    to_onnx(net, tmp_path / "model")
    (in_onnx,) = onnxruntime.InferenceSession(tmp_path / "model").run(None, {"input": X})
    in_program = to_torch(g.Network(SHAPE, net, g.Lambda(lambda x: x)))(torch.tensor(X))
    for found in in_onnx, module(torch.tensor(X)).detach(), in_program.detach():
        np.testing.assert_allclose(found, net(X), atol=1e-5)
    np.testing.assert_allclose(from_onnx(tmp_path / "model")(X), net(X), atol=1e-5)


@each_setting
def test_import(settings):
    module = torch.nn.Sequential(torch.nn.Conv3d(4, 6, (2, 3, 2), **settings), torch.nn.Tanh())
    net = from_torch(module, SHAPE)
    assert net.parameters.keys() == module.state_dict().keys()
    np.testing.assert_allclose(net(X), module(torch.tensor(X)).detach(), atol=1e-5)


@needs_c
def test_c(tmp_path):
    layers = g.Reshape(2, 3, 2, 2), g.Convolution3D(2, 2, 2, padding=(1, 0, 1)), g.Flatten()
    check(g.Network(24, *layers, seed=0), X.reshape(-1, 24)[:4], tmp_path)
