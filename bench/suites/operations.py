"""Every operation that can be traced, alone: forwards and backwards, in rows of two widths.

A formula takes NumPy or its like, x, and a constant that is shaped as one sample of x. It works
along the last axes, so a peer can give it the whole batch.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bench.case import GRENADE, Array, Case, Form, Timed, random_array

_LARGE, _SMALL_ROWS = 3 * 2**18, 8
_SAMPLES = {"wide": {1: (1024,), 2: (32, 32)}, "narrow": {1: (3,), 2: (3, 3)}}


class Formula(NamedTuple):
    function: Callable[[Any, Any, Any], Any]
    rank: int = 1
    has_gradient: bool = True


def _unary(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: getattr(xp, name)(x)


def _binary(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: getattr(xp, name)(x, c)


def _logical(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: getattr(xp, name)(x > c, x < 0.5)


def _along_rows(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: getattr(xp, name)(x, axis=-1)


def _each(make: Callable[[str], Any], names: str, **more: Any) -> dict[str, Formula]:
    return {name: Formula(make(name), **more) for name in names.split()}


def _scrambled(x: Any) -> Array:
    return np.random.default_rng(0).permutation(x.shape[-1])


def _regular(xp: Any, x: Any) -> Any:
    """Far from singular, and with no two values so close that their vectors are in doubt."""
    side = x.shape[-1]
    return x + xp.diag(xp.arange(side, 4 * side, 3, dtype=x.dtype))


def _of_regular(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: attrgetter(name)(xp)(_regular(xp, x))


def _symmetric(xp: Any, x: Any) -> Any:
    return _regular(xp, x + xp.swapaxes(x, -1, -2))


def _transformed(name: str) -> Callable[[Any, Any, Any], Any]:
    """Of real numbers if it takes those, and otherwise of complex ones. The result is real."""

    def formula(xp: Any, x: Any, c: Any) -> Any:
        y = getattr(xp.fft, name)(x if name.startswith("r") else x + 1j * c)
        return y if name.startswith("ir") else y.real + y.imag

    return formula


def _knots(count: int) -> Array:
    return np.linspace(0, 1, count, dtype=np.float32) ** 2


def _bits(name: str) -> Callable[[Any, Any, Any], Any]:
    return lambda xp, x, c: getattr(xp, name)(xp.astype(x * 64, int), xp.astype(c * 8, int))


def _by_rows(function: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """For what takes one vector. A peer maps it over the batch in its own fastest way."""
    return lambda xp, x, c: xp.mapped(lambda row: function(xp, row, c), x)


_flat = partial(Formula, has_gradient=False)
_matrix = partial(Formula, rank=2)

FORMULAS: dict[str, Formula] = {
    **_each(_unary, "negative absolute square sqrt cbrt reciprocal exp exp2 expm1 log log2 log10"),
    **_each(_unary, "log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh sinc"),
    **_each(_unary, "deg2rad nan_to_num expit logit log_expit erf gammaln psi"),
    **_each(_unary, "sign floor ceil trunc rint isfinite isnan isinf", has_gradient=False),
    **_each(_binary, "add subtract multiply divide power remainder maximum minimum fmax fmin"),
    **_each(_binary, "logaddexp logaddexp2 arctan2 hypot copysign xlogy betaln"),
    **_each(_binary, "floor_divide heaviside less equal isclose", has_gradient=False),
    **_each(_logical, "logical_and logical_or logical_xor", has_gradient=False),
    **_each(_along_rows, "sum mean nansum nanmean var std prod max min ptp logsumexp"),
    **_each(_along_rows, "cumsum cumprod sort median softmax log_softmax flip diff"),
    **_each(_along_rows, "argmax argmin argsort", has_gradient=False),
    "arccosh": Formula(lambda xp, x, c: xp.arccosh(1 + x)),
    "logical_not": _flat(lambda xp, x, c: xp.logical_not(x > c)),
    "where": Formula(lambda xp, x, c: xp.where(x > c, x, c)),
    "clip": Formula(lambda xp, x, c: xp.clip(x, 0.3, 0.7)),
    "round": _flat(lambda xp, x, c: xp.round(x, decimals=1)),
    "any": _flat(lambda xp, x, c: xp.any(x > 0.9, axis=-1)),
    "all": _flat(lambda xp, x, c: xp.all(x > 0.1, axis=-1)),
    "count_nonzero": _flat(lambda xp, x, c: xp.count_nonzero(x > c, axis=-1)),
    "average": Formula(lambda xp, x, c: xp.average(x, axis=-1, weights=c)),
    "linalg.norm": Formula(lambda xp, x, c: xp.linalg.norm(x, axis=-1)),
    "getitem": Formula(lambda xp, x, c: x[..., ::2]),
    "take": Formula(lambda xp, x, c: xp.take(x, _scrambled(x), axis=-1)),
    "take_along_axis": Formula(
        lambda xp, x, c: xp.take_along_axis(x, xp.astype(x * x.shape[-1], int), axis=-1)
    ),
    "segment_sum": Formula(lambda xp, x, c: xp.segment_sum(x, _scrambled(x) // 2, x.shape[-1])),
    "setitem": Formula(lambda xp, x, c: xp.written(2 * x, (..., slice(1, None)), x[..., :-1])),
    "add.at": Formula(lambda xp, x, c: xp.added(2 * x, (..., _scrambled(x) // 2), x)),
    "one_hot": _flat(lambda xp, x, c: xp.one_hot(xp.astype(x[..., 0] * 3, int), x.shape[-1])),
    "concatenate": Formula(lambda xp, x, c: xp.concatenate([x, x], axis=-1)),
    "stack": Formula(lambda xp, x, c: xp.stack([x, x], axis=-1)),
    "roll": Formula(lambda xp, x, c: xp.roll(x, 1, -1)),
    "pad": Formula(lambda xp, x, c: xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 2)], mode="reflect")),
    "repeat": Formula(lambda xp, x, c: xp.repeat(x, 2, axis=-1)),
    "tile": Formula(lambda xp, x, c: xp.tile(x, (2,))),
    "vecdot": Formula(lambda xp, x, c: xp.linalg.vecdot(x, x)),
    "cross": Formula(lambda xp, x, c: xp.linalg.cross(x[..., :3], x[..., -3:] * c[:3])),
    "swapaxes": _matrix(lambda xp, x, c: xp.swapaxes(x, -1, -2)),
    "tril": _matrix(_unary("tril")),
    "diagonal": _matrix(lambda xp, x, c: xp.diagonal(x, 0, -2, -1)),
    "matmul": _matrix(lambda xp, x, c: x @ x),
    "tensordot": _matrix(lambda xp, x, c: xp.tensordot(x, c, 1)),
    "einsum": _matrix(lambda xp, x, c: xp.einsum("...ij,...j->...i", x, x[..., 0, :])),
    "outer": _matrix(lambda xp, x, c: x[..., 0, :, None] * x[..., 1, None, :]),
    **_each(_of_regular, "linalg.inv linalg.pinv linalg.svdvals", rank=2),
    "linalg.solve": _matrix(lambda xp, x, c: xp.linalg.solve(_regular(xp, x), x)),
    "solve_triangular": _matrix(lambda xp, x, c: xp.solve_triangular(_regular(xp, x), x)),
    "linalg.cholesky": _matrix(lambda xp, x, c: xp.linalg.cholesky(_symmetric(xp, x))),
    "linalg.det": _matrix(lambda xp, x, c: xp.linalg.det(_regular(xp, x) / (2 * x.shape[-1]))),
    "linalg.slogdet": _matrix(lambda xp, x, c: xp.linalg.slogdet(_regular(xp, x))[1]),
    "linalg.eigvalsh": _matrix(lambda xp, x, c: xp.linalg.eigvalsh(_symmetric(xp, x))),
    # Squares, as the signs of vectors are each library's own.
    "linalg.eigh": _matrix(lambda xp, x, c: xp.linalg.eigh(_symmetric(xp, x))[1] ** 2),
    "linalg.svd": _matrix(lambda xp, x, c: xp.linalg.svd(_regular(xp, x))[0] ** 2),
    "linalg.qr": _matrix(lambda xp, x, c: xp.linalg.qr(_regular(xp, x))[0] ** 2),
    "linalg.matrix_norm": _matrix(lambda xp, x, c: xp.linalg.matrix_norm(x, ord=1)),
    "angle": Formula(lambda xp, x, c: xp.angle(x + 1j * c)),
    "imag": Formula(lambda xp, x, c: xp.imag(xp.exp(x * (x + 1j * c)))),
    **{f"fft.{name}": Formula(_transformed(name)) for name in ("fft", "rfft", "irfft")},
    **{f"fft.{name}": _matrix(_transformed(name)) for name in ("fft2", "rfft2", "irfft2")},
    **_each(_unary, "erfc erfinv gamma ndtr log_ndtr ndtri entr i0 i0e i1 i1e j0 j1"),
    **_each(_binary, "fmod"),
    **_each(_binary, "nextafter", has_gradient=False),
    **_each(_unary, "signbit", has_gradient=False),
    **_each(_bits, "bitwise_and left_shift right_shift", has_gradient=False),
    **_each(_along_rows, "nanmax nanvar nanprod nancumsum nanmedian gradient trapezoid"),
    **_each(_along_rows, "nanargmax", has_gradient=False),
    "unwrap": Formula(lambda xp, x, c: xp.unwrap(x * 9, axis=-1)),
    "quantile": Formula(lambda xp, x, c: xp.quantile(x, 0.3, axis=-1)),
    "nanquantile": Formula(lambda xp, x, c: xp.nanquantile(x, 0.3, axis=-1)),
    "partition": Formula(lambda xp, x, c: xp.partition(x, 1, axis=-1)[..., 1]),
    "searchsorted": _flat(lambda xp, x, c: xp.searchsorted(_knots(1000), x)),
    "isin": _flat(lambda xp, x, c: xp.isin(xp.floor(x * 99), np.arange(0, 99, 3, dtype="f4"))),
    "interp": Formula(lambda xp, x, c: xp.interp(x, _knots(100), np.sin(_knots(100)))),
    "polyval": Formula(lambda xp, x, c: xp.polyval(_knots(6), x)),
    "linspace": Formula(lambda xp, x, c: xp.linspace(x, 1, 4, axis=-1)),
    "geomspace": Formula(lambda xp, x, c: xp.geomspace(x, 1, 4, axis=-1)),
    "insert": Formula(lambda xp, x, c: xp.insert(x, 1, 0.5, axis=-1)),
    "delete": Formula(lambda xp, x, c: xp.delete(x, 1, axis=-1)),
    "piecewise": Formula(lambda xp, x, c: xp.piecewise(x, [x > c], [xp.sin, xp.exp])),
    "lib.stride_tricks.sliding_window_view": Formula(
        lambda xp, x, c: xp.lib.stride_tricks.sliding_window_view(x, 3, -1)
    ),
    "maximum.accumulate": Formula(lambda xp, x, c: xp.maximum.accumulate(x, axis=-1)),
    "subtract.accumulate": Formula(lambda xp, x, c: xp.subtract.accumulate(x, axis=-1)),
    "hypot.reduce": Formula(lambda xp, x, c: xp.hypot.reduce(x, axis=-1)),
    "convolve": Formula(_by_rows(lambda xp, x, c: xp.convolve(x, c[:5], "same"))),
    "correlate": Formula(_by_rows(lambda xp, x, c: xp.correlate(x, c[:100], "same"))),
    "vander": Formula(_by_rows(lambda xp, x, c: xp.vander(x, 4))),
    "kron": _matrix(_by_rows(lambda xp, x, c: xp.kron(x, c[:2, :2]))),
    "cov": _matrix(_by_rows(lambda xp, x, c: xp.cov(x))),
    "apply_along_axis": _matrix(lambda xp, x, c: xp.apply_along_axis(lambda v: v * v[0], -1, x)),
}

# Operations that run the same instructions as one of those, and then those that are no work on
# arrays or have another suite. A test holds that no operation is in none of the three.
TIMED_AS = {
    "absolute": "fabs",
    "power": "float_power",
    "remainder": "divmod",
    "fmod": "modf",
    "cumsum": "cumulative_sum",
    "cumprod": "cumulative_prod nancumprod",
    "nanmax": "nanmin",
    "nanargmax": "nanargmin",
    "nanvar": "nanstd",
    "quantile": "percentile",
    "nanquantile": "nanpercentile",
    "argsort": "argpartition",
    "searchsorted": "digitize",
    "geomspace": "logspace",
    "cov": "corrcoef",
    "diff": "ediff1d",
    "all": "allclose array_equal",
    "segment_sum": "bincount",
    "einsum": "matvec vecmat",
    "deg2rad": "radians rad2deg degrees",
    "trunc": "fix",
    "round": "around",
    "less": "less_equal greater greater_equal",
    "equal": "not_equal isposinf isneginf",
    "bitwise_and": "bitwise_or bitwise_xor invert",
    "where": "select",
    "max": "amax",
    "min": "amin",
    "linalg.norm": "linalg.vector_norm",
    "take_along_axis": "astype",
    "getitem": "split array_split hsplit vsplit dsplit unstack",
    "concatenate": "append hstack vstack block resize",
    "stack": "dstack column_stack",
    "flip": "flipud fliplr rot90",
    "tile": "broadcast_to broadcast_arrays meshgrid full_like zeros_like ones_like empty_like"
    " zeros ones empty full eye identity tri arange",
    "swapaxes": "transpose moveaxis rollaxis matrix_transpose linalg.matrix_transpose",
    "tril": "triu",
    "diagonal": "diag diagflat trace linalg.diagonal linalg.trace",
    "matmul": "linalg.matmul linalg.matrix_power linalg.multi_dot",
    "linalg.solve": "linalg.tensorsolve",
    "linalg.inv": "linalg.tensorinv",
    "linalg.pinv": "linalg.lstsq polyfit",
    "linalg.svdvals": "linalg.cond linalg.matrix_rank",
    "tensordot": "dot inner linalg.tensordot",
    "vecdot": "vdot linalg.vecdot",
    "cross": "linalg.cross",
    "outer": "linalg.outer",
    "roll": "fft.fftshift fft.ifftshift",
    "fft.fft": "fft.ifft",
    "fft.rfft": "fft.ihfft",
    "fft.irfft": "fft.hfft",
    "fft.fft2": "fft.ifft2 fft.fftn fft.ifftn",
    "fft.rfft2": "fft.rfftn",
    "fft.irfft2": "fft.irfftn",
    "setitem": "copyto put putmask put_along_axis fill_diagonal",
    "add.at": "subtract.at",
}
# The other methods of ufuncs go as one of these does, or else call a function that is timed.
METHODS_TIMED_AS = {"outer": "outer", "reduce": "hypot.reduce", "accumulate": "maximum.accumulate"}
NOT_TIMED = """
shape ndim size result_type can_cast reshape ravel squeeze expand_dims atleast_1d atleast_2d
atleast_3d positive copy real conjugate constant stop_gradient positions without_lengths
with_steps_of random_normal random_uniform attention convolve_images batch_norm scan
value_and_grad jvp call run_sequence with_parameters part weight module layer report one_number
loss built_in_loss traced_loss fixed_batch_norm layer_norm look_up from_either_end recur
round_to_float32 with_part iscomplexobj isrealobj
array asarray asanyarray ascontiguousarray while_loop vmap vjp pull_back jacobian custom_gradient
parameters update_state optimizer_state apply_update
"""
_SPECIAL = """
expit logit log_expit erf gammaln psi xlogy betaln logsumexp softmax log_softmax
erfc erfinv gamma ndtr log_ndtr ndtri entr i0 i0e i1 i1e j0 j1
"""
_LACKING = {
    "numpy": "segment_sum one_hot",
    "jax": "j0 j1 hypot.reduce lib.stride_tricks.sliding_window_view",
    "torch": """cbrt betaln ptp average gamma j0 j1 nanmax nanvar nanprod nancumsum nanargmax unwrap
        interp polyval linspace geomspace insert delete piecewise subtract.accumulate
        hypot.reduce apply_along_axis""",
}


# NumPy does these in a Python loop over rows, which takes seconds where there are many.
_ROW_BY_ROW = {"nanquantile", "convolve", "correlate", "vander", "kron", "cov", "apply_along_axis"}


class _Namespace(SimpleNamespace):
    """A library's module, with some more functions under NumPy's names."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


