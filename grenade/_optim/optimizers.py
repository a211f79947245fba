"""The optimizers. In the formulas, w is a weight, g its gradient and η the rate."""

import math
from dataclasses import KW_ONLY

from grenade._base.checking import require_between, require_positive, value_class
from grenade._optim.optimizer import Optimizer

_JUST_UNDER_ONE = math.nextafter(1, 0)


@value_class
class LearningParameters(Optimizer):
    """Grenade's rule: m ← momentum m - η g, then w ← w + m - η regulariser w."""

    momentum: float
    regulariser: float

    _kernel = "descend"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, momentum=self.momentum, regulariser=self.regulariser)

    @property
    def _decay(self) -> float:
        return self.regulariser

    def _slots(self) -> tuple[str | None, ...]:
        return ("momentum",)

    def _constants(self) -> tuple[float, ...]:
        return self.momentum, self.regulariser


@value_class
class SGD(Optimizer):
    """PyTorch's: g ← g + weight_decay w; b ← momentum b + (1 - dampening) g; w ← w - η b.

    With `nesterov`, the step is g + momentum b. The first step is not dampened.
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

    def _slots(self) -> tuple[str | None, ...]:
        return ("momentum_buffer" if self.momentum else None,)

    def _constants(self) -> tuple[float, ...]:
        return self.momentum, self.dampening, self.weight_decay, self.nesterov


@value_class
class Adam(Optimizer):
    """PyTorch's: w ← w - η m̂ / (√v̂ + eps), for the bias-corrected running means of g and g².

    `betas` are their decay rates. `weight_decay` w is added to g. With `amsgrad`, v never shrinks.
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
            require_between(self, 0, _JUST_UNDER_ONE, betas=beta)

    def _slots(self) -> tuple[str | None, ...]:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if self.amsgrad else None

    def _constants(self) -> tuple[float, ...]:
        return *self.betas, self.eps, self.weight_decay, 0.0


@value_class
class AdamW(Adam):
    """`Adam` with decoupled decay: each step first multiplies w by 1 - η weight_decay."""

    _: KW_ONLY
    weight_decay: float = 0.01

    def _constants(self) -> tuple[float, ...]:
        return *self.betas, self.eps, 0.0, self.weight_decay


@value_class
class RMSProp(Optimizer):
    """PyTorch's: v ← alpha v + (1 - alpha) g²; b ← momentum b + g / (√v + eps); w ← w - η b.

    `weight_decay` w is added to g. If `centered`, v is less the square of g's running mean.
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

    def _slots(self) -> tuple[str | None, ...]:
        buffer = "momentum_buffer" if self.momentum else None
        return "square_avg", buffer, "grad_avg" if self.centered else None

    def _constants(self) -> tuple[float, ...]:
        return self.alpha, self.eps, self.weight_decay, self.momentum


@value_class
class _FromMXNet(Optimizer):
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


@value_class
class SignSGD(_FromMXNet):
    """MXNet's: w ← (1 - η wd) w - η sign(g)."""

    _kernel = "signsgd"

    def _slots(self) -> tuple[str | None, ...]:
        return ()


@value_class
class Signum(_FromMXNet):
    """MXNet's: m ← momentum m - (1 - momentum) (g + wd w); w ← (1 - η wd_lh) w + η sign(m)."""

    _: KW_ONLY
    momentum: float = 0.9
    wd_lh: float = 0.0

    _kernel = "signum"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, _JUST_UNDER_ONE, momentum=self.momentum)
        require_between(self, 0, math.inf, wd_lh=self.wd_lh)

    def _slots(self) -> tuple[str | None, ...]:
        return ("mom",)

    def _own_constants(self) -> tuple[float, float, float]:
        return self.momentum, self.wd_lh, 0.0


@value_class
class FTML(_FromMXNet):
    """Follow the Moving Leader, as MXNet has it. At update t, with `wd` w added to g:

    v ← beta2 v + (1 - beta2) g²;  d′ = (1 - beta1ᵗ) (√(v / (1 - beta2ᵗ)) + epsilon) / η;
    z ← beta1 z + (1 - beta1) g - (d′ - beta1 d) w;  d ← d′;  w ← -z / d.
    """

    _: KW_ONLY
    beta1: float = 0.6
    beta2: float = 0.999
    epsilon: float = 1e-8

    _kernel = "ftml"
    _divides_by_rate = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, _JUST_UNDER_ONE, beta1=self.beta1, beta2=self.beta2)
        require_positive(self, epsilon=self.epsilon)

    def _slots(self) -> tuple[str | None, ...]:
        return "d", "v", "z"

    def _own_constants(self) -> tuple[float, float, float]:
        return self.beta1, self.beta2, self.epsilon


@value_class
class FTRL(_FromMXNet):
    """Follow the Regularized Leader, as MXNet has it. `lamda1` is an L1 penalty and `wd` an L2.

    z ← z + g - (√(n + g²) - √n) w / η;  n ← n + g²;
    w ← (sign(z) lamda1 - z) / ((beta + √n) / η + wd) where |z| > lamda1, and 0 elsewhere.
    """

    _: KW_ONLY
    lamda1: float = 0.01
    beta: float = 1.0

    _kernel = "ftrl"
    _divides_by_rate = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(self, 0, math.inf, lamda1=self.lamda1, beta=self.beta)

    def _slots(self) -> tuple[str | None, ...]:
        return "z", "n"

    def _own_constants(self) -> tuple[float, float, float]:
        return self.lamda1, self.beta, 0.0
