"""The caller's arrays of inputs and targets, cut into batches without ever being copied whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers
from grenade._base.errors import ShapeError
from grenade._base.runtime import native
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, INT64, ArrayLike, Integers
from grenade._losses import CrossEntropy
from grenade._losses.criterion import check_weights
from grenade._losses.native import NativeLoss
from grenade._model.blueprint import Blueprint
from grenade._plan import operations
from grenade._running.batch import Data, State, as_samples, read_lengths, read_state
from grenade._running.masks import Arguments
from grenade._training.stepper import Stepper

# Small batches are gathered several at a time, up to what stays in a core's cache.
_GATHERED_BYTES = 2**17


class Examples:
    """All of `step`'s arguments for any number of samples, checked to be of one length."""

    def __init__(
        self,
        stepper: Stepper,
        x: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        state: State | None = None,
    ) -> None:
        blueprint = stepper.weights.blueprint
        self.given: Arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        """As the caller passed them, for messages."""
        given = self.given | {name: stepper.unmasked(self.given, name) for name in ("x", "y")}
        samples, single = as_samples(blueprint, given.pop("x"))
        arrays = {name: as_numbers(a, name) for name, a in given.items() if a is not None}
        if single:
            samples = samples[:] if isinstance(samples, Sparse) else samples[None]
            arrays = {name: array[None] for name, array in arrays.items()}
        self.count = len(samples)
        self.steps = 1 if isinstance(samples, Sparse) else samples.shape[1]
        for name, array in arrays.items():
            if array.shape[:1] != (self.count,):
                raise ShapeError(f"x has {self.count} samples, but {name} has shape {array.shape}")
        if sample_weight is not None:
            check_weights(arrays["sample_weight"])
        if lengths is not None:
            arrays["lengths"] = read_lengths(blueprint, arrays["lengths"], self.count, self.steps)
        self._state = None
        if state is not None:
            flat = read_state(blueprint, state, None if single else self.count)
            self._state = Tensors(blueprint.state_layout(self.count), flat)
        self._columns: dict[str, Any] = {"x": samples, **arrays}
        # What the engine reads, so that a step need convert nothing.
        self._dtypes = {name: array.dtype for name, array in arrays.items()}
        if not isinstance(samples, Sparse):
            self._dtypes["x"] = _input_dtype(blueprint, samples)
        self._choose_target_dtype(stepper)
        # A user's loss is handed the targets themselves, and may keep them.
        is_dense = not isinstance(samples, Sparse) and state is None
        self._reuses_buffers = is_dense and isinstance(stepper.loss, NativeLoss)

    def _choose_target_dtype(self, stepper: Stepper) -> None:
        blueprint, y = stepper.weights.blueprint, self._columns["y"]
        if not isinstance(stepper.loss, CrossEntropy) or y.ndim > len(blueprint.output_shape):
            self._dtypes["y"] = blueprint.dtype
        elif np.can_cast(y.dtype, INT64):
            self._dtypes["y"] = INT64
        elif len(self._columns) == 2:  # where there is padding, it may hold any number
            self._columns["y"], self._dtypes["y"] = as_integers(y, "labels"), INT64

    def __getitem__(self, rows: slice | Integers) -> Arguments:
        batch = {name: column[rows] for name, column in self._columns.items()}
        if self._state is not None:
            batch["state"] = {name: array[rows] for name, array in self._state.items()}
        return batch

    def batches(self, table: Integers) -> Iterator[Arguments]:
        """A batch for each row of sample numbers. It may be overwritten by those after it."""
        if table.size and self._reuses_buffers:
            return self._gathered(table.shape[1], table.ravel())
        return (self[rows] for rows in table)

    def _gathered(self, size: int, order: Integers) -> Iterator[Arguments]:
        sample_bytes = sum(a[:1].size * self._dtypes[n].itemsize for n, a in self._columns.items())
        count = min(max(_GATHERED_BYTES // (size * sample_bytes), 1) * size, len(order))
        buffers = {
            name: native.empty(count * column[:1].size, self._dtypes[name]).reshape(
                count, *column.shape[1:]
            )
            for name, column in self._columns.items()
        }
        batches = [
            {name: buffer[start : start + size] for name, buffer in buffers.items()}
            for start in range(0, count, size)
        ]
        for start in range(0, len(order), count):
            rows = order[start : start + count]
            for name, buffer in buffers.items():
                _gather(self._columns[name], rows, buffer[: len(rows)])
            yield from batches[: len(rows) // size]


def _input_dtype(blueprint: Blueprint, x: NDArray[Any]) -> np.dtype[Any]:
    if not blueprint.takes_indices:
        return blueprint.dtype
    return FLOAT64 if x.dtype.kind == "f" else INT64 if np.can_cast(x.dtype, INT64) else x.dtype


def _gather(source: NDArray[Any], rows: Integers, target: NDArray[Any]) -> None:
    # `take` spares a temporary, but would first copy the whole of a source that is not plain.
    is_plain = source.dtype == target.dtype and source.flags.c_contiguous and source.flags.aligned
    if is_plain and source.dtype.kind == "f":
        # The engine's look-up prefetches, on every thread. It trusts its indices.
        indices, size = rows.clip(0, len(source) - 1).astype(np.int64), source[:1].size
        operations.call("look_up", source.dtype, source, indices, target, len(rows), size, 0.0)
    elif is_plain:
        source.take(rows, 0, target, "clip")
    else:
        target[...] = source[rows]
