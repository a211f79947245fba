"""Matrix products. The gradient of each is made of the others."""

from typing import Any

from grenade._base.sizes import volume
from grenade._plan import Graph, Value
from grenade._program.primitives.padding import unpadded
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axes, Type


class MatMul(Primitive):
    """x @ matrix + bias along the last axis, for one matrix that every sample shares."""

    transposed: bool

    shared_inputs = (1, 2)

    def type(self, x: Array, matrix: Array, bias: Array | None) -> Type:
        return x.type.with_axis(-1, matrix.type.axes[0 if self.transposed else 1])

    def gradient(self, dy: Array, y: Array, x: Array, matrix: Array, bias: Any) -> list[Any]:
        dmatrix = OuterSum()(dy, x) if self.transposed else OuterSum()(x, dy)
        return [lambda: MatMul(not self.transposed)(dy, matrix, None), dmatrix, dy]

    def mixed_axes(self, x: Array, matrix: Array, bias: Array | None) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: Value, x: Value, matrix: Value, bias: Value | None) -> None:
        shape = {"rows": x.rows, "columns": y.columns, "depth": x.columns}
        options = {"transpose_a": False, "transpose_b": self.transposed, "fast": graph.fast}
        graph.emit("matmul", a=x, b=matrix, bias=bias, c=y, **shape, **options)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """weight @ x + bias, along the last axis."""
    return MatMul(transposed=True)(unpadded(x, -1), weight, bias)


class OuterSum(Primitive):
    """aᵀ b, over every row of every sample."""

    sums_rows = True

    def type(self, a: Array, b: Array) -> Type:
        return Type((a.type.axes[-1], b.type.axes[-1]), a.dtype)

    def gradient(self, dy: Array, y: Array, a: Array, b: Array) -> list[Any]:
        return [lambda: MatMul(True)(b, dy, None), lambda: MatMul(False)(a, dy, None)]

    def emit(self, graph: Graph, y: Value, a: Value, b: Value) -> None:
        shape = {"rows": a.columns, "columns": b.columns, "depth": a.rows}
        options = {"transpose_a": True, "transpose_b": False, "fast": graph.fast}
        graph.emit("matmul", a=a, b=b, c=y, **shape, **options)


class BatchMatMul(Primitive):
    """a @ b for each sample and each place along the leading axes, which the two share."""

    transposes_a: bool
    transposes_b: bool

    shared_inputs = ()

    def type(self, a: Array, b: Array) -> Type:
        rows, columns = a.shape[-1 if self.transposes_a else -2], b.shape[-1 - self.transposes_b]
        return a.type.with_axes(*a.type.axes[:-2], rows, columns)

    def gradient(self, dy: Array, y: Array, a: Array, b: Array) -> list[Any]:
        left, right = self.transposes_a, self.transposes_b
        return [
            lambda: (
                BatchMatMul(right, True)(b, dy) if left else BatchMatMul(False, not right)(dy, b)
            ),
            lambda: (
                BatchMatMul(True, left)(dy, a) if right else BatchMatMul(not left, False)(a, dy)
            ),
        ]

    def mixed_axes(self, a: Array, b: Array) -> Axes:
        return (a.type.axes[-1 - self.transposes_a],)

    def emit(self, graph: Graph, y: Value, a: Value, b: Value) -> None:
        depth, count = a.shape[-1 - self.transposes_a], volume(y.batch + y.shape[:-2])
        shape = {"count": count, "rows": y.shape[-2], "columns": y.columns, "depth": depth}
        options = {"transpose_a": self.transposes_a, "transpose_b": self.transposes_b}
        graph.emit("matmul_stacks", a=a, b=b, c=y, **shape, **options)
