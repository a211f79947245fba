"""Exported arithmetic agrees with `predict` at the edges of its range."""

import numpy as np
import pytest

import grenade as g
from grenade.interop import to_c, to_onnx, to_torch
from tests.interop.c import check, compiled, needs_c
from tests.program.ranges import OF_FLOATS, UFUNCS, edges, mismatches

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FEW = edges(np.float32, few=True)
PAIRS = np.stack(np.meshgrid(FEW, FEW), -1).reshape(-1, 2)


def network_of(functions, dtype):
    def each(x):
        return np.stack([function(x).astype(float) for function in functions.values()])

    return g.Network(2, g.Lambda(each), dtype=dtype)


# Each format refuses these by name.
NOT_IN_TORCH = {"gamma", "j0", "j1"}
NOT_IN_C = {"psi", "erfinv", "ndtri", "log_ndtr", "i0", "i1", "i0e", "i1e", "j0", "j1"}
NOT_IN_ONNX = NOT_IN_C | {"erfc", "ndtr", "gamma", "nextafter"}


def float_functions(refused):
    functions = {
        name: lambda x, f=function: f(*x[: f.nin])
        for name, function in OF_FLOATS.items()
        if name not in refused
    }
    functions |= {
        name: getattr(np, name) for name in ("max", "min", "argmax", "argmin", "median", "prod")
    }
    functions |= {
        "sort": lambda x: np.sort(x)[0],
        "searchsorted": lambda x: np.searchsorted(np.sort(FEW), x[0]),
        "searchsorted by sample": lambda x: np.searchsorted(np.sort(x), x * 0.5, "right").sum(),
        "interp": lambda x: np.interp(x[0], [-2, 0, 1, 3], [1, 5, 2, 4]),
        "nanquantile": lambda x: np.nanquantile(x.clip(-99, 99), 0.3),
        "convolve": lambda x: np.convolve(x, x)[2],
        "softmax": lambda x: g.softmax(x)[0],
        "logsumexp": g.logsumexp,
    }
    layers = g.Relu(), g.LeakyRelu(), g.Elu(), g.Gelu(), g.Silu(), g.Softplus(), g.Sigmoid()
    return functions | {repr(layer): lambda x, f=layer: f(x)[0] for layer in layers}


def integer_functions():
    """Each is shown by its remainder, as the outputs are floats."""
    functions = {
        name: lambda x, f=function: f(*x[: f.nin].astype(int)).astype(int) % 1009
        for name, function in UFUNCS.items()
        if {"l->l", "ll->l", "ll->?"} & {*function.types} and name != "power"
    }
    functions["power"] = lambda x: x[0].astype(int) ** (x[1].astype(int) % 70) % 1009
    functions["uint8"] = lambda x: x[0].astype(np.uint8) + 200
    return functions


def differences(functions, dtype, folder):
    """By name: where C gives other than `predict`."""
    network = network_of(functions, dtype)
    statuses, y = compiled(network, folder)(PAIRS[:, None])
    assert not statuses.any()
    columns = zip(functions, y[:, 0].T, network(PAIRS).astype(np.float32).T, strict=True)
    found = {
        name: mismatches(ours, expected, PAIRS.T, rtol=1e-5, atol=1e-6)
        for name, ours, expected in columns
    }
    return {name: rows for name, rows in found.items() if rows}


