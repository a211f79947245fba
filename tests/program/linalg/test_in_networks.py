"""`np.linalg` with padding, in loops, in threads, in files, and where it fails."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import linalg

import grenade as g
from tests.program.harness import Batch, derivatives, value
from tests.program.linalg.test_values import joined
from tests.program.test_functions import check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each would fail on the zeros of padding, or give a gradient that is not finite.
OF_A_MATRIX = {
    "solve": lambda a: linalg.solve(a, a.mT + 1),
    "inv": linalg.inv,
    "triangular": lambda a: g.solve_triangular(a, a + 1, lower=True),
    "cholesky": lambda a: linalg.cholesky(a @ a.mT),
    "det": lambda a: a * linalg.det(a)[..., None, None],
    "slogdet": lambda a: a * linalg.slogdet(a)[1][..., None, None],
    "eigh": lambda a: linalg.eigh(a)[1],
    "svd": lambda a: linalg.svd(a).U,
    "qr": lambda a: linalg.qr(a[..., :2], "complete").Q,
    "pinv": linalg.pinv,
    "cond": lambda a: a * linalg.cond(a)[..., None, None],
}
each_function = pytest.mark.parametrize("function", OF_A_MATRIX.values(), ids=OF_A_MATRIX)
LENGTHS = [4, 1, 3]


def in_a_scan(function):
    def step(total, a):
        y = function(a)
        return total + y, y + total

    return lambda x: g.scan(step, np.zeros(x.shape[1:]), x)[1]


def in_an_inner_scan(function):
    """Which has no state or slices of its own."""
    return in_a_scan(lambda a: g.scan(lambda _, i: (None, function(a * i)), None, np.ones(2))[1][1])


def check_ragged(function, x, *, is_shown=False):
    """Each sample has the value and the two derivatives that it has alone, and padding has none."""
    rng = np.random.default_rng(1)
    x = x.copy()
    for sample, length in zip(x, LENGTHS, strict=True):
        sample[length:] = np.nan
    batch = Batch(x, LENGTHS, is_shown=is_shown)
    y = value(function, batch)
    dy, v = rng.normal(size=y.shape), rng.normal(size=x.shape)
    first, second = (derivatives(function, [batch], dy, way)[0] for way in (None, [v]))
    for i, length in enumerate(LENGTHS):
        own = x[i, :length]
        part = (i, *map(slice, np.shape(expected := function(own))))
        np.testing.assert_allclose(y[part], expected, 1e-9, 1e-11)
        for found, way in (first, None), (second, [v[i, :length]]):
            (alone,) = derivatives(function, [own], dy[part], way)
            np.testing.assert_allclose(found[i, :length], alone, 1e-7, 1e-9, equal_nan=False)
            assert not found[i, length:].any()


@each_function
@pytest.mark.parametrize("way", ["stack", "shown", "scan", "inner scan"])
def test_padding_raises_nothing(function, way):
    wrap = {"scan": in_a_scan, "inner scan": in_an_inner_scan}.get(way, lambda f: f)
    x = np.random.default_rng(0).normal(size=(3, 5, 3, 3))
    check_ragged(wrap(function), x, is_shown=way == "shown")


@pytest.mark.parametrize("name", ["solve", "triangular", "cholesky", "det", "slogdet"])
def test_large_matrices_in_a_padded_scan(name):
    x = np.random.default_rng(0).normal(size=(3, 4, 66, 66)) / 30 + np.eye(66)
    check_ragged(in_a_scan(OF_A_MATRIX[name]), x)


def kernel(x):
    steps = g.positions(x)
    return np.exp(-((x[:, None] - x) ** 2).sum(-1)) + (steps[:, None] == steps)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: linalg.solve(kernel(x), x),
        lambda x: linalg.solve(kernel(x), x[:, 0]),
        lambda x: linalg.solve(x.T @ x + np.eye(2), x.T),
        lambda x: linalg.solve(np.array([[1, 2], [3, 4]]), x.T),
        lambda x: linalg.inv(kernel(x)),
        lambda x: g.solve_triangular(linalg.cholesky(kernel(x)), x, lower=True),
        lambda x: linalg.det(kernel(x)) + linalg.slogdet(kernel(x))[1],
        lambda x: linalg.matrix_power(kernel(x), 0) + linalg.matrix_power(kernel(x), -2),
        lambda x: linalg.norm(x, 1) + linalg.norm(x, -np.inf),
    ],
)
def test_a_matrix_with_a_row_for_each_step(function):
    check_ragged(function, np.random.default_rng(0).normal(size=(3, 5, 2)))


@each_function
def test_derivatives_through_a_scan(function):
    rng = np.random.default_rng(0)
    check(in_a_scan(function), [rng.normal(size=(2, 3, 3, 3)) + 2 * np.eye(3)], [True], rng)


class Filter(g.Module):
    """Its loop has work for each sample, and a factorization that all of them share."""

    def __init__(self, function):
        self.matrix = g.Parameter((3, 3), init=np.eye(3) + np.arange(9).reshape(3, 3) ** 2 / 99)
        self.function = function

    def forward(self, x):
        def step(state, pair):
            a, scale = pair
            shared = self.function(self.matrix + scale * np.eye(3))
            return (state := np.tanh(linalg.solve(a + 9 * np.eye(3), state + shared))), state

        return g.scan(step, np.zeros((3, 3)), (x, np.arange(6.0)))[1]


@pytest.mark.parametrize("name", ["inv", "cholesky", "eigh"])
def test_any_number_of_threads_gives_the_same_bits(name, threads):
    x = np.random.default_rng(0).normal(size=(1001, 6, 3, 3))
    found = []
    for count in 1, 3:
        threads(count)
        trainer = g.Trainer(
            g.Network((6, 3, 3), Filter(OF_A_MATRIX[name])), g.SGD(0.1), g.MeanSquaredError()
        )
        trainer.fit(x, x, epochs=2, batch_size=500, shuffle=False)
        found.append(trainer.predict(x))
    assert np.array_equal(*found)
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(y, found[0]) for y in pool.map(trainer.network.predict, [x] * 6))


def everything(a):
    fits = linalg.lstsq(a[:, :2], a[0])[0], np.polyfit(a[0], a[1], 1), linalg.norm(a, "nuc")
    _, (values, _) = g.scan(lambda _, x: (None, linalg.eigh(x)), None, a[None])
    return joined([*(f(a) for f in OF_A_MATRIX.values()), *fits, values])


def test_it_opens_without_its_code(tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 3, 3))
    g.save(g.Network((3, 3), g.Lambda(everything), dtype="float64"), path := tmp_path / "net")
    np.testing.assert_allclose(g.load(path).predict(x), [*map(everything, x)], 1e-9, 1e-11)


@pytest.mark.parametrize("side", [3, 70])
@pytest.mark.parametrize("name", ["solve", "triangular", "cholesky"])
def test_a_step_that_fails_is_not_taken(name, side):
    function = in_a_scan(OF_A_MATRIX[name])
    net = g.Network(
        ("time", side, side),
        g.FullyConnected(side, side, bias=False),
        g.Lambda(function),
        seed=0,
        dtype="float64",
    )
    trainer = g.Trainer(net, g.Adam(1e-3), g.MeanSquaredError())
    x = np.random.default_rng(0).normal(size=(5, 2, side, side))
    x[3, 1] = 0
    for _ in range(2):  # the second takes the fast path, as the one that fails will
        trainer.step(x, x, lengths=np.array([2, 2, 2, 1, 2]))
    before = trainer.network
    with pytest.raises(linalg.LinAlgError, match=r"layer 1.*(Singular|not positive definite)"):
        trainer.step(x, x, lengths=np.full(5, 2))
    assert trainer.network == before


def test_a_loss_and_each_step_see_only_real_steps():
    @g.loss
    def distance(output, target):
        return target @ linalg.solve(output.reshape(2, 2), target)

    inverse = g.Lambda(lambda x: linalg.inv(x.reshape(2, 2)).ravel())
    steps = g.FullyConnected(4, 4, bias=False), g.EachStep(inverse)
    net = g.Network(("time", 4), *steps, dtype="float64", seed=0)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3, 5, 4)), rng.normal(size=(3, 5, 2))
    is_real = np.arange(5) < np.array(LENGTHS)[:, None]
    matrices = (x @ net[0].weight.T)[is_real].reshape(-1, 2, 2)
    expected = np.einsum("si,sij,sj->s", y[is_real], matrices, y[is_real]).mean()
    loss = g.Trainer(net, g.SGD(0.1), distance).step(x, y, lengths=LENGTHS)
    assert loss == pytest.approx(expected)


def test_a_matrix_as_large_as_the_batch():
    def likelihood(x, y):
        factor = linalg.cholesky(kernel(x))
        return np.sum(g.solve_triangular(factor, y, lower=True) ** 2) + linalg.slogdet(factor)[1]

    objective = g.objective(lambda net, x, y: likelihood(net(x), y))
    net = g.Network(2, g.FullyConnected(2, 2), dtype="float64")
    trainer, rng = g.Trainer(net, g.SGD(0.0), objective), np.random.default_rng(0)
    for count in 5, 80, 5, 80:
        x, y = rng.normal(size=(count, 2)), rng.normal(size=count)
        assert trainer.step(x, y) == pytest.approx(likelihood(net.predict(x), y))


def test_a_stream_solves_each_step():
    shared = np.arange(9.0).reshape(3, 3) ** 2
    function = g.Lambda(lambda x: linalg.solve(shared, linalg.inv(x)) + linalg.pinv(x))
    net = g.Network(("time", 3, 3), function, dtype="float64")
    x, stream = np.random.default_rng(0).normal(size=(4, 3, 3)), net.stream()
    np.testing.assert_allclose([*map(stream.step, x)], net(x))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: linalg.eig(x[:3]), TypeError, "use np.linalg.eigh"),
        (lambda x: linalg.eigvals(x[:3]), TypeError, "use np.linalg.eigh"),
        (linalg.inv, linalg.LinAlgError, "square matrices"),
        (lambda x: linalg.svd(x[0]), linalg.LinAlgError, "needs a matrix"),
        (lambda x: linalg.solve(x[:3], x), g.ShapeError, r"give b\[..., None\]"),
        (lambda x: linalg.qr(x, "raw"), ValueError, '"reduced"'),
        (lambda x: linalg.norm(x, 3), ValueError, "no norm of order 3"),
        (lambda x: linalg.lstsq(x, x[:, 0])[1], TypeError, r"write np.sum\(\(a @ x - b\)"),
        (lambda x: linalg.lstsq(x, x[:, 0])[1].size, TypeError, "residuals"),
        (lambda x: x + linalg.lstsq(x, x[:, 0])[1], TypeError, "residuals"),
        (lambda x: np.sum(linalg.lstsq(x, x[:, 0])[1]), TypeError, "residuals"),
        (lambda x: len(np.polyfit(x[:, 0], x[:, 1], 1, full=True)[1]), TypeError, "residuals"),
    ],
)
def test_refusals(function, error, message):
    with pytest.raises(error, match=message):
        g.Network((4, 3), g.Lambda(lambda x: function(x)))


def test_a_factorization_along_the_steps_is_refused():
    with pytest.raises(g.ShapeError, match="finding singular values along the steps"):
        g.Network(("time", 3), g.Lambda(linalg.svdvals))


def test_a_function_of_the_choice_of_extra_columns_has_no_gradient():
    a = np.array([[1.0], [2], [4]])
    assert np.isnan(g.grad(lambda a: np.linalg.qr(a, "complete")[0][0, 1])(a)).all()
    projected = g.grad(lambda a: np.sum(np.linalg.qr(a, "complete")[0][0, 1:] ** 2))(a)
    np.testing.assert_allclose(projected, g.grad(lambda a: -(a[0, 0] ** 2) / np.sum(a**2))(a))
