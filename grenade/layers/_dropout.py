from grenade._base.checking import require_between
from grenade._program.primitives import randomness
from grenade._program.primitives.sources import counters
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer


@built_in
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate.

    In inference, y = x. It takes any shape.

    Args:
        rate: The share of the elements to drop, from 0 to 1.

    Examples:
        >>> net = g.Network(100, g.Dropout(0.5))
        >>> _, y = net.run_forwards(np.ones(100), seed=0)
        >>> np.unique(y).tolist(), np.unique(net.predict(np.ones(100))).tolist()
        ([0.0, 2.0], [1.0])
    """

    rate: float

    def __post_init__(self) -> None:
        require_between(self, 0, 1, rate=self.rate)

    def forward(self, x: Array) -> Array:
        return dropped(self, x, self.rate)


def dropped(layer: Layer, x: Array, rate: float) -> Array:
    site = layer._site
    if not site.training or rate == 0:
        return x
    return randomness.DropElements(rate, site.new_number())(x, counters())
