"""The primitives of a training step that PyTorch has operators for, gradients included.

A rule takes the `RuleCall`, the primitive and its inputs. Its results need only have their elements
in the right order. Where a gradient is PyTorch's own, what the primitive saves is a function.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from grenade._losses import primitives as losses
from grenade._lowering.torch_evaluator import padded
from grenade._program.primitives import (
    activations,
    attention,
    fourier,
    normalization,
    products,
    randomness,
    recurrence,
    sequences,
    tables,
    windows,
)
from grenade._program.primitives.linalg import matrices, orthogonal, systems

aten = torch.ops.aten


class RuleCall(NamedTuple):
    """One use of a primitive."""

    shapes: list[Any]
    """Of each output, batch and all. None for one that nothing needs."""
    batch_axes: int
    """How many the first input has."""
    dtype: torch.dtype
    faults: list[Tensor]
    """A rule adds a boolean that is true if the engine would have raised."""
    size: Callable[[Any], int]


RULES: dict[type, Callable[..., Any]] = {}
WAITING = matrices.MatrixPrimitive
"""These may wait for the device, which a captured graph cannot do."""
SAVING: dict[type, int] = {
    recurrence.Recur: 3,
    attention.Attend: 1,
    normalization.NormalizeBatch: 1,
}
"""Which of its outputs is a function."""

SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda y, dy: aten.threshold_backward(dy, y, 0),
    "ramp": lambda x, dy: torch.where(x < 0, 0, torch.where(x == 0, dy / 2, dy)),
    "tanh": lambda y, dy: aten.tanh_backward(dy, y),
    "sigmoid": lambda y, dy: aten.sigmoid_backward(dy, y),
    "silu": lambda x, dy: aten.silu_backward(dy, x),
    "gelu": lambda x, dy: aten.gelu_backward(dy, x),
    "gelu_tanh": lambda x, dy: aten.gelu_backward(dy, x, approximate="tanh"),
}


def _rule(*kinds: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _with_pullback(function: Callable[..., Any], *inputs: Any) -> tuple[list[Any], Any]:
    """Its results, and a function from their gradients to those of the inputs. Any may be None."""
    leaves = [None if x is None else x.detach().requires_grad_() for x in inputs]
    with torch.enable_grad():
        results = function(*leaves)

    def pullback(*seeds: Any) -> list[Any]:
        pairs = zip(results, seeds, strict=False)
        ys, dys = zip(*((y, dy.reshape(y.shape)) for y, dy in pairs if dy is not None), strict=True)
        wanted = [x for x in leaves if x is not None]
        found = iter(torch.autograd.grad(ys, wanted, dys, True, materialize_grads=True))
        return [None if x is None else next(found) for x in leaves]

    return [None if y is None else y.detach() for y in results], pullback


def _rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _samples(x: Tensor, axes: int) -> Tensor:
    """With one axis in the place of all but its last few."""
    return x.reshape(math.prod(x.shape[: x.ndim - axes]), *x.shape[x.ndim - axes :])


def _count_up(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def _is_real(lengths: Tensor, samples: int, steps: int) -> Tensor:
    """As (samples, steps), where each length may serve several samples."""
    each = lengths.reshape(-1, 1).expand(-1, samples // lengths.numel())
    return _count_up(steps, lengths) < each.reshape(-1, 1)


def _leading(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(*x.shape, *(1,) * (like.ndim - x.ndim))


# Random numbers

_ODD = 0x2545F4914F6CDD1D, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB


def _uniform(counters: Tensor, number: int, shape: Any) -> Tensor:
    """In float64, and never 0 or 1. A hash needs no generator to save, rewind or capture."""

    def mixed(x: Tensor) -> Tensor:
        for factor in _ODD[1:]:
            x = (x ^ (x >> 31)) * factor
        return x

    key = mixed(mixed(counters + (_count_up(4, counters) + 4 * number + 1) * _ODD[0]).sum())
    bits = mixed(torch.add(key, _count_up(math.prod(shape), key), alpha=_ODD[0])) >> 12
    return ((bits.double() + (2**51 + 0.5)) * 2**-52).reshape(shape)


@_rule(randomness.DropElements)
def _dropout(call: RuleCall, own: Any, x: Tensor, counters: Tensor) -> Tensor:
    is_kept = _uniform(counters, own.number, x.shape) >= own.rate
    return torch.where(is_kept, x * (1 / (1 - own.rate) if own.rate < 1 else 0), 0)


@_rule(randomness.Draw)
def _draw(call: RuleCall, own: Any, counters: Tensor) -> Any:
    x = _uniform(counters, own.number, call.shapes[0])
    return torch.special.ndtri(x) if own.normal else x.clamp(max=1 - torch.finfo(call.dtype).eps)


@_rule(attention._DropoutFactors)
def _dropout_factors(call: RuleCall, own: Any, counters: Tensor) -> Any:
    return _dropout(call, own, counters.new_ones(call.shapes[0], dtype=call.dtype), counters)


# Products, normalization and windows


@_rule(products.OuterSum)
def _outer_sum(call: RuleCall, own: Any, a: Tensor, b: Tensor) -> Tensor:
    return _rows(a).T @ _rows(b)


@_rule(activations._SoftmaxBackward)
def _softmax_backward(call: RuleCall, own: Any, y: Tensor, dy: Tensor) -> Any:
    return aten._softmax_backward_data(dy, y, -1, y.dtype)


@_rule(normalization.NormalizeRows)
def _normalize_rows(call: RuleCall, own: Any, x: Tensor, weight: Any, bias: Any) -> Any:
    if own.centres:
        normalized, _, scales = torch.native_layer_norm(x, x.shape[-1:], None, None, own.eps)
    else:
        scales = (x.square().mean(-1, keepdim=True) + own.eps).rsqrt()
        normalized = x * scales
    y = normalized if weight is None else normalized * weight
    return y if bias is None else y + bias, normalized, scales


@_rule(normalization._LayerNormBackward)
def _normalize_rows_backward(
    call: RuleCall, own: Any, dy: Tensor, weight: Any, *saved: Tensor
) -> Any:
    (normalized, scales), dy = saved, dy if weight is None else dy * weight
    dx = torch.addcmul(dy, normalized, (dy * normalized).mean(-1, keepdim=True), value=-1)
    return (dx - dy.mean(-1, keepdim=True) if own.centres else dx) * scales[..., None]


@_rule(normalization._SumProducts)
def _sum_products(call: RuleCall, own: Any, a: Tensor, b: Tensor) -> Tensor:
    return _rows(a * b).sum(0)


@_rule(normalization.NormalizeBatch)
def _normalize_batch(
    call: RuleCall, own: Any, x: Tensor, weight: Any, bias: Any, *rest: Any
) -> Any:
    (mean, variance, lengths), shape = rest, x.shape
    axis = call.batch_axes + own.axis % (x.ndim - call.batch_axes)
    planes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    weight = x.new_ones(shape[axis]) if weight is None else weight
    bias = x.new_zeros(shape[axis]) if bias is None else bias

    def normalized(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        if mean is not None:
            scale = weight * (variance + own.eps).rsqrt()
            return (x - mean[:, None]) * scale[:, None] + bias[:, None], None
        if lengths is None and (count := planes[0] * planes[2]) > 1:
            seen = [x.new_zeros(planes[1]) for _ in range(2)]
            y = functional.batch_norm(x, seen[0], seen[1], weight, bias, True, 1.0, own.eps)
            counts = torch.full_like(seen[0], count, dtype=torch.float64)
            return y, torch.stack([counts, seen[0].double(), seen[1] * (counts - 1)], 1)
        real = torch.ones_like(x, dtype=torch.bool)
        if lengths is not None:
            real = _leading(_is_real(lengths, *shape[:2]), x.reshape(shape))
            real = real.expand(shape).reshape(planes)
        counts = real.sum((0, 2))
        means = torch.where(real, x, 0).sum((0, 2)) / counts.clamp(min=1)
        centred = torch.where(real, x - means[:, None], 0)
        squares = centred.square().sum((0, 2))
        scale = weight * (squares / counts.clamp(min=1) + own.eps).rsqrt()
        statistics = torch.stack([each.double() for each in (counts, means, squares)], 1)
        return centred * scale[:, None] + bias[:, None], statistics

    (y, statistics), pullback = _with_pullback(normalized, x.reshape(planes), weight, bias)
    return y, pullback, statistics


@_rule(normalization._BatchNormBackward)
def _normalize_batch_backward(call: RuleCall, own: Any, x: Any, dy: Any, *others: Any) -> Any:
    return others[1](dy)


def _cropped(x: Tensor, own: Any) -> Tensor:
    return padded(x, tuple(w._replace(before=-w.before, after=-w.after) for w in own.windows), 0)


def _padded_plane(plane: Any, own: Any) -> list[int]:
    return [n + each.before + each.after for n, each in zip(plane, own.windows, strict=True)]


@_rule(windows.Convolve)
def _convolve(call: RuleCall, own: Any, wide: Any, narrow: Any, weights: Any, bias: Any) -> Any:
    taps, strides, dilations, before, after = zip(*own.windows, strict=True)
    is_even = before == after and min(before) >= 0
    padding, shape = before if is_even else (0, 0), call.shapes[0]
    if wide is None:
        plane = shape[-2:] if is_even else _padded_plane(shape[-2:], own)
        wide = narrow.new_empty(math.prod(shape[:-3]), shape[-3], *plane)
    else:
        wide = _samples(wide if is_even else padded(wide, own.windows, 0), 3)
    weights = wide.new_empty(shape) if weights is None else weights
    weights = weights.reshape(-1, wide.shape[1] // own.groups, *taps)
    if own.wanted == "narrow":
        return functional.conv2d(wide, weights, bias, strides, padding, dilations, own.groups)
    geometry = strides, padding, dilations, False, (0, 0), own.groups
    wanted = own.wanted == "wide", own.wanted == "weights", False
    found = aten.convolution_backward(_samples(narrow, 3), wide, weights, None, *geometry, wanted)
    if own.wanted == "weights":
        return found[1]
    y = found[0] if is_even else _cropped(found[0], own)
    return y if bias is None else y + bias[:, None, None]


@_rule(windows._SumPlanes)
def _sum_planes(call: RuleCall, own: Any, x: Tensor) -> Tensor:
    return _samples(x, 3).sum((0, 2, 3))


@_rule(windows.PoolMaximum)
def _pool_maximum(call: RuleCall, own: Any, x: Tensor) -> Any:
    taps, strides, dilations, *_ = zip(*own.windows, strict=True)
    x = padded(_samples(x, 3), own.windows, -math.inf)
    return functional.max_pool2d_with_indices(x, taps, strides, (0, 0), dilations)


@_rule(windows._UnpoolMaximum)
def _unpool_maximum(call: RuleCall, own: Any, dy: Tensor, choice: Tensor) -> Tensor:
    plane = _padded_plane(call.shapes[0][-2:], own)
    dx = dy.new_zeros(*dy.shape[:-2], math.prod(plane))
    dx.scatter_add_(-1, choice.flatten(-2).long(), dy.flatten(-2))
    return _cropped(dx.reshape(*dy.shape[:-2], *plane), own)


# Sequences


@_rule(sequences.RequireSteps)
def _require_steps(call: RuleCall, own: Any) -> tuple[()]:
    if (size := call.size(own.size)) < 0:
        raise ValueError(f"the input is too short: an axis would have size {size}")
    return ()


@_rule(attention.Attend)
def _attend(call: RuleCall, own: Any, *inputs: Any) -> Any:
    *given, mask, bias, query_lengths, key_lengths, counters = inputs
    pattern, batch = own.pattern, given[0].shape[:-2]
    counts = pattern.heads, pattern.key_heads, pattern.key_heads

    def by_sample(term: Tensor) -> Tensor:
        axes, shape = term.shape[:-3], term.shape[-3:]
        if not axes:
            return term[None]
        term = term.reshape(*axes, *(1,) * (len(batch) - len(axes)), *shape)
        return _samples(term.expand(*batch, *shape), 3)

    def attended(*arrays: Any) -> Any:
        parts, bias = [], arrays[3]
        for x, width, count in zip(arrays, pattern.widths, counts, strict=False):
            if x is not None:
                source, start = _samples(x, 2), 0
            part = torch.unflatten(source[..., start : start + width], -1, (count, -1)).transpose(
                1, 2
            )
            if count != pattern.heads:
                part = part[:, :, None].expand(-1, -1, pattern.heads // count, -1, -1).flatten(1, 2)
            parts.append(part)
            start += width
        q, k, v = parts
        terms = mask, bias, query_lengths, key_lengths, pattern.window
        if not own.rate and all(each is None for each in terms):
            options = {"is_causal": pattern.causal, "scale": pattern.scale}
            return [functional.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)]
        (samples, _, queries, _), keys = q.shape, k.shape[2]
        gaps = _count_up(queries, q)[:, None] - _count_up(keys, q)
        is_seen = ((gaps <= pattern.reach[0]) & (-gaps <= pattern.reach[1]))[None, None]
        if query_lengths is not None:
            is_seen = is_seen & _is_real(query_lengths, samples, queries)[:, None, :, None]
        if key_lengths is not None:
            is_seen = is_seen & _is_real(key_lengths, samples, keys)[:, None, None]
        if mask is not None:
            is_seen = is_seen & by_sample(mask).bool()
        term = torch.where(is_seen, q.new_zeros(()) if bias is None else by_sample(bias), -math.inf)
        sees_any = (term != -math.inf).any(-1, keepdim=True)
        term = torch.where(sees_any, term, 0)
        if own.rate:
            weights = (q * pattern.scale @ k.mT + term).softmax(-1)
            y = _dropout(call, own, weights, counters) @ v
        else:
            y = functional.scaled_dot_product_attention(q, k, v, term, scale=pattern.scale)
        return [torch.where(sees_any, y, 0).transpose(1, 2)]

    (y,), pullback = _with_pullback(attended, *given, bias)
    return y, pullback


@_rule(attention._AttendBackward)
def _attend_backward(call: RuleCall, own: Any, y: Any, pullback: Any, dy: Tensor, *_: Any) -> Any:
    *found, dbias = pullback(dy)
    return *found, None, dbias


_FUSED_CELLS = {"lstm": aten.lstm.input, "gru": aten.gru.input, "tanh": aten.rnn_tanh.input}
_SHUT = 1e9  # far beyond what saturates a gate


def _fused_steps(name: str, x: Tensor, weights: Tensor, bias: Any, *given: Any) -> Any:
    """PyTorch's layers project their input, so they are handed the identity to do that with."""
    *firsts, is_real = given
    gates, units = weights.shape
    if is_real is not None and name == "lstm":  # its gates keep the memory through the padding
        kinds = _count_up(gates, x) // units
        x = torch.where(is_real[..., None], x, torch.where(kinds == 1, _SHUT, -_SHUT).to(x.dtype))
    identity, no_bias = torch.eye(gates, dtype=x.dtype, device=x.device), x.new_zeros(gates)
    parts = identity, weights, no_bias, no_bias if bias is None else bias
    flat = torch.split(
        torch.cat([each.flatten() for each in parts]), [each.numel() for each in parts]
    )
    arrays = [own.view(each.shape) for own, each in zip(flat, parts, strict=True)]
    states = [each[None].contiguous() for each in firsts if each is not None]
    layer = _FUSED_CELLS[name]
    y, *lasts = layer(
        x, states if name == "lstm" else states[0], arrays, True, 1, 0.0, True, False, True
    )
    carried, memory = lasts[0][0], lasts[1][0] if name == "lstm" else None
    if is_real is not None:
        places = is_real.sum(1)[:, None, None].expand(-1, 1, units)
        carried = torch.cat([firsts[0][:, None], y], 1).gather(1, places)[:, 0]
    return y, carried, memory, torch.cat([firsts[0][:, None], y[:, :-1]], 1)


