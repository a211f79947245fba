import numpy as np
import pytest

import grenade as g


def work(profile):
    return [(row.forward_flops, row.backward_flops) for row in profile]


@pytest.mark.parametrize("batch", [1, 32])
def test_counts_each_product_but_that_for_the_gradient_of_the_data(batch):
    layers = g.Convolution(2, 4, 3, groups=2), g.Deconvolution(4, 1, 2), g.Flatten()
    profile = g.Network((2, 6, 7), *layers, g.FullyConnected(30, 5)).profile(batch)
    first, second, dense = (2 * batch * count for count in (20 * 4 * 9, 20 * 4 * 4, 30 * 5))
    assert work(profile) == [(first, first), (second, 2 * second), (0, 0), (dense, 2 * dense)]
    assert profile.total.forward_flops == first + second + dense


def test_counts_the_steps_of_a_sequence():
    net = g.Network(("time",), g.Embedding(5, 3), g.Convolution1D(3, 3, 2), g.LSTM(3, 4))
    convolution, cell = (2 * 6 * 9 * count for count in (3 * 3 * 2, 16 * (3 + 4)))
    expected = [(0, 0), (convolution, 2 * convolution), (cell, 2 * cell)]
    assert work(net.profile(6, steps=10)) == expected


def test_counts_only_the_entries_of_sparse_samples():
    x = g.Sparse(np.arange(12).reshape(4, 3), np.ones((4, 3)))
    assert work(g.Network(1000, g.SparseLinear(1000, 8)).profile(2, x=x)) == [(96, 96)]


def test_rows_follow_the_layers_and_say_what_was_fused():
    class Double(g.CustomLayer):
        def output_shape(self, shape):
            return shape

        def forward(self, parameters, x, context):
            return None, 2 * x

        def backward(self, parameters, saved, dy):
            return {}, 2 * dy

    inner = g.Sequential(g.FullyConnected(64, 64), g.Relu())
    profile = g.Network(64, inner, g.Merge(Double(), g.Tanh())).profile(64)
    assert [(row.position, row.layer, row.remark) for row in profile] == [
        ("0.0", "FullyConnected(64, 64)", "forward includes Relu"),
        ("0.1", "Relu()", "forward fused into layer 0.0"),
        ("1", "Merge", ""),
        ("1.0", "Double()", ""),
        ("1.1", "Tanh()", ""),
    ]
    dense = profile.layers[0]
    assert dense.forward_gflops == pytest.approx(2 * 64**3 / dense.forward_time / 1e9)
    assert profile.layers[1].forward_time == profile.layers[1].forward_gflops == 0
    assert profile.total.backward_time >= sum(row.backward_time for row in profile) * (1 - 1e-9)
    header, *lines, total = str(profile).splitlines()
    assert " ".join(header.split()) == "batch of 64 forward us GFLOP/s backward us GFLOP/s"
    assert all(row.layer in line for row, line in zip(profile, lines, strict=True))
    assert total.split()[0] == "total"


def test_bad_requests_are_named():
    net = g.Network(3, g.Relu())
    with pytest.raises(ValueError, match="batch_size must be a whole number, at least 1"):
        net.profile(0)
    with pytest.raises(g.ShapeError, match="a batch of at least 4 samples"):
        net.profile(4, x=np.ones((2, 3)))
