import os

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_onnx
from tests.interop.samples import NOT_LAYER_BY_LAYER, assert_agree, plain_case

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

NETWORKS = int(os.environ.get("GRENADE_NETWORKS", "150"))


def exported(net, directory):
    """The checked model, and a function that runs it."""
    path = directory / "net.onnx"
    to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return onnx.load(path), lambda x: session.run(["output"], {"input": x})[0]


def test_onnx_runtime_agrees_on_random_networks(tmp_path):
    for seed in range(NETWORKS):
        net, x = plain_case(seed, without=NOT_LAYER_BY_LAYER)
        _, run = exported(net, tmp_path)
        assert_agree(run(x), net(x), (seed, net))
        other = np.concatenate([x[:1]] * 2, axis=int(net.shapes[0][0] == "time"))
        assert_agree(run(other), net(other), (seed, net))


def test_layers_become_native_operators(tmp_path):
    cells = g.LSTM(4, 4), g.Bidirectional(g.GRU(4, 2)), g.BasicRecurrent(4, 4)
    layers = g.Convolution1D(3, 4, 2), *cells, g.LastStep(), g.FullyConnected(4, 2)
    model, _ = exported(g.Network(("time", 3), *layers), tmp_path)
    moves = {"Transpose", "Squeeze", "Reshape", "Gather", "Identity"}
    operators = [node.op_type for node in model.graph.node if node.op_type not in moves]
    assert operators == ["Conv", "LSTM", "GRU", "RNN", "Gemm"]
    sizes = model.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_param or size.dim_value for size in sizes] == ["batch", "time", 3]


def test_a_table_that_mixes_indices_and_values_stays_real(tmp_path):
    category = g.Sequential(g.Slice(0, 1), g.Embedding(5, 2), g.Flatten())
    net = g.Network(3, g.Concat(category, g.Slice(1, 3)))
    x = np.array([[4, 0.5, -1], [0, 2, 3]], np.float32)
    assert_agree(exported(net, tmp_path)[1](x), net(x))


def test_float64_is_kept(tmp_path):
    net = g.Network(3, g.FullyConnected(3, 2), g.Tanh(), dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(4, 3))
    assert_agree(exported(net, tmp_path)[1](x), net(x))


def test_a_custom_layer_is_refused_and_nothing_is_lost(tmp_path):
    class Same(g.CustomLayer):
        def output_shape(self, shape):
            return shape

    path = tmp_path / "net.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=r"layer 1.0 \(Same\) cannot be written as ONNX"):
        to_onnx(g.Network(2, g.Relu(), g.Sequential(Same())), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    "pool",
    [
        g.Pooling(2),
        g.Pooling(3, padding=1),
        g.AveragePooling(3, padding=1, count_include_pad=False),
    ],
    ids=repr,
)
def test_a_pad_is_not_folded_into_the_pool_after_it(pool, tmp_path):
    net, x = g.Network((1, 4, 4), g.Pad(1, 1, 1, 1), pool), -np.ones((1, 1, 4, 4), np.float32)
    model, run = exported(net, tmp_path)
    assert_agree(run(x), net(x))
    assert model.graph.node[0].input[3]  # the axes, which keep older runtimes from folding it
