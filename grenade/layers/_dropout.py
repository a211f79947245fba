from grenade._base.checking import require_between
from grenade._model.built_in import built_in
from grenade._model.layer import Layer
from grenade._model.tree import Site
from grenade._program import Array
from grenade._program.primitives import randomness
from grenade._program.primitives.sources import counters


@built_in
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate.

    In inference, y = x. It takes any shape.
    """

    rate: float

    def __post_init__(self) -> None:
        require_between(self, 0, 1, rate=self.rate)

    def _trace_forward(self, x: Array, site: Site) -> Array:
        return dropped(x, self.rate, site)


def dropped(x: Array, rate: float, site: Site) -> Array:
    if not site.training or rate == 0:
        return x
    return randomness.Dropout(rate, site.new_number())(x, counters())
