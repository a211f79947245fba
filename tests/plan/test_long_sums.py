"""Float32 sums of millions of equal terms, which all round the same way, keep their digits."""

import numpy as np
import pytest

import grenade as g
from tests.engine import bits

Conv, FC = g.Convolution, g.FullyConnected
MANY = 2**21

CASES = {  # layer, shape of a batch
    "mean of an image": (g.GlobalAveragePooling(), (1, 1, 2048, 2048)),
    "means of interleaved images": (g.GlobalAveragePooling(), (8, 1, 512, 512)),
    "overlapping windows": (g.AveragePooling((1, 30_000), stride=1), (1, 1, 1, 60_000)),
    "dot product": (FC(MANY, 2), (2, MANY)),
    "input gradient": (FC(2, MANY), (2, 2)),
    "streamed input gradient": (FC(128, 2**18), (1, 128)),
    "weight and bias gradients": (FC(2, 2), (4 * MANY, 2)),
    "narrow weight gradient": (FC(2, 20), (MANY // 4, 2)),
    "recurrent weight gradients": (g.BasicRecurrent(1, 1), (2048, 512, 1)),
    "kernel gradient by rows": (Conv(1, 1, 3), (1, 1, 2048, 2048)),
    "kernel gradient unfolded": (Conv(1, 9, 2, stride=2), (1, 1, 2048, 2048)),
    "kernel gradient interleaved": (Conv(1, 1, 2), (8, 1, 512, 512)),
    "kernel gradient by Winograd": (Conv(16, 16, 3), (8, 16, 256, 256)),
    "large kernel": (Conv(1, 2, 512), (8, 1, 512, 512)),
    "batch norm": (g.BatchNorm(1), (MANY, 1)),
    "layer norm": (g.LayerNorm(2), (MANY, 2)),
    "bag": (g.SparseLinear(MANY, 2), (1, MANY)),
    "column of bags": (g.SparseLinear(1, 2), (MANY, 1)),
}


def results(layer, size, dtype):
    shape = ("time", 1) if isinstance(layer, g.BasicRecurrent) else size[1:]
    network = g.Network(shape, layer, dtype=dtype)
    tenths = {name: np.full(a.shape, 0.1, np.float32) for name, a in network.parameters.items()}
    network = network.with_parameters(tenths)
    tape, y = network.run_forwards(np.full(size, 0.1, np.float32))
    gradients, dx = network.run_gradient(tape, np.full(y.shape, 0.1, np.float32))
    return {"y": y, "dx": dx, **gradients}


@pytest.mark.parametrize("case", CASES)
def test_float32_agrees_with_float64(case, threads):
    exact, found = results(*CASES[case], "float64"), results(*CASES[case], "float32")
    for name, expected in exact.items():
        error = np.abs(found[name] - expected).max() / max(np.abs(expected).max(), 0.1)
        assert error < 1e-4, name
    threads(3)
    assert bits(*results(*CASES[case], "float32").values()) == bits(*found.values())


def test_the_mean_of_a_large_image(isa):
    network = g.Network((1, 2048, 2048), g.GlobalAveragePooling())
    assert network(np.full((1, 2048, 2048), 0.1)).item() == pytest.approx(0.1, rel=1e-5)


def test_long_rows(isa):
    row = np.tile(np.float32([0.1, 0.7, 0.7]), MANY)
    probabilities = g.Network(row.size, g.Softmax())(row)
    assert probabilities.sum(dtype=float) == pytest.approx(1, rel=1e-5)
    normalized = g.Network(row.size, g.LayerNorm(row.size, eps=1e-12))(row)
    assert normalized[:3] == pytest.approx(np.array([-2, 1, 1]) / np.sqrt(2), rel=1e-5)
    trainer = g.Trainer(g.Network(row.size, g.Relu()), g.SGD(0.1), g.MeanSquaredError())
    loss = trainer.step(row[None], np.zeros((1, row.size)), sample_weight=[1])
    assert loss == pytest.approx(0.33, rel=1e-5)


@pytest.mark.parametrize("batch", [1, 16])
def test_an_infinite_pixel_spoils_only_the_outputs_near_it(batch, isa):
    x = np.ones((batch, 16, 12, 12), np.float32)
    x[0, 0, 5, 5] = np.inf
    spoiled = ~np.isfinite(g.Network((16, 12, 12), Conv(16, 16, 3), seed=0)(x))
    assert spoiled[0, :, 3:6, 3:6].all()
    spoiled[0, :, 3:6, 3:6] = False
    assert not spoiled.any()


@pytest.mark.parametrize("kind", [Conv, g.Deconvolution])
@pytest.mark.parametrize("pixel", [(0, 0), (5, 6), (10, 10)])
def test_an_infinite_pixel_gives_the_same_in_any_batch(kind, pixel, isa):
    network = g.Network((16, 11, 11), kind(16, 16, 3), seed=0)
    x = np.random.default_rng(0).normal(size=(19, 16, 11, 11)).astype(np.float32)
    clean = network(x)
    x[17, 3, *pixel] = np.inf
    y = network(x)
    assert not np.isnan(y).any()
    np.testing.assert_allclose(y[17], network(x[17]), atol=1e-5)
    np.testing.assert_array_equal(y[:17], clean[:17])
