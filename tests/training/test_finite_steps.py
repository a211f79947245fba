"""A step that would leave anything not finite is refused whole, and every other step is taken."""

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import DTYPES, bits

FC = g.FullyConnected

OPTIMIZERS = [
    g.LearningParameters(0.1, 0.9, 0.01),
    g.LearningParameters(0.1, 1e5, 0),
    g.SGD(0.1),
    g.SGD(1e30),
    g.SGD(1e39),
    g.SGD(0.1, weight_decay=1e6),
    g.SGD(10, momentum=0.99, nesterov=True),
    g.Adam(0.1),
    g.Adam(0.1, eps=0),
    g.Adam(0.1, eps=1e-50),
    g.Adam(1e37, amsgrad=True, weight_decay=0.1),
    g.AdamW(1e4, weight_decay=100),
    g.RMSProp(0.1),
    g.RMSProp(1e30, momentum=0.9, centered=True),
    g.SignSGD(1e38),
    g.Signum(0.1, wd_lh=1e7),
    g.FTML(0.1),
    g.FTRL(0.1),
    g.FTRL(0.1, beta=0),
]


def arrays(network):
    return bits(network.parameters, network.buffers, *network.optimizer_state.values())


def is_finite(network):
    tensors = network.parameters, network.buffers, *network.optimizer_state.values()
    return all(np.isfinite(each.to_vector()).all() for each in tensors)


def given_gradient(output, target):
    return 1.0, target


def dense(batch):
    return (
        FC(100, 100),
        100,
        lambda size: (noise((batch, 100)) * 1e-3, noise((batch, 100)) * np.float64(size)),
    )


def table(**settings):
    indices = np.array([[1], [3], [3]])
    return (
        g.Embedding(5, 9, **settings),
        1,
        lambda size: (indices, noise((3, 1, 9)) * np.float64(size)),
    )


NETWORKS = {
    "dense": dense(3),
    "fused": dense(1),
    "table": table(),
    "lazy": table(sparse=True),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_just_the_steps_that_overflow_are_refused(optimizer, kind, dtype, isa):
    layer, shape, batch_of = NETWORKS[kind]
    trainer = g.Trainer(g.Network(shape, layer, seed=0, dtype=dtype), optimizer, given_gradient)
    root = float(np.finfo(dtype).max) ** 0.5
    # What a large gradient leaves in the state may overflow only steps later.
    for size in [1, 0, 1, root / 10, root * 1e4, 1, root / 100 * root, *[1] * 12]:
        before, (x, y) = trainer.network, batch_of(size)
        unchecked = before.train(optimizer, x, y, given_gradient)
        if is_finite(unchecked):
            trainer.step(x, y)
            assert is_finite(trainer.network)
        else:
            with pytest.raises(g.DivergenceError):
                trainer.step(x, y)
            assert (arrays(trainer.network), trainer.steps) == (arrays(before), before.steps)


def test_ftrl_on_a_huge_input():
    trainer = g.Trainer(g.Network(1, FC(1, 1), seed=0), g.FTRL(0.1), g.Huber())
    before = arrays(trainer.network)
    with pytest.raises(g.DivergenceError, match="not finite"):
        trainer.step([1e22], [0])
    assert arrays(trainer.network) == before


def test_the_weights_beyond_a_frozen_layer_are_checked():
    network = g.Network(1, FC(1, 1), g.Frozen(FC(1, 1)), FC(1, 1), seed=0)
    network = network.with_parameters({**network.parameters, "2.bias": [3e38]})
    trainer = g.Trainer(network, g.SGD(0.1, weight_decay=30), given_gradient)
    with pytest.raises(g.DivergenceError, match="updated weight"):
        trainer.step([0], [0])


@pytest.mark.parametrize(
    "optimizer",
    [
        g.SGD(0.1),
        g.SGD(0.1, momentum=0.9, nesterov=True),
        g.LearningParameters(0.1, 0.9, 0),
        g.Adam(0.1),
        g.AdamW(0.1),
        g.RMSProp(0.01),
        g.Muon(0.1),
    ],
    ids=repr,
)
def test_a_bias_of_minus_infinity_may_mask_a_class(optimizer):
    network = g.Network(2, FC(2, 3), seed=0)
    network = network.with_parameters({**network.parameters, "0.bias": [0, 0, -np.inf]})
    trainer = g.Trainer(network, optimizer, g.CrossEntropy())
    assert trainer.step([1, 2], 0) > trainer.step([1, 2], 0)
    assert trainer.network.parameters["0.bias"][2] == -np.inf


@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e20), ("float64", 1e160)])
def test_statistics_that_overflow_are_refused(dtype, huge, isa):
    network = g.Network(1, g.BatchNorm(1), dtype=dtype)
    trainer, y = g.Trainer(network, g.SGD(0.1), g.Huber()), np.zeros((2, 1))
    before = arrays(trainer.network)
    with pytest.raises(g.DivergenceError, match=r"BatchNorm.*variance"):
        trainer.step([[huge], [0]], y)
    assert arrays(trainer.network) == before
    trainer.step([[1], [0]], y)
    assert trainer.network.buffers.to_vector() == pytest.approx([0.05, 0.95])