def _each_step(name: str, x: Tensor, weights: Tensor, bias: Any, *given: Any) -> Any:
    """`nudges` are zeros, whose gradient is that of each step's recurrent product."""
    carried, _, is_real, nudges = given
    outputs, previous = [], []
    for step, (own, nudge) in enumerate(zip(x.unbind(1), nudges.unbind(1), strict=True)):
        previous.append(carried)
        back = functional.linear(carried, weights, bias) + nudge
        if name == "peephole":
            f, i, o = (own[:, : len(weights)] + back).sigmoid().chunk(3, 1)
            after = f * carried + i * own[:, len(weights) :].tanh()
            outputs.append(o * after)
        else:
            outputs.append(after := (own + back).relu() if name == "relu" else own + back)
        carried = after if is_real is None else torch.where(is_real[:, step, None], after, carried)
    return torch.stack(outputs, 1), carried, None, torch.stack(previous, 1)


@_rule(recurrence.Recur)
def _recur(
    call: RuleCall, own: Any, projected: Tensor, weights: Tensor, bias: Any, *rest: Any
) -> Any:
    name, x, units = own.cell.name, _samples(projected, 2), weights.shape[1]
    firsts = [None if each is None else _rows(each) for each in rest[:2]]
    is_real = None if rest[2] is None else _is_real(rest[2], *x.shape[:2])
    nudges = None if name in _FUSED_CELLS else x.new_zeros(*x.shape[:2], len(weights))

    def run(x: Tensor, carried: Tensor, memory: Any, nudges: Any) -> Any:
        if not x.shape[1]:
            return (
                x[..., :units],
                carried * 1,
                None if memory is None else memory * 1,
                x[..., :units],
            )
        if nudges is None:
            y, *others = _fused_steps(name, x, weights, bias, carried, memory, is_real)
        else:
            y, *others = _each_step(name, x, weights, bias, carried, memory, is_real, nudges)
        return y if is_real is None else torch.where(is_real[..., None], y, 0), *others

    (y, carried, memory, previous), pullback = _with_pullback(run, x, *firsts, nudges)

    def backward(*seeds: Any) -> Any:
        din, dcarried, dmemory, dback = pullback(*seeds)
        if name == "gru":  # the last third of its recurrent product goes through the reset gate
            own_bias = None if bias is None else bias[:units]
            reset = x[..., :units] + functional.linear(previous, weights[:units], own_bias)
            dback = torch.cat([din[..., : 2 * units], din[..., 2 * units :] * reset.sigmoid()], -1)
        return din, dback, dcarried, dmemory

    return y, carried, memory, backward, previous


