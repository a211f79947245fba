"""From an array with an axis to go along, to the stack that a loop takes, and back."""

from grenade._base.sizes import Extent
from grenade._program.primitives.movement import broadcast_to, move_axis
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.views import view
from grenade._program.trace import Array
from grenade._program.types import Axis, Padded, Type, sizes


def samples_of(steps: Axis) -> tuple[Extent, ...]:
    """The batch that has a length for each sample, if there is one."""
    return sizes(steps.lengths.type.all_axes) if isinstance(steps, Padded) else ()


def as_stack(x: Array) -> Array:
    """With its first axis before even the batch."""
    whole = view(unpadded(x, 0), Type(sizes(x.type.all_axes), x.dtype))
    return move_axis(whole, len(x.type.batch), 0)


def as_sequence(stack: Array, each: Type, steps: Axis) -> Array:
    sequence = view(move_axis(stack, 0, len(each.batch)), each.with_axes(steps, *each.axes))
    return broadcast_to(sequence, sequence.type._replace(batch=each.batch or samples_of(steps)))
