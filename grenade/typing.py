"""The aliases and protocols that grenade's signatures use, for annotating your own code."""

from grenade._base.publishing import publish
from grenade._base.runtime import RuntimeInfo
from grenade._base.shapes import InputsLike, Shape, ShapeLike
from grenade._base.sizes import Size
from grenade._base.sparse import SciPySparse
from grenade._base.types import Floats, Integers
from grenade._batch.reading import Arrays, Data, State
from grenade._losses.loss import Losses
from grenade._model.initializers import Initializer
from grenade._optim.optimizer import Schedule
from grenade._tools.benchmark import Trainable
from grenade._training.augment import Augment
from grenade._training.metrics import Metrics
from grenade._training.trainer import Callback
from grenade._transforms.signatures import DerivativeFunction, TransformedFunction
from grenade.layers._attention import Projection

__all__ = [
    "Arrays",
    "Augment",
    "Callback",
    "Data",
    "DerivativeFunction",
    "Floats",
    "Initializer",
    "InputsLike",
    "Integers",
    "Losses",
    "Metrics",
    "Projection",
    "RuntimeInfo",
    "Schedule",
    "SciPySparse",
    "Shape",
    "ShapeLike",
    "Size",
    "State",
    "Trainable",
    "TransformedFunction",
]

publish(globals())
