import os

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_onnx
from tests.interop.samples import assert_agree, plain_case

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

NETWORKS = int(os.environ.get("GRENADE_NETWORKS", "150"))


class Chain(g.Module):
    def __init__(self, *layers):
        self.layers = [*layers]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def exported(net, directory, **options):
    """The checked model, and a function that runs it."""
    path = directory / "net.onnx"
    to_onnx(net, path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    return onnx.load(path), lambda x, **more: session.run(["output"], {"input": x} | more)[0]


def operators(model):
    return " ".join(node.op_type for node in model.graph.node)


def weights(model):
    floats = (x for x in model.graph.initializer if x.data_type == onnx.TensorProto.FLOAT)
    return {x.name: tuple(x.dims) for x in floats if x.dims}


def batch_for(net, count=3):
    size = count, *(6 if axis == "time" else axis for axis in net.shapes[0])
    rng = np.random.default_rng(0)
    return rng.normal(size=size).astype(net.dtype) if size[2:] else rng.integers(3, size=size)


def test_onnx_runtime_agrees_on_random_networks(tmp_path):
    for seed in range(NETWORKS):
        net, x = plain_case(seed)
        _, run = exported(net, tmp_path)
        assert_agree(run(x), net(x), (seed, net))
        other = np.concatenate([x[:1]] * 2, axis=int(net.shapes[0][0] == "time"))
        assert_agree(run(other), net(other), (seed, net))


# fmt: off
GRAPHS = {
    "Conv Relu MaxPool Flatten MatMul Add Softmax": (
        (1, 8, 8), g.Convolution(1, 4, 3, padding=1), g.Relu(), g.Pooling(3, ceil_mode=True),
        g.Flatten(), g.FullyConnected(36, 5), g.Softmax(),
    ),
    "ConvTranspose BatchNormalization Dropout Pad AveragePool Softplus GlobalAveragePool": (
        (2, 4, 4), g.Deconvolution(2, 4, 3, stride=2, padding=1, output_padding=1), g.BatchNorm(4),
        g.Dropout(0.5), g.Pad(1, 0, 2, 1), g.AveragePooling(3, padding=1), g.Softplus(),
        g.GlobalAveragePooling(),
    ),
    "Transpose Conv Relu MaxPool Conv Transpose LayerNormalization ReduceMean Flatten": (
        (6, 3), g.Convolution1D(3, 4, 2, padding="causal"), g.Relu(), g.Pooling1D(2),
        g.Convolution1D(4, 4, 2), g.LayerNorm(4), g.GlobalAveragePooling1D(),
    ),
    "Transpose LSTM Squeeze RNN Squeeze GRU Squeeze": (
        (6, 3), g.LSTM(3, 4), g.BasicRecurrent(4, 4), g.GRU(4, 2), g.LastStep(),
    ),
    "Transpose LSTM Transpose Reshape Transpose GRU Transpose Flatten": (
        (6, 3), g.Bidirectional(g.LSTM(3, 2)), g.Bidirectional(g.GRU(4, 2), last=True),
    ),
}
# fmt: on


@pytest.mark.parametrize("expected", GRAPHS)
@pytest.mark.parametrize("block", [g.Sequential, Chain])
def test_layers_become_native_operators(expected, block, tmp_path):
    shape, *layers = GRAPHS[expected]
    model, run = exported(net := g.Network(shape, block(*layers)), tmp_path)
    assert operators(model) == expected
    assert_agree(run(x := batch_for(net)), net(x))


def test_free_axes_need_no_arithmetic_on_shapes(tmp_path):
    layers = g.Embedding(3, 4), g.Convolution1D(4, 4, 2), g.Reshape("time", 2, 2), g.LastStep()
    model, run = exported(net := g.Network("time", *layers), tmp_path)
    assert operators(model) == "Less Where Gather Transpose Conv Transpose Slice Reshape"
    sizes = model.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_param for size in sizes] == ["batch", "time"]
    assert_agree(run(x := batch_for(net)), net(x))


def test_nodes_and_weights_are_named_after_their_layers(tmp_path):
    block = g.Sequential(g.FullyConnected(4, 2), g.Tanh())
    model, _ = exported(g.Network((5, 3), g.GRU(3, 4), block), tmp_path)
    assert [node.name for node in model.graph.node][-3:] == ["1.0/MatMul", "1.0/Add", "1.1/Tanh"]
    assert weights(model) == {
        **{"0.weight_ih": (1, 12, 3), "0.weight_hh": (1, 12, 4), "0.bias_ih+0.bias_hh": (1, 24)},
        **{"1.0.weight": (4, 2), "1.0.bias": (2,)},
    }


def test_a_weight_that_is_used_twice_is_stored_once(tmp_path):
    class Tied(g.Module):
        def __init__(self):
            self.table, self.dense = g.Embedding(3, 4), g.FullyConnected(4, 4, bias=False)

        def forward(self, x):
            return self.dense(self.dense(self.table(x))) @ self.table.weight.T

    model, run = exported(net := g.Network(5, Tied()), tmp_path)
    assert weights(model) == {"0.table.weight": (3, 4), "0.dense.weight": (4, 4)}
    assert operators(model).count("Transpose") == 1
    assert_agree(run(x := batch_for(net)), net(x))