@_rule(recurrence._RecurBackward)
def _recur_backward(
    call: RuleCall, own: Any, dy: Tensor, _: Any, backward: Any, *others: Any
) -> Any:
    return backward(dy, *others[2:])


# Tables. An index is clamped before it is used, as a bad one would end a GPU's whole process.


@_rule(tables.CheckIndices, tables.RequireIndices)
def _check_indices(call: RuleCall, own: Any, x: Tensor, lengths: Any, counts: Any) -> Tensor:
    given, rows = x.long(), call.size(own.rows) if counts is None else counts
    indices = torch.where(given < 0, given + rows, given) if own.wraps else given
    is_wrong = (indices < 0) | (indices >= rows)
    if x.is_floating_point():
        is_wrong |= given != x
    if lengths is not None:
        is_real = _is_real(lengths, len(x), math.prod(x.shape[1:2]))
        is_real = _leading(is_real.reshape(x.shape[:2]), x)
        is_wrong, indices = is_wrong & is_real, torch.where(is_real, indices, -1)
    call.faults.append(is_wrong.any())
    return indices.masked_fill(is_wrong, -1)


@_rule(tables.Gather, tables.LookUp)
def _gather(call: RuleCall, own: Any, table: Tensor, indices: Tensor) -> Tensor:
    if not len(table):
        return table.new_zeros(call.shapes[0])
    flat = indices.flatten()
    y = table.index_select(0, flat.clamp(0, len(table) - 1)).masked_fill_(flat[:, None] < 0, 0)
    if most := getattr(own, "max_norm", 0):
        norms = y.square().sum(1, keepdim=True).sqrt()
        return y * torch.where(norms > most, most / (norms + 1e-7), 1)
    return y


