"""Optimizers and schedules. They are values, and their state is kept beside the weights."""

from grenade._optim.by_parameter import ByParameter
from grenade._optim.matrix_rules import SOAP, Muon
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
    "SOAP",
    "Adam",
    "AdamW",
    "ByParameter",
    "CosineDecay",
    "ExponentialDecay",
    "LearningParameters",
    "Muon",
    "Optimizer",
    "RMSProp",
    "SignSGD",
    "Signum",
    "StepDecay",
]