def _from_scipy(special: Any) -> dict[str, Any]:
    return {name: getattr(special, name) for name in _SPECIAL.split() if hasattr(special, name)}


def _written(a: Any, index: Any, b: Any) -> Any:
    a[index] = b
    return a


def _added(a: Any, index: Any, b: Any) -> Any:
    np.add.at(a, index, b)
    return a


def _with_grenade(name: str, x: Array, c: Array, backwards: bool) -> Timed:
    from scipy import special

    import grenade as g

    ours = {each: getattr(g, each) for each in ("logsumexp", "softmax", "log_softmax", "one_hot")}
    ufuncs = {each: inspect.unwrap(function) for each, function in _from_scipy(special).items()}
    xp = _Namespace(module=np, **ufuncs | ours)
    xp.astype, xp.segment_sum = lambda a, dtype: a.astype(dtype), g.segment_sum
    xp.written, xp.added = _written, _added
    xp.solve_triangular = g.solve_triangular
    xp.mapped = lambda function, sample: function(sample)
    net = g.Network(c.shape, g.Lambda(lambda x: FORMULAS[name].function(xp, x, c)), dtype=x.dtype)
    if not backwards:
        return Timed(partial(net.predict, x))
    dy = random_array(net.predict(x).shape, x.dtype.name)
    return Timed(partial(g.grad(lambda x, dy: (net(x) * dy).sum()), x, dy))


