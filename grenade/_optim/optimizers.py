"""The optimizers that have kernels. In the formulas, w is a weight, g its gradient and η the rate.

Each `update` is the same rule in NumPy, which runs in the kernel's place for a subclass that
overrides either method.
"""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from grenade._base.checking import require_between, require_positive
from grenade._optim.optimizer import Optimizer, State
from grenade._program.public_array import Array

JUST_UNDER_ONE = math.nextafter(1, 0)


def bias_correction(beta: float, step: Any) -> Any:
    """1 - beta ** (step + 1), to full precision even in float32."""
    return -np.expm1((step + 1) * math.log(beta)) if beta else 1.0


def shrunk(weight: Any, rate: Any, decay: float) -> Any:
    """The weight after a decay that is decoupled from its gradient."""
    return weight * (1 - rate * decay) if decay else weight


def _decayed(gradient: Any, weight: Any, decay: float) -> Any:
    return gradient + decay * weight if decay else gradient


class _WithKernel(Optimizer):
    def init(self, weight: Array) -> State:
        return {slot: np.zeros_like(weight) for slot in self._slots() if slot}


class LearningParameters(_WithKernel):
    """Grenade's rule: m ← momentum m - η g, then w ← w + m - η regulariser w.

    Here, and in the other rules, w is a weight, g its gradient and η the rate.

    Args:
        rate: The learning rate: a number, or a function of the step.
        momentum: The share of the last update that carries on.
        regulariser: The strength of the weight decay.

    Examples:
        >>> layer = g.FullyConnected(1, 1).initialized(1)
        >>> gradients = {"weight": [[2.0]], "bias": [4.0]}
        >>> layer = layer.apply_update(g.LearningParameters(0.5, 0.9, 0), gradients)
        >>> layer.momentum["bias"].tolist()
        [-2.0]
    """

    momentum: float
    regulariser: float

    _kernel = "descend"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, momentum=self.momentum, regulariser=self.regulariser)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        momentum = self.momentum * state["momentum"] - rate * gradient
        return shrunk(weight, rate, self.regulariser) + momentum, {"momentum": momentum}

    @property
    def _decay(self) -> float:
        return self.regulariser

    def _slots(self) -> tuple[str | None, ...]:
        return ("momentum",)

    def _constants(self) -> tuple[float, ...]:
        return self.momentum, self.regulariser


class SGD(_WithKernel):
    """PyTorch's: g ← g + weight_decay w; b ← momentum b + (1 - dampening) g; w ← w - η b.

    Args:
        rate: The learning rate: a number, or a function of the step.
        momentum: The share of the last direction that carries on.
        dampening: The share of each gradient, but the first, that is left out of it.
        weight_decay: The strength of an L2 penalty.
        nesterov: Whether the step is g + momentum b, and not b.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> list(net.train(g.SGD(0.1, momentum=0.9), [1, 2], [3]).optimizer_state)
        ['momentum_buffer']
    """

    _: KW_ONLY
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    _kernel = "sgd"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, momentum=self.momentum, weight_decay=self.weight_decay)
        require_between(self, 0, 1, dampening=self.dampening)
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise ValueError("SGD: nesterov needs a momentum above 0 and no dampening")

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        gradient = _decayed(gradient, weight, self.weight_decay)
        if not self.momentum:
            return weight - rate * gradient, {}
        share = np.where(step == 0, 1.0, 1 - self.dampening) if self.dampening else 1.0
        buffer = self.momentum * state["momentum_buffer"] + gradient * share
        direction = gradient + self.momentum * buffer if self.nesterov else buffer
        return weight - rate * direction, {"momentum_buffer": buffer}

    def _slots(self) -> tuple[str | None, ...]:
        return ("momentum_buffer" if self.momentum else None,)

    def _constants(self) -> tuple[float, ...]:
        return self.momentum, self.dampening, self.weight_decay, self.nesterov


