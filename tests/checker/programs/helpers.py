"""What the other programs import."""

from dataclasses import dataclass, field
from itertools import pairwise

import grenade as g

WIDTHS = [8, 16]
REGISTRY = [3]


def mlp(*widths, activation=g.Relu, norm=False):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers.append(g.FullyConnected(inputs, outputs))
        if norm:
            layers.append(g.BatchNorm(outputs))
        layers.append(activation())
    return g.Sequential(*layers[:-1])


def register(size):
    REGISTRY.append(size)


@dataclass(frozen=True)
class Settings:
    inputs: int
    hidden: tuple[int, ...] = (8, 4)
    extra: list[int] = field(default_factory=list)

    @property
    def last(self):
        return self.hidden[-1]
