from grenade._base.checking import require_between
from grenade._base.shapes import Shape
from grenade._base.sizes import Size
from grenade._model.built_in import built_in
from grenade._model.layer import Layer
from grenade._plan import BATCH, Value
from grenade._running.lowering import Lowered, Lowering


@built_in
class Dropout(Layer):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate.

    In inference, y = x. It takes any shape.
    """

    rate: float

    def __post_init__(self) -> None:
        require_between(self, 0, 1, rate=self.rate)

    def _output_shape(self, shape: Shape) -> Shape:
        return shape

    def _respects_padding(self, shape: Shape) -> bool:
        return True

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        def drop(source: Value) -> Value:
            if not graph.training or self.rate == 0:
                return source
            y = graph.like(x)
            assert isinstance(x.batch, Size)
            graph.emit(
                "dropout",
                x=source,
                counters=graph.counters,
                y=y,
                batch=x.batch,
                repeats=x.batch.without(BATCH),
                size=x.size,
                layer=graph.layer_number,
                rate=self.rate,
            )
            return y

        return drop(x), drop
