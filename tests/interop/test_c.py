import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_c
from tests.interop.c import STRICT, check, compiled, needs_c
from tests.interop.samples import plain_case, random_program
from tests.saving.modules import Cell, Gated, Settings, forecaster

pytestmark = needs_c
COUNT = int(os.environ.get("GRENADE_NETWORKS", "150")) // 3
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_networks(seed, tmp_path):
    network, x = plain_case(seed)
    try:
        capacity = network.stream() and x.shape[1] if network.shapes[0][0] == "time" else None
    except g.ShapeError:
        with pytest.raises(g.ShapeError, match="fixed length"):
            to_c(network, tmp_path / "model.c", capacity=9)
        if any(len(node.output_shape) == 3 for node in network._ready.spec.nodes) or x.ndim == 4:
            # With a fixed length, those steps would be an image's channels.
            return
        network, capacity = g.Network(x.shape[1:], *network), None
    check(network, x[:3], tmp_path, capacity=capacity)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_programs(seed, tmp_path):
    check(*random_program(seed), tmp_path)


def transformer(**options):
    block = g.TransformerBlock(8, 2, causal=True, rotary=True, key_heads=1, **options)
    layers = g.Embedding(5, 8), g.Convolution1D(8, 8, 3, padding="causal"), block, g.GRU(8, 4)
    return g.Network("time", *layers, Cell(Settings(0.5)), Gated(4), g.Softmax(), seed=0)


@pytest.mark.parametrize(("window", "capacity"), [(None, 30), (1, None), (4, None), (50, 30)])
def test_a_stream(window, capacity, tmp_path):
    check(transformer(window=window), RNG.integers(5, size=(2, 30)), tmp_path, capacity=capacity)


def test_a_rotary_base(tmp_path):
    check(transformer(window=9, rotary_base=3), RNG.integers(5, size=(2, 30)), tmp_path)


def test_a_failed_step_changes_nothing(tmp_path):
    run = compiled(transformer(), tmp_path, capacity=3)
    statuses, y = run([[1, 5, -1, 0.5, np.inf, 2, 3, 4]])
    assert statuses.tolist() == [[0, 1, 1, 1, 1, 0, 0, 2]]
    np.testing.assert_allclose(y[0, [0, 5, 6]], transformer()([1, 2, 3]), atol=1e-5)
    with pytest.raises(ValueError, match="needs capacity="):
        to_c(transformer(), tmp_path / "model.c")


