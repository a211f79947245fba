"""A star import may bind again any name that came before it."""

import grenade as g

dense = g.FullyConnected(4, 4)

from sizes import *  # noqa: E402, F403


def use() -> None:
    g.Network(3, dense)
