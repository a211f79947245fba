"""Mistakes in a traced loss that NumPy allows, and that would train the wrong thing or nothing."""

from collections.abc import Iterable

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent
from grenade._program import Array, current
from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.sources import Load, StopGradient
from grenade._program.primitives.views import unviewed
from grenade._program.trace import present
from grenade._running.signature import Signature


def _reached_by_parameters() -> set[Array]:
    """The arrays so far that a gradient could flow through, back to the network's parameters."""
    reached: set[Array] = set()
    for primitive, inputs, outputs, *_ in current().equations:
        is_source = isinstance(primitive, Load) and primitive.place.port == "parameters"
        if is_source or not (isinstance(primitive, StopGradient) or reached.isdisjoint(inputs)):
            reached.update(y for y in present(outputs) if y.dtype.kind == "f")
    return reached


def require_learning(signature: Signature, loss: Array, functions: Iterable[object]) -> None:
    if signature.parameters.size and loss not in _reached_by_parameters():
        raise ValueError(
            f"{' and '.join(map(repr, functions))} has no gradient by the network that it is given,"
            " so nothing would be learned: compute it from its first argument, not from a captured"
            " network, and not only through argmax, comparisons or stop_gradient"
        )


def refuse_crossed_batches(what: str, batches: Iterable[Extent]) -> None:
    """Refuses outputs of shape (n, 1) that meet data of shape (n,), or the other way round.

    `batches` are the lengths of the function's arrays. A column that was made from a vector, as
    `x[:, None]` makes one, is taken to be meant for every pair.
    """
    reached, vectors = _reached_by_parameters(), {(n,) for n in batches if n != 1}
    for primitive, inputs, _, _, place, *_ in current().equations:
        if not isinstance(primitive, Elementwise) or place or len(inputs) != 2:
            continue
        vector, column = sorted(present(inputs), key=lambda x: x.ndim)
        if vector.shape not in vectors or column.shape != (*vector.shape, 1):
            continue
        is_deliberate = len(unviewed(column).type.all_axes) == 1 and not unviewed(column).type.batch
        if (vector in reached) != (column in reached) and not is_deliberate:
            raise ShapeError(
                f"{what} joins an array of shape (n, 1) with one of shape (n,), which NumPy"
                " broadcasts to (n, n)",
                fix="did you mean net(x)[:, 0], or y[:, 0]? For every pair, make a row: y[None, :]",
            )
