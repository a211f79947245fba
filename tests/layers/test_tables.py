import tracemalloc

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close, bits

OPTIMIZERS = [
    g.SGD(0.1, momentum=0.9, weight_decay=0.1),
    g.AdamW(0.1),
    g.LearningParameters(0.1, 0.9, 0.1),
]


def test_embedding_options_are_pytorchs():
    torch = pytest.importorskip("torch")
    module = torch.nn.Embedding(6, 4, 1, max_norm=1.5, scale_grad_by_freq=True).double()
    layer = g.Embedding(6, 4, padding_index=1, max_norm=1.5, scale_by_frequency=True)
    layer = layer.initialized(5, dtype="float64").with_parameters(module.state_dict())
    before, ids, dy = bits(layer.weight), [[0, 1, 2, 2, 5], [2, 0, 1, 3, 3]], noise((2, 5, 4))
    expected = module(torch.tensor(ids))
    expected.backward(torch.tensor(dy).double())
    tape, y = layer.run_forwards(ids)
    assert_close(y, expected.detach())
    assert_close(layer.run_backwards(tape, dy)[0]["weight"], module.weight.grad)
    assert bits(layer.weight) == before


def test_the_padding_row_starts_at_zero():
    weight = g.Embedding(4, 3, padding_index=2).initialized(1).weight
    assert weight.any(axis=1).tolist() == [True, True, False, True]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("sparse", [True, False])
def test_only_lazy_updates_leave_other_rows_alone(optimizer, sparse):
    network = g.Network(2, g.Embedding(5, 3, sparse=sparse), seed=0)
    trainer, target = g.Trainer(network, optimizer, g.Huber()), np.ones((2, 3))
    for ids in ([0, 1], [1, 3]):
        before, network = network, network.train(optimizer, ids, target, g.Huber())
        trainer.step(ids, target)
    assert_close(trainer.network.parameters, network.parameters)
    moved = (network[0].weight != before[0].weight).any(axis=1)
    assert moved.tolist() == [not sparse, True, not sparse, True, not sparse]
    assert (network.momentum["0.weight"][0] == before.momentum["0.weight"][0]).all() == sparse


def test_gradients_hold_touched_rows_only_and_add_up():
    network = g.Network(2, g.Embedding(400_000, 8, sparse=True), seed=0)
    trainer, target = g.Trainer(network, g.SGD(0.1), g.Huber()), np.ones((2, 8))
    trainer.step([1, 2], target)
    tracemalloc.start()
    trainer.step([5, 399_999], target)
    total = 2 * network.back_propagate([7, 3], target) - network.back_propagate([3, 9], target)
    indices, values = total.touched_rows("0.weight")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert indices.tolist() == [3, 7, 9]
    assert_close(values, np.c_[[1, 2, -1]] * (network[0].weight[indices] - 1))
    assert total.norm() == pytest.approx(np.linalg.norm(total["0.weight"]))


