"""Random nestings of the transformations give what JAX's do."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import grenade as g

jax = pytest.importorskip("jax")
jnp = jax.numpy

RNG = np.random.default_rng(0)
W, ROWS, ALONG = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=(4, 3)) / 2, RNG.normal(size=3)
MOST_STEPS = 6


def bounded_while(condition, body, state, max_steps):
    """JAX's own has no gradient."""

    def step(state, _):
        return jax.lax.cond(condition(state), body, lambda same: same, state), None

    return jax.lax.scan(step, state, length=max_steps)[0]


def custom_vjp(function):
    own = jax.custom_vjp(lambda *xs: function(*xs)[0])
    own.defvjp(lambda *xs: (own(*xs), xs), lambda xs, dy: function(*xs)[1](dy))
    return own


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


OURS = SimpleNamespace(
    **{name: getattr(g, name) for name in g.__all__}, np=np, written=written, table=g.constant
)
THEIRS = SimpleNamespace(
    np=jnp,
    jit=jax.jit,
    grad=jax.grad,
    vmap=jax.vmap,
    jacobian=jax.jacrev,
    hessian=lambda f: jax.jacrev(jax.jacrev(f)),
    jvp=lambda f, x, v: (f(x), jax.jacrev(f)(x) @ v),
    vjp=lambda f, x: (f(x), lambda dy: jax.vjp(f, x)[1](dy)[0]),
    scan=jax.lax.scan,
    while_loop=bounded_while,
    custom_gradient=custom_vjp,
    softmax=jax.nn.softmax,
    written=lambda x, index, value: x.at[index].set(value),
    table=jnp.asarray,
)

# Each is a function of two vectors of 3, which gives a third.
BASES = [
    lambda t, x, p: t.np.tanh(x @ W + p),
    lambda t, x, p: t.np.sin(t.np.outer(x, p) @ x) + t.softmax(x * p),
    lambda t, x, p: t.np.sort(x)[::-1] * p[t.np.argmax(x)] + t.np.cumsum(x * x) / 4,
    lambda t, x, p: t.np.linalg.solve(t.np.outer(x, x) + 2 * np.eye(3), t.np.cos(p)),
    lambda t, x, p: t.written(t.np.sin(x), t.np.argmin(p), x[0] * p[1]) * t.np.max(p),
    lambda t, x, p: t.written(x * p, slice(1, None), t.np.cos(x[:2])) + t.table(ROWS)[x.argmax()],
    lambda t, x, p: t.np.fft.irfft(t.np.fft.rfft(x) * t.np.fft.rfft(t.np.sin(p)), 3) / 2,
]


def in_a_while_loop(t, f):
    def run(x, p):
        def body(state):
            return state[0] + 1, t.np.tanh(f(state[1], p)) + t.table(ROWS)[state[0]]

        count = t.np.sum(x > 0) + (p[0] > 0)
        return t.while_loop(lambda state: state[0] < count, body, (0, x), max_steps=MOST_STEPS)[1]

    return run


def in_a_scan(reverse):
    def wrap(t, f):
        def run(x, p):
            def step(h, row):
                return t.np.tanh(f(h, p + row)), h * row

            last, ys = t.scan(step, x, ROWS[:2], reverse=reverse)
            return last + ALONG[:2] @ ys

        return run

    return wrap


def with_custom_gradient(t, f):
    @t.custom_gradient
    def bent(x, p):
        return t.np.sin(x) * p, lambda dy: (2 * dy * t.np.cos(p), dy * x)

    return lambda x, p: f(bent(x, p), p)


def mapped(axes):
    def wrap(t, f):
        def run(x, p):
            given = [
                v if axis is None else t.np.moveaxis(v + ROWS, 0, axis)
                for v, axis in zip((x, p), axes, strict=True)
            ]
            return t.np.cos(ROWS[:, 0]) @ t.vmap(f, axes)(*given) / 3

        return run

    return wrap


DERIVATIVES = [
    lambda t, f: t.grad(lambda x, p: t.np.sum(t.np.sin(f(x, p)))),
    lambda t, f: lambda x, p: t.grad(lambda p: f(x, p) @ x)(p),
    lambda t, f: lambda x, p: t.jacobian(f)(x, p) @ p,
    lambda t, f: lambda x, p: t.jacobian(lambda s: f(x * s, p))(p[0]),
    lambda t, f: lambda x, p: t.vjp(lambda x: f(x, p), x)[1](p),
    lambda t, f: lambda x, p: t.jvp(lambda x: f(x, p), x, p)[1],
]
OTHERS = [
    lambda t, f: t.jit(f),
    lambda t, f: lambda x, p: f(p, x),
    in_a_while_loop,
    in_a_scan(reverse=False),
    in_a_scan(reverse=True),
    *map(mapped, [(0, None), (None, 0), (1, 0)]),
]


@pytest.fixture(autouse=True, scope="module")
def in_float64():
    with jax.enable_x64(True):
        yield


def compare(base, wrappers, seed):
    def built(t):
        def f(x, p):
            return base(t, x, p)

        for wrap in wrappers:
            f = wrap(t, f)
        return f

    x, p = np.random.default_rng(seed).normal(size=(2, 3))
    expected = jax.jit(built(THEIRS))(x, p)
    np.testing.assert_allclose(g.jit(built(OURS))(x, p), expected, rtol=1e-8, atol=1e-10)


@hypothesis_settings(max_examples=40)
@given(
    st.sampled_from(BASES),
    st.lists(st.sampled_from(DERIVATIVES + OTHERS), min_size=2, max_size=4),
    st.integers(0, 99),
)
def test_any_nesting(base, wrappers, seed):
    compare(base, wrappers, seed)


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0), (1, 0, 1)])
@pytest.mark.parametrize("inner", [in_a_while_loop, with_custom_gradient])
def test_gradients_and_maps_in_any_order(inner, order):
    outer = [(DERIVATIVES[0], mapped((0, None)))[each] for each in order]
    compare(BASES[0], [inner, *outer], 1)


def test_hessians_and_trees():
    def f(t, z):
        return {"sum": t.np.sum(t.np.sin(z["a"] @ z["b"])), "all": t.np.outer(z["b"], z["b"]) ** 2}

    z = {"a": ROWS, "b": ALONG}
    for ours, theirs in (g.jacobian, jax.jacobian), (g.hessian, jax.hessian):
        found, expected = ours(lambda z: f(OURS, z))(z), theirs(lambda z: f(THEIRS, z))(z)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12, strict=True), found, expected
        )
