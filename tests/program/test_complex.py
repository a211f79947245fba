"""Complex numbers in traced code: NumPy's values, their derivatives, and where they are refused."""

import itertools
import pickle

import numpy as np
import pytest

import grenade as g
from grenade._program.numpy.arguments import ON_COMPLEX
from grenade._program.numpy.complex_numbers.parts import joined
from tests.program.complex_checks import as_reals, check, check_derivatives, normal
from tests.program.harness import Batch, value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

C = normal(2, 3, 3, seed=9)[0] + 1j * normal(2, 3, 3, seed=9)[1]

# Of complex arrays z and w, a real array x and a complex constant C, all of shape (3, 3).
EXPRESSIONS = """
z + w ; z - x ; 1 - z ; z * w ; x * z ; 1j * x ; x * C ; C * z ; z / w ; x / z ; z / x ; z / 3 ; -z
+z ; x + np.complex64(2j) ; z * (x > 0) ; z * np.arange(3) ; z * [1, 2j, 3] ; x * 2j * np.pi / x.size
z ** 0 ; z ** 1 ; z ** 2 ; z ** 7 ; z ** -3 ; z ** 0.5 ; z ** 1.7 ; z ** w ; z ** x ; x ** 1j ; 2 ** z
1j ** x ; z ** np.arange(3) ; np.square(z) ; np.reciprocal(z) ; np.sign(z) ; np.sqrt(z) ; abs(z)
np.exp(z) ; np.exp2(z) ; np.expm1(z) ; np.log(z) ; np.log2(z) ; np.log10(z) ; np.log1p(z)
np.sin(z) ; np.cos(z) ; np.tan(z) ; np.sinh(z) ; np.cosh(z) ; np.tanh(z) ; np.round(z, 1)
np.angle(z) ; np.angle(z, deg=True) ; np.angle(x) ; np.imag(x) ; x.imag + x.real ; x.conj()
z.real ; z.imag ; np.real(z) ; np.imag(z) ; np.conj(z) ; z.conj() ; z.conjugate().T ; z.copy()
np.sqrt(x + 0j) ; np.sqrt(1 - (x + 0j) ** 2) ; np.log(-1 * (x + 0j)) ; np.angle(-(x + 0j))
z == z.real + 1j * z.imag ; z != w ; z == x ; np.isclose(z, z + 1e-7 * w) ; np.isclose(z, z.real)
np.isfinite(z) ; np.isnan(z) ; np.isinf(z) ; z.astype(bool) ; x * np.iscomplexobj(z)
x * np.iscomplexobj(x) ; x * np.isrealobj(z) ; x * np.size(z) * np.ndim(z) * np.shape(z)[0]
x.astype(complex) ; x.astype("complex128") ; z.astype(np.complex128) ; x.astype(np.result_type(x, 1j))
np.zeros_like(z) ; np.zeros_like(x, z.dtype) ; np.ones_like(x, dtype=complex) ; np.ones_like(z, float)
np.full_like(z, 2 - 1j) ; np.full_like(x, z[0, 0], complex) ; np.full_like(z, x[0], shape=(2, 3))
z[0] ; z[1:, ::-2] ; z[[2, 0], None] ; z[(x > 0) * 1] ; np.take(z, [0, 5]) ; z.reshape(-1) ; z.ravel()
np.take_along_axis(z, np.argsort(abs(z)), -1) ; z.swapaxes(0, 1) ; np.moveaxis(z[None], 0, 2)
np.concatenate([z, x, C], 1) ; np.stack([z, w], -1) ; np.vstack([x, z]) ; np.append(x, z)
np.stack([z[0, 0], 1, 2j]) ; np.concatenate(z) ; np.split(z, 3, 1)[1] ; sum(z) ; np.roll(z, 1, 0)
np.pad(z, 1) ; np.pad(z, 1, constant_values=2j) ; np.pad(z, 2, "wrap") ; np.flip(z) ; np.tile(z, 2)
np.repeat(z, 2, 0) ; np.broadcast_to(z[0], (2, 3)) ; np.triu(z) ; np.diag(z[0]) ; np.trace(z)
np.where(x > 0, z, 1) ; np.where(x > 0, x, 1j) ; np.select([x > 0, x > -1], [z, x], 1j)
z.sum() ; z.sum(0, keepdims=True) ; np.sum(x, dtype=complex) ; np.sum(z, where=x > 0) ; z.mean(1)
np.average(z, 0, abs(x)) ; z.cumsum(1) ; np.diff(z) ; np.diff(x, prepend=1j) ; z.var() ; z.std(0, ddof=1)
np.linalg.norm(z) ; np.linalg.norm(z, axis=1) ; np.linalg.norm(z[0], 1) ; np.linalg.norm(z, "fro")
np.linalg.norm(z, np.inf, 0, True) ; np.linalg.vector_norm(z) ; np.linalg.vector_norm(z, axis=0, ord=3)
z @ w ; z @ x ; x @ C ; C @ z[0] ; z.dot(w) ; np.inner(z, w) ; np.outer(z, x) ; np.tensordot(z, w, 1)
np.vdot(z, w) ; np.vdot(x, w) ; np.vdot(z, x) ; np.linalg.vecdot(z, w) ; np.cross(z, w)
np.einsum("ij,jk,kl,lm->im", z, w, x, C) ; np.einsum("ii", z) ; np.subtract.outer(x[0], z[0])
z.prod() ; z.prod(0, keepdims=True) ; z[:0].prod(0) ; z.cumprod() ; np.cumprod(z, -1)
g.segment_sum(z, [1, 0, 1], 2) ; g.constant(C)[(x > 0) * 1]
"""  # noqa: E501


