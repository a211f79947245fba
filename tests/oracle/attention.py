"""Attention, with every score written out."""

import functools
from dataclasses import replace

import numpy as np

import grenade as g
from tests.oracle.features import _rows, dropout, dropout_factors
from tests.oracle.walk import apply, rule


def _rotation(steps, size, base):
    """A matrix for each step, to multiply a head by."""
    angles = np.arange(steps)[:, None] / base ** (np.arange(size // 2) * 2 / size)
    cos, sin = (f(angles)[..., None] * np.eye(size // 2) for f in (np.cos, np.sin))
    return np.block([[cos, sin], [-sin, cos]])


@rule(g.MultiHeadAttention)
def multi_head_attention(layer, at, x):
    (batch, steps, width), heads = x.shape, layer.heads
    size, key_heads = width // heads, layer.key_heads or heads
    base = layer.rotary_base or 10_000
    turn = _rotation(steps, size, base) if layer.rotary else np.eye(size)[None].repeat(steps, 0)
    shares = np.eye(key_heads).repeat(heads // key_heads, 0)
    projected = (x @ at["in_proj_weight"].T + at.get("in_proj_bias", 0)).reshape(
        batch, steps, -1, size
    )
    q, k, v = np.split(projected, [heads, heads + key_heads], 2)
    q, k, v = q @ turn / size**0.5, shares @ k @ turn, shares @ v

    behind = np.arange(steps)[:, None] - np.arange(steps)
    seen = (abs(behind) < (layer.window or steps)) & ((behind >= 0) | (not layer.causal))
    if at.lengths is not None:
        seen = seen & (np.arange(steps) < at.lengths[:, None, None, None])
    scores = np.einsum("bqhd,bkhd->bhqk", q, k)
    at.result.gain *= max(1, abs(scores).max(initial=0))
    scores = np.where(seen, scores, -1e300)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = seen * weights / weights.sum(-1, keepdims=True)
    kept = 1
    if at.training and layer.dropout:
        kept = dropout_factors(at, layer.dropout, steps, batch // at.samples, heads, steps)
        kept = kept.reshape(weights.shape).swapaxes(2, 3)
    mixed = np.einsum("bhqk,bkhd->bqhd", weights * kept, v).reshape(x.shape)

    def backward(dy):
        at.learn("out_proj.weight", _rows(dy).T @ _rows(mixed))
        at.learn("out_proj.bias", _rows(dy).sum(0))
        dmixed = (dy @ at["out_proj.weight"]).reshape(q.shape)
        dweights = np.einsum("bqhd,bkhd->bhqk", dmixed, v) * kept
        dscores = weights * (dweights - (dweights * weights).sum(-1, keepdims=True))
        dq = np.einsum("bhqk,bkhd->bqhd", dscores, k) @ turn.swapaxes(1, 2) / size**0.5
        dk = shares.T @ np.einsum("bhqk,bqhd->bkhd", dscores, q) @ turn.swapaxes(1, 2)
        dv = shares.T @ np.einsum("bhqk,bqhd->bkhd", weights * kept, dmixed)
        dprojected = np.concatenate([dq, dk, dv], 2).reshape(batch, steps, -1)
        at.learn("in_proj_weight", _rows(dprojected).T @ _rows(x))
        at.learn("in_proj_bias", _rows(dprojected).sum(0))
        return dprojected @ at["in_proj_weight"]

    return mixed @ at["out_proj.weight"].T + at.get("out_proj.bias", 0), backward


@rule(g.TransformerBlock)
def transformer_block(layer, at, x):
    parts, steps = layer._parts(), []
    drops = (replace(at, number=at.number + (use << 40)) for use in range(3))

    def run(name, x):
        if name == "dropout":
            return dropout(g.Dropout(layer.dropout), next(drops), x)
        at.result.layers_seen = at.number + 1 + [*parts].index(name)
        return apply(parts[name], at.inside(name), x)

    def series(names, x):
        backwards = []
        for name in names:
            x, backward = run(name, x)
            backwards.insert(0, backward)
        return x, lambda dy: functools.reduce(lambda dy, step: step(dy), backwards, dy)

    feed_forward = "linear1", "activation", "dropout", "linear2"
    for norm, branch in ("norm1", ("self_attn",)), ("norm2", feed_forward):
        before, after = ([norm], []) if layer.norm_first else ([], [norm])
        y, undo_branch = series([*before, *branch, "dropout"], x)
        x, undo_norm = series(after, x + y)
        steps.insert(0, (undo_norm, undo_branch))
    at.result.layers_seen = at.number + 1 + len(parts)

    def backward(dy):
        for undo_norm, undo_branch in steps:
            dy = undo_norm(dy)
            dy = dy + undo_branch(dy)
        return dy

    return x, backward


@rule(g.PositionEmbedding)
def position_embedding(layer, at, x):
    def backward(dy):
        at.learn("weight", np.pad(dy.sum(0), [(0, layer.count - x.shape[1]), (0, 0)]))
        return dy

    return x + at["weight"][: x.shape[1]], backward