def _with_numpy(name: str, x: Array, c: Array, backwards: bool) -> Timed:
    from scipy import special

    xp = _Namespace(module=np, astype=lambda a, dtype: a.astype(dtype), **_from_scipy(special))
    xp.written, xp.added = _written, _added
    xp.solve_triangular = lambda a, b: np.linalg.solve(np.triu(a), b)  # SciPy's loops in Python
    xp.mapped = lambda function, batch: np.stack([*map(function, batch)])
    return Timed(lambda: np.ascontiguousarray(FORMULAS[name].function(xp, x, c)))


def _with_jax(name: str, x: Array, c: Array, backwards: bool) -> Timed:
    import jax
    from jax import numpy as jnp
    from jax.scipy import linalg, special

    config: Any = jax.config
    config.update("jax_enable_x64", x.dtype == np.float64)
    more = {"psi": special.digamma, "log_expit": jax.nn.log_sigmoid, "one_hot": jax.nn.one_hot}
    xp = _Namespace(module=jnp, **_from_scipy(special) | more)
    xp.segment_sum = lambda a, ids, count: jnp.zeros((len(a), count), a.dtype).at[:, ids].add(a)
    xp.written, xp.added = lambda a, at, b: a.at[at].set(b), lambda a, at, b: a.at[at].add(b)
    xp.solve_triangular = linalg.solve_triangular
    xp.mapped = lambda function, batch: jax.vmap(function)(batch)

    def forward(x: Any) -> Any:
        return FORMULAS[name].function(xp, x, jnp.asarray(c))

    arrays, run = [jnp.asarray(x)], jax.jit(forward)
    if backwards:
        arrays.append(jnp.asarray(random_array(jax.eval_shape(forward, x).shape, x.dtype.name)))
        run = jax.jit(lambda x, dy: jax.vjp(forward, x)[1](dy)[0])
    return Timed(lambda: run(*arrays).block_until_ready())