def _summed_at(x: Tensor, places: Tensor, rows: int) -> Tensor:
    """Rows whose place is -1 are left out."""
    return x.new_zeros(rows + 1, x.shape[1]).index_add_(0, (places + 1).clamp(0, rows), x)[1:]


@_rule(tables.Scatter)
def _scatter(call: RuleCall, own: Any, x: Tensor, indices: Tensor) -> Tensor:
    return _summed_at(_rows(x), indices.flatten(), call.shapes[0][0])


def _bag_of_each(offsets: Tensor, entries: Tensor) -> Tensor:
    """Spare entries, whose values are zero, go to the last."""
    places = _count_up(len(entries), entries)
    return torch.searchsorted(offsets[1:-1], places, right=True)


@_rule(tables.FromBags)
def _from_bags(
    call: RuleCall, own: Any, offsets: Tensor, indices: Tensor, values: Tensor
) -> Tensor:
    places = _bag_of_each(offsets, indices) * call.shapes[0][-1] + indices
    return values.new_zeros(math.prod(call.shapes[0])).index_add_(0, places, values)


@_rule(tables._ToBags)
def _to_bags(call: RuleCall, own: Any, x: Tensor) -> Any:
    """Dense samples stay so, as the count of their entries is known only to the device."""
    return None, None, x


