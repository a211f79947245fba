"""Slices that pass the end of a short sequence give what NumPy gives for that sequence alone."""

import pickle

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_onnx, to_torch

ROWS = np.arange(1.0, 7.0).reshape(3, 2)
LENGTHS = np.arange(1, 9)
X = np.random.default_rng(0).normal(size=(8, 8, 2))
X[np.arange(8) >= LENGTHS[:, None]] = np.nan
SEQUENCES = [x[:length] for x, length in zip(X, LENGTHS, strict=True)]

CHANGES = [
    *("x[1:]", "x[3:]", "x[:-1]", "x[:-2]", "x[1:-2]", "x[::2]", "x[2::3]", "x[1:-1:2]"),
    *("x[::-1]", "x[-3::-1]", "x[:1:-1]", "x[-2:0:-2]", "np.diff(x, axis=0)", "np.diff(x, 3, 0)"),
    *("np.diff(x, axis=0, prepend=0)", "np.pad(x, ((2, 1), (0, 0)))", "np.split(x, [2])[1]"),
    *("np.pad(x, ((2, 0), (0, 0)), constant_values=5)", "np.concatenate([ROWS, x])"),
    *("np.concatenate([ROWS[:1], x])", "x.cumsum(0)", "x + 1", "x + x.shape[0]"),
    "x * 0 + np.broadcast_to(g.constant(ROWS[0]), x.shape).sum(0)",
]
ENDINGS = ["x", "x.sum(0)", "np.ones_like(x).sum(0) * x.shape[0]", "x.T @ x", "x.prod(0)"]


def network_of(function):
    return g.Network(("time", 2), g.Lambda(function), dtype=np.float64)


def drawn_function(seed):
    rng = np.random.default_rng(seed)
    lines = [*rng.choice(CHANGES, rng.integers(1, 5)), rng.choice(ENDINGS)]

    def function(x):
        for line in lines:
            x = eval(line, {"np": np, "g": g, "ROWS": ROWS, "x": x})
        return x

    return function, lines


@pytest.mark.parametrize("seed", range(120))
def test_random_slices_and_joins(seed, tmp_path):
    function, lines = drawn_function(seed)
    network = network_of(function)
    g.save(network, tmp_path / "saved")
    padded = network(X, lengths=LENGTHS)
    np.testing.assert_array_equal(g.load(tmp_path / "saved")(X, lengths=LENGTHS), padded)
    for x, in_batch, in_list in zip(SEQUENCES, padded, network(SEQUENCES), strict=True):
        expected = function(x)
        for found in network(x), network(x[None])[0], in_list, in_batch[: len(expected)]:
            assert found.shape == expected.shape, lines
            np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=str(lines))
        assert not in_batch[len(expected) :].any()


def joined(x):
    return np.concatenate([ROWS, x[3:]]).sum(0) + x[3:].shape[0]


def test_rows_before_an_emptied_sequence_count():
    assert network_of(joined)(X[0, :1]).tolist() == [9, 12]
    assert pickle.loads(pickle.dumps(network_of(joined)))(X, lengths=LENGTHS)[0].tolist() == [9, 12]


def test_rows_before_an_empty_input_count():
    network = network_of(lambda x: np.concatenate([ROWS, x]).sum(0))
    assert network(X[:2], lengths=[0, 2])[0].tolist() == [9, 12]


def test_their_gradient_counts_too():
    class Joined(g.Module):
        def __init__(self):
            self.rows = g.Parameter((3, 2))

        def forward(self, x):
            return np.concatenate([self.rows, x[3:]]).sum(0)

    trainer = g.Trainer(g.Network(("time", 2), Joined()), g.SGD(1.0), g.MeanSquaredError())
    trainer.step([X[0, :1], X[1, :2]], np.ones((2, 2)))
    assert trainer.network.parameters["0.rows"].tolist() == [[1, 1]] * 3
    with pytest.raises(g.ShapeError, match="pad it, and give lengths="):
        trainer.step(X[:2, :1], np.ones((2, 2)))