@pytest.fixture(scope="module")
def long_table():
    """Row i holds i % 2. Its last index is odd, and so beyond float32."""
    count = 2**24 + 2
    return g.Embedding(
        count, 1, init=lambda shape, rng: np.tile(np.int8([[0], [1]]), (count // 2, 1))
    )


@pytest.mark.parametrize(
    "before",
    [
        [],
        [g.Slice(1, 2), g.Flatten()],
        [g.Concat(g.Slice(0, 1), g.Slice(1, 2))],
        [g.LastStep()],
        [g.Dropout(0), g.Frozen(g.Trivial())],
    ],
    ids=repr,
)
def test_large_indices_stay_exact(long_table, before):
    network = g.Network((2, 2), *before, long_table)
    for dtype in (np.int32, np.uint64, np.float64):
        assert (network(np.full((3, 2, 2), 2**24 + 1, dtype)) == 1).all()
    assert network(np.full((2, 2), 2**24 + 1), lengths=1).flat[0] == 1


def test_large_indices_that_would_be_rounded_are_refused(long_table):
    with pytest.raises(g.ShapeError, match=r"layer 1 \(Embedding\).*float32"):
        g.Network(1, g.Relu(), long_table)([1])


def test_flattened_padding_is_index_zero():
    network = g.Network((2, 2), g.Flatten(), g.Embedding(3, 1))
    assert_close(network([[1, 2], [-1, 9]], lengths=1), network([[1, 2], [0, 0]]))


def test_an_embedding_follows_slice_on_a_mixed_table():
    category = g.Sequential(g.Slice(0, 1), g.Embedding(3, 2), g.Flatten())
    network = g.Network(3, g.Concat(category, g.Slice(1, 3)), seed=0)
    table = network.parameters["0.0.1.weight"]
    assert_close(network([[2, 0.5, 1.5]]), [[*table[2], 0.5, 1.5]])
    with pytest.raises(ValueError, match=r"layer 0.0.1 \(Embedding\).*1.5 is not a whole number"):
        network([1.5, 0, 0])
    with pytest.raises(ValueError, match="nan"):
        network([np.nan, 0, 0])


DENSE = np.array([[0, 2, 0, 0, -1], [0, 0, 0, 0, 0], [3, 0, 0, 0, 4.0]])


def sparse_forms():
    yield g.Sparse([[1, 4], [], [4, 0, 4]], [[2, -1], [], [1, 3, 3]])
    yield g.Sparse(np.array([[1, 4], [0, 0], [0, 4]]), np.array([[2, -1], [0, 0], [3, 4]]))
    scipy = pytest.importorskip("scipy.sparse")
    yield from (kind(DENSE) for kind in (scipy.csr_matrix, scipy.csr_array, scipy.coo_array))


@pytest.mark.parametrize("first", [g.SparseLinear(5, 4), g.FullyConnected(5, 4)], ids=repr)
def test_sparse_input_is_the_dense_one(first, isa):
    network, target = g.Network(5, first, g.Tanh(), seed=0), noise((3, 4))
    expected = network.train(g.Adam(0.1), DENSE, target, g.Huber())
    assert_close(network(g.Sparse([4, 1], [-1, 2])), network(DENSE[0]))
    for x in sparse_forms():
        assert_close(network(x), network(DENSE))
        assert_close(network.back_propagate(x, target), network.back_propagate(DENSE, target))
        trainer = g.Trainer(network, g.Adam(0.1), g.Huber())
        trainer.step(x, target)
        assert_close(trainer.network.parameters, expected.parameters)


def test_sparse_linear_is_always_lazy():
    network = g.Network(5, g.SparseLinear(5, 2), seed=0)
    for x in (DENSE, g.Sparse([[1, 4, 2], [], [0, 4]], [[2, -1, 0], [], [3, 4]])):
        trained = network.train(OPTIMIZERS[0], x, np.ones((3, 2)))
        moved = (trained[0].weight != network[0].weight).any(axis=0)
        assert moved.tolist() == DENSE.any(axis=0).tolist()


def test_many_sparse_samples_are_predicted_without_a_dense_copy():
    network = g.Network(1_000_000, g.SparseLinear(1_000_000, 2, bias=False), seed=0)
    indices = np.random.default_rng(0).integers(1_000_000, size=(3000, 2))
    y = network(g.Sparse(indices, np.ones((3000, 2))))
    assert_close(y, network[0].weight.T[indices].sum(1), scale=1e-3)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: g.Sparse([5], [1]), IndexError, "index 5"),
        (lambda: g.Sparse([-1], [1]), IndexError, "index -1"),
        (lambda: g.Sparse([0.5], [1]), ValueError, "whole"),
        (lambda: g.Sparse([[1, 2], [3]], [[1], [2, 3]]), g.ShapeError, "one value for each index"),
    ],
)
def test_bad_sparse_input(make, error, message):
    with pytest.raises(error, match=message):
        g.Network(5, g.SparseLinear(5, 2))(make())