@_rule(tables._SumBags)
def _sum_bags(call: RuleCall, own: Any, _: None, table: Tensor, bias: Any, *bags: Any) -> Tensor:
    offsets, indices, values = bags
    if offsets is None:
        return functional.linear(values.reshape(-1, len(table)), table.T, bias)
    terms = table.index_select(0, indices).mul_(values[:, None])
    start = table.new_zeros(table.shape[1]) if bias is None else bias
    return start.repeat(len(offsets) - 1, 1).index_add_(0, _bag_of_each(offsets, indices), terms)


@_rule(tables._SumByRow)
def _sum_by_row(
    call: RuleCall, own: Any, dy: Tensor, indices: Any, offsets: Any, values: Any
) -> Any:
    dy, rows, most = _rows(dy), call.size(own.rows), call.shapes[1][0]
    if indices is None:
        x = values.reshape(-1, rows)
        dy, indices = x.T @ dy, torch.where((x != 0).any(0), _count_up(rows, x), -1)
    elif offsets is not None:
        dy = dy.index_select(0, _bag_of_each(offsets, indices)).mul_(values[:, None])
        indices = indices.masked_fill(values == 0, -1)
    indices = indices.flatten()
    if own.skipped_row >= 0:
        indices = indices.masked_fill(indices == own.skipped_row, -1)
    # A running count of the rows that were read numbers them, with no sort and no wait.
    shifted = (indices + 1).clamp(0, rows)
    ranks = indices.new_zeros(rows + 1).index_fill_(0, shifted, 1)
    ranks[:1].zero_()
    ranks = ranks.cumsum(0)
    places = ranks.index_select(0, shifted)
    touched = indices.new_zeros(most + 1).scatter_(0, places, indices)
    touched[:1].copy_(ranks[-1:])
    sums = _summed_at(dy, places - 1, most)
    if own.averages:
        sums = sums / _summed_at(dy.new_ones(len(dy), 1), places - 1, most).clamp(min=1)
    return touched, sums