@needs_c
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_c_of_floats(dtype, tmp_path):
    functions = float_functions(NOT_IN_C) | {
        "the sign of a remainder": lambda x: np.copysign(1, x[0] % x[1]),
        "the sign of a quotient": lambda x: np.copysign(1, x[0] // x[1]),
        **{f"power {p}": lambda x, p=p: x[0] ** p for p in (0.5, -0.5, -1, -2, 3)},
    }
    assert not differences(functions, dtype, tmp_path)


@needs_c
def test_c_of_integers(tmp_path):
    assert not differences(integer_functions(), np.float32, tmp_path)


@needs_c
def test_c_refuses_a_negative_power_of_an_integer(tmp_path):
    statuses, y = compiled(g.Network(1, g.Lambda(lambda x: 2 ** x.astype(int))), tmp_path)(
        [[3, -1]]
    )
    assert (statuses.tolist(), y.tolist()) == ([[0, 1]], [[[8], [8]]])


@needs_c
def test_c_of_float64_keeps_its_digits(tmp_path):
    network = g.Network(1, g.Lambda(lambda x: x + 1e9 - 1e9), dtype=np.float64)
    assert compiled(network, tmp_path)([[20]])[1].item() == 20


@needs_c
def test_c_of_float64_streams(tmp_path):
    block = g.TransformerBlock(8, 2, causal=True, rotary=True, window=3)
    layers = g.Embedding(5, 8), g.Convolution1D(8, 8, 2, padding="causal"), block, g.LSTM(8, 2)
    network = g.Network("time", *layers, dtype=np.float64, seed=0)
    x = np.arange(12).reshape(2, 6) % 5
    check(network, x, tmp_path)
    _, y = compiled(network, tmp_path, weights="int8")(x)
    np.testing.assert_allclose(y, network(x), atol=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_c_refuses_indices_that_its_floats_cannot_hold(dtype, tmp_path):
    table = g.Lambda(lambda x: np.broadcast_to(x[0], 2**24 + 2)[x[1:]])
    with pytest.raises(ValueError, match=r"exact only up to 2\*\*24"):
        to_c(g.Network(2, table, dtype=dtype), tmp_path / "model.c")


def test_onnx_and_pytorch_at_the_edges(tmp_path):
    torch, onnxruntime = map(pytest.importorskip, ("torch", "onnxruntime"))
    functions = float_functions(NOT_IN_ONNX) | {
        f"integer {k}": f for k, f in integer_functions().items()
    }
    del functions["integer power"]  # which ONNX Runtime rounds beyond 2**53
    network = network_of(functions, np.float32)
    to_onnx(network, tmp_path / "model")
    (in_onnx,) = onnxruntime.InferenceSession(tmp_path / "model").run(None, {"input": PAIRS})
    for y in in_onnx, to_torch(network)(torch.tensor(PAIRS)).numpy():
        for name, found, expected in zip(functions, y.T, network(PAIRS).T, strict=True):
            assert not mismatches(found, expected, PAIRS.T, rtol=1e-4, atol=1e-5), name


@pytest.mark.parametrize("name", sorted(NOT_IN_ONNX - NOT_IN_TORCH - {"psi"}))
def test_special_functions_in_pytorch(name):
    torch, function = pytest.importorskip("torch"), UFUNCS[name]
    network = network_of({name: lambda x: function(*x[: function.nin])}, np.float64)
    x = PAIRS[(abs(PAIRS) < 700).all(1)].astype(float)
    found = to_torch(network)(torch.tensor(x)).numpy()[:, 0]
    assert not mismatches(found, network(x)[:, 0], x.T, rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize(
    ("export", "needs", "names"),
    [
        (to_c, "numpy", NOT_IN_C),
        (to_onnx, "onnx", NOT_IN_ONNX),
        (lambda network, path: to_torch(network), "torch", NOT_IN_TORCH),
    ],
)
def test_what_a_format_lacks_is_refused_by_name(export, needs, names, tmp_path):
    pytest.importorskip(needs)
    for name in sorted(names - {"psi"}):
        network = network_of({name: lambda x, f=UFUNCS[name]: f(*x[: f.nin])}, np.float32)
        with pytest.raises(ValueError, match=f"uses {name}"):
            export(network, tmp_path / "model.c")


def test_onnx_and_pytorch(tmp_path):
    torch, onnxruntime = map(pytest.importorskip, ("torch", "onnxruntime"))
    names = "log2", "log10", "cbrt", "arccosh", "hypot", "logaddexp2", "betaln", "xlogy"
    functions = {name: lambda x, f=UFUNCS[name]: f(*x[: f.nin]) for name in names}
    functions |= {
        "sinc": lambda x: np.sinc(x[1] / 99),
        "exact": lambda x: np.ceil(np.log2(x[0])) + np.floor(np.cbrt(x[1])),
        "uint8": lambda x: x[1].astype(np.uint8) + 250,
        "round": lambda x: np.round(x[1].astype(int), -1),
        "power": lambda x: 2 ** x[1].astype(np.uint8).clip(0, 9),
        "compare": lambda x: x[1].astype(int) > 27.5,
    }
    network = network_of(functions, np.float32)
    x = np.float32([[8192, 27], [1e20, 1000], [1e8, 2], [1, 0], [1.5, 3375]])
    to_onnx(network, tmp_path / "model")
    (in_onnx,) = onnxruntime.InferenceSession(tmp_path / "model").run(None, {"input": x})
    for y in in_onnx, to_torch(network)(torch.tensor(x)).numpy():
        np.testing.assert_allclose(y, network(x), rtol=1e-5, atol=1e-6)
