"""Each of PyTorch's operators, on random operands and settings: its results and its gradients."""

from functools import partial

import numpy as np
import pytest
from hypothesis import note, reject

import grenade as g
from grenade.interop import from_onnx, from_torch
from grenade.interop._importing.formulas import kind_of
from tests.interop.operands import (
    ANY,
    EDGES,
    FLOATS,
    NUMBERS,
    TIES,
    Draw,
    assert_same,
    for_some_seeds,
)

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as f  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

from grenade.interop._torch import operators  # noqa: E402

BOOLS, ALL = ("bool",), slice(None)


def call(*arguments, **named):
    return arguments, named


def operand(d, **options):
    """A tensor of this or another dtype, or a number."""
    return d.one(d.other(**options), d.other(dtype=d.one(*NUMBERS), **options), d.factor(), 3)


def division(d, **named):
    return call(
        d.x(), d.one(d.divisor(), d.divisor(), 10, -3, 0.1 if d.dtype in FLOATS else 2), **named
    )


def power(d):
    if d.dtype in FLOATS:
        return d.one(call(d.x(), operand(d, large=False)), call(d.one(2, 0.5), d.x()))
    return call(d.tame(), d.one(2, 0, 0.5, d.indices(4, 4)))


def clamp(d):
    bounds = d.one([d.factor(), d.factor()], [-1, 3], [d.other(), d.other()])
    return call(d.x(), *d.one(bounds, bounds[:1], [None, bounds[1]]))


def reduction(d, x):
    return d.one(call(x, d.axes(), d.flag()), call(x, d.axes()), call(x, []))


def along_one_axis(d, x):
    return d.one(call(x), call(x, d.axis()), call(x, d.axis(), True))


def variance(d, x):
    return call(x, d.maybe(d.axes()), correction=d.one(None, 0, 1, 0.5), keepdim=d.flag())


def cast(d):
    """No integer stands for a NaN or an infinity."""
    to = d.one(*ANY)
    return call(d.x(edges=TIES) if "int" in to else d.x(), dtype=getattr(torch, to))


def roll(d):
    axes = d.one([], d.axes())
    return call(d.x(), d.numbers(-30, 30, len(axes) or 1), axes)


def span(d):
    ends = None, *range(-6, 7), 2**63 - 1
    return d.axis(), d.one(*ends[:-1]), d.one(*ends), d.one(1, 1, 2)


def slice_scatter(d):
    x, (axis, *ends) = d.x(), span(d)
    part = np.moveaxis(np.moveaxis(x, axis, 0)[slice(*ends)], 0, axis)
    return call(x, d.input(d.array(*part.shape)) if part.size else part, axis, *ends)


def places(d):
    """For `index`: each is None, or integers, or a constant mask."""
    some, mask = d.input(d.indices(2, 3)), np.array([True, False, True, True])
    return d.one(
        [some],
        [None, d.indices(3), None],
        [None, d.indices(3, 2, 1), some],
        [some, None, d.indices(4, 3)],
        [None, None, mask],
        [None, np.outer(mask[:3], mask)],
        [some, None, mask],
    )


def index_put(d):
    x, adds = d.x(), d.flag()
    if d.flag():
        mask = d.one(d.x(2, 3, dtype=bool), np.array([[True, False, True]] * 2))
        return call(x, [mask], d.array(*d.one((), (4,)), edges=EDGES), adds)
    indices = places(d)
    counts, key = np.zeros(x.shape), tuple(ALL if each is None else each for each in indices)
    np.add.at(counts, key, 1)
    values = d.one(d.x(*counts[key].shape), d.array(edges=EDGES, large=True))
    # Which of two updates of one element is set is left open.
    return call(x, indices, values, adds or bool(counts.max() > 1))


def scatter(d, *, adds):
    axis, shape = d.axis(), (2, 2, 2)
    indices, source = d.indices(2, *shape, wraps=False), d.x(*shape) if d.dtype in FLOATS else d.x()
    if not adds and d.flag():
        source = d.one(1, 0)
    elif not adds and d.dtype in FLOATS:  # PyTorch's gradient is right only without duplicates
        indices = np.argsort(d.rng.random(shape), axis)
    return call(d.x(), axis, d.input(indices), source)