def of_parts(code):
    def function(a, b, c, d, x):
        return eval(code, globals() | {"z": a + 1j * b, "w": c + 1j * d, "x": x})

    return function


@pytest.mark.parametrize(
    "code", [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]
)
def test_values_and_derivatives(code):
    arrays = [*normal(5, 3, 3)]
    check(of_parts(code), *arrays)
    check_derivatives(of_parts(code), *arrays)
    stacks = normal(5, 2, 3, 3, seed=1)
    found = value(as_reals(of_parts(code)), *map(Batch, stacks))
    expected = [as_reals(of_parts(code))(*stacks[:, sample]) for sample in range(2)]
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12)


@pytest.mark.parametrize(
    "code",
    [
        *("(1 / z).mean(0)", "np.log(z).var(0)", "np.linalg.norm(z, axis=0)", "z.T.conj() @ w"),
        *("(z / w).cumsum(0)[-1]", "np.diff(z, axis=0).sum(0)", "(z**x)[::-1][0]"),
        *("np.concatenate([C[0:1], z]).mean(0)", "(np.full_like(z, 1j) + C[0]).sum(0)"),
        *("np.exp(2j * g.positions(z) / z.shape[0]).sum()", "(x + 1j * x.shape[0]).sum(0)"),
    ],
)
def test_only_real_steps_count(code):
    function, arrays, lengths = as_reals(of_parts(code)), normal(5, 3, 4, 3), [4, 1, 2]
    found = value(function, *(Batch(x, lengths) for x in arrays))
    expected = [function(*arrays[:, sample, :length]) for sample, length in enumerate(lengths)]
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12)


UFUNCS = [
    name
    for name in sorted(ON_COMPLEX)
    if isinstance(function := getattr(np, name, None), np.ufunc) and not function.signature
]


def ranged(name, dtype):
    """Complex operands of many sizes, with both zeros on both axes."""
    huge = np.finfo(dtype).max ** 0.9
    is_binary = getattr(np, name).nin == 2
    sizes = [0, 1, 1e-12, 0.3, 40, huge, 1 / huge] + (
        [] if is_binary else [1e-4, 1.0001, 1.57, 1e3]
    )
    if name in ("power", "exp2"):  # whose angles magnify every error
        sizes = [0, 1, 1e-3, 0.3, 2, 5]
    numbers = np.array([*sizes, *np.negative(np.array(sizes, float))], dtype)
    return np.array([*itertools.product(numbers, repeat=4 if is_binary else 2)]).T.copy()


def exactly(a, b):
    """a + 1j * b would lose the sign of a zero."""
    if isinstance(a, g.Array):
        return joined(a, b)
    return np.stack([a, b], -1).view(np.result_type(a, 1j))[..., 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UFUNCS)
