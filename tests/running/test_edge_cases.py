"""Faults that other libraries have shipped, on every path that a kernel can take.

Batches of 1, 3 and 16 reach fused and plain plans and both layouts; the repeats fill vector bodies
as well as tails.
"""

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close, bits

FC, NAN, INF = g.FullyConnected, np.nan, np.inf
each_batch = pytest.mark.parametrize("batch", [1, 3, 16])
pytestmark = pytest.mark.usefixtures("isa")


def check(layers, x, y, dx=None, *, batch):
    """Each sample gives y, and dx for an output gradient of ones."""
    network, samples = g.Network(np.shape(x), *layers), np.stack([x] * batch)
    tape, found = network.run_forwards(samples)
    for output in (found, network(samples)):
        np.testing.assert_allclose(output, [y] * batch, rtol=1e-6, atol=1e-30)
    if dx is not None:
        slope = network.run_backwards(tape, np.ones_like(found))[1]
        np.testing.assert_allclose(slope, [dx] * batch, rtol=1e-6, atol=1e-30)


def test_extreme_scores():
    for classes in (2, 19):
        for score in (-1000, 1000):
            check([g.Softmax()], [score] * classes, [1 / classes] * classes, batch=3)
    value, gradient = g.CrossEntropy()(np.float32([0, -200]), 1)
    assert (value, gradient.tolist()) == (200, [1, -1])
    joined = g.Network(2, g.Softmax())
    assert joined.back_propagate([0, -200], 1, g.CrossEntropy()).loss == 200


@each_batch
def test_overflow_inside_an_activation(batch):
    check([g.Softplus()], [150, -150] * 9, [150, 0] * 9, [1, 0] * 9, batch=batch)


@each_batch
def test_nan_is_not_hidden(batch):
    check([g.Relu()], [NAN, -2, 3] * 7, [NAN, 0, 3] * 7, batch=batch)
    identity = g.Convolution(1, 1, 1, bias=False, init=lambda shape, rng: np.ones(shape))
    check([identity, g.Relu()], [[NAN, -2, 3] * 7], [[[NAN, 0, 3] * 7]], batch=batch)
    check([FC(2, 21), g.Relu()], [NAN, 1], [NAN] * 21, batch=batch)
    check([g.Pooling((1, 2))], [[4, NAN, NAN, 4] * 9], [[[NAN] * 18]], batch=batch)
    for window in np.where(np.eye(4), NAN, 4).reshape(4, 2, 2):
        check([g.Pooling(2)], np.tile(window, 9), [[[NAN] * 9]], batch=batch)


@each_batch
@pytest.mark.parametrize("value", [-INF, 5])
def test_of_tied_maxima_the_first_takes_the_gradient(value, batch):
    check([g.Pooling((1, 2))], [[value] * 18], [[[value] * 9]], [[1, 0] * 9], batch=batch)
    check([g.Pooling(2)], [[value] * 18] * 2, [[[value] * 9]], [[1, 0] * 9, [0] * 18], batch=batch)
    check([g.Pooling(3, padding=1)], [[value] * 2], [[[value]]], [[1, 0]], batch=batch)


def test_loss_and_gradient_are_averaged_alike():
    value, gradient = g.MeanSquaredError()(np.float32([[1, 2, 3]]), np.zeros((1, 3)))
    assert_close(np.float32([value, *gradient[0]]), [14 / 3, 2 / 3, 4 / 3, 2])


def test_nothing_broadcasts_silently():
    network, loss = g.Network(1, g.Trivial()), g.MeanSquaredError()
    assert loss([[0], [4]], [0, 4])[0] == 0
    assert network.back_propagate([[0], [4]], [0, 4]).loss == 0
    assert g.Trainer(network, g.SGD(1), loss).step([[0], [4]], [0, 4]) == 0
    for target in ([4], [[4]], 4, [[0, 4]]):
        with pytest.raises(g.ShapeError):
            network.back_propagate([[0], [4]], target)
    with pytest.raises(g.ShapeError):
        network.run_backwards(network.run_forwards([[0], [4]])[0], [[1]])


def test_a_window_wider_than_its_input():
    window = {"dilation": 3, "stride": 2}
    for layer in (g.Convolution1D(6, 1, 3, **window), g.Convolution(1, 1, 3, **window)):
        with pytest.raises(g.ShapeError, match="window"):
            g.Network((6, 6), layer)
    with pytest.raises(g.ShapeError, match="window"):
        g.Network((6, 6), g.Pooling(3, **window))
    with pytest.raises(g.ShapeError, match="7 or more steps"):
        g.Network(("time", 1), g.Convolution1D(1, 1, 3, **window))(np.ones((6, 1)))


@pytest.mark.parametrize("setting", ["kernel", "stride", "dilation", "padding"])
def test_zero_or_absurd_sizes(setting):
    for size in (-1, 2**62, *([] if setting == "padding" else [0])):
        window = {"kernel": 3, setting: size}
        for kind in (g.Convolution, g.Deconvolution, g.Convolution1D):
            with pytest.raises(ValueError, match=setting):
                kind(1, 1, **window)
        with pytest.raises(ValueError, match=setting):
            g.Pooling(**window)