class Adam(_WithKernel):
    """PyTorch's: w ← w - η m̂ / (√v̂ + eps), for the bias-corrected running means of g and g².

    Args:
        rate: The learning rate: a number, or a function of the step.
        betas: The decay rates of those two means.
        eps: Keeps the divisor above zero.
        weight_decay: That much of w is added to g. `AdamW` decouples it instead.
        amsgrad: Whether to divide by the largest v so far.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> list(net.train(g.Adam(1e-3), [1, 2], [3]).optimizer_state)
        ['exp_avg', 'exp_avg_sq']
    """

    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False

    _kernel = "adam"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, eps=self.eps, weight_decay=self.weight_decay)
        for beta in self.betas:
            require_between(self, 0, JUST_UNDER_ONE, betas=beta)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        beta1, beta2, eps, coupled, decoupled = self._constants()
        gradient = _decayed(gradient, weight, coupled)
        mean = beta1 * state["exp_avg"] + (1 - beta1) * gradient
        square = beta2 * state["exp_avg_sq"] + (1 - beta2) * gradient**2
        new = {"exp_avg": mean, "exp_avg_sq": square}
        if self.amsgrad:
            square = new["max_exp_avg_sq"] = np.maximum(square, state["max_exp_avg_sq"])
        spread = np.sqrt(square) * bias_correction(beta2, step) ** -0.5 + eps
        change = rate / bias_correction(beta1, step) * mean / spread
        return shrunk(weight, rate, decoupled) - change, new

    def _slots(self) -> tuple[str | None, ...]:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if self.amsgrad else None

    def _constants(self) -> tuple[float, ...]:
        return *self.betas, self.eps, self.weight_decay, 0.0


class AdamW(Adam):
    """`Adam` with decoupled decay: each step first multiplies w by 1 - η weight_decay.

    Args:
        rate: The learning rate: a number, or a function of the step.
        betas: The decay rates of the running means of the gradient and of its square.
        eps: Keeps the divisor above zero.
        weight_decay: The strength of the decay, which applies to biases too.
        amsgrad: Whether to divide by the largest mean square so far.

    Examples:
        >>> optimizer = g.AdamW(g.CosineDecay(1e-3, 1000), weight_decay=0.1)
        >>> g.Network(2, g.FullyConnected(2, 1)).train(optimizer, [1, 2], [3]).steps
        1
    """

    _: KW_ONLY
    weight_decay: float = 0.01

    def _constants(self) -> tuple[float, ...]:
        return *self.betas, self.eps, 0.0, self.weight_decay


class RMSProp(_WithKernel):
    """PyTorch's: v ← alpha v + (1 - alpha) g²; b ← momentum b + g / (√v + eps); w ← w - η b.

    Args:
        rate: The learning rate: a number, or a function of the step.
        alpha: The decay rate of the running mean of g².
        eps: Keeps the divisor above zero.
        weight_decay: That much of w is added to g.
        momentum: The share of the last direction that carries on.
        centered: Whether the square of g's running mean is taken from v.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> list(net.train(g.RMSProp(1e-2), [1, 2], [3]).optimizer_state)
        ['square_avg']
    """

    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    _kernel = "rmsprop"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, 1, alpha=self.alpha)
        require_between(
            self, 0, math.inf, eps=self.eps, weight_decay=self.weight_decay, momentum=self.momentum
        )

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        gradient = _decayed(gradient, weight, self.weight_decay)
        variance = self.alpha * state["square_avg"] + (1 - self.alpha) * gradient**2
        new = {"square_avg": variance}
        if self.centered:
            new["grad_avg"] = self.alpha * state["grad_avg"] + (1 - self.alpha) * gradient
            variance = np.maximum(variance - new["grad_avg"] ** 2, 0)
        direction = gradient / (np.sqrt(variance) + self.eps)
        if self.momentum:
            direction = self.momentum * state["momentum_buffer"] + direction
            new["momentum_buffer"] = direction
        return weight - rate * direction, new

    def _slots(self) -> tuple[str | None, ...]:
        buffer = "momentum_buffer" if self.momentum else None
        return "square_avg", buffer, "grad_avg" if self.centered else None

    def _constants(self) -> tuple[float, ...]:
        return self.alpha, self.eps, self.weight_decay, self.momentum


class _FromMXNet(_WithKernel):
    """A rule that PyTorch lacks, with MXNet's keywords and defaults."""

    _: KW_ONLY
    wd: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, wd=self.wd)
        if self._divides_by_rate and not callable(self.rate):
            require_positive(self, rate=self.rate)

    @property
    def _decay(self) -> float:
        return self.wd

    def _own_constants(self) -> tuple[float, float, float]:
        return 0.0, 0.0, 0.0

    def _constants(self) -> tuple[float, ...]:
        no_clipping = -1.0
        return *self._own_constants(), 0.0, self.wd, no_clipping

    def _rate_at(self, step: int) -> float:
        rate = super()._rate_at(step)
        if self._divides_by_rate and rate == 0:
            name = type(self).__name__
            raise ValueError(f"the schedule gives a rate of 0 at step {step}; {name} divides by it")
        return rate


class SignSGD(_FromMXNet):
    """MXNet's: w ← (1 - η wd) w - η sign(g).

    Args:
        rate: The learning rate: a number, or a function of the step.
        wd: The strength of the weight decay.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> moved = net.train(g.SignSGD(0.25), [1, 2], [30]).parameters - net.parameters
        >>> moved.to_vector().round(2).tolist()
        [0.25, 0.25, 0.25]
    """

    _kernel = "signsgd"

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        return shrunk(weight, rate, self.wd) - rate * np.sign(gradient), {}


