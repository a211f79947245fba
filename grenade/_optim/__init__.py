"""Optimizers and schedules. They are values; their formulas are the engine's."""

from grenade._optim.by_parameter import ByParameter
from grenade._optim.optimizer import Optimizer
from grenade._optim.optimizers import (
    FTML,
    FTRL,
    SGD,
    Adam,
    AdamW,
    LearningParameters,
    RMSProp,
    SignSGD,
    Signum,
)
from grenade._optim.schedules import CosineDecay, ExponentialDecay, StepDecay

__all__ = [
    "FTML",
    "FTRL",
    "SGD",
    "Adam",
    "AdamW",
    "ByParameter",
    "CosineDecay",
    "ExponentialDecay",
    "LearningParameters",
    "Optimizer",
    "RMSProp",
    "SignSGD",
    "Signum",
    "StepDecay",
]