def test_onnx_runtime_quantizes_a_module(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    net = g.Network((2, 8), Chain(g.FullyConnected(8, 8), g.Relu(), g.FullyConnected(8, 2)), seed=0)
    to_onnx(net, tmp_path / "net.onnx")
    quantization.quantize_dynamic(
        tmp_path / "net.onnx", path := tmp_path / "int8.onnx", reduce_range=True
    )
    assert operators(onnx.load(path)).count("MatMulInteger") == 2
    (y,) = onnxruntime.InferenceSession(path).run(None, {"input": (x := batch_for(net))})
    np.testing.assert_allclose(y, net(x), atol=0.05)


def test_what_training_needs_is_kept(tmp_path):
    frozen = g.Frozen(g.Dropout(0.5))
    net = g.Network(3, g.BatchNorm(3, momentum=0.25), g.Dropout(0.125), frozen, g.Dropout(1))
    model, _ = exported(net, tmp_path)
    normalize, drop = model.graph.node
    assert onnx.helper.get_node_attr_value(normalize, "momentum") == 0.75
    assert normalize.input[1:] == ["0.weight", "0.bias", "0.running_mean", "0.running_var"]
    (ratio,) = (x for x in model.graph.initializer if x.name == drop.input[1])
    assert onnx.numpy_helper.to_array(ratio) == 0.125


@pytest.mark.parametrize(
    ("shape", "layer", "by_default"),
    [
        (("time", 4), g.GRU(4, 4), False),
        (("time", 4), g.RMSNorm(4), False),
        (("time", 4), g.Lambda(np.tanh), True),
        (("time", 4), g.Residual(g.MultiHeadAttention(4, 2)), True),
        (("time", 4), g.TransformerBlock(4, 2), True),
        ((6, 4), g.TransformerBlock(4, 2), False),
    ],
)
def test_which_networks_have_lengths(shape, layer, by_default, tmp_path):
    for asked in False, True:
        model, _ = exported(g.Network(shape, layer), tmp_path, lengths=asked)
        assert [x.name for x in model.graph.input][1:] == ["lengths"] * (asked or by_default)


@pytest.mark.parametrize("last", [False, True])
def test_recurrent_operators_take_the_lengths(last, tmp_path):
    net = g.Network(("time", 3), g.GRU(3, 3), g.Bidirectional(g.LSTM(3, 2), last=last))
    model, run = exported(net, tmp_path, lengths=True)
    cells = [node for node in model.graph.node if node.op_type in ("GRU", "LSTM", "Scan")]
    assert [(node.op_type, bool(node.input[4])) for node in cells] == [("GRU", 1), ("LSTM", 1)]
    x, lengths = batch_for(net), np.array([6, 0, 2])
    assert_agree(run(x, lengths=lengths), net(x, lengths=lengths))


def test_an_empty_batch(tmp_path):
    frames = g.EachStep(g.Sequential(g.Convolution(1, 2, 3), g.Pooling(2), g.Flatten()))
    layers = frames, g.Reshape("time", 1, 2), g.Reshape("time", 2), g.BasicRecurrent(2, 3)
    _, run = exported(net := g.Network(("time", 1, 4, 4), *layers), tmp_path)
    assert run(batch_for(net, 0)).shape == (0, 6, 3)


@pytest.mark.parametrize(
    "layer",
    [
        g.Deconvolution(2, 2, 2, stride=(1, 2), dilation=3, output_padding=2),
        g.AveragePooling(3, stride=1, padding=(1, 0)),
        g.Pooling(2, stride=2, padding=1, ceil_mode=True),
        g.Pooling(2, stride=3, dilation=3, ceil_mode=True),
    ],
    ids=repr,
)
def test_windows_that_onnx_runtime_is_strict_about(layer, tmp_path):
    net = g.Network((2, 5, 6), layer)
    assert_agree(exported(net, tmp_path)[1](x := batch_for(net) - 9), net(x))


def test_a_network_that_does_nothing(tmp_path):
    model, run = exported(g.Network((2, 3), g.Flatten(), g.Reshape(2, 3)), tmp_path)
    assert operators(model) == "Identity"
    assert_agree(run(x := np.eye(2, 3, dtype=np.float32)[None]), x)


def test_a_table_that_mixes_indices_and_values_stays_real(tmp_path):
    category = g.Sequential(g.Slice(0, 1), g.Embedding(5, 2), g.Flatten())
    net = g.Network(3, g.Concat(category, g.Slice(1, 3)))
    x = np.array([[4, 0.5, -1], [0, 2, 3]], np.float32)
    assert_agree(exported(net, tmp_path)[1](x), net(x))


def test_float64_is_kept(tmp_path):
    net = g.Network((5, 3), g.LSTM(3, 3), g.FullyConnected(3, 2), g.Tanh(), dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(4, 5, 3))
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
