"""Where an array's elements lie, and the kernel that reads and writes them at any strides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grenade._base.sizes import Extent, volume
from grenade._base.types import BOOL, FLOAT32
from grenade._plan import Graph, Value
from grenade._plan.chains import ChainOp, Strided, chain_code
from grenade._program.trace import Primitive
from grenade._program.types import Type, sizes


def stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Booleans are the floats 0 and 1, so that every kernel can move and multiply them."""
    return FLOAT32 if dtype == BOOL else dtype


def value_of(type: Type, memory: Value) -> Value:
    return Value(memory.buffer, type.shape, sizes(type.batch), memory.offset)


def type_of(value: Value) -> Type:
    return Type(value.shape, value.dtype, value.batch)


class Access(NamedTuple):
    """Where the elements of one array are in another: a stride for each axis, from `offset`."""

    strides: tuple[Extent, ...]
    offset: Extent = 0

    def spread(self, own: Type, wider: Type) -> "Access":
        """The same for an array of type `own` that is broadcast to `wider`."""
        pairs = zip(self.strides, sizes(own.all_axes), strict=True)
        strides = [0 if size == 1 else stride for stride, size in pairs]
        added = [0] * (len(wider.all_axes) - len(strides))
        return Access((*strides[: len(own.batch)], *added, *strides[len(own.batch) :]), self.offset)


def whole(type: Type) -> Access:
    shape = sizes(type.all_axes)
    return Access(tuple(volume(shape[axis + 1 :]) for axis in range(len(shape))))


def emit_chain(
    graph: Graph,
    dtype: np.dtype[Any],
    shape: tuple[Extent, ...],
    operands: Sequence[tuple[Value, Access] | float | Extent],
    steps: Sequence[ChainOp],
    outputs: Sequence[tuple[int, Value, Access]],
) -> None:
    def strided(value: Value, access: Access) -> Strided:
        return Strided(value.shifted(access.offset), value.dtype, access.strides)

    inputs = [strided(*each) if isinstance(each, tuple) else each for each in operands]
    results = [(number, strided(value, access)) for number, value, access in outputs]
    graph.emit("chain", code=chain_code(dtype, shape, inputs, steps, results), dtype=dtype)


def emit_strided_copy(
    graph: Graph, y: Value, source: tuple[Value, Access] | float | Extent
) -> None:
    emit_chain(graph, y.dtype, y.batch + y.shape, [source], [], [(0, y, whole(type_of(y)))])


class Rearrangement(Primitive):
    """The input at other strides, which a chain can read without the copy."""

    only_moves = True
    shared_inputs = ()

    def access(self, x: Type, within: Access) -> Access:
        """Where its output is in an array, given where x is."""
        raise NotImplementedError

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        emit_strided_copy(graph, y, (x, self.access(type_of(x), whole(type_of(x)))))