def test_whole_range(name, dtype):
    def function(*parts):
        return getattr(np, name)(*map(exactly, parts[::2], parts[1::2]))

    operands, info = ranged(name, dtype), np.finfo(dtype)
    found, expected = (
        value(as_reals(function), *operands, dtype=dtype),
        as_reals(function)(*operands),
    )
    is_finite = np.isfinite(expected).all(0)
    np.testing.assert_array_equal(np.isfinite(found).all(0), is_finite)
    errors, sizes = (abs(each[:, is_finite]).max(0) for each in (found - expected, expected))
    # NumPy's own log1p adds the 1 first.
    allowed = (64 if name == "power" else 8) * info.eps * (sizes + (name == "log1p")) + info.tiny
    assert not operands.T[is_finite][errors > allowed].tolist()


def test_what_is_not_finite_is_told_apart():
    a, b = np.array([*itertools.product([0, 1, np.inf, -np.inf, np.nan], repeat=2)]).T
    for name in "isfinite", "isnan", "isinf", "absolute", "angle":
        function = getattr(np, name)
        found = value(lambda a, b, f=function: f(exactly(a, b)), a, b)
        np.testing.assert_allclose(found * 1.0, function(exactly(a, b)) * 1.0, 1e-15)


@pytest.mark.parametrize(
    "function", [abs, np.angle, np.linalg.norm, np.std, lambda z: (z**2.5).real]
)
def test_the_slope_at_zero_is_zero(function):
    assert g.grad(lambda x: function(x * (1 + 2j)).sum())(np.zeros(2)).tolist() == [0, 0]


def test_roots_have_their_slopes_on_the_axes():
    check_derivatives(lambda b: np.sqrt(b + 2j), np.zeros(1))
    slope = g.grad(lambda b: np.sqrt(-4 + 1j * b).real)(0.0)  # from above the cut
    assert slope == pytest.approx(0.25)


class StateSpace(g.Module):
    """A diagonal state-space model. Its state starts real, and the step makes it complex."""

    def __init__(self):
        self.decay, self.turn = (g.Parameter(4, init=normal(4, seed=s)) for s in (1, 2))
        self.write, self.read = g.FullyConnected(3, 4), g.FullyConnected(4, 2)
        self.gain = C.ravel()[:4]

    def forward(self, x):
        pole = np.exp(-np.exp(self.decay) + 1j * self.turn)
        _, states = g.scan(lambda h, u: (pole * h + u,) * 2, np.zeros(4), self.write(x) * self.gain)
        return self.read((states * np.complex64(1 - 0.5j)).real)


def test_a_state_space_model_over_ragged_time():
    net, x = g.Network(("time", 3), StateSpace(), dtype=np.float64, seed=0), normal(3, 6, 3)
    x[1, 2:], lengths, own = np.nan, [6, 2, 5], net[0]
    found, pole = net(x, lengths=lengths), np.exp(-np.exp(own.decay) + 1j * own.turn)
    for y, sequence, length in zip(found, x, lengths, strict=True):
        h, state = 0, net.initial_state()
        for expected, step in zip(y[:length], sequence, strict=False):
            h = pole * h + own.write(step[None])[0] * own.gain
            np.testing.assert_allclose(expected, own.read([(h * (1 - 0.5j)).real])[0])
            state, streamed = net.run_recurrent(state, step)
            np.testing.assert_allclose(streamed, expected)
        assert not y[length:].any()
    assert sorted(state) == ["0.imag", "0.real"]
    g.check_gradients(StateSpace(), ("time", 3))


def test_scans_of_trees_nest():
    def function(x):
        def step(state, given):
            z, u = given
            inner, _ = g.scan(lambda h, _: (h * z + 1j, None), state["sum"], None, length=2)
            return {"count": state["count"] + 1, "sum": inner / 2 + u}, (inner, None, u)

        last, (ys, _, us) = g.scan(step, {"sum": 0.0, "count": 0}, (np.exp(1j * x), x))
        return last["sum"] * last["count"] + ys + us

    check(function, normal(4))
    check_derivatives(function, normal(4))


class Rotate(g.Module):
    def __init__(self):
        self.angle = g.Parameter(3, init=0.3)

    def forward(self, z):
        return z * np.exp(1j * self.angle)


class Rotations(g.Module):
    def __init__(self):
        self.parts, self.mix, self.offset = [Rotate(), Rotate()], C.astype(np.complex64), -0.5j

    def forward(self, x):
        z = self.parts[1](self.parts[0](x.astype(np.complex64) @ self.mix))
        z += np.zeros_like(x, complex) + self.offset
        return abs(z + complex(np.inf, 0).imag)


