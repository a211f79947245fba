"""Constants that the other programs import."""

from typing import Final

import grenade as g

SIDE: Final = 28
PIXELS: Final = SIDE * SIDE
IMAGE: Final = (1, SIDE, SIDE)
CLASSES: Final[int] = 10
PADDING: Final = "same"
WIDTH: Final = 4
EITHER: Final = 3 if len(__name__) > 100 else 4
LARGEST: Final = max(3, 4)

plain = 3
dense = g.FullyConnected(3, 3)


class Config:
    HIDDEN: Final = 32
    plain = 3