def _torch_as_numpy() -> _Namespace:
    import torch
    from torch.nn import functional

    def correlate(a: Any, taps: Any, mode: str) -> Any:
        margins = len(taps) // 2, (len(taps) - 1) // 2
        return functional.conv1d(functional.pad(a, margins)[None], taps[None, None])[0]

    windows = SimpleNamespace(sliding_window_view=lambda a, size, axis: a.unfold(axis, size, 1))
    maximum = partial(torch.maximum)
    vars(maximum)["accumulate"] = lambda a, axis: a.cummax(axis).values
    return _Namespace(
        module=torch,
        mapped=lambda function, batch: torch.vmap(function)(batch),
        lib=SimpleNamespace(stride_tricks=windows),
        maximum=maximum,
        correlate=correlate,
        convolve=lambda a, taps, mode: correlate(a, taps.flip(0), mode),
        left_shift=torch.bitwise_left_shift,
        right_shift=torch.bitwise_right_shift,
        nanmedian=lambda a, axis: a.nanquantile(0.5, axis),
        gradient=lambda a, axis: torch.gradient(a, dim=axis)[0],
        trapezoid=lambda a, axis: torch.trapezoid(a, dim=axis),
        partition=lambda a, kth, axis: a.topk(kth + 1, axis, largest=False).values,
        searchsorted=lambda table, a: torch.searchsorted(torch.from_numpy(table).to(a.dtype), a),
        isin=lambda a, table: torch.isin(a, torch.from_numpy(table)),
        vander=lambda a, count: torch.linalg.vander(a, N=count).flip(-1),
        kron=lambda a, b: torch.kron(a, b.contiguous()),
        cov=lambda a: (centred := a - a.mean(1, keepdim=True)) @ centred.T / (a.shape[1] - 1),
        **_from_scipy(torch.special) | {"log_expit": functional.logsigmoid},
        power=torch.pow,
        solve_triangular=partial(torch.linalg.solve_triangular, upper=True),
        rint=torch.round,
        equal=torch.eq,
        max=torch.amax,
        min=torch.amin,
        var=partial(torch.var, correction=0),
        std=partial(torch.std, correction=0),
        astype=lambda a, dtype: a.long(),
        sort=lambda a, axis: a.sort(axis).values,
        median=lambda a, axis: a.quantile(0.5, axis),
        flip=lambda a, axis: a.flip(axis),
        take=lambda a, places, axis: a.index_select(axis, torch.from_numpy(places)),
        take_along_axis=lambda a, places, axis: a.gather(axis, places),
        segment_sum=lambda a, ids, count: torch.zeros_like(a).index_add(1, torch.tensor(ids), a),
        written=_written,
        added=lambda a, at, b: a.index_add(-1, torch.tensor(at[1]), b),
        one_hot=functional.one_hot,
        pad=lambda a, widths, mode: functional.pad(a, widths[-1], mode),
        repeat=lambda a, count, axis: a.repeat_interleave(count, axis),
    )


