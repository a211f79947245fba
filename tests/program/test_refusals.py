"""What cannot be traced is refused as the network is built, at its line and with a way out."""

import copy
import math

import numpy as np
import pytest
from scipy import signal

import grenade as g
from grenade._base.errors import FreeSizeError

TABLE = np.ones((4, 3))


def assign(x):
    x[x > 0] = x


def collect_slices(x):
    np.zeros(4)[:2] = x[:2]


def collect(x):
    np.zeros(4)[0] = x[0]


def accumulate(x):
    total = np.zeros(4)
    total += x


MISTAKES = [
    (lambda x: x if x[0] > 0 else -x, "np.where"),
    (lambda x: max(x[0], 0), "np.maximum"),
    (lambda x: 0 < x < 1, "the operators & | ~"),
    (lambda x: x > 0 & x < 1, "put brackets around comparisons"),
    (lambda x: x ^ 2, "x ** 2"),
    (assign, "np.where"),
    (collect, "like="),
    (collect_slices, "like="),
    (accumulate, "like="),
    (lambda x: np.exp(x, out=np.ones(4)), "like="),
    (lambda x: np.add.at(np.zeros(4), [0, 1, 1, 2], x), "like="),
    (lambda x: x[x > 0], "np.where(mask, x, 0)"),
    (lambda x: np.where(x > 0), "np.where(condition, a, b)"),
    (lambda x: np.unique(x), "depends on the values"),
    (lambda x: np.array([x, x]), "np.stack([a, b])"),
    (lambda x: TABLE[x], "g.constant(table)[x]"),
    (lambda x: np.random.default_rng().normal(x), "g.random_normal"),
    (lambda x: [1, 2][x[0]], "np.stack(items)[i]"),
    (lambda x: x[: x[0]], "x[start + np.arange(count)]"),
    (lambda x: x[: 4 / 2], "use // for /"),
    (lambda x: float(x[0]), "keep it an array"),
    (lambda x: x[0].item(), "keep it an array"),
    (lambda x: math.sin(x[0]), "np.sin for math.sin"),
    (lambda x: signal.lfilter([1], [1], x), "g.softmax"),
    (lambda x: np.linalg.eig(x), "CustomLayer"),
    (lambda x: np.poly(x), "np.poly cannot be traced: write it with other NumPy functions"),
    (lambda x: x.sum(dim=0), "it takes a, axis"),
    (lambda x: x.unsqueeze(0), "np.expand_dims"),
    (lambda x: x.sum(axis=1), "one sample with no batch axis"),
    (lambda x: x[:, 0], "one sample with no batch axis"),
    (lambda x: x.reshape(3, -1), "it has 4 elements"),
    (lambda x: x[4], "out of range for an axis of size 4"),
    (lambda x: x[[0, -5]], "index -5 is out of range"),
    (lambda x: x @ TABLE.T, "x @ w.T"),
    (lambda x: x + TABLE, "(4,) and (4, 3)"),
    (lambda x: np.stack(x, x), "np.stack([a, b])"),
    (lambda x: np.max(x, x), "np.maximum(a, b)"),
    (lambda x: np.concatenate([x[0], x[1]]), "use np.stack"),
    (lambda x: np.split(x, 3), "np.array_split"),
    (lambda x: x + g.Relu(), "call it on an array first"),
    (lambda x: np.broadcast_to(x, (2**30, 2**30, 4)), "more elements than any memory holds"),
    (lambda x: x[(None,) * 12], "at most 12 axes"),
]


@pytest.mark.parametrize(("function", "way_out"), MISTAKES)
def test_mistakes(function, way_out):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError)) as caught:
        g.Network(4, g.Lambda(function))
    said = str(caught.value.__context__ if "array API" in str(caught.value) else caught.value)
    assert way_out in said
    assert f"at {__file__}:" in str(caught.value)


def test_pytorch_functions_are_named():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"(?s)np\.tanh for torch\.tanh.*test_refusals\.py"):
        g.Network(4, g.Lambda(lambda x: torch.nn.functional.relu(x)))


NEEDS = [
    lambda x: x / len(x),
    lambda x: x * np.arange(x.shape[0])[:, None],
    lambda x: np.eye(x.shape[0]) @ x,
    lambda x: x + np.zeros(x.shape),
    lambda x: x + np.zeros(x.shape[0])[:, None],
    lambda x: x / math.sqrt(x.shape[0]),
    lambda x: x if x.shape[0] > 2 else -x,
    lambda x: sum(x[i] for i in range(x.shape[0])),
    lambda x: x + TABLE[: x.shape[0]],
    lambda x: x + TABLE[x.shape[0]],
    lambda x: x * np.prod(x.shape),
    lambda x: x[: x.shape[0] // 2],
    lambda x: x.reshape(x.shape[0] // 2, -1),
]


@pytest.mark.parametrize("function", NEEDS)
def test_a_free_size_that_python_needs(function):
    with pytest.raises(FreeSizeError, match="known only when the program runs"):
        g.Network(("time", 3), g.Lambda(function))


def test_an_array_that_escapes_its_trace():
    kept = []
    g.Network(4, g.Lambda(lambda x: kept.append(x) or x))
    uses = [lambda x: x + kept[0], lambda x: g.Tanh()(kept[0]), lambda x: kept[0]]
    for use in uses:
        with pytest.raises(TypeError, match="was kept after"):
            g.Network(4, g.Lambda(use))
    with pytest.raises(TypeError, match="was kept after"):
        np.exp(kept[0])


def test_printing_and_copying_are_fine(capsys):
    g.Network(4, g.Lambda(lambda x: print(x, f"{x[0]:.2f}") or copy.deepcopy(x)))
    assert capsys.readouterr().out.startswith("Array((4,), float32) Array((), float32)\n")


def test_a_script_has_outermost_operations_only():
    network = g.Network((2, 3), g.Lambda(lambda x: np.std(x, axis=1)[:1] + 1))
    (script,) = network[0]._recording_cache.recordings.values()
    assert [(step.name, len(step.arguments), step.keywords) for step in script.steps] == [
        ("std", 1, {"axis": 1}),
        ("getitem", 2, {}),
        ("add", 2, {}),
    ]