def spread_rows(touched: Tensor, sums: Tensor, rows: int) -> Tensor:
    is_touched = _count_up(len(sums), sums) < touched[0]
    return _summed_at(sums, torch.where(is_touched, touched[1:], -1), rows)


@_rule(tables._SpreadRows)
def _spread_rows(call: RuleCall, own: Any, touched: Tensor, sums: Tensor) -> Tensor:
    return spread_rows(touched, sums, call.shapes[0][0])


# Losses. The commonest two are written out, and the rest are decomposed.


def is_fused_loss(own: Any, y: Any, target: Any, weights: Any, class_weights: Any) -> bool:
    if weights is not None or class_weights is not None:
        return False
    if isinstance(own, losses.Penalty):
        return own.function == "squared" and not own.sums_samples
    return bool(own.from_logits and not own.smoothing and target.ndim < y.ndim)


@_rule(losses.Penalty)
def _squared_error(call: RuleCall, own: Any, y: Tensor, target: Tensor, *_: None) -> Any:
    errors, scale = y - target.reshape(y.shape), own.setting / max(y.numel(), 1)
    mean = torch.dot(errors.flatten(), errors.flatten()) * scale
    return mean, y.new_full((), y.numel(), dtype=torch.float64), errors.mul_(2 * scale)


@_rule(losses.Entropy)
def _cross_entropy(call: RuleCall, own: Any, y: Tensor, target: Tensor, *_: None) -> Any:
    logarithms, labels = _rows(y).log_softmax(1), target.reshape(-1, 1)
    is_ignored, within = labels == own.ignored_label, labels.clamp(0, y.shape[-1] - 1)
    counts = ~is_ignored
    call.faults.append(((within != labels) & counts).any())
    total = counts.sum()
    shares = counts.to(y.dtype) / total.clamp(min=1)
    mean = -(logarithms.gather(1, within).masked_fill_(is_ignored, 0) * shares).sum()
    gradient = (logarithms.exp() * shares).scatter_add_(1, within, -shares)
    return mean, total, gradient.masked_fill_(is_ignored, 0)