def _with_torch(name: str, x: Array, c: Array, backwards: bool) -> Timed:
    import torch

    own, constant = torch.from_numpy(x).requires_grad_(backwards), torch.from_numpy(c)
    forward = partial(FORMULAS[name].function, _torch_as_numpy(), own, constant)
    if not backwards:
        return Timed(lambda: forward().contiguous())
    dy = torch.from_numpy(random_array(forward().shape, x.dtype.name))
    return Timed(lambda: torch.autograd.grad(forward(), own, dy)[0].contiguous())


_CONTENDERS = {GRENADE: _with_grenade, "numpy": _with_numpy, "jax": _with_jax, "torch": _with_torch}


def _build(
    contender: str, name: str, rows: int, sample: tuple[int, ...], dtype: str, backwards: bool
) -> Timed:
    """The inputs are from 0.05 to 0.95, where every formula is defined, and none is tied."""
    count = rows * math.prod(sample)
    places = np.random.default_rng(0).permutation(count).reshape(rows, *sample)
    x = (0.05 + 0.9 * (places + 0.5) / count).astype(dtype)
    c = 0.5 + 0.45 * random_array(sample, dtype, seed=1)
    return _CONTENDERS[contender](name, x, c, backwards)


def cases(dtype: str) -> Iterator[Case]:
    variants = product(FORMULAS, ("forwards", "backwards"), _SAMPLES, ("small", "large"))
    for name, direction, width, size in variants:
        formula, backwards = FORMULAS[name], direction == "backwards"
        if backwards and not formula.has_gradient:
            continue
        sample = _SAMPLES[width][formula.rank]
        rows = _SMALL_ROWS if size == "small" else _LARGE // math.prod(sample)
        forms = [
            Form(contender, partial(_build, contender, name, rows, sample, dtype, backwards))
            for contender in _CONTENDERS
            if name not in _LACKING.get(contender, "").split()
            and not (contender == "numpy" and (backwards or (name in _ROW_BY_ROW and rows > 10**4)))
        ]
        quick = (name, width, size) == ("sort", "narrow", "small")
        yield Case(f"{direction}-{width}-{size}/{name}", forms, quick, target=0.5)
