"""Sizes that reach each blocking, packing and threading path of the kernels."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import grenade as g
from tests import checks
from tests.engine import DTYPES, ISAS, using_isa
from tests.networks import Case, random_case

Conv, Deconv, FC = g.Convolution, g.Deconvolution, g.FullyConnected

PRODUCTS = [  # batch, inputs, outputs
    (1, 1031, 517), (1, 5, 1500), (1, 2048, 1), (2, 300, 301), (3, 513, 67), (4, 784, 130),
    (5, 1024, 256), (13, 257, 33), (37, 601, 3), (64, 512, 512), (128, 1024, 16), (301, 77, 129),
    (333, 290, 350), (700, 3, 47), (1025, 19, 1), (1100, 130, 10), (256, 1, 256),
]  # fmt: skip

IMAGES = [  # shape, layer, batch sizes
    ((1, 28, 28), Conv(1, 10, 5), (1, 19)),
    ((10, 12, 12), Conv(10, 16, 5), (3, 64)),
    ((3, 45, 47), Conv(3, 13, 7, stride=2, padding=3), (2, 9)),
    ((37, 9, 11), Conv(37, 70, 3, padding=1), (1, 17)),
    ((130, 7, 7), Conv(130, 67, 1), (2, 16)),
    ((20, 9, 9), Conv(20, 33, 1, stride=2), (1, 23)),
    ((2, 3, 700), Conv(2, 5, (2, 9), padding="same"), (1, 8)),
    ((2, 300, 2), Conv(2, 7, (4, 1), stride=(3, 1), dilation=(5, 1)), (3, 15)),
    ((24, 15, 15), Conv(24, 24, 3, padding=1, groups=24), (2, 16)),
    ((12, 17, 14), Conv(12, 36, 3, stride=2, groups=12), (1, 14)),
    ((18, 13, 13), Conv(18, 27, 3, padding=2, dilation=2, groups=3), (4, 31)),
    ((9, 6, 6), Conv(9, 40, 6), (1, 50)),
    ((16, 40, 48), Conv(16, 14, 3, padding=1), (1, 2)),
    ((6, 37, 45), Conv(6, 10, (3, 5), stride=(2, 1), padding=(0, 4), dilation=2, groups=2), (3,)),
    ((3, 2, 2101), Conv(3, 3, (2, 3), padding=(3, 1), groups=3), (1,)),
    ((5, 30, 29), Deconv(5, 4, 3, padding=1, dilation=2, output_padding=1), (1,)),
    ((2, 5, 5), Conv(2, 3, 3, padding=33, stride=4), (1, 16)),
    ((33, 7, 7), Deconv(33, 17, 4, stride=2, padding=1), (1, 18)),
    ((6, 20, 21), Deconv(6, 9, 3, stride=3, output_padding=2, dilation=2, groups=3), (2, 8)),
    ((50, 1, 1), Deconv(50, 20, 7), (3, 32)),
    ((10, 25, 70), g.Pooling(2), (3, 33)),
    ((3, 8, 54), g.Pooling(2), (1,)),
    ((7, 33, 35), g.Pooling(3, stride=2, padding=1, ceil_mode=True), (1, 24)),
    ((9, 30, 41), g.AveragePooling(3, stride=2, padding=1, count_include_pad=False), (2, 16)),
    ((70, 13, 13), g.GlobalAveragePooling(), (1, 25)),
    ((19, 23, 23), g.BatchNorm(19), (3,)),
    ((3, 21, 21), g.Sequential(Conv(3, 19, 3), g.BatchNorm(19), g.Silu(), g.Dropout(0.3)), (29,)),
    ((4, 19, 19), g.Sequential(g.Inception(4, 5, 3, 2), g.Pad(1, 2, 3, 0), g.Slice(2, 9)), (15,)),
]

SEQUENCES = [  # layer, features, batch, steps
    *(
        (cell(inputs, units), inputs, batch, steps)
        for cell in (g.LSTM, g.PeepholeLSTM, g.GRU, g.BasicRecurrent)
        for inputs, units, batch, steps in [
            (40, 300, 1, 9), (7, 131, 2, 20), (19, 257, 5, 4), (33, 100, 40, 5), (3, 16, 27, 30),
            (5, 643, 1, 4),
        ]
    ),
    (g.Bidirectional(g.GRU(9, 70)), 9, 33, 12),
    (g.Convolution1D(13, 21, 5, padding="causal", dilation=3), 13, 2, 400),
    (g.Convolution1D(20, 30, 4, stride=2, groups=5), 20, 17, 150),
    (g.LayerNorm(515), 515, 7, 30),
    (g.BatchNorm(131), 131, 21, 40),
    (g.Softmax(), 1003, 9, 11),
    (g.SparseLinear(150, 141), 150, 11, 9),
]  # fmt: skip


def case_of(shape, layer, size, dtype):
    network = g.Network(shape, layer, seed=0, dtype=dtype)
    if shape[0] != "time":
        return Case(network, checks.noise(size))
    lengths = np.random.default_rng(0).integers(size[1] + 1, size=size[0]) if size[0] > 2 else None
    if lengths is not None:
        lengths[lengths < network._ready.spec.shortest_length("")] = 0
    state = {name: checks.noise(a.shape) for name, a in network.initial_state(size[0]).items()}
    return Case(network, checks.noise(size), lengths, state or None)


CASES = [
    *(((n,), g.Sequential(FC(n, m), g.Tanh()), (batch, n)) for batch, n, m in PRODUCTS),
    *((shape, layer, (batch, *shape)) for shape, layer, batches in IMAGES for batch in batches),
    *((("time", n), layer, (batch, steps, n)) for layer, n, batch, steps in SEQUENCES),
]
each_case = pytest.mark.parametrize("sizes", CASES, ids=lambda c: f"{c[1]!r:.60} on {c[2]}")


@each_case
@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_the_oracle(sizes, dtype):
    is_compared = checks.check_against_oracle(case_of(*sizes, dtype))
    assert is_compared or "Pooling" in repr(sizes[1])


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("optimizer", [g.SGD(0.1), g.Adam(0.1, eps=0.1, amsgrad=True)], ids=repr)
def test_updates_fused_into_products(isa, batch, optimizer):
    layers = g.Sequential(FC(301, 67), g.Tanh(), FC(67, 259), g.Tanh(), FC(259, 17))
    checks.check_step(case_of((301,), layers, (batch, 301), "float32"), optimizer, seed=batch)


def check_threads(case, threads):
    results = []
    for count in (1, 2, 3, 8):
        threads(count)
        results.append(checks.all_bits(case))
    assert results[1:] == results[:-1]


@each_case
def test_threads_do_not_change_a_bit(sizes, threads):
    index = CASES.index(sizes)
    with using_isa(ISAS[index % 3 % len(ISAS)]):
        check_threads(case_of(*sizes, DTYPES[index % 5 == 0]), threads)


@pytest.mark.parametrize("seed", range(20))
def test_threads_do_not_change_a_bit_of_a_random_network(seed, threads):
    check_threads(random_case(seed, batch=150 + seed), threads)


dtypes = st.sampled_from(DTYPES)


@given(st.integers(1, 350), st.integers(1, 600), st.integers(1, 300), st.booleans(), dtypes)
def test_any_product(batch, inputs, outputs, bias, dtype):
    layer = FC(inputs, outputs, bias=bias)
    assert checks.check_against_oracle(case_of((inputs,), layer, (batch, inputs), dtype))


@given(st.data(), st.sampled_from([Conv, Deconv]), st.integers(1, 20), st.integers(1, 3), dtypes)
def test_any_convolution(data, kind, batch, groups, dtype):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    channels, filters = (groups * size for size in pair(1, 9))
    window = {"stride": pair(1, 3), "padding": pair(0, 3), "dilation": pair(1, 3)}
    layer, shape = kind(channels, filters, pair(1, 5), groups=groups, **window), pair(1, 24)
    try:
        case = case_of((channels, *shape), layer, (batch, channels, *shape), dtype)
    except g.ShapeError:
        assume(False)
    assert checks.check_against_oracle(case)


@given(st.sampled_from([g.LSTM, g.PeepholeLSTM, g.GRU, g.BasicRecurrent]), st.data(), dtypes)
def test_any_recurrence(cell, data, dtype):
    units, batch, steps = (data.draw(st.integers(1, most)) for most in (200, 40, 6))
    case = case_of(("time", 5), cell(5, units), (batch, steps, 5), dtype)
    assert checks.check_against_oracle(case)
