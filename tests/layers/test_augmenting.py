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