def check_loss(call: RuleCall, own: Any, y: Tensor, target: Tensor, weights: Any, _: Any) -> Any:
    """What the kernel of a decomposed loss would refuse."""
    if target.ndim < y.ndim:
        is_wrong = ((target < 0) | (target >= y.shape[-1])) & (target != own.ignored_label)
    else:
        is_wrong = (target < 0) | (target > 1)
        if isinstance(own, losses.Penalty) and own.function != "binary_logits":
            is_wrong |= (y < 0) | (y > 1)
    if weights is not None:
        is_wrong &= _leading(weights, is_wrong) > 0
    call.faults.append(is_wrong.any())
    return ()


@_rule(losses.WeighSteps)
def _weigh_steps(call: RuleCall, own: Any, weights: Any, lengths: Tensor) -> Tensor:
    samples, shape = lengths.numel(), call.shapes[0]
    steps = call.size(own.result.shape[0])
    whole = samples, steps, math.prod(shape) // max(samples * steps, 1)
    is_real = _is_real(lengths, samples, steps)[..., None].expand(whole)
    if weights is None:
        return is_real.to(call.dtype)
    return torch.where(
        is_real, weights.reshape(whole if weights.numel() > samples else (-1, 1, 1)), 0
    )


# Matrices and transforms


@_rule(fourier.LargeFFT)
def _fourier(call: RuleCall, own: Any, x: Tensor) -> Any:
    if own.function != "rfft":
        x = torch.complex(x[..., 0::2], x[..., 1::2])
    y = getattr(torch.fft, own.function)(x, own.n, norm="ortho")
    return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y


@_rule(systems.Solve)
def _solve(call: RuleCall, own: Any, a: Tensor, b: Tensor) -> Any:
    a = a.mT if own.transposes else a
    if a.ndim < b.ndim:
        return _solve(call, own.but(transposes=False, part=_part(own)), a, _rows(b[..., 0]).T).T
    if own.spares_zeros:
        identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        a = torch.where((b != 0).any((-2, -1), keepdim=True), a, identity)
    if own.part != "whole":
        call.faults.append((a.diagonal(0, -2, -1) == 0).any())
        return torch.linalg.solve_triangular(a, b, upper=_part(own) == "upper")
    x, problems = torch.linalg.solve_ex(a, b)
    call.faults.append(problems.any())
    return x


def _part(own: Any) -> Any:
    """The triangle that is read, once the matrix has been transposed."""
    return (
        {"lower": "upper", "upper": "lower"}.get(own.part, "whole") if own.transposes else own.part
    )


@_rule(systems.Cholesky)
def _cholesky(call: RuleCall, own: Any, a: Tensor) -> Any:
    y, problems = torch.linalg.cholesky_ex(a)
    call.faults.append(problems.any())
    return y


@_rule(systems.Determinant)
def _determinant(call: RuleCall, own: Any, a: Tensor) -> Any:
    return torch.stack(torch.linalg.slogdet(a), -1) if own.as_logarithm else torch.linalg.det(a)


def _finite(call: RuleCall, a: Tensor) -> Tensor:
    """PyTorch's factorizations raise on any other matrix."""
    call.faults.append(~a.isfinite().all())
    return a.nan_to_num(0, 0, 0)


@_rule(systems.Cofactors)
def _cofactors(call: RuleCall, own: Any, a: Tensor) -> Any:
    """By singular values, which holds for a singular matrix too."""
    u, s, vh = torch.linalg.svd(_finite(call, a))
    is_own = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)
    others = torch.where(is_own, 1, s[..., None, :]).prod(-1)
    sign = (torch.linalg.det(u) * torch.linalg.det(vh)).sign()
    return u * (sign[..., None] * others)[..., None, :] @ vh


@_rule(orthogonal.Eigh)
def _eigh(call: RuleCall, own: Any, a: Tensor) -> Any:
    return torch.linalg.eigh(_finite(call, a.triu() if own.upper else a.tril()), "LU"[own.upper])


@_rule(orthogonal.SVD)
def _svd(call: RuleCall, own: Any, a: Tensor) -> Any:
    u, s, vh = torch.linalg.svd(_finite(call, a), own.full_matrices)
    return s, u, vh


@_rule(orthogonal.QR)
def _qr(call: RuleCall, own: Any, a: Tensor) -> Any:
    return torch.linalg.qr(a, "complete" if own.complete else "reduced")
