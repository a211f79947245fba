"""The core operators of PyTorch that `torch.nn`'s layers call, on traced arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import grenade as g
from grenade.interop import _formulas as formulas
from grenade.interop._formulas import ForeignWindow, along, count_up, sigmoid


def _embedding(
    table: Any, indices: Any, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Any:
    if by_frequency:
        raise ValueError("scale_grad_by_freq is not supported")
    y = table[indices]
    is_held = padding >= 0 and g.training()
    return np.where((indices == padding)[..., None], g.stop_gradient(y), y) if is_held else y


def _windows(
    rank: int, taps: Any, strides: Any, paddings: Any, dilations: Any = 1
) -> list[ForeignWindow]:
    settings = (
        np.broadcast_to(it, rank).tolist()
        for it in (taps, strides or taps, dilations, paddings, paddings)
    )
    return [*map(ForeignWindow, *settings)]


def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    strides: Any,
    paddings: Any,
    dilations: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Any:
    windows = _windows(x.ndim - 2, weight.shape[2:], strides, paddings, dilations)
    if transposed:
        return formulas.convolve_transposed(
            x, weight, bias, windows, groups, np.broadcast_to(extra, len(windows)).tolist()
        )
    return formulas.convolve(x, weight, bias, windows, groups)


def _max_pool(
    rank: int,
    x: Any,
    taps: Any,
    strides: Any = (),
    paddings: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    return formulas.pool(
        x,
        _windows(rank, taps, strides, paddings, dilations),
        ceil_mode=ceil_mode,
        counts_padding=None,
    )


def _average_pool(
    rank: int,
    x: Any,
    taps: Any,
    strides: Any = (),
    paddings: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
) -> Any:
    return formulas.pool(
        x,
        _windows(rank, taps, strides, paddings),
        ceil_mode=ceil_mode,
        counts_padding=counts_padding,
    )


def _adaptive_pool(x: Any, sizes: list[int]) -> Any:
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        old = int(x.shape[axis])
        spans = (slice(n * old // new, -(-(n + 1) * old // new)) for n in range(new))
        x = np.stack([along(x, axis, span).mean(axis) for span in spans], axis)
    return x


def _upsample(x: Any, sizes: Any, scales: Any, *, aligned: bool | None) -> Any:
    """`aligned` is None for the nearest pixel."""
    for n, axis in enumerate((2, 3)):
        old = int(x.shape[axis])
        new, scale = (sizes[n], sizes[n] / old) if sizes else (int(old * scales[n]), scales[n])
        places = np.arange(new)
        if aligned is None:
            sources = (places / scale).round(6)
        else:
            sources = (
                places * (old - 1) / max(new - 1, 1) if aligned else (places + 0.5) / scale - 0.5
            )
        x = formulas.interpolated(x, axis, sources, is_linear=aligned is not None)
    return x


def _attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    mask, bias = (
        (attn_mask, None)
        if attn_mask is not None and attn_mask.dtype == bool
        else (None, attn_mask)
    )
    if is_causal and q.shape[-2] != k.shape[-2]:
        raise ValueError("is_causal between sequences of different lengths is not supported")
    if q.ndim == k.ndim == 4 and q.shape[0] == 1 and not dropout_p:
        mask, bias = (it if it is None else it.reshape(it.shape[-3:]) for it in (mask, bias))
        each = (x.reshape(x.shape[1:]).swapaxes(0, 1) for x in (q, k, v))
        return g.attention(*each, causal=is_causal, mask=mask, bias=bias, scale=scale).swapaxes(
            0, 1
        )[None]
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = formulas.affine(
        q @ k.swapaxes(-1, -2), q.shape[-1] ** -0.5 if scale is None else scale, bias
    )
    if is_causal:
        mask = count_up(q.shape[-2])[:, None] >= count_up(k.shape[-2])
    scores = scores if mask is None else np.where(mask, scores, -np.inf)
    sees_any = np.any(scores > -np.inf, -1, keepdims=True)
    return g.Dropout(dropout_p)(g.softmax(np.where(sees_any, scores, 0)) * sees_any) @ v


def _cell(kind: str, weight: Any, bias: Any) -> Any:
    def step(state: Any, x: Any) -> tuple[Any, ...]:
        back = formulas.affine(state[0] @ weight.T, None, bias)
        if kind == "lstm":
            i, f, c, o = np.split(x + back, 4, -1)
            return sigmoid(o) * np.tanh(
                cell := sigmoid(f) * state[1] + sigmoid(i) * np.tanh(c)
            ), cell
        if kind == "gru":
            (r, z, n), (r2, z2, n2) = np.split(x, 3, -1), np.split(back, 3, -1)
            keep = sigmoid(z + z2)
            return (keep * state[0] + (1 - keep) * np.tanh(n + sigmoid(r + r2) * n2),)
        return (np.tanh(x + back) if kind == "rnn_tanh" else g.Relu()(x + back),)

    return step


def _recurrent(
    kind: str,
    x: Any,
    firsts: Any,
    arrays: list[Any],
    has_biases: bool,
    depth: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> Any:
    each, ways, lasts = 2 + 2 * has_biases, 1 + is_bidirectional, []
    if len(arrays) != depth * ways * each:
        raise ValueError("proj_size is not supported")
    x = x.swapaxes(0, 1) if batch_first else x
    for level in range(depth):
        x, outputs = g.Dropout(dropout)(x) if level and training else x, []
        for number in range(level * ways, (level + 1) * ways):
            inward, back, *biases = *arrays[number * each :][:each], None, None
            state = tuple(it[number] for it in (firsts if kind == "lstm" else [firsts]))
            projected = formulas.affine(x @ inward.T, None, biases[0])
            last, ys = formulas.recur(
                _cell(kind, back, biases[1]), state, projected, backwards=number % ways > 0
            )
            lasts.append(last)
            outputs.append(ys)
        x = np.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(np.stack, zip(*lasts, strict=True))


def _padding(mode: str) -> Any:
    return lambda x, pads, value=0: formulas.padded(x, formulas.pairs(pads)[::-1], mode, value)


def _dropped(x: Any, rate: float) -> Any:
    """A module may ask for dropout in inference too, where a `Dropout` does nothing."""
    if g.training() or not rate:
        return g.Dropout(rate)(x)
    return np.where(g.random_uniform(x.shape) < rate, 0, x / (1 - rate if rate < 1 else 1))


LAYERS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(_recurrent, name)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
    **{f"avg_pool{rank}d": functools.partial(_average_pool, rank) for rank in (1, 2, 3)},
    **{f"reflection_pad{rank}d": _padding("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _padding("edge") for rank in (1, 2, 3)},
    "max_pool1d": functools.partial(_max_pool, 1),
    "max_pool2d_with_indices": lambda *given: [_max_pool(2, *given)],
    "max_pool3d_with_indices": lambda *given: [_max_pool(3, *given)],
    "_adaptive_avg_pool2d": _adaptive_pool,
    "constant_pad_nd": _padding("constant"),
    "upsample_nearest2d": functools.partial(_upsample, aligned=None),
    "upsample_bilinear2d": lambda x, sizes, aligned, scales: _upsample(
        x, sizes, scales, aligned=aligned
    ),
    "relu": g.Relu(),
    "silu": g.Silu(),
    "sigmoid": sigmoid,
    "gelu": lambda x, approximate="none": g.Gelu(approximate=approximate)(x),
    "leaky_relu": lambda x, slope=0.01: g.LeakyRelu(negative_slope=slope)(x),
    "elu": lambda x, alpha=1.0, scale=1, inner=1: (
        np.where(x > 0, x, alpha * np.expm1(x * inner)) * scale
    ),
    "softplus": lambda x, beta=1.0, threshold=20.0: g.Softplus(beta=beta, threshold=threshold)(x),
    "hardtanh": lambda x, low=-1, high=1: np.where(x <= low, low, np.where(x >= high, high, x)),
    "_softmax": lambda x, dim, _: g.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: g.log_softmax(x, dim),
    "detach": g.stop_gradient,
    "dropout": lambda x, rate, training: _dropped(x, rate) if training else x,
    "native_dropout": lambda x, rate, training: [_dropped(x, rate) if training else x],
    "linear": lambda x, weight, bias=None: formulas.affine(x @ weight.T, None, bias),
    "addmm": lambda c, a, b, beta=1, alpha=1: c * beta + a @ b * alpha,
    "convolution": _convolution,
    "embedding": _embedding,
    "scaled_dot_product_attention": _attention,
    "layer_norm": lambda x, sizes, scale=None, shift=None, eps=1e-5, _=True: formulas.affine(
        formulas.standardized(x, -len(sizes), eps), scale, shift
    ),
    "group_norm": lambda x, groups, scale=None, shift=None, eps=1e-5, _=True: formulas.group_norm(
        x, groups, scale, shift, eps
    ),
    "_native_batch_norm_legit_no_training": lambda x, scale, shift, mean, variance, _, eps: [
        formulas.fixed_batch_norm(x, scale, shift, mean, variance, eps)
    ],
}
