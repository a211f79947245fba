"""Complex numbers and Fourier transforms in ONNX, PyTorch and C."""

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_c, to_onnx, to_torch
from tests.interop.c import compiled, needs_c
from tests.interop.samples import assert_agree
from tests.interop.test_programs import export as export
from tests.program.complex_checks import normal
from tests.program.test_complex import StateSpace


def filtered(x):
    modes = np.fft.rfft2(x)[:2, :3] * np.exp(1j * x[:2, :3])
    z = np.sqrt(np.fft.ifft(x, axis=0)[:, :2] + 3) / (2 + 1j * x[:, :2])
    return np.fft.irfft2(modes, x.shape)[:, :2] + abs(z) + np.angle(z)


NETWORKS = {
    "filter": lambda: g.Network((4, 6), g.Lambda(filtered)),
    "long": lambda: g.Network((1, 200), g.Lambda(lambda x: np.fft.irfft(np.fft.rfft(x) * 1j))),
    "modes": lambda: g.Network((1, 4000), g.Lambda(lambda x: abs(np.fft.rfft(x)[:, :2]))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_transforms(name, export):
    network = NETWORKS[name]()
    x = normal(3, *network._ready.spec.inputs[""]).astype(np.float32)
    assert_agree(export(network, x), network(x))


def test_complex_state(export):
    network, x = g.Network(("time", 3), StateSpace()), normal(2, 5, 3).astype(np.float32)
    assert_agree(export(network, x, [5, 2]), network(x, lengths=[5, 2]))


@needs_c
@pytest.mark.parametrize("name", ["filter", "long", "state"])
def test_in_c(name, tmp_path):
    network = NETWORKS[name]() if name in NETWORKS else g.Network(("time", 3), StateSpace())
    x = normal(
        4, *(size for size in network._ready.spec.inputs[""] if isinstance(size, int))
    ).astype(np.float32)
    _, y = compiled(network, tmp_path)(x[None])
    assert_agree(y.reshape(network(x).shape), network(x))


@pytest.mark.parametrize("write", [to_onnx, to_c, lambda network, path: to_torch(network)])
def test_a_long_transform_is_refused(write, tmp_path):
    network = g.Network(2000, g.Lambda(lambda x: abs(np.fft.rfft(x))))
    with pytest.raises(ValueError, match=r"layer 0 \(Lambda\) cannot be written as .* LargeFFT"):
        write(network, tmp_path / "model.c")
