"""The steps that random programs are made of, as NumPy and PyTorch spell them."""

import re

import numpy as np
from scipy import special

import grenade as g

# Of arrays a, b and c, axes i and j from -2 to 1, and a count n from 0 to 2. PyTorch's spelling
# follows, where it differs by more than the module.
STEPS = """
a + b ; a - b ; a * b ; a * b + c ; -a ; a * 0.5 ; 1 - a ; a ** n ; a / (1 + b * b) ; np.square(a)
np.tanh(a) ; np.sin(a) ; np.exp(np.sin(a)) ; np.log(1 + a * a) ; np.sqrt(1 + a * a) ; np.arctan(a)
np.maximum(a, b) ; np.minimum(a, 0 * a) ; np.logaddexp(a, b) ; np.clip(a, -0.7, 0.6) ; abs(a - 0.1)
np.where(a > b + 0.1, c, a) ; (a > 0.1) * b ; np.floor(a + 0.123) ; np.zeros_like(a) + b
g.stop_gradient(a) * b = a.detach() * b ; (a + 0.123).astype(int) * b = (a + 0.123).long() * b
a.sum() ; a.sum(i) ; a.sum(i, keepdims=True) ; a.cumsum(i) ; np.sin(a).prod(i)
a.max(i) = a.amax(i) ; a.min((i, j), keepdims=True) = a.amin((i, j), keepdims=True)
a.mean(i, keepdims=True) ; a.var(i) = a.var(i, correction=0) ; g.softmax(a, i) = a.softmax(i)
g.log_softmax(a, i) = a.log_softmax(i) ; g.logsumexp(a, i) = a.logsumexp(i)
a @ b ; a @ b.swapaxes(-1, -2) ; a.swapaxes(-1, -2) @ b ; np.einsum("...i,...i->...", a, b)
np.einsum("...i,...j->...ji", a, b) ; np.tensordot(a, b, ([i], [j]))
a.swapaxes(i, j) ; np.moveaxis(a, 0, -1) ; a.reshape(-1) ; a[None] ; a[..., None] ; a[:, None]
a[1:] ; a[..., :-1] ; a[::2] ; a[:, n:] ; a[..., i] ; a[-1] ; a[..., [0, -1, 0]] ; a.diagonal(0, -2, -1)
np.flip(a, (i,)) ; np.roll(a, n, i) ; np.tril(a[None, None], i) ; np.diff(a, 1, i) ; np.tile(a, (n,))
np.repeat(a, n, i) = a.repeat_interleave(n, i) ; np.broadcast_to(a[..., None], (*a.shape, n))
np.concatenate([a, b], i) ; np.concatenate([a, a * b, a], i) ; np.stack([a, np.tanh(a), b], i)
np.split(a, [1], i)[0] * np.split(a, [1], i)[1] = np.tensor_split(a, [1], i)[0] * np.tensor_split(a, [1], i)[1]
np.pad(a, [(0, 0)] * (a.ndim - 1) + [(n, 1)]) = np.nn.functional.pad(a, (n, 1))
np.take_along_axis(a, (a * 0 + 0.5).astype(int), i) = a.take_along_dim((a * 0 + 0.5).long(), i)
(1 + a * a) ** np.sin(b) ; a % (1 + b * b) ; a.round() * b ; np.sign(a - 0.1) * b
a // (1 + b * b) * a = (a // (1 + b * b)).detach() * a ; ((a < 0.1) & ~(b >= 0.2) | (a == 9)) * c
np.expm1(np.cos(a)) ; np.log1p(a * a) ; np.tan(np.sin(a)) ; np.arctan2(a, 2 + np.sin(b))
np.sinh(np.sin(a)) ; np.cosh(np.sin(a)) ; np.arctanh(np.sin(a) / 2) ; np.isnan(a) + np.isfinite(a) * b
special.erf(a) ; special.expit(a) ; special.gammaln(1 + a * a) ; (a > 0.1).any(i) * a.sum(i)
(a > 0.1).all(i) * a.sum(i) ; a.argmax(i) * a.sum(i) ; a.argmin(i) * a.sum(i)
a.std(i) = a.std(i, correction=0) ; np.linalg.norm(a, axis=i, keepdims=True) ; np.matmul(a, b)
np.dot(a, b[..., None]) = np.tensordot(a, b[..., None], ([-1], [-2]))
np.outer(a, b) = np.outer(a.ravel(), b.ravel()) ; a.ravel() ; a.T ; np.triu(a[None, None], i)
a[None].transpose(*range(1, a.ndim + 1), 0) = a[..., None] ; a[None].squeeze(0)
np.expand_dims(a, i) = a.unsqueeze(i) ; np.ones_like(a) * b ; np.full_like(a, 0.3) * b
np.take(a, [1, 0, 1], i) = a.index_select(i, np.tensor([1, 0, 1]))
g.one_hot((a > 0.1) * 1, 2) * b[..., None] = np.nn.functional.one_hot((a > 0.1) * 1, 2) * b[..., None]
g.constant([0.5, 2])[(a > 0.1) * 1] * b = np.tensor([0.5, 2])[(a > 0.1) * 1] * b
g.segment_sum(a, [1, 0, 1], 3) = a.new_zeros(3, *a.shape[1:]).index_add(0, np.tensor([1, 0, 1]), a)
"""  # noqa: E501
SPELLINGS = [
    step.strip().split(" = ") for line in STEPS.strip().splitlines() for step in line.split(";")
]


def run(program, arrays, module=np):
    """Every array that it makes. Each step reads some of the latest."""
    arrays = list(arrays)
    for spellings, ages, numbers in program:
        names = {
            name: arrays[-1 - (age - 1) % len(arrays)]
            for name, age in zip("abc", ages, strict=True)
        }
        code = spellings[0 if module is np else -1]
        if names["a"].ndim == 0 and re.search(r"\bi\b", code):
            raise ValueError("a number has no axes, though some of NumPy's functions pretend so")
        modules = {"np": module, "g": g, "special": special if module is np else module.special}
        arrays.append(eval(code, names | numbers | modules))
    return arrays


def is_sound(program, arrays):
    """NumPy runs it, and it stays small and finite."""
    try:
        y = run(program, arrays)[-1]
    except (ValueError, IndexError, TypeError):
        return False
    return y.size < 500 and y.ndim < 6 and (abs(y) < 1e3).all()


def kept(program, condition):
    chosen = []
    for step in program:
        if condition([*chosen, step]):
            chosen.append(step)
    return chosen
