"""Rules that treat a weight as a matrix. They are written as a user's own would be.

A weight of more axes, such as a convolution's, is one matrix with a row for each place along its
first axis. Vectors and numbers follow `AdamW`.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple

import numpy as np

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._optim.optimizer import Optimizer, State
from grenade._optim.optimizers import JUST_UNDER_ONE, AdamW, bias_correction, shrunk
from grenade._program.loops.while_loop import while_loop
from grenade._program.public_array import Array

_SIDES = "left", "right"


def _as_matrix(x: Any) -> Any:
    return x.reshape(x.shape[0], -1)


def _gram(x: Any, side: str) -> Any:
    return x @ x.T if side == "left" else x.T @ x


class Muon(Optimizer):
    """PyTorch's: a matrix moves by its momentum, with every singular value brought near to 1.

    Vectors follow `AdamW`, and a weight of more axes is one matrix with a row for each place along
    its first axis.

    Args:
        rate: The learning rate: a number, or a function of the step.
        weight_decay: The strength of a decoupled weight decay. Small models usually want 0.
        momentum: The decay rate of the running mean of the gradient.
        nesterov: Whether to look one step ahead along that mean.
        ns_coefficients: Those of the Newton-Schulz iteration, which runs in the network's dtype.
        eps: Keeps the matrix's norm above zero.
        ns_steps: The number of those iterations.
        adjust_lr_fn: For a (rows, columns) matrix the rate is multiplied by √max(1, rows /
            columns), or with "match_rms_adamw" by 0.2 √max(rows, columns), which suits Adam's
            rates.

    Examples:
        >>> optimizer = g.Muon(1e-3, weight_decay=0, adjust_lr_fn="match_rms_adamw")
        >>> g.Network(2, g.FullyConnected(2, 2)).train(optimizer, [1, 2], [3, 4]).steps
        1
    """

    _: KW_ONLY
    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    eps: float = 1e-7
    ns_steps: int = 5
    adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, weight_decay=self.weight_decay)
        require_between(self, 0, 1, momentum=self.momentum)
        require_positive(self, eps=self.eps)
        require_sizes(self, least=0, most=99, ns_steps=self.ns_steps)
        for each in self.ns_coefficients:
            require_between(self, -math.inf, math.inf, ns_coefficients=each)

    def init(self, weight: Array) -> State:
        if weight.ndim < 2:
            return self._adam.init(weight)
        return {"momentum_buffer": np.zeros_like(weight)}

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        if weight.ndim < 2:
            return self._adam.update(weight, gradient, state, rate, step)
        buffer = self.momentum * state["momentum_buffer"] + (1 - self.momentum) * gradient
        ahead = self.momentum * buffer + (1 - self.momentum) * gradient if self.nesterov else buffer
        direction = self._orthogonalized(_as_matrix(ahead))
        change = rate * self._adjustment(*direction.shape) * direction.reshape(weight.shape)
        return shrunk(weight, rate, self.weight_decay) - change, {"momentum_buffer": buffer}

    @property
    def _adam(self) -> AdamW:
        return AdamW(0.0, weight_decay=self.weight_decay)

    def _orthogonalized(self, x: Any) -> Any:
        (a, b, c), is_tall = self.ns_coefficients, x.shape[0] > x.shape[1]
        x = x * (1 / np.maximum(np.linalg.norm(x), self.eps))
        for _ in range(self.ns_steps):
            gram = _gram(x, "right" if is_tall else "left")
            factor = b * gram + c * (gram @ gram)
            x = a * x + (x @ factor if is_tall else factor @ x)
        return x

    def _adjustment(self, rows: int, columns: int) -> float:
        if self.adjust_lr_fn == "match_rms_adamw":
            return 0.2 * math.sqrt(max(rows, columns))
        return math.sqrt(max(1, rows / columns))


class SOAP(Optimizer):
    """Adam in the eigenvectors of the running means of G Gᵀ and Gᵀ G, for a matrix's gradient G.

    It is from Vyas and others, "SOAP: Improving and Stabilizing Shampoo using Adam" (arXiv
    2409.11321). Vectors follow `AdamW`.

    Args:
        rate: The learning rate: a number, or a function of the step.
        betas: The decay rates of the running means of the gradient and of its squares.
        every: The eigenvectors are refreshed once in this many steps.
        weight_decay: The strength of a decoupled weight decay.
        max_side: A longer side of a matrix is not rotated.

    Examples:
        >>> optimizer = g.SOAP(g.CosineDecay(1e-2, 1000), every=10)
        >>> g.Network(2, g.FullyConnected(2, 2)).train(optimizer, [1, 2], [3, 4]).steps
        1
    """

    _: KW_ONLY
    betas: tuple[float, float] = (0.95, 0.99)
    every: int = 20
    weight_decay: float = 0.0
    max_side: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, weight_decay=self.weight_decay)
        require_sizes(self, every=self.every)
        require_sizes(self, least=0, max_side=self.max_side)
        for beta in self.betas:
            require_between(self, 0, JUST_UNDER_ONE, betas=beta)

    def init(self, weight: Array) -> State:
        """The two moments are of the turned gradient. Each basis has a vector in each column."""
        state = self._adam.init(weight)
        sizes = _as_matrix(weight).shape if weight.ndim > 1 else ()
        for side, size in zip(_SIDES, sizes, strict=False):
            if 1 < size <= self.max_side:
                basis = np.eye(size, dtype=weight.dtype, like=weight)
                state |= {side: np.zeros_like(basis), f"{side}_basis": basis}
        return state

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        if state.keys().isdisjoint(_SIDES):
            return self._adam.update(weight, gradient, state, rate, step)
        (beta1, beta2), gradient = self.betas, _as_matrix(gradient)
        means = {
            side: beta2 * state[side] + (1 - beta2) * _gram(gradient, side)
            for side in _SIDES
            if side in state
        }
        frame = _Frame(
            {side: state[f"{side}_basis"] for side in means},
            _as_matrix(state["exp_avg"]),
            _as_matrix(state["exp_avg_sq"]),
        )
        frame = _only_if(step % self.every == 0, lambda old: old.refreshed(means, step), frame)
        turned = frame.into(gradient)
        mean = beta1 * frame.mean + (1 - beta1) * turned
        square = beta2 * frame.square + (1 - beta2) * turned**2
        spread = np.sqrt(square) * bias_correction(beta2, step) ** -0.5 + self._adam.eps
        change = frame.out_of(rate / bias_correction(beta1, step) * mean / spread)
        new = {"exp_avg": mean.reshape(weight.shape), "exp_avg_sq": square.reshape(weight.shape)}
        new |= means | {f"{side}_basis": basis for side, basis in frame.bases.items()}
        return shrunk(weight, rate, self.weight_decay) - change.reshape(weight.shape), new

    @property
    def _adam(self) -> AdamW:
        return AdamW(0.0, betas=self.betas, weight_decay=self.weight_decay)


class _Frame(NamedTuple):
    """The bases of the sides that SOAP turns, and Adam's moments in them."""

    bases: dict[str, Any]
    mean: Any
    square: Any

    def into(self, x: Any) -> Any:
        x = self.bases["left"].T @ x if "left" in self.bases else x
        return x @ self.bases["right"] if "right" in self.bases else x

    def out_of(self, x: Any) -> Any:
        x = self.bases["left"] @ x if "left" in self.bases else x
        return x @ self.bases["right"].T if "right" in self.bases else x

    def refreshed(self, means: dict[str, Any], step: Any) -> "_Frame":
        """The first bases are eigenvectors. Each refresh takes a step of the power iteration."""
        bases, square = {}, self.square
        for side, old in _only_if(step == 0, lambda _: _eigenvectors(means), self.bases).items():
            axis, stretched = _SIDES.index(side), means[side] @ old
            order = np.argsort(-np.sum(old * stretched, axis=0), kind="stable")
            bases[side] = np.linalg.qr(np.take(stretched, order, axis=1))[0]
            square = np.take(square, order, axis=axis)
        new = self._replace(bases=bases, square=square)
        return new._replace(mean=new.into(self.out_of(self.mean)))


def _eigenvectors(matrices: dict[str, Any]) -> dict[str, Any]:
    """A matrix that has overflowed is left for the step to refuse, as a divergence."""
    return {side: np.linalg.eigh(np.where(np.isfinite(a), a, 0))[1] for side, a in matrices.items()}


def _only_if(condition: Any, function: Callable[[Any], Any], x: Any) -> Any:
    """function(x), or else x. Unlike `np.where`, it costs nothing when the condition fails."""
    state = while_loop(
        lambda s: s[0], lambda s: (False, function(s[1])), (condition, x), max_steps=1
    )
    return state[1]
