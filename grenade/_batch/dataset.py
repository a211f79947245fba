"""Dataset: any number of samples, cut into batches without ever being copied whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers
from grenade._base.errors import ShapeError
from grenade._base.runtime import native
from grenade._base.types import FLOAT32, FLOAT64, INT64, Integers
from grenade._batch.batch import Batch
from grenade._batch.ragged import Ragged
from grenade._batch.reading import read_examples
from grenade._losses.criterion import Criterion
from grenade._losses.targets import check_weights
from grenade._model.spec import ModelSpec
from grenade._plan import operations
from grenade._program.arguments import argument_dtype

# Small batches are gathered several at a time, up to what stays in a core's cache.
_GATHERED_BYTES = 2**18
MOST_GATHERED = 1024  # batches
_LONG_ROW_BYTES = 64


@dataclass(eq=False)
class Gathered:
    """Arrays that hold several batches end to end, and are filled again and again."""

    whole: Batch
    bounds: list[int] = field(default_factory=list)
    """Where each of the present batches starts, and where the last ends."""
    sizes: set[int] = field(default_factory=set)
    """Of those batches."""
    _batches: dict[tuple[int, int], Batch] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, number: int) -> Batch:
        rows = self.bounds[number], self.bounds[number + 1]
        if rows not in self._batches:
            self._batches[rows] = self.whole[slice(*rows)]
        return self._batches[rows]

    def of_size(self, size: int) -> Batch:
        return next(self[n] for n, (a, b) in enumerate(pairwise(self.bounds)) if b - a == size)


class Dataset:
    """A batch whose columns are of one length, unless it is an objective's and cannot be cut."""

    def __init__(self, whole: Batch, criterion: Criterion) -> None:
        self.whole, self._criterion = whole.batched(), criterion
        self.count, self._misfit = self.whole.count, _misfit_in(self.whole)
        self._gathered: Gathered | None = None
        if not criterion.objective:
            self.require_aligned()
        for weights in whole.weights.values():
            check_weights(weights.values if type(weights) is Ragged else weights)

    @property
    def is_aligned(self) -> bool:
        return not self._misfit

    def require_aligned(self, fix: str = "") -> None:
        if self._misfit:
            raise ShapeError(self._misfit, fix=fix)

    def for_model(self, model: ModelSpec) -> "Dataset":
        """Itself or, if the network has been replaced, the same data read for the new one."""
        if model is self.whole.model:
            return self
        whole = read_examples(model, self._criterion, *self.whole.padded().arguments)
        return Dataset(replace(whole, frames=self.whole.frames), self._criterion)

    def part(self, rows: slice) -> "Dataset":
        return Dataset(self.whole[rows], self._criterion)

    def __getitem__(self, rows: slice | Integers) -> Batch:
        return (self.whole[rows] if self.is_aligned else self.whole).trimmed()

    def chunks(self) -> Iterator[Batch]:
        """All its samples, as many at a time as inference takes."""
        return (self[rows] for rows in self.whole.chunks())

    def batches(self, rows: Integers, bounds: Integers) -> Iterator[Gathered | list[Batch]]:
        """The `rows` between each two `bounds`, a few batches at a time.

        Later ones may overwrite them. No batch is larger than the first of the first call.
        """
        count = len(bounds) - 1
        if self._gathered is None and self._can_gather and np.diff(bounds).all():
            self._gathered = self._room_for(int(bounds[1]), len(rows))
        if (gathered := self._gathered) is None:
            yield from ([self[rows[start:end]]] for start, end in pairwise(bounds))
            return
        sources, targets = self.whole.columns().values(), gathered.whole.columns().values()
        first = 0
        while first < count:
            own = bounds[first : first + MOST_GATHERED + 1] - bounds[first]
            own = own[: own.searchsorted(gathered.whole.count, "right")]
            chosen = rows[bounds[first] :][: own[-1]]
            for source, target in zip(sources, targets, strict=True):
                _gather(source, chosen, target[: len(chosen)])
            gathered.bounds, gathered.sizes = own.tolist(), {*(own[1:] - own[:-1]).tolist()}
            first += len(gathered)
            yield gathered

    @property
    def _can_gather(self) -> bool:
        whole = self.whole
        are_arrays = all(type(column) is np.ndarray for column in whole.columns().values())
        is_trimmed = whole.model.has_time and whole.lengths
        return are_arrays and self.is_aligned and whole.state is None and not is_trimmed

    def _room_for(self, size: int, samples: int) -> Gathered:
        """For batches of up to that size, in the dtypes that the engine reads."""
        like = self._empty_in_engine_dtypes()
        sample_bytes = sum(_sample_size(each) * each.itemsize for each in like.columns().values())
        count = max(min(_GATHERED_BYTES // max(sample_bytes, 1), samples), size)

        def allocated(column: NDArray[Any]) -> NDArray[Any]:
            flat = native.empty(count * _sample_size(column), column.dtype)
            return flat.reshape(count, *column.shape[1:])

        return Gathered(like.map(allocated, count))

    def _empty_in_engine_dtypes(self) -> Batch:
        empty, model = self.whole[:0], self.whole.model
        for tag, x in empty.x.items():
            if self._criterion.objective:
                dtype = argument_dtype(x.dtype)
            elif model.takes_indices:
                dtype = FLOAT64 if x.dtype.kind == "f" else _integer_dtype(x.dtype)
            else:
                dtype = model.dtype
            empty.x[tag] = x.astype(dtype)
        empty.y = {tag: y.astype(self._target_dtype(tag)) for tag, y in empty.y.items()}
        empty.weights = {tag: each.astype(model.dtype) for tag, each in empty.weights.items()}
        return empty

    def _target_dtype(self, tag: str) -> np.dtype[Any]:
        whole, loss = self.whole, self._criterion.loss_for(tag)
        y = whole.y[tag]
        if loss is None:
            return argument_dtype(y.dtype)
        if not loss._takes_labels(y, whole.model.outputs.get(tag, ())):
            return loss._target_dtype(y.dtype, whole.model.dtype)
        may_hold_anything = whole.lengths or whole.weights
        if not (may_hold_anything or np.can_cast(y.dtype, INT64)):
            self.whole = replace(whole, y=whole.y | {tag: as_integers(y, "labels")})
            return INT64
        return _integer_dtype(y.dtype)


def _misfit_in(batch: Batch) -> str:
    """A sentence about the first column that has not one entry for each sample, if any."""
    columns = batch.columns()
    lengths = {name: len(each) for name, each in columns.items() if getattr(each, "ndim", 1)}
    for name, column in columns.items():
        if lengths.get(name) != batch.count:
            first = next(iter(lengths), "x")
            return f"{first} has {batch.count} samples, but {name} has shape {column.shape}"
    return ""


def _sample_size(column: NDArray[Any]) -> int:
    return math.prod(column.shape[1:])


def _integer_dtype(given: np.dtype[Any]) -> np.dtype[Any]:
    """int64 if that holds every such number. Any others are left for a step to check."""
    return INT64 if np.can_cast(given, INT64) else given


def _gather(source: NDArray[Any], rows: Integers, target: NDArray[Any]) -> None:
    # `take` is the faster, but would first copy the whole of a source that is not plain.
    if not (source.flags.c_contiguous and source.flags.aligned):
        target[...] = source[rows]
    elif source.dtype != target.dtype:
        target[...] = source.take(rows, 0, mode="clip")
    elif source.dtype in (FLOAT32, FLOAT64) and source.strides[0] >= _LONG_ROW_BYTES:
        # The engine's look-up prefetches, on every thread. It trusts its indices.
        indices, size = rows.clip(0, len(source) - 1).astype(np.int64), source[:1].size
        operations.call("look_up", source.dtype, source, indices, target, len(rows), size, 0.0)
    else:
        source.take(rows, 0, target, "clip")
