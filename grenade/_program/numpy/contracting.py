"""Multiplies arrays whose axes have labels, and sums over those that the result lacks."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import BOOL, INT64
from grenade._program.numpy.arguments import check_size, shapes_of
from grenade._program.numpy.reductions import total
from grenade._program.numpy.shapes import without_axes
from grenade._program.numpy.steps import any_padded, bare, paired, parts_from_lengths, shows_batch
from grenade._program.primitives.elementwise import cast, elementwise
from grenade._program.primitives.movement import Transpose, in_one_batch, transpose
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.products import BatchMatMul, MatMul, OuterSum
from grenade._program.primitives.views import view, with_axes, with_batch
from grenade._program.trace import Array, current
from grenade._program.types import Axis, Padded, Type, broadcast, sizes

Label: TypeAlias = str | int | tuple[int]
Labels: TypeAlias = Sequence[Label]


class Labelled(NamedTuple):
    array: Array
    labels: list[Label]

    def sizes(self, labels: Labels) -> list[Axis]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Labels) -> Array:
        return transpose(self.array, *map(self.labels.index, labels))

    def grouped(self, leading: Labels, *groups: Labels) -> Array:
        """With the `leading` axes, and then one for each group."""
        x = self.ordered([*leading, *(label for group in groups for label in group)])
        return with_axes(x, *self.sizes(leading), *(volume(sizes(self.sizes(g))) for g in groups))

    def as_matrices(self, stack: Labels, rows: Labels, columns: Labels) -> tuple[Array, bool]:
        """In whichever way is nearer to how it lies, and whether that is transposed."""
        is_turned = bool(rows and columns) and self.labels[-1] in rows
        return self.grouped(stack, *(rows, columns)[:: -1 if is_turned else 1]), is_turned

    def without(self, labels: Labels) -> "Labelled":
        """Summed along those."""
        axes = [axis for axis, label in enumerate(self.labels) if label in labels]
        kept = [label for label in self.labels if label not in labels]
        return Labelled(without_axes(total(self.array, axes), axes), kept)


def contracted(operands: list[Labelled], result: list[Label]) -> Array:
    axes = _axes_by_label(operands)
    for label in axes:
        alike = [x.type.axes[own.index(label)] for x, own in operands if label in own]
        if padded := paired([axis for axis in alike if isinstance(axis, Padded)]):
            axes[label] = padded[0]
    wanted = [axes[label] for label in result]
    check_size(sizes(wanted))
    batch = broadcast([x.type.with_axes() for x, _ in operands], BOOL).batch
    for x, labels in operands:
        is_kept = any(a in wanted for a in x.type.axes if isinstance(a, Padded))
        if shows_batch(x) and is_kept and (batch or result[0] != labels[0]):
            raise parts_from_lengths("this product")
    dtype = operands[0].array.dtype
    waiting = [_prepared(each, axes, result) for each in operands]
    while len(waiting) > 1:
        a = waiting.pop(0)
        b = waiting.pop(
            max(range(len(waiting)), key=lambda i: len({*a.labels} & {*waiting[i].labels}))
        )
        needed = {*result, *(label for each in waiting for label in each.labels)}
        waiting.insert(0, _pair(a, b, needed))
    y = waiting[0].without([label for label in waiting[0].labels if label not in result])
    found = y.ordered([label for label in result if label in y.labels])
    return cast(view(found, Type(tuple(wanted), found.dtype, batch)), dtype)


def _axes_by_label(operands: list[Labelled]) -> dict[Label, Axis]:
    axes: dict[Label, Axis] = {}
    for x, labels in operands:
        for label, axis in zip(labels, x.type.axes, strict=True):
            earlier = axes.get(label, 1)
            if 1 not in (earlier, axis) and len({*sizes([earlier, axis])}) > 1:
                raise ShapeError(
                    f"cannot multiply the shapes {shapes_of(x for x, _ in operands)}:"
                    f" {sizes([earlier])[0]} is not {sizes([axis])[0]}"
                )
            is_wider = earlier == 1 or (isinstance(axis, Padded) and not any_padded([earlier]))
            axes[label] = axis if is_wider else earlier
    return axes


def _prepared(given: Labelled, axes: dict[Label, Axis], result: Labels) -> Labelled:
    """As it lies in memory, with no axis that is broadcast, and no padding that would be summed."""
    x, labels = given
    for axis, label in enumerate(labels):
        if label not in result or x.type.axes[axis] != axes[label]:
            x = unpadded(x, axis)
    primitive, inputs, *_ = current().producer(x)
    if isinstance(primitive, Transpose) and inputs[0] is not None:
        x, labels = inputs[0], [labels[primitive.order.index(axis)] for axis in range(x.ndim)]
    ones = [i for i, label in enumerate(labels) if x.type.axes[i] == 1 != axes[label]]
    x = without_axes(bare(cast(x, INT64) if x.dtype == BOOL else x), ones)
    return Labelled(x, [label for i, label in enumerate(labels) if i not in ones])


def _pair(a: Labelled, b: Labelled, needed: set[Label]) -> Labelled:
    a = a.without([label for label in a.labels if label not in needed and label not in b.labels])
    b = b.without([label for label in b.labels if label not in needed and label not in a.labels])
    if b.array.type.batch and not a.array.type.batch:
        a, b = b, a
    stack = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in b.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels, shape = stack + rows + columns, a.sizes(stack + rows) + b.sizes(columns)
    check_size(sizes(shape))
    is_shared = not b.array.type.batch
    if not inner or a.array.dtype.kind != "f" or not (rows or columns or (is_shared and not stack)):
        return _elementwise(a, b, labels + inner).without(inner)
    if is_shared and stack and a.array.type.batch:
        return _with_batch_as_rows(a, b, needed)
    if stack or not is_shared:
        left, turned_left = a.as_matrices(stack, rows, inner)
        right, turned_right = b.as_matrices(stack, inner, columns)
        y = BatchMatMul(turned_left, turned_right)(*in_one_batch([left, right]))
    elif not a.array.type.batch and rows and a.labels[0] in inner and b.labels[0] in inner:
        y = OuterSum()(a.grouped([], inner, rows), b.grouped([], inner, columns))
    else:
        matrix, is_turned = b.as_matrices([], inner, columns)
        y = MatMul(is_turned)(a.grouped(rows, inner), matrix, None)
    return Labelled(with_axes(y, *shape), labels)


def _elementwise(a: Labelled, b: Labelled, labels: list[Label]) -> Labelled:
    def aligned(x: Labelled) -> Array:
        own = x.ordered([label for label in labels if label in x.labels])
        return with_axes(own, *(x.sizes([c])[0] if c in x.labels else 1 for c in labels))

    return Labelled(elementwise("multiply", aligned(a), aligned(b)), labels)


def _with_batch_as_rows(a: Labelled, b: Labelled, needed: set[Label]) -> Labelled:
    """For a stack of shared matrices, each of which then meets all the samples in one product."""
    hidden: list[Label] = [(axis,) for axis in range(len(a.array.type.batch))]
    y = _pair(Labelled(bare(with_batch(a.array, 0)), hidden + a.labels), b, needed | {*hidden})
    labels = [label for label in y.labels if label not in hidden]
    result = a.array.type.with_axes(*y.sizes(labels))
    return Labelled(view(y.ordered(hidden + labels), result), labels)
