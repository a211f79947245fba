"""Every layer and loss in plain float64 NumPy, forward and backward: slow, and easy to check."""

from tests.oracle import attention, blocks, features, images, sequences  # noqa: F401 (they fill in RULES)
from tests.oracle.losses import loss
from tests.oracle.walk import RULES, run

__all__ = ["RULES", "loss", "run"]