def test_large_sizes_are_exact():
    network = g.Network((3, 2**16, 2**16 + 1), g.Pad(1, 0, 0, 0), g.Flatten())
    assert network.shapes[-1] == (3 * 2**16 * (2**16 + 2),)
    with pytest.raises(g.ShapeError, match="more elements than any memory"):
        g.Network((2**31, 2**31), g.Relu())


@pytest.mark.parametrize("length", [7, 8])
def test_sizes_lost_by_a_stride_come_back(length):
    window = {"stride": 2, "padding": 1}
    back = g.Deconvolution(1, 1, 3, output_padding=length - 7, **window)
    network = g.Network((1, length, length), g.Convolution(1, 1, 3, **window), back)
    assert network(np.ones((1, length, length))).shape == (1, length, length)


def test_a_last_batch_of_one_row():
    trainer = g.Trainer(g.Network(3, FC(3, 3), g.BatchNorm(3)), g.Adam(0.01), g.Huber())
    trainer.fit(noise((9, 3)), noise((9, 3), 1), batch_size=4)
    assert trainer.steps == 3
    assert np.isfinite(trainer.network.buffers.norm() + trainer.network.parameters.norm())


@pytest.mark.parametrize("nothing", [{"lengths": [0, 0]}, {"sample_weight": [0, 0]}])
@pytest.mark.parametrize("loss", [g.Huber(), g.CrossEntropy(), None], ids=repr)
def test_nothing_left_to_average(nothing, loss):
    network = g.Network(("time", 3), g.GRU(3, 2), g.BatchNorm(2))
    x, y = noise((2, 4, 3)), np.full((2, 4, 2), 0.5)
    gradients = network.back_propagate(x, y, loss, **nothing)
    assert (gradients.loss, gradients.norm()) == (0, 0)
    trainer = g.Trainer(network, g.Adam(0.1), loss or g.Huber(), clip_norm=1)
    assert trainer.step(x, y, **nothing) == 0
    assert trainer.network.parameters == network.parameters


def test_a_repeated_index_adds_up():
    table = g.Embedding(3, 1).initialized(3)
    gradients, _ = table.run_backwards(table.run_forwards([2, 0, 2])[0], [[1], [10], [100]])
    assert gradients["weight"].ravel().tolist() == [10, 0, 101]


@pytest.mark.parametrize("index", [3, -1, 2**32, 3.0, np.uint64(2**63)])
def test_an_index_out_of_range_is_named(index):
    with pytest.raises(IndexError, match=f"{int(index)} is out of range"):
        g.Network(1, g.Embedding(3, 1))([index])


def layouts_of(x, folder):
    np.save(folder / "x.npy", x)
    yield np.load(folder / "x.npy", mmap_mode="r")
    yield np.repeat(x, 2, axis=1)[:, ::2]
    yield x[::-1].copy()[::-1]
    yield np.asfortranarray(x)
    yield x.astype(">f4")
    yield np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    yield from (x.astype(dtype) for dtype in (np.float16, np.longdouble, np.int8, object))


def test_memory_layout_does_not_matter(tmp_path):
    network, x = g.Network(6, FC(6, 6), g.Tanh()), np.round(3 * noise((6, 6)))

    def results(array):
        trainer = g.Trainer(network, g.SGD(0.1), g.Huber())
        losses = [trainer.step(given, given) for given in (x, x, array, array)]
        tape, y = network.run_forwards(array)
        predictions = [network(given) for given in (x, x, array, array)]
        return bits(losses, predictions, y, *network.run_backwards(tape, array))

    for array in layouts_of(x, tmp_path):
        assert results(array) == results(x)
        assert (array == x).all()


def test_decaying_optimizer_state_is_flushed_not_left_subnormal():
    network = g.Network(3, FC(3, 7), seed=0)
    trainer = g.Trainer(network, g.Adam(1e-3, betas=(0.9, 0.9)), g.Huber())
    trainer.step(np.ones(3), np.ones(7))
    for _ in range(1200):
        trainer.step(np.ones(3), np.ones(7), sample_weight=0)
        for slot in trainer.network.optimizer_state.values():
            sizes = np.abs(slot.to_vector())
            assert not ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()
    assert trainer.network.momentum.norm() == 0


@pytest.mark.parametrize(
    "f", [np.zeros_like, np.ones_like, lambda x: np.zeros(3) + g.constant(0.0)]
)
def test_an_output_that_ignores_its_input_has_a_gradient_of_zeros(f):
    net, x = g.Network(3, g.Lambda(f)), np.ones((2, 3))
    for _ in range(2):
        assert net.run_gradient(net.run_forwards(x)[0], x)[1].tolist() == [[0] * 3] * 2
    assert not net.jacobian(x).any()
