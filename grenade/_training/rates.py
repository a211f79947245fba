"""The optimizer's numbers, as a step reads them."""

from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import SETTINGS


class Rates:
    def __init__(self, optimizer: Optimizer, scale: float) -> None:
        self.scale, self.settings = scale, optimizer._fixed_settings.copy()
        members = enumerate(optimizer._members)
        self._sources = [(SETTINGS * number, each._rate_at) for number, each in members]

    def set_for(self, step: int) -> None:
        for place, rate_at in self._sources:
            self.settings[place] = rate_at(step) * self.scale
