"""Network's own calls, its errors, and the data that it accepts."""

import tracemalloc

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close, bits

FC = g.FullyConnected


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        (4, [FC(4, 3), g.Relu(), FC(5, 2)],
         "layer 2 (FullyConnected) expects 5 features, gets 3; did you mean FullyConnected(3, 2)?"),
        ((2, 3, 3), [FC(18, 2)], "did you mean to put Flatten() before it?"),
        ((3, 8, 8), [g.Convolution(1, 4, 3, stride=2)], "Convolution(3, 4, 3, stride=2)?"),
        ((2, 3, 3), [g.Reshape(16)], "did you mean Reshape(18)?"),
        (4, [g.Relu(), g.Concat(g.Relu(), g.Frozen(g.Sequential(g.Relu(), FC(3, 2))))],
         "layer 1.1.1 (FullyConnected) expects 3 features, gets 4"),
        (4, [g.Merge(FC(4, 2), FC(4, 3))], "(2,) from branch 0 and (3,) from branch 1"),
        (4, [g.Residual(FC(4, 2))], "Merge(shortcut, block)"),
        (("time",), [g.LSTM(4, 2)], "tokens need an Embedding first"),
        (("time", 4), [g.Flatten()], "LastStep()"),
        (("time", 4), [g.Bidirectional(g.GRU(4, 2)), g.LastStep()], "last=True"),
        (("time", 4), [g.Residual(g.Convolution1D(4, 4, 3))], "gets (time - 2, 4)"),
        ((None, 4), [], "leave out the batch"),
        ((4, "time"), [], 'the first may be "time"'),
    ],
)  # fmt: skip
def test_a_mismatch_names_the_layer_and_the_fix(shape, layers, message):
    with pytest.raises(g.ShapeError) as caught:
        g.Network(shape, *layers)
    assert message in str(caught.value)


def test_a_mismatch_is_found_before_any_weight_is_allocated():
    with pytest.raises(g.ShapeError):
        g.Network(2**24, FC(2**24, 2**24), FC(3, 1))


@pytest.mark.parametrize(
    ("shape", "x", "error", "message"),
    [
        (3, np.ones((3, 5)), g.ShapeError, r"x\.T"),
        ((3, 4, 4), np.ones((2, 4, 4, 3)), g.ShapeError, "channels come first"),
        ((1, 2, 2), np.ones((5, 4)), g.ShapeError, "reshape"),
        (("time", 1), [[[1]], [[1], [2, 3]]], g.ShapeError, "ragged"),
        (("time", 1), np.ones((0, 1)), g.ShapeError, "1 or more steps"),
        (1, ["a"], TypeError, "real numbers"),
        (1, [1j], TypeError, "real numbers"),
        (1, [None], TypeError, "None"),
    ],
)
def test_unfit_data(shape, x, error, message):
    with pytest.raises(error, match=message):
        g.Network(shape, g.Tanh())(x)


def test_constructors_check_their_types():
    assert repr(FC(np.int64(3), 2)) == "FullyConnected(3, 2)"
    for arguments in [(3.0, 2), (True, 2), ("3", 2), (3, 2, False)]:
        with pytest.raises(TypeError, match="FullyConnected"):
            FC(*arguments)
    with pytest.raises(TypeError, match="float32 or float64"):
        g.Network(1, dtype=np.float16)
    with pytest.raises(ValueError, match="no weights yet"):
        FC(1, 1).run_forwards([1])


