"""`np.fft`, by matrices and by NumPy's own FFT."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import grenade as g
from grenade._program.primitives.fourier import LargeFFT
from grenade._program.primitives.products import BatchMatMul, MatMul
from grenade._program.recording import replay
from grenade._program.simplify import dce
from tests.program.complex_checks import as_reals, check, check_derivatives, normal
from tests.program.harness import Batch, Program, value

fft = np.fft
LONG = 600  # beyond any matrix


def taking(name, **options):
    """The transform, of two real arrays."""
    is_real = name.startswith(("rfft", "ihfft"))
    return lambda a, b: getattr(fft, name)(a * b if is_real else a + 1j * b, **options)


@pytest.mark.parametrize("size", [1, 2, 7, 12, LONG, LONG + 1])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_one_axis(name, size):
    a, b = normal(2, 2, size, 3)
    counts = [None if size > 1 else 1, size + 3, 2 * size + 1, size // 2 + 1]
    for n, norm in zip(counts, [None, "ortho", "forward", "backward"], strict=True):
        check(taking(name, n=n, axis=1, norm=norm), a, b)
    for n in counts[:2]:
        check(lambda a, n=n: getattr(fft, name)(a, n), a[0].T)
        check_derivatives(lambda a, b, n=n: taking(name, n=n, axis=-2)(a, b) ** 2 / size, a, b)


OPTIONS = [
    {},
    {"axes": (0, 2), "norm": "ortho"},
    {"s": (5, 3), "axes": (2, 1), "norm": "forward"},
    {"s": (-1, 2, 7), "axes": (0, 1, 2)},
    {"s": (LONG, 4), "axes": (0, 1)},
    {"s": (2, LONG), "axes": (0, 1)},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    "name", [*map("".join, itertools.product(["fft", "ifft", "rfft", "irfft"], "2n"))]
)
def test_along_several_axes(name, options):
    check(taking(name, **options), *normal(2, 3, 4, 5))


def corners(z, rows):
    """As in a neural operator: the first two rows and the last, with zeros between."""
    return np.concatenate([z[:2], np.zeros((rows - 3, z.shape[1])), z[2:]])


# Each gives few modes of a long signal, or takes few.
FEW_MODES = [
    (lambda x: fft.rfft(x)[..., :5], (2, 3 * LONG)),
    (lambda x: fft.fft(x * (1 + 2j), axis=0)[-4:, 1:], (LONG, 3)),
    (lambda x: fft.ifft(x)[:9][:4], (LONG,)),
    (lambda x: fft.rfft2(x)[:3, :4] + fft.rfft2(x)[-3:, :4], (LONG // 2, LONG)),
    (lambda x: fft.irfft(x * (1 + 2j), LONG), (2, 5)),
    (lambda x: fft.irfft(np.pad(x * (1 + 2j), ((0, 0), (2, LONG)))), (2, 5)),
    (lambda x: fft.ifft(corners(x * 1j + 1, LONG), axis=0), (3, 2)),
    (lambda x: fft.ifft(corners(x, LONG), LONG - 1, axis=0), (3, 2)),
    (lambda x: fft.irfft2(np.pad(corners(np.exp(1j * x), 300), ((0, 0), (0, 200)))), (3, 2)),
]


@pytest.mark.parametrize(("function", "shape"), FEW_MODES)
def test_few_modes_cost_only_those(function, shape):
    check(function, x := normal(*shape))
    check_derivatives(function, x)
    with (program := Program()).trace:
        program.store(as_reals(function)(program.load(x)))
    equations = dce(program.trace.equations)
    assert not any(isinstance(e.primitive, LargeFFT) for e in equations)
    places = {MatMul: 1, BatchMatMul: 0}
    products = [e for e in equations if type(e.primitive) in places]
    matrices = [e.inputs[places[type(e.primitive)]].shape[-2:] for e in products]
    assert 0 < max(map(min, matrices)) <= 10


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fft.rfft(x)[:, 1:3] + fft.rfft(x)[1, :2] + fft.rfft(x)[:, None, :2],
        lambda x: fft.fft(x)[:, :4:2] + fft.fft(x)[:, [0, 1]] + fft.fft(x)[1:2, -2:],
        lambda x: fft.fft2(x)[:0],
        lambda x: fft.fft(x[:, :0], 3),
        lambda x: fft.fft(x[:0], LONG),
        lambda x: fft.ifft(np.zeros_like(x, complex)) + x,
        lambda x: fft.fft(np.concatenate([np.zeros((3, 2)), x], 1), 2),
        lambda x: fft.fft(np.pad(x, 1) + 1j * np.pad(x, ((2, 0), (0, 2)))),
        lambda x: fft.fft(x > 0) + fft.rfft((x * 3).astype(int), 10),
        lambda x: fft.fftshift(x) + fft.ifftshift(x, 0) * 2 + fft.fftshift(fft.fft(x), axes=(-1,)),
        lambda x: np.angle(fft.rfft(-1 - x * x * [1, 9, 1, 9, 1, 9])[:, ::3]),
        lambda x: fft.ifft(1j * fft.fftfreq(6) * fft.fft(x)),
    ],
)
def test_edges(function):
    check(function, normal(3, 6))


def test_zeros_that_are_a_variable_have_a_gradient():
    def function(x):
        return x * g.grad(lambda u: fft.ifft(np.pad(u, 2)).real[0])(np.zeros_like(x))

    np.testing.assert_allclose(value(function, np.ones(4)), 1 / 8)


class Diffuse(g.Module):
    def __init__(self, n):
        self.rate = g.Parameter(n // 2 + 1, init=0.1)

    def forward(self, x):
        def step(state, given):
            u, shared = state
            shared = fft.irfft(fft.rfft(shared) * self.rate)
            u = np.tanh(fft.irfft(fft.rfft(u) * np.exp(-self.rate)) + given)
            return (u, shared), u

        (_, shared), us = g.scan(step, (np.zeros(x.shape[1]), np.ones(x.shape[1])), x)
        return us + shared


@pytest.mark.parametrize("n", [8, LONG])
def test_in_a_scan_over_ragged_time_and_in_a_file(n, tmp_path):
    net, x = g.Network(("time", n), Diffuse(n), dtype=np.float64), normal(40, 4, n)
    lengths = np.arange(40) % 5
    g.save(net, tmp_path / "net.safetensors")
    for each in net, net, g.load(tmp_path / "net.safetensors"):
        for y, sequence, length in zip(each(x, lengths=lengths), x, lengths, strict=True):
            np.testing.assert_allclose(
                y[:length], Diffuse.forward(net[0], sequence[:length]), 0, 1e-12
            )
    history = g.Trainer(net, g.Adam(0.01), g.MeanSquaredError()).fit(x, x, epochs=3, batch_size=8)
    assert history["loss"][-1] < history["loss"][0]
    g.check_gradients(Diffuse(n), ("time", n))


def test_threads_and_repeated_calls_share_a_long_transform():
    net = g.Network(LONG, g.Lambda(lambda x: fft.ifft(x * (1 + 2j)).imag), dtype=np.float64)
    batches = normal(24, 3, LONG)
    given = batches.copy()
    with ThreadPoolExecutor(3) as pool:
        found = [*pool.map(net.predict, given)]
    np.testing.assert_allclose(found, fft.ifft(batches * (1 + 2j)).imag, 0, 1e-13)
    np.testing.assert_array_equal(given, batches)


@pytest.mark.parametrize("n", [8, LONG])
def test_each_step_of_a_padded_sequence(n):
    x, lengths = normal(3, 4, n, 2), [4, 0, 2]
    x[1], x[2, 2:] = np.nan, np.nan
    for is_shown in False, True:
        found = value(lambda x: abs(fft.rfft(x, axis=-2)), Batch(x, lengths, is_shown=is_shown))
        np.testing.assert_allclose(found, np.nan_to_num(abs(fft.rfft(x, axis=-2))), 0, 1e-11)
    net = g.Network(("time", n, 2), g.Lambda(lambda x: abs(fft.rfft(x, axis=-2))))
    np.testing.assert_allclose(net.stream().step(x[0, 0]), found[0, 0], 0, 1e-4)


def test_the_work_of_tracing_is_bounded():
    def function(x):
        return sum(fft.irfft(x, 2**20 + n)[0] for n in range(1000))

    with mock.patch.object(replay, "MOST_WORK", 20_000), pytest.raises(ValueError, match="20,000"):
        g.Network(2, g.Lambda(function))


def test_an_objective_transforms_along_its_batch():
    net, x = g.Network(2, g.FullyConnected(2, 2), dtype=np.float64), normal(6, 2)
    objective = g.objective(lambda net, x: abs(fft.fft(net(x), axis=0)).mean())
    trainer = g.Trainer(net, g.SGD(0.0), objective)
    for part in x, x[:5]:
        assert trainer.step(part) == pytest.approx(abs(fft.fft(net(part), axis=0)).mean())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: fft.rfft(x, axis=0), "a Fourier transform"),
        (lambda x: fft.fft(x, 16, axis=0), "a Fourier transform"),
        (lambda x: fft.fftshift(x), "np.fft.fftshift"),
        (lambda x: fft.rfft(x * 1j), "np.fft.rfft takes real numbers"),
        (lambda x: fft.fft(x, 0), "number of points of a transform must be at least 1"),
        (lambda x: fft.fft(x, norm="unit"), "norm must be"),
        (lambda x: fft.fftn(x, (2, 2), (1,)), "s has 2 sizes, for 1 axes"),
        (lambda x: fft.fftn(x, axes=(1, 1)), "an axis is repeated"),
    ],
)
def test_refusals(function, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        g.Network(("time", 4), g.Lambda(lambda x: abs(function(x))))
    assert "test_fourier.py:" in str(caught.value)
