"""Inference from weights that were packed once, and over padding that it passes by."""

import gc
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grenade as g
from grenade._base.runtime import native
from grenade._plan.operations import NO_EPILOGUE, call
from tests.engine import DTYPES, ISAS, assert_close, bits, using_isa


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def copied(net):
    """The layers' matrices of which it holds a packed copy."""
    weights = net._inferring
    states = weights.packed.memory[: len(weights.spec.packable)]
    return [key for key, state in zip(weights.spec.packable, states, strict=False) if state]


def dense(inputs=40, outputs=50, **settings):
    layers = g.FullyConnected(inputs, outputs), g.Gelu(), g.FullyConnected(outputs, 20)
    return g.Network(inputs, *layers, seed=0, **settings)


def unpacked(net, x, **options):
    return net.run_forwards(x, training=False, **options)[1]


class Products(g.Module):
    """One matrix in both of its orientations, and one that has a column for each output."""

    def __init__(self, width, hidden):
        self.tied = g.Parameter((hidden, width), init="glorot")
        self.plain = g.Parameter((width, width), init="glorot")

    def forward(self, x):
        hidden = x @ self.tied.T
        return x + (np.tanh(hidden) * hidden) @ self.tied @ self.plain


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_call_gives_the_same_bits_on_any_threads(isa, threads, dtype):
    for rows, (depth, outputs) in itertools.product(
        [1, 3, 4, 7, 33, 97, 300], [(13, 16), (40, 67), (600, 130), (1100, 81), (4100, 17)]
    ):
        net, x = dense(depth, outputs, dtype=dtype), np.maximum(normal(rows, depth), 0)
        found = []
        for count in 1, 2, 3, 1:
            threads(count)
            found += bits(net.predict(x))
        assert len(set(found)) == 1, (rows, depth, outputs)
        assert_close(net.predict(x), unpacked(net, x))


def test_matrices_of_a_module_are_packed_in_either_orientation(isa):
    net, x = g.Network(24, Products(24, 70), seed=0), normal(37, 24)
    first, second = net.predict(x), net.predict(x)
    assert copied(net) == ["0.tied", "0.plain"]
    assert bits(first) == bits(second)
    assert_close(second, unpacked(net, x))


def test_the_copy_is_made_at_the_second_call():
    net, x = dense(), normal(32, 40)
    for _ in range(3):
        net.back_propagate(x, normal(32, 20))
    net.predict(x)
    assert net._inferring.packed.memory.size == 0
    net.predict(x)
    assert copied(net) == ["0.weight", "2.weight"]


def test_only_matrices_that_are_read_packed_are_copied():
    layers = g.Convolution(3, 32, 3), g.Flatten(), g.FullyConnected(6272, 32)
    net, x = (
        g.Network((3, 16, 16), *layers, g.FullyConnected(32, 64), seed=0),
        normal(40, 3, 16, 16),
    )
    for _ in range(3):
        net.predict(x[0])
    assert copied(net) == ["0.weight"]
    net.predict(x)  # which sums 6,272 terms in another way
    assert copied(net) == ["0.weight", "3.weight"]


def test_a_copy_is_read_once_it_is_made():
    net, x = dense(), normal(32, 40)
    net.predict(x), net.predict(x)
    net._inferring.packed.memory[64:] = 0xFF
    assert np.isnan(net.predict(x)).all()


def test_the_matrices_are_those_of_inference():
    class Heads(g.Module):
        def __init__(self):
            self.auxiliary, self.head = g.FullyConnected(32, 64), g.FullyConnected(32, 64)

        def forward(self, x):
            return self.auxiliary(x) if g.training() else self.head(x)

    net, x = g.Network(32, Heads(), seed=0), normal(40, 32)
    net.predict(x), net.predict(x)
    assert copied(net) == [*net.quantized()._inferring.spec.in_int8] == ["0.head.weight"]


def test_a_custom_layer_gets_few_rows_at_a_time():
    counts = []

    class Counting(g.CustomLayer):
        def output_shape(self, shape):
            return shape

        def forward(self, parameters, x, context):
            counts.append(len(x))
            return None, x

        def backward(self, parameters, saved, dy):
            return {}, dy

    g.Network(3, Counting()).predict(normal(5000, 3))
    assert (max(counts), sum(counts)) == (1024, 5000)


