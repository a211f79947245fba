import numpy as np
import pytest

import grenade as g


def test_flips_and_shifts_are_for_training_only():
    images = np.tile(np.arange(1.0, 21).reshape(1, 1, 4, 5), (400, 2, 1, 1))
    flip, shift = (
        g.Network((2, 4, 5), each, seed=0) for each in (g.RandomFlip(), g.RandomShift(1))
    )
    for network in flip, shift:
        np.testing.assert_array_equal(network.predict(images), images)
    padded = np.pad(images[0], [(0, 0), (1, 1), (1, 1)])
    shifts = [
        padded[:, row : row + 4, column : column + 5] for row in range(3) for column in range(3)
    ]
    for network, expected in (flip, [images[0], images[0, ..., ::-1]]), (shift, shifts):
        found, counts = np.unique(network.run_forwards(images)[1], axis=0, return_counts=True)
        np.testing.assert_array_equal(found, np.unique(expected, axis=0))
        assert counts.min() > 0.6 * counts.mean()


@pytest.mark.parametrize("layer", [g.RandomFlip(), g.RandomShift(2)])
def test_the_gradient_goes_back_the_same_way(layer):
    x, dy = np.random.default_rng(0).normal(size=(2, 9, 2, 4, 5))
    network = g.Network((2, 4, 5), layer, dtype=np.float64)
    tape, y = network.run_forwards(x)
    assert np.vdot(network.run_backwards(tape, dy)[1], x) == pytest.approx(np.vdot(dy, y))
    with pytest.raises(g.ShapeError):
        g.Network(5, layer)


@pytest.mark.parametrize("moving", [g.RandomFlip(), g.RandomShift(1)])
@pytest.mark.parametrize(
    "layers",
    [
        [g.Convolution(1, 2, 1)],
        [g.Pooling(2), g.Convolution(1, 2, 1)],
        [g.Convolution(1, 1, 1), g.Flatten(), g.Sigmoid()],
        [g.Flatten(), g.FullyConnected(24, 24), g.Reshape(4, 6)],
    ],
)
def test_an_image_cannot_move_without_its_mask(moving, layers):
    net, x = g.Network((1, 4, 6), moving, *layers), np.ones((2, 1, 4, 6))
    with pytest.raises(
        ValueError, match=r"layer 0 \(Random\w+\) moves the pixels.*y together.*augment="
    ):
        g.Trainer(net, g.SGD(0.1), g.Huber()).step(x, net(x))
    with pytest.raises(ValueError, match="moves the pixels"):
        net.back_propagate(x, net(x))
    frozen = g.Network((1, 4, 6), g.Frozen(moving), *layers)
    assert frozen.back_propagate(x, frozen(x)).loss == 0


@pytest.mark.parametrize(
    "layers",
    [
        [g.Convolution(1, 3, 1), g.GlobalAveragePooling(), g.Flatten()],
        [g.Convolution(1, 3, (4, 6)), g.Flatten()],
        [g.Flatten(), g.FullyConnected(24, 6), g.Reshape(2, 3)],
        [g.Reshape(4, 6), g.TransformerBlock(6, 2), g.Lambda(lambda x: x[0])],
    ],
)
def test_it_can_where_the_target_is_of_the_whole_image(layers):
    net, x = g.Network((1, 4, 6), g.RandomFlip(), *layers), np.ones((2, 1, 4, 6))
    assert np.isfinite(g.Trainer(net, g.SGD(0.1), g.Huber()).step(x, net(x)))
