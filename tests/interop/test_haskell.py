"""The files in tests/data/haskell were written by HuwCampbell/grenade at 83cb4e4."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import grenade as g
from grenade.interop import load_haskell, save_haskell

DATA = Path(__file__).parents[1] / "data" / "haskell"
FC = g.FullyConnected


def convolution(*sizes):
    return g.Convolution(*sizes, bias=False)


def deconvolution(*sizes, stride):
    return g.Deconvolution(*sizes, stride=stride, bias=False)


# fmt: off
FEED_FORWARD = {
    "dense": (2, FC(2, 40), g.Tanh(), FC(40, 10), g.Relu(), FC(10, 1), g.Logit()),
    "lenet": (
        (28, 28),
        convolution(1, 10, 5), g.Pooling(2), g.Relu(),
        convolution(10, 16, 5), g.Pooling(2), g.Reshape(256), g.Relu(),
        FC(256, 80), g.Logit(), FC(80, 10), g.Logit(),
    ),
    "deconvolution": (
        5,
        FC(5, 24), g.Elu(), g.Reshape(4, 2, 3),
        deconvolution(4, 3, (3, 2), stride=(2, 1)), g.Tanh(), g.Pad(1, 2, 0, 1), g.Crop(0, 1, 2, 0),
        deconvolution(3, 2, (2, 3), stride=(1, 2)), g.Logit(),
    ),
    "branches": (
        (2, 6, 7),
        g.InceptionMini(2, 2, 3, bias=False),
        g.Merge(g.Trivial(), g.Sequential(g.Pad(1, 1, 1, 1), convolution(5, 5, 3), g.Tanh())),
        g.Pooling((2, 3), stride=2), g.Reshape(45),
        g.Concat(FC(45, 3), FC(45, 2)), g.Sinusoid(), g.Softmax(),
    ),
}
# fmt: on


def described(name):
    if name == "lstm":
        layers = g.PeepholeLSTM(3, 5), g.PeepholeLSTM(5, 4), FC(4, 2), g.Logit()
        return g.RecurrentNetwork(3, *layers, dtype=np.float64)
    return g.Network(*FEED_FORWARD[name], dtype=np.float64)


def case(name):
    recorded = json.loads((DATA / f"{name}.json").read_text())
    net, trained = (
        load_haskell(described(name), DATA / f"{name}{end}.bin") for end in ("", ".trained")
    )
    return net, trained, {key: np.array(value) for key, value in recorded.items()}


def assert_close(ours, theirs):
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", FEED_FORWARD)
def test_outputs_gradients_and_training_are_grenades(name):
    net, trained, recorded = case(name)
    inputs = recorded["inputs"].reshape(-1, *net.shapes[0])
    targets = recorded["targets"].reshape(-1, *net.shapes[-1])
    tape, outputs = net.run_forwards(inputs)
    assert_close(outputs, recorded["outputs"])
    assert_close(net.run_gradient(tape, outputs - targets)[1], recorded["input_gradients"])
    for x, target in zip(inputs, targets, strict=True):
        net = net.train(g.LearningParameters(0.01, 0.9, 0.0005), x, target)
    assert_close(net.parameters.to_vector(), trained.parameters.to_vector())
    assert_close(net(inputs), recorded["trained_outputs"])


def test_recurrent_training_is_grenades():
    net, trained, recorded = case("lstm")
    assert_close(net(recorded["inputs"]), recorded["outputs"])
    steps = zip(recorded["inputs"], recorded["targets"], recorded["has_target"], strict=True)
    examples = [(x, target if has_target else None) for x, target, has_target in steps]
    net, _ = net.train_recurrent(g.LearningParameters(0.1, 0, 0), net.initial_state(), examples)
    assert_close(net.parameters.to_vector(), trained.parameters.to_vector())
    assert_close(net(recorded["inputs"]), recorded["trained_outputs"])


@pytest.mark.parametrize("path", sorted(DATA.glob("*.bin")), ids=lambda path: path.name)
def test_files_round_trip_byte_for_byte(path, tmp_path):
    save_haskell(load_haskell(described(path.name.split(".")[0]), path), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == path.read_bytes()


def test_float32_is_written_as_doubles_with_the_bias_first(tmp_path):
    net = g.Network(2, FC(2, 1)).with_parameters({"0.weight": [[1, -2]], "0.bias": [0.5]})
    save_haskell(net, tmp_path / "net")
    words = "0000000000000001 3fe0000000000000 0000000000000002 3ff0000000000000 c000000000000000"
    assert (tmp_path / "net").read_bytes() == bytes.fromhex(words)
    assert load_haskell(net, tmp_path / "net").dtype == np.float32


def test_loading_forgets_momentum():
    used = described("dense").train(g.LearningParameters(0.1, 0.9, 0), [1, 2], [0])
    assert used.momentum.norm() > 0
    assert load_haskell(used, DATA / "dense.bin").momentum.norm() == 0


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([FC(2, 40), FC(40, 11)], r"layer 1 \(FullyConnected\): it has 10 values for a bias of 11"),
        ([FC(2, 40), FC(40, 10)], r"goes on after layer 1 \(FullyConnected\)"),
        ([FC(2, 40), FC(40, 10), FC(10, 1), FC(1, 1)], r"layer 3 .* ends before the bias"),
    ],
)
def test_a_file_of_another_network_is_refused(layers, message):
    with pytest.raises(ValueError, match=message):
        load_haskell(g.Network(2, *layers), DATA / "dense.bin")


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (g.Convolution(2, 2, 1), "bias=False"),
        (g.Convolution(2, 2, 1, groups=2, bias=False), "no groups"),
        (FC(3, 3, bias=False), "always has a bias"),
        (g.BatchNorm(2, affine=False), "hold only"),
    ],
)
def test_a_layer_that_grenade_lacks_is_refused_and_nothing_is_lost(layer, reason, tmp_path):
    path, net = tmp_path / "net", g.Network((2, 3, 3), FC(3, 3), layer)
    path.write_bytes(b"earlier")
    for function in (save_haskell, load_haskell):
        with pytest.raises(ValueError, match=rf"layer 1 \({type(layer).__name__}\).*{reason}"):
            function(net, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@settings(max_examples=100, deadline=None)
@given(start=st.integers(0, 2664), removed=st.integers(0, 2664), added=st.binary(max_size=16))
def test_a_damaged_file_is_refused_or_read_as_it_is(start, removed, added, tmp_path_factory):
    sound = (DATA / "lstm.bin").read_bytes()
    damaged = sound[:start] + added + sound[start + removed :]
    path = tmp_path_factory.getbasetemp() / "damaged.bin"
    path.write_bytes(damaged)
    try:
        save_haskell(load_haskell(described("lstm"), path), path)
        refusal = None
    except ValueError as error:
        refusal = str(error)
    assert "layer" in refusal if refusal else path.read_bytes() == damaged
