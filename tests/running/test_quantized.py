"""`Network.quantized`, against the same rounding done in NumPy and against floats."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from safetensors.numpy import load_file

import grenade as g
from grenade._base.quantization import MOST_DEPTH, Quantized, packed_bytes
from grenade._plan.operations import NO_EPILOGUE, call
from grenade._saving import container
from tests.engine import assert_close, bits
from tests.running.test_packing import Products, dense, normal


def product(x, matrix, *, widens):
    (rows, depth), outputs = x.shape, len(matrix.values)
    matrix.pack(memory := np.empty(packed_bytes(outputs, depth), np.uint8))
    y = np.empty((rows, outputs), np.float32)
    operands = x, memory, outputs, depth, None, y, rows, None, 1, 1, widens
    call("matmul_int8", x.dtype, *operands, *NO_EPILOGUE)
    return y


def rounded(x):
    """Each row in 254 steps over its own range, which takes in zero."""
    low, high = np.minimum(x.min(1, keepdims=True), 0), np.maximum(x.max(1, keepdims=True), 0)
    scale = high / np.float32(254) - low / np.float32(254)
    below = np.rint(-low * (1 / scale))
    return np.rint(np.clip(x * (1 / scale), -below, 254 - below)).astype(float) * scale


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def language_model():
    layers = g.Embedding(50, 32), g.TransformerBlock(32, 4, causal=True), g.FullyConnected(32, 50)
    return g.Network("time", *layers, seed=0)


TOKENS = np.random.default_rng(0).integers(50, size=(6, 11))


@pytest.mark.parametrize("widens", [False, True])
def test_products_are_those_of_the_rounded_operands(isa, widens):
    for rows, depth, outputs in itertools.product([1, 5, 13, 110], [2, 7, 64, 301], [1, 16, 75]):
        x, matrix = normal(rows, depth), Quantized.of(normal(outputs, depth) + 0.3)
        expected = rounded(x) @ (matrix.values * matrix.scales[:, None].astype(float)).T
        assert_close(product(x, matrix, widens=widens), expected, 1e-6)


@pytest.mark.parametrize("widens", [False, True])
def test_the_largest_sums_do_not_saturate(isa, widens):
    signs = np.repeat(np.float32([[1], [-1]]), MOST_DEPTH, axis=1)
    y = product(signs, Quantized.of(signs), widens=widens)
    assert_close(y, MOST_DEPTH * np.array([[1, -1], [-1, 1]]), 1e-6)


def test_it_is_close_to_the_floats(isa):
    for net, x in [
        (dense(), normal(40, 40)),
        (dense(dtype="float64"), normal(40, 40)),
        (g.Network(24, Products(24, 70), seed=0), normal(9, 24)),
        (g.Network(("time", 9), g.GRU(9, 20), g.FullyConnected(20, 8), seed=0), normal(3, 7, 9)),
        (language_model(), TOKENS),
    ]:
        quantized = net.quantized()
        assert (quantized.dtype, quantized.precision) == (np.float32, "int8")
        assert quantized.shapes == net.shapes
        assert 0.999 < cosines(quantized.predict(x), net.predict(x)).min() < 1 - 1e-7


def test_a_sample_does_not_depend_on_its_batch_or_the_threads(isa, threads):
    net, x = dense(300, 200).quantized(), normal(210, 300) * np.logspace(-6, 6, 210)[:, None]
    alone = np.stack([net.predict(row) for row in x])
    for count in 1, 2, 3:
        threads(count)
        assert bits(net.predict(x), net.predict(x[:9])) == bits(alone, alone[:9])


def test_odd_rows_give_sane_results_and_spoil_no_other(isa):
    net = g.Network(40, g.FullyConnected(40, 30), seed=0)
    x = normal(8, 40)
    x[0], x[1, 3], x[2, :2], x[3, 5], x[4, 39], x[5] = 0, 1e30, (3e38, -3e38), np.nan, np.inf, 1e-37
    y, floats = net.quantized().predict(x), net.predict(x)
    assert np.array_equal(y[0], net[0].bias)
    assert cosines(y[1:3].astype(float), floats[1:3].astype(float)).min() > 0.999
    assert np.isnan(y[3:5]).all()
    assert_close(y[5:], floats[5:], 0.02)


def test_weights_that_int8_cannot_hold_stay_floats():
    net = dense()
    weight = net.parameters["0.weight"].copy()
    weight[0], weight[1, 1] = 0, np.inf
    quantized = net.with_parameters({"0.weight": weight}, strict=False).quantized()
    assert [*quantized._inferring.spec.in_int8] == ["2.weight"]
    weight[1, 1] = 1
    net = net.with_parameters({"0.weight": weight}, strict=False)
    assert_close(net.quantized().predict(normal(5, 40)), net.predict(normal(5, 40)), 0.02)


def test_sequences_of_unequal_length_and_streams(isa):
    net, lengths = language_model().quantized(), [11, 3, 7, 1, 11, 5]
    whole = net.predict(TOKENS)
    # The attention between products rounds in another order, which may move a step of int8.
    for y, sample, length in zip(net.predict(TOKENS, lengths=lengths), whole, lengths, strict=True):
        assert_close(y[:length], sample[:length], 0.01)
        assert not y[length:].any()
    stream = net.stream()
    found = [*stream.feed(TOKENS[0, :4]), *map(stream.step, TOKENS[0, 4:])]
    assert_close(np.stack(found), whole[0], 0.01)


def test_it_holds_and_saves_only_the_int8(tmp_path):
    layers = g.Embedding(2000, 64), Products(64, 256), g.FullyConnected(64, 500)
    net = g.Network("time", *layers, seed=0)
    quantized, floats = net.quantized(), net._ready.parameters.nbytes
    assert quantized._inferring.parameters.size == 500
    assert quantized._inferring.packed.memory.nbytes < 0.29 * floats
    g.save(quantized, path := tmp_path / "int8.safetensors")
    assert path.stat().st_size < 0.29 * floats
    arrays = load_file(path)
    for key, axis in ("0.weight", 1), ("1.plain", 0):
        weight = arrays[key] * np.expand_dims(arrays["scales/" + key], axis)
        assert_close(weight, net.parameters[key], 0.004)
    for twin in g.load(path), pickle.loads(pickle.dumps(quantized)), copy.deepcopy(quantized):
        assert bits(twin.predict(TOKENS)) == bits(quantized.predict(TOKENS))
        assert twin.quantized() is twin


def test_it_is_a_value_that_shows_itself():
    net = dense()
    assert net.quantized() == dense().quantized() != net
    assert net.quantized() != net.with_parameters(net.parameters * 2).quantized()
    assert repr(net.quantized()) == f"{net!r}.quantized()"
    assert net.quantized().summary().split()[-2:] == ["int8", "3,070"]
    assert "FullyConnected" in net.quantized()._repr_html_()
    assert (net.quantized().steps, net.quantized().output_shape(40)) == (0, (20,))


def test_huge_weights_meet_tiny_inputs():
    net, x = g.Network(40, g.FullyConnected(40, 20, bias=False), seed=0), normal(3, 40) * 1e-30
    net = net.with_parameters(net.parameters * 1e37)
    assert_close(net.quantized().predict(x), net.predict(x), 0.03)


def test_a_subclass_that_predicts_in_its_own_way_is_refused():
    class Classifier(g.Network):
        def predict(self, x):
            return super().predict(x).argmax(-1)

    net = Classifier(40, g.FullyConnected(40, 20))
    with pytest.raises(TypeError, match="would lose Classifier's own way to predict"):
        net.quantized()
    assert net[:].quantized().predict(normal(3, 40)).shape == (3, 20)


@pytest.mark.parametrize(
    "use",
    [
        lambda net, x: g.Trainer(net, g.SGD(0.1), g.MeanSquaredError()),
        lambda net, x: net.train(g.SGD(0.1), x, x),
        lambda net, x: net.back_propagate(x, x),
        lambda net, x: net.run_forwards(x),
        lambda net, x: net.apply_update(g.SGD(0.1), {}),
        lambda net, x: g.grad(lambda net, x: net(x).sum())(net, x),
        lambda net, x: g.grad(lambda x: net(x).sum())(x),
        lambda net, x: net.parameters,
        lambda net, x: net[0],
        lambda net, x: net[:1],
        lambda net, x: g.Network(40, net, g.Relu()),
        lambda net, x: g.Network(40, g.Lambda(lambda x: net(x))),
        lambda net, x: g.interop.to_c(net, "never_written.c"),
    ],
)
def test_what_needs_floats_is_refused_by_name(use):
    with pytest.raises(TypeError, match="quantized network can only predict"):
        use(dense().quantized(), normal(3, 40))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, a: a.pop("scales/0.weight"), "must be float32"),
        (lambda d, a: a.update({"0.weight": a["0.weight"][1:]}), "must be int8"),
        (lambda d, a: a["scales/0.weight"].fill(np.nan), "must be finite"),
        (lambda d, a: a["0.weight"].fill(-128), "from -127 to 127"),
        (lambda d, a: d["quantized"].update({"0.weight": 1}), "must be float32"),
        (lambda d, a: d["quantized"].update({"0.weight": 2}), "has quantized ="),
        (lambda d, a: d["quantized"].update({"0.bias": 0}), "no such matrix"),
        (lambda d, a: d.update(precision="strict"), "precision 'strict'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, change, message):
    g.save(dense().quantized(), path := tmp_path / "int8.safetensors")
    with container.reading(path) as (description, arrays, *_):
        change(description, arrays)
    container.write(path, description, arrays, {})
    with pytest.raises(ValueError, match=message):
        g.load(path)