def test_several_inputs_and_outputs(tmp_path):
    network = g.Network({"series": (5, 4), "shop": 1}, forecaster()[0])
    series = RNG.normal(size=(5, 4))
    expected = network({"series": series, "shop": [3]})
    _, y = compiled(network, tmp_path)([[[*series.ravel(), 3]]])
    np.testing.assert_allclose(y[0, 0], np.concatenate([*expected.values()]), atol=1e-5)
    assert "#define MODEL_OUTPUTS_KIND 5" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.log(x + 1e-8), [0], [-18.420681]),
        (
            lambda x: g.softmax(x.reshape(2, 2)),
            [1000, 999, -1000, -1001],
            [0.7310586, 0.2689414] * 2,
        ),
        (lambda x: np.stack([x // 2, x % 2]), [-7], [-4, 1]),
        (
            lambda x: np.stack([x.astype(int) // 2, x.astype(int) % 2, x.astype(int) ** 3]),
            [-7],
            [-4, 1, -343],
        ),
        (np.round, [0.5, 2.5], [0, 2]),
        (lambda x: np.sort(x) + np.maximum(x, 0), [2, np.nan, -1], [1, np.nan, np.nan]),
    ],
)
def test_arithmetic_is_numpys(function, x, expected, tmp_path):
    _, y = compiled(g.Network(len(x), g.Lambda(function)), tmp_path)([[x] * 3])
    np.testing.assert_allclose(y[0], [expected] * 3, rtol=1e-6)


def test_every_weight_keeps_its_bits(tmp_path):
    table = RNG.integers(0x7F000000, size=(50, 9), dtype=np.int32).view(np.float32)
    network = g.Network(1, g.Embedding(50, 9)).with_parameters({"0.weight": table})
    assert compiled(network, tmp_path)(np.arange(50)[:, None])[1].tobytes() == table.tobytes()


@pytest.mark.parametrize(
    "layer",
    [
        g.Convolution(4, 10, 5),
        g.Convolution(4, 6, 3, groups=2, dilation=2, padding=1),
        g.Convolution(4, 4, 3, groups=4, stride=(2, 1), bias=False),
        g.Convolution(4, 16, 3),
    ],
    ids=repr,
)
def test_convolutions_of_wide_images(layer, tmp_path):
    network, x = g.Network((4, 7, 76), layer, seed=0), RNG.normal(size=(2, 4, 7, 76))
    check(network, x, tmp_path)
    _, y = compiled(network, tmp_path, weights="int8")(x[:, None])
    np.testing.assert_allclose(y[:, 0], network(x).reshape(2, -1), atol=0.05)


def test_int8_scales_each_output(tmp_path):
    arrays = {"0.weight": [[0, 0], [1e-3, -4e-4], [100, 40]], "0.bias": [1.5, 0, 0]}
    network = g.Network(2, g.FullyConnected(2, 3)).with_parameters(arrays)
    _, y = compiled(network, tmp_path, weights="int8")([[[1, 1]]])
    np.testing.assert_allclose(y[0, 0], [1.5, 6e-4, 140], rtol=0.01)


def test_int8_is_a_quarter_of_the_size(tmp_path):
    layers = g.Embedding(200, 64), g.Convolution1D(64, 70, 3), g.LSTM(70, 64), g.LastStep()
    network, x, sizes = g.Network(6, *layers, seed=0), RNG.integers(200, size=(4, 1, 6)), []
    for weights in "float32", "int8":
        _, y = compiled(network, tmp_path, weights=weights)(x)
        np.testing.assert_allclose(y[:, 0], network(x[:, 0]), atol=0.01)
        sizes += map(int, re.findall(r"WEIGHT_BYTES (\d+)", (tmp_path / "model.h").read_text()))
    assert sizes[0] > 3.6 * sizes[1]


def test_scratch_memory_is_reused(tmp_path):
    to_c(g.Network(50, *[g.FullyConnected(50, 50), g.Relu()] * 20), tmp_path / "model.c")
    assert "MODEL_STATE_BYTES 400\n" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    "compiler", ["cc -std=c99", "clang -std=c99", "c++ -x c++", "clang++ -x c++"]
)
def test_two_models_link_cleanly(compiler, tmp_path):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("that compiler is not installed")
    to_c(transformer(window=3), tmp_path / "first.c")
    to_c(
        g.Network((1, 9, 9), g.Deconvolution(1, 3, 3), g.Pooling(2)),
        tmp_path / "second.c",
        weights="int8",
    )
    (tmp_path / "main.c").write_text(
        '#include "first.h"\n#include "second.h"\nint main(void) { return 0; }\n'
    )
    command = [*compiler.split(), *STRICT, "-O3", "main.c", "first.c", "second.c", "-lm"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_names_never_become_code(tmp_path):
    attack = "*/ int oops; /* ??/\n\\"
    kind = type(attack, (g.Module,), {"forward": lambda self, x: self.parts[attack](x)})
    (module := kind()).parts = {attack: g.Residual(g.FullyConnected(2, 2))}
    check(network := g.Network(2, module), np.ones((1, 2)), tmp_path)
    for options in {"name": "my model"}, {"name": "int"}, {"name": "é"}, {"name": "a\n"}:
        with pytest.raises(ValueError, match="no C identifier"):
            to_c(network, tmp_path / "model.c", **options)
    with pytest.raises(ValueError, match="no C identifier"):
        to_c(g.Network(2, g.Lambda(lambda x: {"a b": x})), tmp_path / "model.c")
    with pytest.raises(ValueError, match="cannot include"):
        to_c(network, tmp_path / 'a".c', name="a")


def test_what_c_cannot_do_is_named(tmp_path):
    noisy = g.Network(2, g.Lambda(lambda x: x + g.random_normal(2)))
    with pytest.raises(ValueError, match=r"layer 0 \(Lambda\).*draws random numbers"):
        to_c(noisy, tmp_path / "model.c")
    assert not [*tmp_path.iterdir()]


def test_a_header_that_it_did_not_write_is_left_alone(tmp_path):
    net, header = g.Network(2, g.FullyConnected(2, 1)), tmp_path / "sensor.h"
    header.write_text("int read_sensor(void);\n")
    with pytest.raises(FileExistsError, match=r"sensor\.h, which it did not write"):
        to_c(net, tmp_path / "sensor.c")
    assert [*tmp_path.iterdir()] == [header]
    assert header.read_text() == "int read_sensor(void);\n"
    header.unlink()
    for _ in range(2):
        to_c(net, tmp_path / "sensor.c")
