"""Normalization across a batch, and along the last axis."""

from typing import Any

from grenade._base.sizes import volume
from grenade._base.types import FLOAT64
from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import cast, elementwise, where
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.padding import along, is_real
from grenade._program.primitives.reductions import summed
from grenade._program.primitives.sources import StopGradient
from grenade._program.primitives.views import view, with_batch
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type

Optional = Array | None


def _standardized(centred: Array, variance: Array, eps: float, weight: Any, bias: Any) -> Array:
    y = centred / elementwise("sqrt", variance + eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


class NormalizeBatch(Primitive):
    """By the given mean and variance of each feature along `axis`, or else by the batch's own.

    It also gives what its gradient needs, and the batch's (count, mean, sum of squares).
    """

    axis: int
    eps: float

    def type(self, x: Array, *others: Optional) -> tuple[Type, Type, Type | None]:
        features, is_fixed = x.shape[self.axis], others[2] is not None
        return (
            x.type,
            Type((3, features), x.dtype),
            None if is_fixed else Type((features, 3), FLOAT64),
        )

    def gradient(self, dy: Any, y: Any, x: Array, weight: Optional, *others: Optional) -> Any:
        _, mean, _, lengths = others
        return _BatchNormBackward(self.axis, mean is not None).outputs(
            x, dy[0], weight, y[1], lengths
        )

    def decomposition(self, x: Array, *others: Optional) -> tuple[Array, None, Optional]:
        whole, position = with_batch(x, 0), len(x.type.batch) + self.axis
        weight, bias, mean, variance = (
            None if each is None else along(whole, position, each) for each in others[:4]
        )
        if mean is None or variance is None:
            across = [axis != position for axis in range(whole.ndim)]
            real = cast(True if others[4] is None else is_real(whole, 1), x.dtype)
            count = summed(broadcast_to(real, whole.type.with_axis(position, 1)), across)
            count = elementwise("maximum", count, 1)
            mean = summed(where(real, whole, 0), across) / count
            variance = summed(where(real, elementwise("square", whole - mean), 0), across) / count
        y = _standardized(whole - mean, variance, self.eps, weight, bias)
        statistics = current().record(self, (StopGradient()(x), None, None, *others[2:]))[2]
        return view(y, x.type), None, statistics

    def mixed_axes(self, x: Array, *others: Optional) -> Axes:
        return x.type.axes if others[2] is None else ()

    def emit(self, graph: Graph, y: Any, x: Value, *others: Value | None) -> None:
        given = dict(zip(("weight", "bias", "mean", "variance", "lengths"), others, strict=True))
        results = dict(zip(("y", "saved", "statistics"), y, strict=True))
        graph.emit("batch_norm", x=x, epsilon=self.eps, **given, **results, **_rows(x, self.axis))


def _rows(x: Value, axis: int) -> dict[str, object]:
    """Each place along the axes before the features counts as a sample."""
    leading = x.batch + x.shape[:axis]
    return {
        "batch": volume(leading),
        "steps": volume(leading[1:2]),
        "repeats": volume(leading[2:]),
        "features": x.shape[axis],
        "inner": volume(x.shape[axis + 1 :]),
    }


class _BatchNormBackward(Primitive):
    axis: int
    is_fixed: bool

    def type(self, x: Array, *others: Optional) -> tuple[Type, Type, Type]:
        vector = Type((x.shape[self.axis],), x.dtype)
        return x.type, vector, vector

    def emit(self, graph: Graph, y: tuple[Value, ...], x: Value, *others: Value | None) -> None:
        given = dict(zip(("dy", "weight", "saved", "lengths"), others, strict=True))
        given |= dict(zip(("dx", "dweight", "dbias"), y, strict=True))
        graph.emit("batch_norm_backward", x=x, fixed=self.is_fixed, **given, **_rows(x, self.axis))


class NormalizeRows(Primitive):
    """Layer normalization. It also gives x normalized, and the factor that did that to each row."""

    eps: float
    centres: bool = True
    """Whether it takes the mean away first."""

    shared_inputs = (1, 2)

    def type(self, x: Array, weight: Optional, bias: Optional) -> tuple[Type, Type, Type]:
        return x.type, x.type, x.type.with_axis(-1)

    def gradient(self, dy: Any, y: Any, x: Array, weight: Optional, bias: Optional) -> list[Any]:
        backward = _LayerNormBackward(self.centres)
        return [lambda: backward(dy[0], weight, *y[1:]), _SumProducts()(dy[0], y[1]), dy[0]]

    def decomposition(self, x: Array, weight: Optional, bias: Optional) -> tuple[Array, None, None]:
        last, count = [False] * (x.ndim - 1) + [True], x.shape[-1]
        centred = x - summed(x, last) / count if self.centres else x
        variance = summed(centred * centred, last) / count
        return _standardized(centred, variance, self.eps, weight, bias), None, None

    def mixed_axes(self, x: Array, weight: Optional, bias: Optional) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: Any, x: Value, weight: Any, bias: Any) -> None:
        results = dict(zip(("y", "normalized", "scales"), y, strict=True))
        shape = {"rows": x.rows, "columns": x.columns, "centres": self.centres}
        graph.emit(
            "layer_norm", x=x, weight=weight, bias=bias, epsilon=self.eps, **results, **shape
        )


class _LayerNormBackward(Primitive):
    centres: bool

    def type(self, dy: Array, *others: Optional) -> Type:
        return dy.type

    def emit(self, graph: Graph, dx: Value, dy: Value, *others: Value | None) -> None:
        given = dict(zip(("weight", "normalized", "scales"), others, strict=True))
        shape = {"rows": dy.rows, "columns": dy.columns, "centres": self.centres}
        graph.emit("layer_norm_backward", dy=dy, dx=dx, **shape, **given)


class _SumProducts(Primitive):
    """The sum of a × b over every row of every sample."""

    sums_rows = True

    def type(self, a: Array, b: Array) -> Type:
        return Type(a.shape[-1:], a.dtype)

    def emit(self, graph: Graph, y: Value, a: Value, b: Value) -> None:
        graph.emit("sum_rows", x=a, factor=b, total=y, rows=a.rows, columns=a.columns)