def test_modules_pass_complex_arrays_to_their_parts():
    net, x = g.Network(3, Rotations()), normal(2, 3)
    np.testing.assert_allclose(net(x), abs(x @ C * np.exp(0.6j) - 0.5j), 1e-5)
    assert "Rotate" in net._repr_html_()
    seen = net.activations(x)["0.parts.0"]
    np.testing.assert_allclose(seen["real"] + 1j * seen["imag"], x @ C * np.exp(0.3j), 1e-5)
    assert "Rotate" in str(g.Trainer(net, g.SGD(0.1), g.MeanSquaredError()).inspect(x, x))


@pytest.mark.parametrize(("module", "shape"), [(Rotations, (3,)), (StateSpace, ("time", 3))])
def test_it_opens_without_its_code(module, shape, tmp_path):
    net, x = g.Network(shape, module()), normal(2, 5, 3)[:, 0 if len(shape) == 1 else ...]
    g.save(net, tmp_path / "net.safetensors")
    opened = g.load(tmp_path / "net.safetensors")
    for each in opened, pickle.loads(pickle.dumps(opened)):
        np.testing.assert_array_equal(each(x), net(x))
    for name in {"mix", "offset", "gain"} & {*vars(net[0])}:
        np.testing.assert_array_equal(getattr(opened[0], name), getattr(net[0], name), strict=True)


def in_place(x):
    x = x * 2
    x += 1j
    return x


REFUSED = [
    (lambda x: x * 1j, "this array is complex.*z.real"),
    (lambda x: {"a": x, "b": x * 1j}, "this array is complex"),
    (lambda x: g.Tanh()(x * 1j).real, "this array is complex.*built-in layers"),
    (lambda x: g.Reshape((3, 1))(x * 1j).real, "this array is complex"),
    (lambda x: g.grad(lambda x: (x * 1j).sum())(x), "this array is complex"),
    (lambda x: g.grad(lambda z: z.real.sum())(x * 1j), "cannot take complex numbers"),
    (lambda x: g.MeanSquaredError()(x * 1j, x), "cannot take complex numbers"),
    (lambda x: (x * 1j).astype(float), "np.astype would make complex numbers real.*z.real"),
    (lambda x: (x * 1j).sum(dtype=int), "np.sum would make complex numbers real"),
    (lambda x: np.full_like(x, 1j), "lose their imaginary parts"),
    (lambda x: np.pad(x, 1, constant_values=1j), "lose their imaginary parts"),
    (lambda x: np.maximum(x * 1j, 0), r"np.maximum cannot take complex.*np.abs\(z\)"),
    (lambda x: x * 1j < 0, "np.less cannot take complex"),
    (lambda x: g.softmax(x * 1j), "softmax cannot take complex"),
    (lambda x: np.where(x * 1j, x, 0), "np.where cannot take complex numbers in that argument"),
    (lambda x: x[x * 1j], "cannot take complex numbers in that argument"),
    (lambda x: np.linalg.norm(x * C, 2), "in a matrix with ord=2"),
    (lambda x: g.scan(lambda h, u: (x * 1j, None), 0j, x)[0].real, r"\(\) becomes \(3,\)"),
    (lambda x: complex(x[0], x[1]), r"write a \+ 1j \* b"),
    (in_place, "in place into one of complex64"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refusals_name_the_line(function, message):
    with pytest.raises((TypeError, g.ShapeError), match=message) as caught:
        g.Network(3, g.Lambda(function))
    assert "test_complex.py:" in str(caught.value)


def test_losses_and_parameters_are_real():
    net, x = g.Network(3, g.FullyConnected(3, 3)), normal(2, 3)
    for loss in (
        g.loss(lambda y, t: (y * 1j).sum()),
        g.objective(lambda net, x, y: net(x).sum() * 1j),
    ):
        with pytest.raises(TypeError, match=r"z.real.*test_complex.py:"):
            g.Trainer(net, g.SGD(0.1), loss).step(x, x)
    with pytest.raises(TypeError, match=r"real numbers.*z.real"):
        g.Parameter(3, init=C[0])
    with pytest.raises(TypeError, match=r"real numbers.*z.real"):
        net(C)
