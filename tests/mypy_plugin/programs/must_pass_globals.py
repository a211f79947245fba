"""Once a module reaches for its own globals, none of them is known."""

import grenade as g

layer = g.BatchNorm(3)
globals().update(layer=g.BatchNorm(4))


def use() -> None:
    g.Network(4, layer)
