"""The arrays that a user's function holds while it is recorded. Unlike a program's, they change.

A write is recorded as a new value of the array that owns the memory, and a view that is read after
that is taken again. So a recording holds only pure operations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.blame import users_line
from grenade._base.errors import ShapeError
from grenade._program import refusals
from grenade._program.operators import apply
from grenade._program.recording.aliases import (
    Indexed,
    Strides,
    View,
    gives_scalar,
    new_layout,
    shared_by,
)
from grenade._program.recording.replay import RecordedCall, Reference
from grenade._program.trace import Array, current
from grenade._program.trees import tree_leaves

WRITERS = frozenset(
    {"setitem", "add.at", "subtract.at", "copyto", "put", "putmask", "put_along_axis"}
    | {"fill_diagonal"}
)
"""The operations whose result is the new value of their first argument."""


class Origin(NamedTuple):
    """How a recording comes by something that its function holds."""

    recorder: Any
    source: Reference | RecordedCall

    def then(self, name: str, *arguments: Any) -> "Origin":
        """The origin of an operation's result. Nothing is written down unless that is used."""
        return self._replace(source=RecordedCall(name, (self.source, *arguments), {}))


class _Storage:
    """The memory that an array shares with its views."""

    def __init__(self, owner: object, twin: "_Storage | None" = None) -> None:
        """Only the recording `owner` may write to it. In NumPy, a `twin` might be the same."""
        self.owner, self.version = owner, 0
        self.is_numpys: bool = bool(twin and twin.is_numpys)
        """Whether a NumPy array has it too, and would miss a write."""
        self._writes: list[str] = twin._writes if twin else []
        """The user's line of each write to it or to any of its twins."""
        self._known = len(self._writes)

    def check_read(self) -> None:
        if self._known < len(self._writes):
            raise refusals.changed_if_a_view(self._writes[self._known])

    def note_write(self) -> None:
        self._writes.append(users_line())
        self.version, self._known = self.version + 1, len(self._writes)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def operator(self: "Handle", other: Any) -> Any:
        result = apply(name, self, other)
        return result if self._is_scalar else self._receive(result)

    return operator


def _running() -> object:
    if (recorder := current().recorder) is None:
        raise refusals.escaped()
    return recorder.running


