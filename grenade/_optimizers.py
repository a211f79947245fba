"""The optimizers. In the formulas, w is a weight, g its gradient and η the rate."""

import math
from dataclasses import KW_ONLY

from grenade._checking import require_between, value_class
from grenade._optimizer import Optimizer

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
