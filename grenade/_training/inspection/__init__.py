"""`Trainer.inspect`: one batch's figures for every layer, and what they point to."""

from grenade._training.inspection.diagnosis import diagnosed
from grenade._training.inspection.measuring import measure
from grenade._training.inspection.table import Inspection, LayerInspection

__all__ = ["Inspection", "LayerInspection", "diagnosed", "measure"]
