import numpy as np
import pytest

import grenade as g
from tests import checks
from tests.checks import noise
from tests.engine import assert_close
from tests.networks import Case

FC = g.FullyConnected


def test_a_repeated_block_is_independent_blocks():
    network = g.Network(3, *[g.Residual(g.Sequential(FC(3, 3), g.Tanh()))] * 3, seed=0)
    assert len({network.parameters[f"{i}.0.weight"].tobytes() for i in range(3)}) == 3


def test_a_trained_network_nests_with_its_weights_but_not_its_optimizer_state():
    x, inner = noise((5, 3)), g.Network(3, FC(3, 3), g.BatchNorm(3), seed=0)
    inner = inner.train(g.Adam(0.1), x, x)
    outer = g.Network(3, inner, inner, FC(3, 2), seed=1, dtype="float64")
    assert (outer[0].parameters, outer[1].buffers) == (inner.parameters, inner.buffers)
    assert (outer[0].dtype, outer.steps, outer.momentum.norm()) == (np.float64, 0, 0)
    assert_close(inner(inner(x)), outer[:2](x))
    trained = outer.train(g.SGD(0.1), x, x[:, :2])
    assert trained[0].parameters != trained[1].parameters


def test_slices_share_out_the_layers():
    network, x = g.Network(3, FC(3, 4), g.Tanh(), FC(4, 2), g.Relu(), seed=0), noise((5, 3))
    assert network.shapes == ((3,), (4,), (4,), (2,), (2,))
    for cut in (0, 1, 2, -1, 4, 9):
        assert_close(network[cut:](network[:cut](x)), network(x))
    assert list(network[2:].parameters) == ["0.weight", "0.bias"]
    assert (network[-2].weight == network.parameters["2.weight"]).all()
    assert network.layers == tuple(network) == tuple(network[i] for i in range(len(network)))
    with pytest.raises(IndexError, match="no layer 4"):
        network[4]
    with pytest.raises(ValueError, match="no step"):
        network[::2]
    with pytest.raises(KeyError, match="parameters"):
        network["0.weight"]


def test_sequential_slices_too():
    block = g.Network(3, g.Sequential(FC(3, 4), g.Tanh(), FC(4, 2)), seed=0)[0]
    assert g.Network(4, *block[1:]).parameters["1.weight"].tolist() == block[2].weight.tolist()


def test_the_parts_of_a_block_have_their_weights():
    block = g.Concat(g.Residual(FC(2, 2)), g.Merge(FC(2, 3), FC(2, 3)))
    network = g.Network(2, block, seed=0).train(g.Adam(0.1), [1, 2], np.ones(5))
    residual, merge = network[0].branches
    assert (residual.block.weight == network.parameters["0.0.weight"]).all()
    assert (merge.branches[1].momentum["bias"] == network.momentum["0.1.1.bias"]).all()


@pytest.mark.parametrize("optimizer", [g.AdamW(0.1), g.LearningParameters(0.1, 0.9, 0.5)], ids=repr)
def test_frozen_never_changes_and_thaws(optimizer):
    block = g.Sequential(g.Embedding(4, 3), g.Flatten(), FC(6, 70), g.BatchNorm(70), FC(70, 70))
    network = g.Network(2, g.Frozen(block), FC(70, 1), seed=0)
    x, y = np.array([[0, 1], [2, 3]]), [0, 1]
    trainer = g.Trainer(network, optimizer, g.Huber())
    trainer.step(x, y)
    everything = network.parameters.from_vector(np.ones(network.parameters.to_vector().size))
    pure = network.train(optimizer, x, y), network.apply_update(optimizer, everything)
    for trained in (trainer.network, *pure):
        assert (trained[0].parameters, trained.buffers) == (network[0].parameters, network.buffers)
        assert trained[1].parameters != network[1].parameters
    thawed = g.Network(2, network[0].block, network[1])
    assert thawed.parameters == network.parameters
    assert thawed.train(optimizer, x, y)[0].parameters != network[0].parameters


def test_a_thousand_layers():
    layers = [layer for _ in range(500) for layer in (FC(4, 4, init="orthogonal"), g.Sinusoid())]
    network, x = g.Network(4, *layers, seed=0, dtype="float64"), noise((3, 4))
    checks.check_step(Case(network, x), g.SGD(0.01))
    assert len(network.summary().splitlines()) == 1003


def test_nesting_up_to_the_limit_and_beyond():
    block = FC(2, 2)
    for depth in range(63):
        block = (g.Residual, g.Sequential, g.Merge)[depth % 3](block)
    network = g.Network(2, block, seed=0, dtype="float64")
    assert checks.check_against_oracle(Case(network, noise((3, 2))))
    with pytest.raises(ValueError, match="at most 64 deep"):
        g.Sequential(network)


def test_doubling_a_block_is_refused_before_it_fills_the_memory():
    block = g.Relu()
    for _ in range(15):
        block = g.Sequential(block, block)
    with pytest.raises(ValueError, match="at most 100000 layers"):
        g.Sequential(block, block)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: g.Sequential(g.Relu), TypeError, r"did you mean Relu\(\)"),
        (lambda: g.Network(3, [g.Relu()]), TypeError, "unpack a list"),
        (lambda: g.Network(g.Relu()), TypeError, "shape of one sample"),
        (lambda: g.Concat(), ValueError, "at least one branch"),
    ],
)
def test_what_is_not_a_layer(make, error, message):
    with pytest.raises(error, match=message):
        make()
