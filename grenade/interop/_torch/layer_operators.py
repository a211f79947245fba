"""The core operators of PyTorch that `torch.nn`'s layers call, on traced arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import grenade as g
from grenade._base.window import Window
from grenade._program.operators import apply
from grenade.interop._importing import formulas
from grenade.interop._importing.formulas import along, count_up, sigmoid


def _embedding(
    table: Any,
    indices: Any,
    padding: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
    max_norm: float = 0,
) -> Any:
    return apply("look_up", table, indices, padding, max_norm, by_frequency)


def _windows(rank: int, taps: Any, strides: Any, paddings: Any, dilations: Any = 1) -> list[Window]:
    settings = (
        np.broadcast_to(it, rank).tolist()
        for it in (taps, strides or taps, dilations, paddings, paddings)
    )
    return [*map(Window, *settings)]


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
    divisor: int | None = None,
) -> Any:
    windows = _windows(rank, taps, strides, paddings)
    if divisor is None:
        return formulas.pool(x, windows, ceil_mode=ceil_mode, counts_padding=counts_padding)
    if ceil_mode:
        raise ValueError("divisor_override is not supported with ceil_mode")
    means = formulas.pool(x, windows, ceil_mode=False, counts_padding=True)
    return means * (math.prod(each.taps for each in windows) / divisor)


def _adaptive_pool(join: Callable[..., Any], x: Any, sizes: list[int]) -> Any:
    for axis, new in reversed([*enumerate(sizes, x.ndim - len(sizes))]):
        if new == 1:
            x = join(x, axis)[(*[slice(None)] * axis, None)]
        elif (old := int(x.shape[axis])) % new == 0:
            x = join(x.reshape(*x.shape[:axis], new, old // new, *x.shape[axis + 1 :]), axis + 1)
        else:
            spans = (slice(n * old // new, -(-(n + 1) * old // new)) for n in range(new))
            x = np.stack([join(along(x, axis, span), axis) for span in spans], axis)
    return x


def _first_maximum(x: Any, axis: int) -> Any:
    """Of tied maxima, the first takes all the gradient."""
    return np.take_along_axis(x, np.argmax(x, axis, keepdims=True), axis).squeeze(axis)


def _upsample_nearest(x: Any, sizes: Any, scales: Any) -> Any:
    """PyTorch's kernels round in different ways, so it is asked which pixels it picks."""
    old = [*map(int, x.shape[2:])]
    resize = getattr(torch.ops.aten, f"upsample_nearest{len(old)}d")
    for axis, places in enumerate(np.indices(old, x.dtype)):
        picked = resize(torch.from_numpy(places)[None, None], sizes, scales)[0, 0].numpy()
        sources = np.moveaxis(picked, axis, 0).reshape(picked.shape[axis], -1)[:, 0].astype(int)
        x = x if np.array_equal(sources, range(old[axis])) else np.take(x, sources, 2 + axis)
    return x


def _upsample_linear(x: Any, sizes: Any, aligned: bool, scales: Any) -> Any:
    for n, axis in enumerate(range(2, x.ndim)):
        old = int(x.shape[axis])
        new = sizes[n] if sizes else int(old * scales[n])
        if new == old:
            continue
        if aligned:
            sources = np.arange(new) * (old - 1) / max(new - 1, 1)
        else:
            sources = (np.arange(new) + 0.5) * (old / new if sizes else 1 / scales[n]) - 0.5
        x = formulas.interpolated(x, axis, sources, is_linear=True)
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
    is_one_sample = all(x.ndim == 4 and x.shape[0] == 1 for x in (q, k, v))
    if is_one_sample and not dropout_p and (not is_causal or q.shape[-2] == k.shape[-2]):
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
        is_earlier = count_up(q.shape[-2])[:, None] >= count_up(k.shape[-2])
        scores = np.where(is_earlier, scores, -np.inf)
    scores = scores if mask is None else np.where(mask, scores, -np.inf)
    sees_any = np.any(scores > -np.inf, -1, keepdims=True)
    return formulas.dropped(g.softmax(np.where(sees_any, scores, 0)) * sees_any, dropout_p) @ v