def test_exports_agree(tmp_path):
    torch, onnxruntime = map(pytest.importorskip, ("torch", "onnxruntime"))
    network, x = network_of(lambda x: joined(x) + x[[0, -1]].sum(0)), np.nan_to_num(X)
    expected = network(x, lengths=LENGTHS)
    np.testing.assert_allclose(to_torch(network, lengths=True)(torch.tensor(x), LENGTHS), expected)
    to_onnx(network, tmp_path / "model", lengths=True)
    session = onnxruntime.InferenceSession(tmp_path / "model")
    np.testing.assert_allclose(session.run(None, {"input": x, "lengths": LENGTHS})[0], expected)


def test_a_stream_counts_the_steps_that_are_left():
    stream = network_of(lambda x: x[-1] * 0 + x[3:].shape[0]).stream()
    assert [stream.step(x)[0] for x in X[-1, :5]] == [0, 0, 0, 1, 2]


def test_a_stream_refuses_to_sum_rows_that_it_would_not_have_yet():
    with pytest.raises(g.ShapeError, match="short sequence"):
        network_of(lambda x: np.concatenate([ROWS, x[:-3]]).sum(0)).stream()


@pytest.mark.parametrize(
    ("function", "expected"), [(np.mean, np.nan), (np.var, np.nan), (g.logsumexp, -np.inf)]
)
def test_a_summary_of_an_emptied_sequence_is_numpys(function, expected):
    y = network_of(lambda x: function(x[2:], 0))(X[1:4], lengths=[2, 0, 4])
    np.testing.assert_allclose(y, [[expected] * 2, [0, 0], function(X[3, 2:4], 0)])


@pytest.mark.parametrize("function", [np.max, np.min, np.argmax, np.ptp])
def test_an_emptied_sequence_has_no_extreme(function):
    network = network_of(lambda x: function(x[2:], 0))
    assert not network(X[2:4], lengths=[0, 4])[0].any()
    with pytest.raises(ValueError, match="no maximum or minimum"):
        network(SEQUENCES)


def test_steps_along_different_axes_need_not_pair():
    def function(x):
        return (np.concatenate([ROWS, x[:-3]])[:, None] - x).sum((0, 1))

    np.testing.assert_allclose(network_of(function)(SEQUENCES), [*map(function, SEQUENCES)])


def scanned(a, b):
    return g.scan(lambda total, pair: (None, pair[0] + pair[1]), None, (a, b))[1]


@pytest.mark.parametrize("steps", ["time", 8])
@pytest.mark.parametrize(
    "join", [np.add, lambda a, b: b + a, lambda *x: np.hstack(x), lambda a, b: a.T @ b, scanned]
)
def test_steps_that_numpy_could_not_pair_are_refused(join, steps):
    def function(x):
        return join(np.concatenate([ROWS, x[:-3]]), x)

    network = g.Network((steps, 2), g.Lambda(function), dtype=np.float64)
    np.testing.assert_allclose(network(SEQUENCES[2:])[0], function(SEQUENCES[2]))
    assert not network(X[2:4], lengths=[0, 4])[0].any()
    with pytest.raises(ValueError, match="arrays of 2 and 3 steps"):
        network(SEQUENCES[1:])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[3], "index 3 is out of range for 2 steps"),
        (lambda x: x[9], "index 9 is out of range for 2 steps"),
        (lambda x: x[-3], "index -3 is out of range for 2 steps"),
        (lambda x: x[[0, -4]], "index -4 is out of range for 2 steps"),
        (lambda x: x[[[1], [-4]], 0], "index -4 is out of range for 2 steps"),
        (lambda x: x.T[:, 4], "index 4 is out of range for 2 steps"),
        (lambda x: x[g.positions(x) * 3], "index 3 is out of range for 2 steps"),
        (lambda x: x[1:][2], "index 2 is out of range for 1 step$"),
        (lambda x: x[2:][0], "index 0 is out of range for 0 steps"),
        (lambda x: x[2:][-1], "index -1 is out of range for 0 steps"),
    ],
)
def test_a_missing_step_is_named_with_its_own_sequences_length(function, message):
    with pytest.raises(g.RangeError, match=message):
        network_of(function)(np.ones((2, 5, 2)), lengths=[2, 5])
    with pytest.raises(g.RangeError, match=message):
        network_of(function)(np.ones((2, 2)))