class Handle(Array):
    __slots__ = ("_base", "_is_scalar", "_layout", "_origin", "_storage", "_version", "_view")

    def __init__(self, x: Array, origin: Origin, owner: object = None) -> None:
        """Only the recording `owner` may change it. A parameter has none."""
        self.type, self._origin = x.type, origin
        self._storage, self._version = _Storage(owner), 0
        self._base: Handle | None = None
        self._view: View | None = None
        self._is_scalar, self._layout = not x.ndim, Strides.CONTIGUOUS

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("remainder")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__, __irshift__ = _in_place("left_shift"), _in_place("right_shift")

    def __setitem__(self, index: Any, value: Any) -> None:
        # `x[1:] += 1` ends by assigning the view, which has been changed already, to its own place.
        view = value._view if isinstance(value, Handle) and value._base is self else None
        if not (isinstance(view, Indexed) and view.key is index):
            apply("setitem", self, index, value)

    def copy(self) -> Self:
        copied: Self = apply("copy", self)
        copied._is_scalar, copied._layout = self._is_scalar, Strides.CONTIGUOUS
        return copied

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        holder = super().__array__(dtype, copy)
        self._storage.is_numpys |= not self._is_scalar
        return holder

    def __deepcopy__(self, memo: object = None) -> Self:
        return self if self._is_scalar else apply("copy", self)

    __copy__ = __deepcopy__

    def latest_origin(self) -> Origin:
        """That of its value now. A view of memory that has been written is taken again."""
        self._storage.check_read()
        if self._version == self._storage.version:
            return self._origin
        return self._lineage()[-1][1]._origin

    def _snapshot(self) -> "Handle":
        """Its value when it was last taken, in memory of its own."""
        snapshot = Handle(self, self._origin, _running())
        snapshot._is_scalar = False
        return snapshot

    def _lineage(self) -> list[tuple["Handle", "Handle"]]:
        """Each array from the memory's owner down to this one, with a snapshot of its value now."""
        handles = [self]
        while (base := handles[-1]._base) is not None:
            handles.append(base)
        found: list[tuple[Handle, Handle]] = []
        for handle in reversed(handles):
            if handle._view is None or handle._version == self._storage.version:
                found.append((handle, handle._snapshot()))
                continue
            value = handle._view.of(found[-1][1])
            if self._storage.owner is _running():  # what a loop records is of no use after it
                handle._become(value)
            found.append((handle, value._snapshot()))
        return found

    def _become(self, value: "Handle") -> None:
        self.type, self._origin = value.type, value._origin
        self._version = self._storage.version

    def _write(self, new: "Handle") -> None:
        """Makes `new`, which has its shape and dtype, its value."""
        if self._is_scalar:
            raise TypeError("one element of an array is a number, which cannot be changed")
        if self._storage.owner is not _running():
            raise refusals.written_to_shared(is_parameter=self._storage.owner is None)
        if self._storage.is_numpys:
            raise refusals.shared_with_numpy()
        self._storage.check_read()
        bases = self._lineage()[:-1] if self._base is not None else []
        changed = [(self, new)]
        for base, old in reversed(bases):
            part, value = changed[-1]
            assert part._view is not None
            changed.append((base, part._view.written(old, value)))
        self._storage.note_write()
        for handle, value in changed:
            handle._become(value)

    def _receive(self, result: "Handle") -> Self:
        """As `out=` does."""
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ShapeError(
                f"cannot change an array of {self.dtype} {self.shape} in place into one of"
                f" {result.dtype} {result.shape}",
                fix="make a new array, as in `y = y + x` for `y += x`",
            )
        if result.dtype == self.dtype and self.dtype.kind != "i":
            self._write(result)
        else:  # it may hold narrow integers
            self[...] = result
        return self

    def _share(self, base: "Handle", view: View | None) -> None:
        if view is None:
            self._storage = _Storage(base._storage.owner, twin=base._storage)
            self._layout = Strides.UNKNOWN
        else:
            self._storage, self._version = base._storage, base._storage.version
            self._base, self._view, self._layout = base, view, view.layout(base._layout)
        if self.ndim < 2:
            self._layout = max(self._layout, Strides.IN_ORDER)


Handle.__name__ = Array.__name__  # in Python's and NumPy's own messages


def performed(
    take: Callable[..., Any], name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """An operation with NumPy's effects on memory. `take` records its pure meaning."""
    out = keywords.pop("out", None)
    if name in WRITERS and arguments:
        _as_target(arguments[0])._write(take(name, arguments, keywords))
        return None
    if out is not None:
        return _performed_into(out, take, name, arguments, keywords)
    result = take(name, arguments, keywords)
    handles = [each for each in tree_leaves(result) if isinstance(each, Handle)]
    for y in handles:
        y._is_scalar = not y.ndim and gives_scalar(name, arguments)
        if y.ndim > 1:
            y._layout = new_layout(name, tree_leaves((arguments, keywords)))
    for y, (x, view) in zip(handles, shared_by(name, arguments, keywords, handles), strict=False):
        if isinstance(x, Handle) and not (x._is_scalar or y._is_scalar):
            y._share(x, view)
        y._storage.is_numpys |= isinstance(x, np.ndarray) and not y._is_scalar
    return result


def _performed_into(
    out: Any,
    take: Callable[..., Any],
    name: str,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    targets = [*map(_as_target, out if isinstance(out, tuple) else [out])]
    is_ufunc = isinstance(getattr(np, name, None), np.ufunc)
    chosen = keywords.pop("where", True) if is_ufunc else True
    for target, value in zip(targets, tree_leaves(take(name, arguments, keywords)), strict=True):
        if chosen is not True:
            value = np.where(chosen, value, target)
        if is_ufunc and value.shape != target.shape:
            value = apply("broadcast_to", value, target.shape)
        target._receive(value)
    return targets[0] if len(targets) == 1 else tuple(targets)


def _as_target(array: Any) -> Handle:
    if not isinstance(array, Handle):
        raise refusals.written_to_numpy()
    return array