class Signum(_FromMXNet):
    """MXNet's: m ← momentum m - (1 - momentum) (g + wd w); w ← (1 - η wd_lh) w + η sign(m).

    Args:
        rate: The learning rate: a number, or a function of the step.
        wd: That much of w is added to g.
        momentum: The decay rate of m.
        wd_lh: The strength of a decoupled weight decay.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> list(net.train(g.Signum(1e-3), [1, 2], [3]).optimizer_state)
        ['mom']
    """

    _: KW_ONLY
    momentum: float = 0.9
    wd_lh: float = 0.0

    _kernel = "signum"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, JUST_UNDER_ONE, momentum=self.momentum)
        require_between(self, 0, math.inf, wd_lh=self.wd_lh)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        gradient = _decayed(gradient, weight, self.wd)
        mom = self.momentum * state["mom"] - (1 - self.momentum) * gradient
        return shrunk(weight, rate, self.wd_lh) + rate * np.sign(mom), {"mom": mom}

    def _slots(self) -> tuple[str | None, ...]:
        return ("mom",)

    def _own_constants(self) -> tuple[float, float, float]:
        return self.momentum, self.wd_lh, 0.0


class FTML(_FromMXNet):
    """Follow the Moving Leader, as MXNet has it. At update t, with `wd` w added to g:

    v ← beta2 v + (1 - beta2) g²;  d′ = (1 - beta1ᵗ) (√(v / (1 - beta2ᵗ)) + epsilon) / η;
    z ← beta1 z + (1 - beta1) g - (d′ - beta1 d) w;  d ← d′;  w ← -z / d.

    Args:
        rate: The learning rate, above 0: a number, or a function of the step.
        wd: The strength of the weight decay.
        beta1: The decay rate of z.
        beta2: The decay rate of v.
        epsilon: Keeps the divisor above zero.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> list(net.train(g.FTML(1e-3), [1, 2], [3]).optimizer_state)
        ['d', 'v', 'z']
    """

    _: KW_ONLY
    beta1: float = 0.6
    beta2: float = 0.999
    epsilon: float = 1e-8

    _kernel = "ftml"
    _divides_by_rate = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, JUST_UNDER_ONE, beta1=self.beta1, beta2=self.beta2)
        require_positive(self, epsilon=self.epsilon)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        gradient = _decayed(gradient, weight, self.wd)
        v = self.beta2 * state["v"] + (1 - self.beta2) * gradient**2
        spread = np.sqrt(v / bias_correction(self.beta2, step)) + self.epsilon
        d = bias_correction(self.beta1, step) / rate * spread
        z = self.beta1 * state["z"] + (1 - self.beta1) * gradient
        z = z - (d - self.beta1 * state["d"]) * weight
        return -z / d, {"d": d, "v": v, "z": z}

    def _slots(self) -> tuple[str | None, ...]:
        return "d", "v", "z"

    def _own_constants(self) -> tuple[float, float, float]:
        return self.beta1, self.beta2, self.epsilon


class FTRL(_FromMXNet):
    """Follow the Regularized Leader, as MXNet has it. `lamda1` is an L1 penalty and `wd` an L2.

    z ← z + g - (√(n + g²) - √n) w / η;  n ← n + g²;
    w ← (sign(z) lamda1 - z) / ((beta + √n) / η + wd) where |z| > lamda1, and 0 elsewhere.

    Args:
        rate: The learning rate, above 0: a number, or a function of the step.
        wd: The strength of the L2 penalty.
        lamda1: The strength of the L1 penalty, which makes weights exactly zero.
        beta: Holds back the first steps of each weight.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> net.train(g.FTRL(0.1, lamda1=100), [1, 2], [3]).parameters.norm()
        0.0
    """

    _: KW_ONLY
    lamda1: float = 0.01
    beta: float = 1.0

    _kernel = "ftrl"
    _divides_by_rate = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, lamda1=self.lamda1, beta=self.beta)

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        n = state["n"] + gradient**2
        z = state["z"] + gradient - (np.sqrt(n) - np.sqrt(state["n"])) / rate * weight
        moved = (np.sign(z) * self.lamda1 - z) / ((self.beta + np.sqrt(n)) / rate + self.wd)
        return np.where(np.abs(z) <= self.lamda1, 0.0, moved), {"z": z, "n": n}

    def _slots(self) -> tuple[str | None, ...]:
        return "z", "n"

    def _own_constants(self) -> tuple[float, float, float]:
        return self.lamda1, self.beta, 0.0