def test_a_network_that_comes_from_a_packed_one_reads_its_own_weights():
    net, x = dense(), normal(32, 40)
    net.predict(x), net.predict(x)
    trainer = g.Trainer(net, g.SGD(0.5), g.MeanSquaredError())
    trainer.predict(x), trainer.predict(x), trainer.step(x, normal(32, 20))
    assert_close(trainer.predict(x), unpacked(trainer.network, x))
    for other in (
        net.train(g.SGD(0.5), x, normal(32, 20)),
        net.with_parameters(net.parameters * 2),
        net[:2],
        pickle.loads(pickle.dumps(net)),
        trainer.network,
    ):
        assert not copied(other)
        for _ in range(3):
            assert_close(other.predict(x), unpacked(other, x))
        assert copied(other)


def test_the_copy_is_freed_with_its_network():
    net, x = dense(), normal(32, 40)
    survivor = net.with_parameters(net.parameters)  # which shares its plans and fast paths
    for _ in range(3):
        net.predict(x)
    copy = weakref.ref(net._inferring.packed.memory)
    del net
    gc.collect()
    assert copy() is None
    assert survivor.predict(x).shape == (32, 20)


def test_threads_may_ask_at_once():
    net, x = dense(300, 400), normal(16, 300)
    with ThreadPoolExecutor(4) as pool:
        assert len({y.tobytes() for y in pool.map(net.predict, [x] * 40)}) == 1


def test_a_copy_is_read_only_by_the_instruction_set_that_made_it():
    net, x = dense(), normal(32, 40)
    for name in ISAS * 2:
        with using_isa(name):
            for _ in range(3):
                assert_close(net.predict(x), unpacked(net, x))


@pytest.mark.parametrize("samples", [1, 5, 70])
def test_padded_steps_are_passed_by(isa, threads, samples):
    layers = g.FullyConnected(20, 48), g.TransformerBlock(48, 4), Products(48, 130)
    net, x = g.Network(("time", 20), *layers, seed=0), normal(samples, 23, 20)
    lengths = np.random.default_rng(1).integers(1, 24, samples)
    found = []
    for count in 1, 2, 3:
        threads(count)
        found.append(net.predict(x, lengths=lengths))
    assert len(set(bits(*found))) == 1
    assert_close(found[-1], unpacked(net, x, lengths=lengths))


@pytest.mark.parametrize("calls", [1, 3])
def test_a_product_gives_zeros_for_padding_that_it_passes_by(isa, calls):
    x, weight, bias = normal(40, 30), normal(64, 30), normal(64)
    lengths, y = np.array([10, 1, 0, 4]), np.ones((40, 64), np.float32)
    state, room = np.zeros(1, np.uint8), native.empty(weight.nbytes, np.dtype(np.uint8))
    operands = x, weight, state, room, calls > 1, bias, y, 40, lengths, 10, 1, 64, 30, True, False
    for _ in range(calls):
        call("matmul_packed", y.dtype, *operands, *NO_EPILOGUE)
    is_real = (np.arange(10) < lengths[:, None]).reshape(40, 1)
    assert_close(y, np.where(is_real, x @ weight.T + bias, 0))


CONVOLUTIONS = [
    ((3, 31, 29), g.Convolution(3, 64, 7, stride=2, padding=3)),
    ((20, 7, 7), g.Convolution(20, 130, 3, padding=1, bias=False)),
    ((70, 9, 13), g.Convolution(70, 45, 3, dilation=2, padding=5)),
    ((17, 10, 11), g.Convolution(17, 32, 1, stride=2)),
    ((2, 3, 600), g.Convolution(2, 48, (2, 5), stride=(1, 3))),
    ((1, 40, 41), g.Convolution(1, 32, 3)),
    ((301, 6), g.Convolution1D(6, 40, 4, padding="causal")),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "layer"), CONVOLUTIONS, ids=repr)
def test_convolutions_of_a_few_images(isa, threads, dtype, shape, layer):
    net, x = g.Network(shape, layer, g.Relu(), seed=0, dtype=dtype), normal(1, *shape)
    found = []
    for count in 1, 2, 3:
        threads(count)
        found.append(net.predict(x))
    assert copied(net)
    assert len(set(bits(*found))) == 1
    assert_close(found[-1], unpacked(net, x))
    assert_close(net.predict(np.concatenate([x, -x]))[1:], unpacked(net, -x))