def arange(d):
    step, start = d.one(1, 2, -3, 0.25, 0.1), d.number(-5, 5)
    return d.one(call(d.number(1, 5000)), call(start, start + step * d.number(1, 9), step))


def convolution(d):
    rank, groups, is_transposed = d.number(1, 2), d.number(1, 2), d.flag()
    channels = (2 * groups, 3) if is_transposed else (3 * groups, 2)
    x, weight = (
        d.tame(2, 2 * groups, *d.numbers(5, 7, rank)),
        d.array(*channels, *d.numbers(1, 3, rank)),
    )
    strides, paddings, dilations = (d.numbers(low, 2, rank) for low in (1, 0, 1))
    extra = [d.number(0, stride - 1) * is_transposed for stride in strides]
    bias = d.maybe(d.array(3 * groups))
    return call(x, weight, bias, strides, paddings, dilations, is_transposed, extra, groups)


def pool(d, rank, *, is_mean):
    x = d.x(*d.one((2,), (1, 2), (2, 2)), *d.numbers(5, 7, rank), edges=TIES if is_mean else EDGES)
    taps = d.numbers(1, 3, rank)
    window = taps, d.one([], d.numbers(1, 3, rank)), [d.number(0, n // 2) for n in taps]
    if is_mean:
        ceil_mode = d.flag()
        divisor = [d.maybe(3)] if rank > 1 and not ceil_mode else []
        return call(x, *window, ceil_mode, d.flag(), *divisor)
    return call(x, *window, d.numbers(1, 2, rank), d.flag())


def adaptive_pool(d, rank):
    return call(d.tame(2, 2, *d.numbers(1, 6, rank)), d.numbers(1, 4, rank))


def pad(d):
    mode, rank = d.one("constant", "reflect", "replicate", "circular"), d.number(1, 2)
    value = d.one(None, 2.5, -3) if mode == "constant" else None
    return call(d.x(2, 5, 6), d.numbers(-1, 3, 2 * rank), mode, value)


def upsample(d, rank, *, is_linear):
    scales = [d.one(0.5, 0.6, 1.0, 1.1, 1.5, 2.0, 2.1, 2.3) for _ in range(rank)]
    sizes, scales = d.one((d.numbers(1, 14, rank), None), (None, scales))
    return call(d.tame(2, 2, *d.numbers(2, 9, rank)), sizes, *[d.flag()][:is_linear], scales)


def attention(d):
    batch, shared, keys = d.number(1, 2), d.number(1, 2), d.number(3, 4)
    q, k, v = d.tame(batch, 2, 3, 4), d.tame(batch, shared, keys, 4), d.tame(batch, shared, keys, 2)
    shape = d.one((3, keys), (batch, 1, 1, keys), (batch, 2, 3, keys))
    mask = d.one(None, None, d.x(*shape, dtype=bool), d.x(*shape, edges=(0.0, -np.inf)))
    is_causal, scale = mask is None and d.flag(), d.maybe(d.factor())
    return call(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=d.flag())


def affine(d, *shape):
    return d.maybe(d.array(*shape)), d.maybe(d.array(*shape))


def layer_norm(d):
    shape = d.one([4], [3, 4])
    return call(d.tame(), shape, *affine(d, *shape), d.one(0.1, 0.5))


def statistics(d):
    return d.array(3), abs(d.array(3)) + 1


def instance_norm(d):
    return call(d.tame(2, 3, *d.numbers(2, 3, 2)), *affine(d, 3), None, None, True, 0.1, 0.5, False)


def total(d):
    """With a dtype, the elements are cast first."""
    return call(d.tame(2, 2, 3), d.axis(), dtype=d.one(None, torch.int64, torch.float64))


def small_operand(d):
    return call(d.x(large=False))


def one_operand(d):
    return call(d.x())


# fmt: off
TABLE = [
    ("exp exp2 expm1 log log1p log2 log10 sqrt rsqrt reciprocal erf lgamma", ANY, small_operand),
    ("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sigmoid", ANY, small_operand),
    ("abs neg ceil floor trunc round sign relu", NUMBERS, one_operand),
    ("isnan isinf logical_not clone alias detach lift_fresh_copy", ANY, one_operand),
    ("silu", FLOATS, one_operand),
    ("gelu", FLOATS, lambda d: call(
        d.x(edges=(*TIES, np.nan, 100.0)), approximate=d.one("none", "tanh"))),
    ("leaky_relu", FLOATS, lambda d: call(d.x(), d.factor())),
    ("elu", FLOATS, lambda d: call(d.x(), d.factor(), d.one(1, 2.0), d.one(1, 0.5))),
    ("softplus", FLOATS, lambda d: call(d.x(), d.one(1.0, 2.0, 0.5), d.one(20.0, 1.0))),
    ("hardtanh", NUMBERS, lambda d: call(d.x(), *d.one((), (0, 6), (-0.5, 2.5)))),
    ("_softmax", FLOATS, lambda d: call(d.x(), d.axis(), False)),
    ("_log_softmax", FLOATS, lambda d: call(
        d.x(edges=(*TIES, -np.inf, np.nan, 100.0)), d.axis(), False)),
    ("dropout native_dropout", FLOATS, lambda d: call(d.x(), *d.one((0.5, False), (0.0, True)))),
    ("add sub", NUMBERS, lambda d: call(d.x(), operand(d), alpha=d.one(1, -2))),
    ("mul", ANY, lambda d: call(d.x(), operand(d, large=False))),
    ("eq ne lt le gt ge", ANY, lambda d: call(d.x(), operand(d))),
    ("maximum minimum", ANY, lambda d: call(d.x(), d.other())),
    ("atan2", NUMBERS, lambda d: call(d.x(), d.other())),
    ("hypot", FLOATS, lambda d: call(d.x(), d.other())),
    ("div", NUMBERS, lambda d: division(d, rounding_mode=d.one(None, "trunc", "floor"))),
    ("fmod remainder", NUMBERS, division),
    ("pow", NUMBERS, power),
    ("logical_and logical_or logical_xor", ANY, lambda d: call(d.x(), d.other())),
    ("bitwise_and bitwise_or bitwise_xor", BOOLS, lambda d: call(
        d.x(), d.one(d.other(), d.flag()))),
    ("bitwise_not", BOOLS, one_operand),
    ("where", ANY, lambda d: call(d.x(dtype=bool), d.other(), d.other())),
    ("clamp", NUMBERS, clamp),
    ("_to_copy", ANY, cast),

    ("sum", ANY, lambda d: d.one(reduction(d, d.x()), total(d))),
    ("mean", FLOATS, lambda d: reduction(d, d.x())),
    ("amax amin", ANY, lambda d: reduction(d, d.x())),
    ("any", ANY, lambda d: d.one(reduction(d, d.x()), along_one_axis(d, d.x()))),
    ("prod", ANY, lambda d: d.one(along_one_axis(d, d.tame(2, 2, 3)), total(d))),
    ("argmax argmin", NUMBERS, lambda d: along_one_axis(d, d.x())),
    ("max min", ANY, lambda d: along_one_axis(d, d.x())),
    ("var", FLOATS, lambda d: variance(d, d.x())),
    ("var_mean", FLOATS, lambda d: variance(d, d.tame())),
    ("linalg_vector_norm", FLOATS, lambda d: call(
        d.tame(), d.one(2, 1, 0, 3, 0.5, -1, np.inf, -np.inf), d.maybe(d.axes()), d.flag())),
    ("cumsum", ANY, lambda d: d.one(call(d.x(), d.axis()), total(d))),
    ("cumprod", ANY, total),
    ("_cdist_forward", FLOATS, lambda d: call(
        d.tame(), d.tame(2, 2, 4), d.one(1.0, 2.0, 3.0), None)),
    ("bucketize", NUMBERS, lambda d: call(d.x(), np.sort(d.array(5)), right=d.flag())),
    ("unfold", ANY, lambda d: call(d.x(), d.axis(), d.number(1, 2), d.number(1, 2))),
    ("sort", ANY, lambda d: call(d.x(), stable=True, dim=d.axis(), descending=d.flag())),
    ("topk", NUMBERS, lambda d: call(
        d.input(distinct(d)), d.number(1, 2), d.axis(), d.flag())),

    ("mm", NUMBERS, lambda d: call(d.tame(2, 3), d.one(d.array(3, 4), d.tame(3, 4)))),
    ("bmm", NUMBERS, lambda d: call(d.tame(), d.tame(2, 4, 2))),
    ("matmul", NUMBERS, lambda d: call(
        d.tame(), d.one(d.array(4), d.array(4, 2), d.tame(2, 1, 4, 2)))),
    ("addmm", FLOATS, lambda d: call(
        d.array(4, edges=EDGES), d.tame(2, 3), d.array(3, 4), beta=d.factor(), alpha=d.factor())),
    ("linear", FLOATS, lambda d: call(d.tame(), d.array(2, 4), d.maybe(d.array(2)))),

    ("view _unsafe_view", ANY, lambda d: call(d.x(), d.one([-1], [4, -1, 2], [24, 1]))),
    ("permute", ANY, lambda d: call(d.x(), d.one([2, 0, 1], [0, -1, -2]))),
    ("unsqueeze", ANY, lambda d: call(d.x(), d.axis(4))),
    ("squeeze", ANY, lambda d: call(d.x(1, 3, 1), d.one(d.axis(), d.axes(), []))),
    ("expand", ANY, lambda d: call(d.x(2, 1, 3), d.one([-1, 4, -1], [2, 2, 1, 3]))),
    ("repeat", ANY, lambda d: call(d.x(), d.numbers(1, 2, d.number(3, 4)))),
    ("flip", ANY, lambda d: call(d.x(), d.axes())),
    ("roll", ANY, roll),
    ("tril triu", ANY, lambda d: call(d.x(), d.number(-4, 4))),
    ("diagonal", ANY, lambda d: call(d.x(), d.number(-1, 1), *d.one((), (1, 2), (-1, 0)))),
    ("cat", ANY, lambda d: call([d.x(), d.x(dtype=d.one(*ANY), large=False)], d.axis())),
    ("split_with_sizes", ANY, lambda d: call(d.x(), *d.one(([1, 1],), ([1, 2, 1], -1)))),
    ("select", ANY, lambda d: call(d.x(), d.axis(), d.number(-2, 1))),
    ("slice", ANY, lambda d: call(d.x(), *span(d))),
    ("slice_scatter", ANY, slice_scatter),
    ("select_scatter", ANY, lambda d: call(d.x(3, 3, 3), d.x(3, 3), d.axis(), d.number(-3, 2))),
    ("copy", ANY, lambda d: call(d.x(), d.other(dtype=d.one(*ANY), edges=TIES))),
    ("index", ANY, lambda d: call(d.x(), places(d))),
    ("index_put", NUMBERS, index_put),
    ("index_select", ANY, lambda d: call(
        d.x(), d.axis(), d.input(d.indices(2, *d.one((), (3,)), wraps=False)))),
    ("gather", ANY, lambda d: call(
        d.x(), d.axis(), d.input(d.indices(2, 2, *d.numbers(1, 3, 2), wraps=False)))),
    ("scatter", ANY, partial(scatter, adds=False)),
    ("scatter_add", ANY, partial(scatter, adds=True)),
    ("embedding", FLOATS, lambda d: call(
        d.array(4, 3), d.input(d.indices(4, 2, 5, wraps=False)), d.number(-1, 3), d.flag())),
    ("arange", FLOATS, arange),
    ("scalar_tensor", FLOATS, lambda d: call(
        d.one(2, 0.5, -np.inf, True), dtype=getattr(torch, d.dtype))),
    ("full", FLOATS, lambda d: call([2, 3], d.one(2**24 + 1, 0.5, np.nan, True))),
    ("full_like", ANY, lambda d: call(d.x(), d.one(2, -2.5, True))),

    ("convolution", FLOATS, convolution),
    ("max_pool1d", FLOATS, partial(pool, rank=1, is_mean=False)),
    *((f"max_pool{n}d_with_indices", FLOATS, partial(pool, rank=n, is_mean=False)) for n in (2, 3)),
    *((f"avg_pool{n}d", FLOATS, partial(pool, rank=n, is_mean=True)) for n in (1, 2, 3)),
    ("adaptive_avg_pool1d adaptive_max_pool1d", FLOATS, partial(adaptive_pool, rank=1)),
    ("_adaptive_avg_pool2d adaptive_max_pool2d", FLOATS, partial(adaptive_pool, rank=2)),
    ("_adaptive_avg_pool3d adaptive_max_pool3d", FLOATS, partial(adaptive_pool, rank=3)),
    ("pad", NUMBERS, pad),
    ("constant_pad_nd", ANY, lambda d: call(d.x(), d.numbers(-1, 2, 4), d.one(0, 1, -2.5))),
    *(
        (f"upsample_nearest{n}d", FLOATS, partial(upsample, rank=n, is_linear=False))
        for n in (1, 2, 3)
    ),
    ("upsample_linear1d", FLOATS, partial(upsample, rank=1, is_linear=True)),
    ("upsample_bilinear2d", FLOATS, partial(upsample, rank=2, is_linear=True)),
    ("upsample_trilinear3d", FLOATS, partial(upsample, rank=3, is_linear=True)),
    ("scaled_dot_product_attention", FLOATS, attention),
    ("layer_norm", FLOATS, layer_norm),
    ("group_norm", FLOATS, lambda d: call(
        d.tame(2, 4, 3), d.one(1, 2, 4), *d.one((None, None), (d.array(4), d.array(4))), 0.5)),
    ("instance_norm", FLOATS, instance_norm),
    ("_native_batch_norm_legit_no_training", FLOATS, lambda d: call(
        d.tame(*(2, 3, 4, 2)[: d.number(2, 4)]), *affine(d, 3), *statistics(d), 0.1, 0.5)),
]
# fmt: on
CASES = {name: (dtypes, case) for names, dtypes, case in TABLE for name in names.split()}
WITHOUT_GRADIENT = {"copy", "upsample_nearest1d", "upsample_nearest3d"}
"""PyTorch has none, or one for other pixels than it picked."""
RANDOM = {
    "rand": (lambda x: torch.rand(x.shape), 1 / 2, 1 / 12),
    "rand_like": (torch.rand_like, 1 / 2, 1 / 12),
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "randn_like": (torch.randn_like, 0, 1),
    "bernoulli": (lambda x: f.dropout1d(x[..., None], 0.2)[..., 0], 1, 1 / 4),
}
"""For each, a function of ones that calls it, and the mean and variance of that."""
ONLY_IN_GRAPHS = {"getitem", "floordiv", "truediv", "mod", "empty", "empty_permuted"}
ONLY_IN_GRAPHS |= {
    "sym_size",
    "sym_numel",
    "sym_min",
    "sym_max",
    "sym_float",
    "recur",
    "end_member",
}


def distinct(d):
    """PyTorch leaves the order of ties open."""
    x = (d.rng.permutation(24) - 9 + d.one(0, 2**20)).astype(d.dtype)
    x[:3] = (np.nan, np.inf, -np.inf) if d.dtype in FLOATS else x[:3]
    return d.rng.permutation(x).reshape(2, 3, 4)


def by_pytorch(name, drawn):
    """Its results, and the tensors that they have gradients by, under their leaves' numbers."""
    arguments, named = tensors = pytree.tree_map_only(np.ndarray, torch.tensor, drawn)
    leaves = enumerate(pytree.tree_leaves(tensors))
    floats = {n: x for n, x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()}
    if "batch_norm" in name:  # by its statistics there are none
        floats = dict([*floats.items()][:-2])
    for x in floats.values():
        x.requires_grad_(name not in WITHOUT_GRADIENT and named.get("dtype") != torch.int64)
    return pytree.tree_leaves(getattr(torch.ops.aten, name)(*arguments, **named)), floats


def by_the_rule(name, drawn, dtypes, traced):
    """`traced` has arrays for some leaves, by their numbers. The other arrays are constants."""
    leaves, structure = pytree.tree_flatten(drawn)
    for n, x in enumerate(leaves):
        is_constant = isinstance(x, np.ndarray) and name not in operators.KEEP_CONSTANTS
        leaves[n] = traced[n] if n in traced else g.constant(x) if is_constant else x
    dtype = dtypes[0] if len(dtypes) == 1 else None
    y = operators.evaluate(name, *pytree.tree_unflatten(leaves, structure), dtype)
    return [*map(g.constant, pytree.tree_leaves(y))]


def flattened(inputs):
    """As a batch of one sample. A network needs some input."""
    return {"unused": np.zeros((1, 1))} | {f"x{n}": x.reshape(1, -1) for n, x in inputs.items()}


def unflattened(flat, inputs):
    return {n: flat[f"x{n}"].astype(kind_of(x.dtype)).reshape(x.shape) for n, x in inputs.items()}


def network(module, inputs, dtype):
    shapes = {key: x.shape[1:] for key, x in flattened(inputs).items()}
    return g.Network(shapes, module, dtype=dtype)


def predictions(rule, inputs, dtype):
    shapes = {}

    def forward(flat):
        ys = {f"y{n}": y for n, y in enumerate(rule(unflattened(flat, inputs)))}
        shapes.update({key: y.shape for key, y in ys.items()})
        return {key: np.ravel(y) for key, y in ys.items()}

    found = network(g.Lambda(forward), inputs, dtype).predict(flattened(inputs))
    return [y.reshape(shapes[key]) for key, y in found.items()]


class Shifted(g.Module):
    """A weighted sum of the rule's first result. The gradient by its zeros is that by operands."""

    def __init__(self, loss, count):
        self.loss, self.zeros = loss, g.Parameter(count, init=np.zeros(count))

    def forward(self, x):
        return self.loss(x, self.zeros)


def gradients(rule, inputs, floats, weights, dtype):
    """By the floats, end to end."""
    ends = np.cumsum([x.size for x in floats.values()])

    def loss(flat, zeros):
        traced = unflattened(flat, inputs)
        for (n, x), shift in zip(floats.items(), np.split(zeros, ends[:-1]), strict=True):
            traced[n] = traced.get(n, x) + shift.reshape(x.shape)
        return (
            np.sum(rule(traced)[0] * weights)[None] + 0 * zeros[0]
        )  # which may be all its gradient

    net = network(Shifted(loss, int(ends[-1])), inputs, dtype)
    return g.grad(lambda net, x: np.sum(net(x)))(net, flattened(inputs)).to_vector()


def test_each_operator_has_a_case():
    assert CASES.keys() | RANDOM.keys() | ONLY_IN_GRAPHS == operators.OPERATORS.keys()


@pytest.mark.parametrize("name", CASES)
@for_some_seeds
def test_it_agrees_with_pytorch(name, seed):
    dtypes, case = CASES[name]
    drawn = case(d := Draw(seed, dtypes))
    note(f"{d.dtype} {drawn}")
    results, floats = by_pytorch(name, drawn)
    if not results[0].numel():
        reject()
    dtypes = [y.dtype for y in results]
    rule = partial(by_the_rule, name, drawn, dtypes)
    inputs = {n: x for n, x in enumerate(pytree.tree_leaves(drawn)) if d.is_input(x)}
    is_single = d.dtype == "float32" and {*dtypes} <= {torch.float32, torch.bool}
    dtype = "float32" if is_single else "float64"
    for ours, theirs in zip(predictions(rule, inputs, dtype), results, strict=False):
        assert_same(ours, theirs.detach().numpy(), d.dtype)
    if not (y := results[0]).requires_grad:
        return
    weights = d.rng.normal(size=y.shape)
    loss = (y * torch.tensor(weights)).sum()
    expected = torch.autograd.grad(loss, [*floats.values()], materialize_grads=True)
    if all(each.isfinite().all() for each in (y, *floats.values(), *expected)):
        arrays = {n: x.detach().numpy() for n, x in floats.items()}
        found = gradients(rule, inputs, arrays, weights, dtype)
        coarsest = min(x.dtype for x in arrays.values())
        assert_same(found, np.concatenate([dx.numpy().ravel() for dx in expected]), coarsest)


# Whole modules. Each holds several cases, as an export takes a second.


class Cases(nn.Module):
    """It gives the result of each function of itself and the input, by name."""

    def __init__(self, functions, **parts):
        super().__init__()
        self.functions = functions
        self.register_buffer("buffer", torch.tensor(KEEP))
        self.attribute = torch.tensor(KEEP)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return {name: function(self, x) for name, function in self.functions.items()}


def assigned(x, index, values):
    y = x.clone()
    y[index] = values
    return y


def a_tenth_wider(x):
    return f.interpolate(x[:, None, None], scale_factor=1.1)[:, 0, 0]


def twice_at_one(x):
    return torch.tensor([[1, 1, 1, 3]]).expand(x.shape[0], 4)


KEEP = [True, False, True, True]
# fmt: off
KNOWN = {
    "buffer": (lambda m, x: x[:, m.buffer], [1, 3, 4]),
    "attribute": (lambda m, x: x[:, m.attribute], [1, 3, 4]),
    "list": (lambda m, x: x[:, KEEP], [1, 3, 4]),
    "tensor": (lambda m, x: x[:, torch.tensor(KEEP)], [1, 3, 4]),
    "digit": (
        lambda m, x: torch.div(x.long() * 123456789, 10, rounding_mode="trunc") % 10, [8, 7, 6, 5]),
    "timestamps": (lambda m, x: (x.long() + 1_700_000_001).double() - 1_700_000_000, [2, 3, 4, 5]),
    "single": (lambda m, x: (x.long() + 2**24).float().long() - 2**24, [0, 2, 4, 4]),
    "wrapped": (lambda m, x: (x.long() + 2**32).int(), [1, 2, 3, 4]),
    "same_pixels": (lambda m, x: a_tenth_wider(f.pad(x, (1, 0))), [0, 1, 2, 3, 4]),
    "top": (lambda m, x: torch.where(x == 2, torch.nan, x).topk(2).indices, [1, 3]),
    "circular": (lambda m, x: f.pad(x[:, None], (1, 2), "circular")[:, 0], [4, 1, 2, 3, 4, 1, 2]),
    "squeezed": (lambda m, x: x[..., None].squeeze(), [1, 2, 3, 4]),
    "rolled": (lambda m, x: x.roll(1, 1), [4, 1, 2, 3]),
    "stepped": (lambda m, x: assigned(x, (ALL, slice(0, None, 2)), -x[:, 1::2]), [-2, 2, -4, 4]),
    "put": (lambda m, x: assigned(x, (ALL, [3, 0, 3]), x[:, :3]), [2, 2, 3, 3]),
    "put_by_mask": (lambda m, x: assigned(x, (ALL, m.buffer), x[:, :3]), [1, 2, 2, 3]),
    "put_where": (lambda m, x: assigned(x, x > 2, 0), [1, 2, 0, 0]),
    "put_in_rows": (
        lambda m, x: assigned(x, (torch.arange(x.shape[0]), x.argmax(1)), 0), [1, 2, 3, 0]),
}
SCATTERS = {
    "number": (lambda m, x: torch.zeros_like(x).scatter(1, twice_at_one(x), 1.0), [0, 1, 0, 1]),
    "last": (lambda m, x: torch.zeros_like(x).scatter(1, twice_at_one(x), x), [0, 3, 0, 4]),
    "added": (lambda m, x: torch.zeros_like(x).scatter_add(1, twice_at_one(x), x), [0, 6, 0, 4]),
}
OF_IMAGES = {
    "instances": lambda m, x: m.norm(x),
    "circular": lambda m, x: m.conv(x),
    "rolled": lambda m, x: x.roll((1, -2), (2, 3)),
    "nearest": lambda m, x: f.interpolate(x, scale_factor=2.1),
    "windows": lambda m, x: x.unfold(2, 3, 2),
    "pooled": lambda m, x: f.max_pool3d(x[:, None], 2),
    "distances": lambda m, x: torch.cdist(x[:, 0], x[:, 1]),
    "norms": lambda m, x: x.norm(1, (1, 3)),
    "variances": lambda m, x: torch.var_mean(x, 1, correction=0.5)[0],
    "asked": lambda m, x: f.scaled_dot_product_attention(m.query, x, x),
}
OF_SEQUENCES = {
    "halves": lambda m, x: x * (x.shape[1] // 2) + x.shape[1] % 3,
    "scaled": lambda m, x: x * (1 / x.shape[1]) * torch.sym_float(x.shape[1]) ** 0.5,
    "bounded": lambda m, x: x * torch.sym_min(x.shape[1], 6) + torch.sym_max(x.shape[1], 6),
    "compared": lambda m, x: x * torch.scalar_tensor(x.shape[1] == 4),
    "counted": lambda m, x: x / (x.numel() // x.shape[0]),
    "filled": lambda m, x: torch.empty_like(x).copy_(x) + x.new_empty(2).fill_(1),
    "recurrent": lambda m, x: m.gru(x)[0],
}
REFUSED = {
    "rounds to torch.float16": lambda m, x: x.half().float(),
    "only the first result": lambda m, x: f.max_pool2d(x[:, None, None], 1, return_indices=True)[1],
    "erfinv: there is no rule": lambda m, x: x.erfinv(),
}
# fmt: on


def assert_known(net, table):
    found = net.predict(np.float32([[1, 2, 3, 4]] * 3))
    assert [y.tolist() for y in found.values()] == [[y] * 3 for _, y in table.values()]


def cases_of(table):
    return Cases({name: function for name, (function, _) in table.items()}).eval()


def assert_agrees(net, module, *shape):
    x = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    found = net.predict(x.numpy())
    for name, expected in module(x).items():
        assert_same(found[name], expected.detach().numpy(), "float32")


def test_known_values():
    assert_known(from_torch(cases_of(KNOWN | SCATTERS), 4), KNOWN | SCATTERS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_scatter_sets(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    free = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": [0]}}
    module, path = cases_of(SCATTERS), tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.ones(2, 4),), path, input_names=["x"], dynamo=dynamo, **free)
    assert_known(from_onnx(path), SCATTERS)


def test_a_batch_of_images():
    conv = nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular")
    query = nn.Parameter(torch.randn(1, 2, 3, 5))
    module = Cases(OF_IMAGES, norm=nn.InstanceNorm2d(2, affine=True), conv=conv, query=query)
    assert_agrees(from_torch(module, (2, 5, 5)), module, 2, 5, 5)


def test_a_free_time_axis():
    module = Cases(OF_SEQUENCES, gru=nn.GRU(2, 3, batch_first=True))
    net = from_torch(module, ("time", 2))
    for steps in 4, 9:
        assert_agrees(net, module, steps, 2)


def test_random_numbers_have_their_distributions():
    module = Cases({name: lambda m, x, draw=draw: draw(x) for name, (draw, *_) in RANDOM.items()})
    found = from_torch(module, 100).predict(np.ones((200, 100), np.float32))
    for name, (_, mean, variance) in RANDOM.items():
        assert (found[name].mean(), found[name].var()) == pytest.approx((mean, variance), abs=0.05)
        assert (found[name][0] != found[name][1]).any()


@pytest.mark.parametrize("reason", REFUSED)
def test_what_has_no_rule_is_refused_by_name(reason):
    with pytest.raises(ValueError, match=reason):
        from_torch(Cases({"y": REFUSED[reason]}), 4)
