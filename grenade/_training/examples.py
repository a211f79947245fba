"""The caller's arrays of inputs and targets, cut into batches without ever being copied whole."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers
from grenade._base.errors import ShapeError
from grenade._base.naming import flattened, grouped, tagged
from grenade._base.ragged import Ragged
from grenade._base.runtime import native
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT32, FLOAT64, INT64, Integers
from grenade._losses import CrossEntropy
from grenade._losses.native import NativeLoss
from grenade._losses.objective import Objective
from grenade._losses.targets import check_weights, unscaled
from grenade._losses.traced import UsersFunction
from grenade._plan import operations
from grenade._running.batch import State, read_state
from grenade._running.masks import Arguments
from grenade._running.samples import Arrays, Data, read_samples
from grenade._running.trimming import chunks, trimmed, with_lists_read
from grenade._training.stepper import Stepper

# Small batches are gathered several at a time, up to what stays in a core's cache.
_GATHERED_BYTES = 2**17


class Examples:
    """All of `step`'s arguments for any number of samples, checked to be of one length.

    Its columns are their arrays, each under the argument's name and its own tag.
    """

    def __init__(
        self,
        stepper: Stepper,
        x: Data,
        y: Arrays | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> None:
        spec, loss = stepper.weights.spec, stepper.loss
        self.given: Arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        """As the caller passed them, for messages."""
        given = self.given | {name: stepper.unmasked(self.given, name) for name in ("x", "y")}
        given |= grouped(with_lists_read(spec, loss, flattened(given)))
        self._state, self.columns = None, dict[str, Any]()
        self._spec, self._loss = spec, loss
        if isinstance(loss, Objective):
            loss._check_y(y)
            single = False
            given["state"] = state  # for the step to refuse
        elif y is None:
            raise TypeError("y is missing: only an objective does without it")
        else:
            samples = read_samples(spec, given.pop("x"), given.pop("lengths"))
            single, samples = samples.single, samples[:] if samples.single else samples
            self.columns |= {"x" + tag: array for tag, array in samples.arrays.items()}
            self.columns |= {"lengths" + tag: array for tag, array in samples.lengths.items()}
        for name, column in flattened(given).items():
            array: Any = column if isinstance(column, Ragged) else as_numbers(column, name)
            self.columns[name] = array[None] if single else array
        self._count(allows_any=isinstance(loss, Objective))
        for name, column in self.columns.items():
            if name.startswith("sample_weight"):
                check_weights(column.values if isinstance(column, Ragged) else column)
        if state is not None and not isinstance(loss, Objective):
            flat = read_state(spec, state, None if single else self.count)
            self._state = Tensors(spec.state_layout(self.count), flat)
        self._has_dicts = "[" in "".join(self.columns)
        # A function that gives its own gradient is handed the targets, and may keep them.
        losses = [unscaled(each).loss for each in tagged(loss).values()]
        self._reuses_buffers = (
            state is None
            and not (spec.has_time and self._lengths)
            and not any(isinstance(column, Sparse | Ragged) for column in self.columns.values())
            and all(isinstance(each, NativeLoss | UsersFunction) for each in losses)
        )
        self._dtypes = {name: self._dtype_of(stepper, name) for name in self.columns}
        """What the engine reads, so that a step need convert nothing."""

    def _count(self, *, allows_any: bool) -> None:
        lengths = {name: len(a) for name, a in self.columns.items() if getattr(a, "ndim", 1)}
        self.count, first = next(((count, name) for name, count in lengths.items()), (1, "x"))
        self._misfit = ""
        for name in self.columns:
            if lengths.get(name) != self.count:
                shape = self.columns[name].shape
                self._misfit = f"{first} has {self.count} samples, but {name} has shape {shape}"
        if not allows_any:
            self.require_aligned()

    @property
    def is_aligned(self) -> bool:
        """Otherwise it is one batch for an objective, and cannot be cut."""
        return not self._misfit

    can_repeat = is_in_memory = True

    @property
    def is_ragged(self) -> bool:
        return any(isinstance(column, Ragged) for column in self.columns.values())

    @property
    def _lengths(self) -> dict[str, Integers]:
        return {k[7:]: column for k, column in self.columns.items() if k.startswith("lengths")}

    def part(self, rows: slice) -> Self:
        part = copy.copy(self)
        part.columns = {name: column[rows] for name, column in self.columns.items()}
        part.count = len(range(self.count)[rows])
        part.given = grouped(part.columns) if rows.start else self.given
        return part

    def chunks(self, rows: slice) -> Iterator[slice]:
        """Of as many as inference takes at a time. Raises unless the network can be run on x."""
        given = grouped({name: column[:1] for name, column in self.columns.items()})
        sizes = read_samples(self._spec, given["x"]).sizes
        return chunks(self._spec, sizes, self._lengths, rows)

    def require_aligned(self, fix: str = "") -> None:
        if self._misfit:
            raise ShapeError(self._misfit, fix=fix)

    def _dtype_of(self, stepper: Stepper, name: str) -> Any:
        spec, column = stepper.weights.spec, self.columns[name]
        if isinstance(column, Sparse | Ragged):
            return None
        tag = name.removeprefix("y")
        loss = unscaled(tagged(stepper.loss).get(tag, stepper.loss)).loss
        if name[0] == "x" and not isinstance(loss, Objective):
            return _exact_dtype(column) if spec.takes_indices else spec.dtype
        if name[0] not in "xy":
            return column.dtype
        if not isinstance(loss, NativeLoss):
            return column.dtype if column.dtype.kind in "bf" else _exact_dtype(column)
        if not isinstance(loss, CrossEntropy) or column.ndim > len(spec.outputs[tag]):
            return spec.dtype
        is_padded = any(each[0] not in "xy" for each in self.columns)  # with any numbers
        if not (is_padded or np.can_cast(column.dtype, INT64)):
            column = self.columns[name] = as_integers(column, "labels")
        return INT64 if np.can_cast(column.dtype, INT64) else column.dtype

    def __getitem__(self, rows: slice | Integers) -> Arguments:
        columns = {k: a[rows] if self.is_aligned else a for k, a in self.columns.items()}
        has_steps = self._lengths or self.is_ragged
        batch = self._grouped(trimmed(self._spec, self._loss, columns) if has_steps else columns)
        if self._state is not None:
            batch["state"] = {name: array[rows] for name, array in self._state.items()}
        return batch

    def _grouped(self, columns: dict[str, Any]) -> Arguments:
        return grouped(columns) if self._has_dicts else columns

    def batches(self, table: Integers) -> Iterator[Arguments]:
        """A batch for each row of sample numbers. It may be overwritten by those after it."""
        if table.size and self._reuses_buffers:
            return self._gathered(table.shape[1], table.ravel())
        return (self[rows] for rows in table)

    def _gathered(self, size: int, order: Integers) -> Iterator[Arguments]:
        sample_bytes = sum(a[:1].size * self._dtypes[n].itemsize for n, a in self.columns.items())
        count = min(max(_GATHERED_BYTES // (size * sample_bytes or 1), 1) * size, len(order))
        buffers = {
            name: native.empty(count * column[:1].size, self._dtypes[name]).reshape(
                count, *column.shape[1:]
            )
            for name, column in self.columns.items()
        }
        batches = [
            self._grouped({name: buffer[start : start + size] for name, buffer in buffers.items()})
            for start in range(0, count, size)
        ]
        for start in range(0, len(order), count):
            rows = order[start : start + count]
            for name, buffer in buffers.items():
                _gather(self.columns[name], rows, buffer[: len(rows)])
            yield from batches[: len(rows) // size]


def _exact_dtype(x: NDArray[Any]) -> np.dtype[Any]:
    return FLOAT64 if x.dtype.kind == "f" else INT64 if np.can_cast(x.dtype, INT64) else x.dtype


def _gather(source: NDArray[Any], rows: Integers, target: NDArray[Any]) -> None:
    # `take` spares a temporary, but would first copy the whole of a source that is not plain.
    is_plain = source.dtype == target.dtype and source.flags.c_contiguous and source.flags.aligned
    if is_plain and source.dtype in (FLOAT32, FLOAT64):
        # The engine's look-up prefetches, on every thread. It trusts its indices.
        indices, size = rows.clip(0, len(source) - 1).astype(np.int64), source[:1].size
        operations.call("look_up", source.dtype, source, indices, target, len(rows), size, 0.0)
    elif is_plain:
        source.take(rows, 0, target, "clip")
    else:
        target[...] = source[rows]
