"""MXNet's update operators, under its names and keywords.

Each changes its weights and states in place, leaves the gradient alone, and returns the weights.
The arrays of one weight have one shape, and are all float32 or all float64; `mp_` operators take
float16 weights with a float32 master copy. Arrays that are misshapen, read-only or overlapping
are refused before anything is written.

In the formulas, w is the weight, and the gradient is prepared in one of two ways:

    A = clip(rescale_grad × grad)           B = clip(rescale_grad × grad + wd w)

where clip limits each element to ±`clip_gradient`, unless that is negative. `lazy_update` makes no
difference, since a dense gradient has every row.
"""

from grenade.updates._adaptive import (
    adam_update,
    ftml_update,
    ftrl_update,
    rmsprop_update,
    rmspropalex_update,
)
from grenade.updates._multi import (
    multi_mp_sgd_mom_update,
    multi_mp_sgd_update,
    multi_sgd_mom_update,
    multi_sgd_update,
)
from grenade.updates._sgd import (
    mp_sgd_mom_update,
    mp_sgd_update,
    sgd_mom_update,
    sgd_update,
    signsgd_update,
    signum_update,
)

__all__ = [
    "adam_update",
    "ftml_update",
    "ftrl_update",
    "mp_sgd_mom_update",
    "mp_sgd_update",
    "multi_mp_sgd_mom_update",
    "multi_mp_sgd_update",
    "multi_sgd_mom_update",
    "multi_sgd_update",
    "rmsprop_update",
    "rmspropalex_update",
    "sgd_mom_update",
    "sgd_update",
    "signsgd_update",
    "signum_update",
]