def test_data_frames_and_tensors():
    pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")
    network, x = g.Network(2, FC(2, 3)), np.array([[1, 0], [2.5, 1]])
    frame = pandas.DataFrame({"a": x[:, 0], "b": x[:, 1] > 0})
    tensors = torch.tensor(x, requires_grad=True), torch.tensor(x, dtype=torch.bfloat16)
    for given in (x.tolist(), frame, frame.convert_dtypes(), *tensors):
        assert bits(network(given)) == bits(network(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", ["ml_dtypes", "torch"])
def test_every_bfloat16_is_read_exactly(library, dtype):
    module, patterns = pytest.importorskip(library), np.arange(2**16, dtype=np.uint16)
    values = (patterns.astype(np.uint32) << 16).view(np.float32)  # it is half of a float32
    patterns, values = (each[~np.isnan(values)].reshape(2, -1) for each in (patterns, values))
    source = module.from_numpy(patterns.view(np.int16)) if library == "torch" else patterns
    weight = source.view(module.bfloat16)
    network = g.Network(values.shape[1], FC(values.shape[1], 2, bias=False), dtype=dtype)
    for given in weight, weight.T.T, list(weight):
        found = network.with_parameters({"0.weight": given})[0].weight
        assert bits(found) == bits(values.astype(dtype))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_pass_wherever_arrays_do(name):
    ml_dtypes, torch = pytest.importorskip("ml_dtypes"), pytest.importorskip("torch")
    network, x = g.Network(2, FC(2, 2, bias=False)), np.float32([[1, -0.375], [2.5, 96]])
    for given in x.astype(getattr(ml_dtypes, name)), torch.tensor(x).to(getattr(torch, name)):
        assert bits(network(given)) == bits(network(x))
        assert bits(network.with_parameters({"0.weight": given})[0].weight) == bits(x)


@pytest.mark.parametrize("layers", [[], [g.Flatten()], [FC(3, 3), g.Tanh()]], ids=repr)
def test_results_belong_to_the_caller_and_a_tape_to_itself(layers):
    network, x, dy = g.Network(3, *layers), noise((2, 3)), noise((2, 3), 1)
    tape, y = network.run_forwards(x)
    expected = bits(*network.run_backwards(tape, dy))
    results = [y, network(x), network(x), network(x), network.run_backwards(tape, dy)[1]]
    for index, result in enumerate(results):
        assert type(result) is np.ndarray
        assert not any(np.shares_memory(result, other) for other in [x, dy, *results[:index]])
        result[...] = np.nan
    x[...] = np.nan
    assert bits(*network.run_backwards(tape, dy)) == expected


def test_a_tape_from_another_network_is_refused():
    tape, y = g.Network(3, g.Tanh()).run_forwards(np.ones(3))
    with pytest.raises(g.ShapeError, match="another network"):
        g.Network(3, g.Relu()).run_backwards(tape, y)


def test_predict_takes_any_number_of_rows_in_bounded_memory():
    network = g.Network(("time", 2), g.GRU(2, 3), FC(3, 500), g.LastStep(), FC(500, 1), seed=0)
    x, lengths = noise((3001, 4, 2)), np.arange(3001) % 5
    options = {"lengths": lengths, "state": {"0.hidden": noise((3001, 3))}}
    assert_close(network(x, **options), network.run_forwards(x, **options)[1])
    network, rows = g.Network(500, FC(500, 1)), np.broadcast_to(np.ones(500), (50_000, 500))
    tracemalloc.start()
    y = network.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.size / 4
    assert_close(y, np.broadcast_to(network(rows[0]), (50_000, 1)))


def test_jacobian():
    network, x = g.Network(3, FC(3, 2), g.Dropout(0.5), g.Tanh()), noise((700, 3))
    expected = (1 - network(x) ** 2)[..., None] * network[0].weight
    assert_close(network.jacobian(x), expected)
    assert_close(network.jacobian(x[0]), expected[0])
    causal = g.Network(("time", 3), g.GRU(3, 2)).jacobian(x[:5], lengths=4)
    assert (causal.any(axis=(1, 3)) == np.pad(np.tri(4), (0, 1))).all()


def test_with_parameters_copies_and_names_every_problem():
    network, weight = g.Network(2, FC(2, 2), FC(2, 1, bias=False)), np.ones((2, 2), np.float32)
    changed = network.with_parameters({**network.parameters, "0.weight": weight})
    weight[...] = 0
    assert (changed[0].weight == 1).all()
    assert changed[1].bias is None
    with pytest.raises(g.ShapeError) as caught:
        network.with_parameters({"0.weight": weight[0], "1.weight": weight[:1], "2.bias": 0})
    for problem in ("'0.bias' is missing", "'2.bias' is not expected", "(2,), not (2, 2)"):
        assert problem in str(caught.value)


def test_another_class_of_optimizer_resets_the_slots():
    network = g.Network(2, FC(2, 2), seed=0)
    assert (network.optimizer_state, network.momentum.norm()) == ({}, 0)
    trained = network.train(g.SGD(0.1, momentum=0.9), [1, 2], [0, 0])
    switched = trained.train(g.Adam(0.1), [1, 2], [0, 0])
    fresh = g.Network(2, *trained).train(g.Adam(0.1), [1, 2], [0, 0])
    assert (switched.parameters, switched.optimizer_state) == (
        fresh.parameters,
        fresh.optimizer_state,
    )
    assert (switched.steps, switched.momentum) == (2, switched.optimizer_state["exp_avg"])


def test_the_summary_says_what_a_window_drops():
    summary = g.Network((1, 9, 8), g.Pooling(2), g.Convolution(1, 2, 2, stride=3)).summary()
    assert "drops the last row\n" in summary
    assert "drops the last 2 rows and the last 2 columns" in summary


@pytest.mark.parametrize(
    ("init", "deviation", "bias_deviation"),
    [
        (None, 1200**-0.5, 1200**-0.5),
        ("glorot", (2 / 700) ** 0.5, 0),
        ("he", (2 / 400) ** 0.5, 0),
        ("orthogonal", 400**-0.5, 0),
        ("grenade", 3**-0.5, 3**-0.5),
        (lambda shape, rng: rng.normal(0, 7, shape), 7, 0),
    ],
)
def test_initializers(init, deviation, bias_deviation):
    layer, twin = (FC(400, 300, init=init).initialized(400, seed=0) for _ in range(2))
    assert layer.parameters == twin.parameters
    assert layer.weight.std() == pytest.approx(deviation, rel=0.02)
    assert layer.bias.std() == pytest.approx(bias_deviation, rel=0.1)
    if init == "orthogonal":
        assert_close(layer.weight @ layer.weight.T, np.eye(300))


def test_bad_initializers():
    with pytest.raises(TypeError, match="glorot"):
        FC(2, 2, init="xavier")
    with pytest.raises(g.ShapeError, match=r"layer 0 .* \(2, 2\)"):
        g.Network(2, FC(2, 2, init=lambda shape, rng: 0))


def test_fast_precision_stays_close(isa):
    strict, x = g.Network(200, FC(200, 100), g.Tanh(), FC(100, 64), seed=0), noise((70, 200))
    fast = g.Network(200, *strict, precision="fast")
    assert_close(fast(x), strict(x), 0.02)
    assert_close(fast.back_propagate(x, x[:, :64]), strict.back_propagate(x, x[:, :64]), 0.02)


def test_descriptions_compare_by_value():
    assert len({FC(2, 3), FC(2, 3), FC(2, 3, bias=False), g.Relu(), g.Relu(), g.Tanh()}) == 4
    assert g.Residual(FC(2, 2)) == g.Residual(FC(2, 2)) != g.Frozen(FC(2, 2))
    assert g.Residual(FC(2, 2)) != g.Residual(FC(2, 2).initialized(2))


def test_networks_compare_by_value(tmp_path):
    def build(**options):
        return g.Network(2, FC(2, 3), g.BatchNorm(3), **{"seed": 0} | options)

    network = build()
    trained = network.train(g.Adam(0.1), noise((4, 2)), noise((4, 3)))
    g.save(trained, tmp_path / "network.safetensors")
    assert g.load(tmp_path / "network.safetensors") == trained
    assert len({network, build()}) == 1
    assert network[0] == build()[0] != FC(2, 3)
    doubled = network.with_parameters(network.parameters * 2)
    assert network not in (trained, doubled, build(seed=1), build(dtype=np.float64))


def test_a_stride_given_by_position_is_told_its_keyword():
    with pytest.raises(TypeError, match="give these by name: stride=, padding="):
        g.Pooling(2, 2)