def _pad(x: Any, pads: list[int], mode: str = "constant", value: Any = None) -> Any:
    widths = [*zip(pads[::2], pads[1::2], strict=True)][::-1]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return formulas.padded(x, widths, mode, value or 0)


def _instance_norm(
    x: Any,
    scale: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    by_input: bool,
    _: float,
    eps: float,
    *__: Any,
) -> Any:
    if mean is not None:
        raise ValueError("track_running_stats must be False")
    return formulas.group_norm(x, x.shape[1], scale, shift, eps)


def _elu(x: Any, alpha: float = 1.0, scale: float = 1, inner: float = 1) -> Any:
    y = g.Elu(alpha=alpha)(x) if inner == 1 else np.where(x > 0, x, alpha * np.expm1(x * inner))
    return y if scale == 1 else y * scale


def _affine_product(c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    y = a @ b if alpha == 1 else a @ b * alpha
    return y if beta == 0 else y + (c if beta == 1 else c * beta)


LAYERS: dict[str, Callable[..., Any]] = {
    "recur": functools.partial(apply, "recur"),
    **{f"avg_pool{rank}d": functools.partial(_average_pool, rank) for rank in (1, 2, 3)},
    "max_pool1d": functools.partial(_max_pool, 1),
    "max_pool2d_with_indices": lambda *given: [_max_pool(2, *given)],
    "max_pool3d_with_indices": lambda *given: [_max_pool(3, *given)],
    "adaptive_avg_pool1d": functools.partial(_adaptive_pool, np.mean),
    **{f"_adaptive_avg_pool{rank}d": functools.partial(_adaptive_pool, np.mean) for rank in (2, 3)},
    **{
        f"adaptive_max_pool{rank}d": lambda *given: [_adaptive_pool(_first_maximum, *given)]
        for rank in (1, 2, 3)
    },
    "pad": _pad,
    "constant_pad_nd": lambda x, pads, value=0: _pad(x, pads, value=value),
    **{f"upsample_nearest{rank}d": _upsample_nearest for rank in (1, 2, 3)},
    **{f"upsample_{kind}": _upsample_linear for kind in ("linear1d", "bilinear2d", "trilinear3d")},
    "relu": g.Relu(),
    "silu": g.Silu(),
    "sigmoid": sigmoid,
    "gelu": lambda x, approximate="none": g.Gelu(approximate=approximate)(x),
    "leaky_relu": lambda x, slope=0.01: g.LeakyRelu(negative_slope=slope)(x),
    "elu": _elu,
    "softplus": lambda x, beta=1.0, threshold=20.0: g.Softplus(beta=beta, threshold=threshold)(x),
    "hardtanh": lambda x, low=-1, high=1: np.where(x <= low, low, np.where(x >= high, high, x)),
    "_softmax": lambda x, dim, _: g.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: g.log_softmax(x, dim),
    "dropout": lambda x, rate, training: formulas.dropped(x, rate) if training else x,
    "native_dropout": lambda x, rate, training: [formulas.dropped(x, rate) if training else x],
    "linear": lambda x, weight, bias=None: formulas.affine(x @ weight.T, None, bias),
    "addmm": _affine_product,
    "convolution": _convolution,
    "embedding": _embedding,
    "scaled_dot_product_attention": _attention,
    "layer_norm": lambda x, sizes, scale=None, shift=None, eps=1e-5, _=True: formulas.layer_norm(
        x, -len(sizes), scale, shift, eps
    ),
    "instance_norm": _instance_norm,
    "group_norm": lambda x, groups, scale=None, shift=None, eps=1e-5, _=True: formulas.group_norm(
        x, groups, scale, shift, eps
    ),
    "_native_batch_norm_legit_no_training": lambda x, scale, shift, mean, variance, _, eps: [
        apply("fixed_batch_norm", x, scale, shift, mean, variance, eps)
    ],
}
