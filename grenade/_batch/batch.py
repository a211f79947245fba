"""Batch: a call's data once it has been checked, and the ways of cutting it down."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import with_rank
from grenade._base.caching import cached_property
from grenade._base.naming import untagged
from grenade._base.shapes import has_time, sizes_of
from grenade._base.sizes import evaluate, exact_size
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._base.types import Integers
from grenade._batch.ragged import Ragged, with_steps
from grenade._losses.criterion import Criterion
from grenade._model.spec import ModelSpec

Column: TypeAlias = Any
"""An array of real numbers, a `Ragged` or, for an input, a `Sparse`."""

# As many samples are taken at a time as keep the widest layer within this many elements.
_CHUNK_ELEMENTS, _MOST_SAMPLES_FOR_PYTHON = 2**20, 1024
_MOST_SEQUENCES = 1024  # of unequal lengths, in a chunk
_FREE_PADDING = 256  # steps that cost less than another call would


@dataclass
class Batch:
    """Inputs that fit `model`, with any targets. Nothing has been converted or copied yet.

    The four dicts of columns are by tag.
    """

    model: ModelSpec
    x: dict[str, Column]
    lengths: dict[str, Integers]
    sizes: dict[str, int]
    """The value of each free size."""
    single: bool = False
    """Whether the caller gave one sample, so that no column or answer has a batch axis."""
    state: Tensors | None = None
    y: dict[str, Column] = field(default_factory=dict)
    weights: dict[str, Column] = field(default_factory=dict)
    frames: dict[str, Any] = field(default_factory=dict)
    """What the caller gave for x and y, where that may name its columns."""
    is_for_objective: bool = False
    """Whether x and y are an objective's, and so may have any shapes."""

    @property
    def count(self) -> int:
        return self.sizes["batch"]

    @property
    def is_ragged(self) -> bool:
        columns = *self.x.values(), *self.y.values(), *self.weights.values()
        return Ragged in map(type, columns)

    @cached_property
    def arguments(self) -> tuple[Any, ...]:
        """As a step takes them: x, y, sample_weight, lengths and state."""
        parts = self.x, self.y, self.weights, self.lengths
        return *[untagged(part) if part else None for part in parts], self.state

    def columns(self) -> dict[str, Column]:
        """Each by its name in messages."""
        parts = {"x": self.x, "lengths": self.lengths, "y": self.y, "sample_weight": self.weights}
        return {name + tag: each for name, part in parts.items() for tag, each in part.items()}

    def map(self, function: Callable[[Column], Column], count: int) -> "Batch":
        """A batch of `count` samples and no state, with `function` applied to each column."""
        x, lengths, y, weights = (
            {tag: function(column) for tag, column in part.items()}
            for part in (self.x, self.lengths, self.y, self.weights)
        )
        sizes = self.sizes | {"batch": count}
        rest = self.frames, self.is_for_objective
        return Batch(self.model, x, lengths, sizes, False, None, y, weights, *rest)

    def batched(self) -> "Batch":
        """With a batch axis."""
        if not self.single:
            return self
        batch = self.map(lambda each: each[:] if isinstance(each, Sparse) else each[None], 1)
        if self.state is not None:
            batch.state = Tensors(self.model.state_layout(1), self.state._flat)
        return batch

    def __getitem__(self, rows: slice | Integers) -> "Batch":
        whole = self.batched()
        count = len(range(whole.count)[rows] if isinstance(rows, slice) else rows)
        part = whole.map(lambda column: column[rows], count)
        if whole.state is not None:
            layout = self.model.state_layout(count)
            state = {name: array[rows] for name, array in whole.state.items()}
            part.state = Tensors(layout, layout.gather(state, self.model.dtype))
        return part

    def padded(self) -> "Batch":
        """With an array in the place of each `Ragged`."""
        if not self.is_ragged:
            return self
        return replace(self.map(with_steps, self.count), state=self.state)

    def trimmed(self) -> "Batch":
        """Padded just to its longest sequences, so that any padding beyond them costs nothing."""
        if self.single or not (self.lengths or self.is_for_objective):
            return self
        if self.is_for_objective:
            return self.map(_padded_to_longest, self.count) if self.is_ragged else self
        needed = _needed_steps(self.model, self.lengths)
        shorter = {name: steps for name, steps in needed.items() if steps < self.sizes[name]}
        if not shorter or not self._targets_follow_outputs():
            return self.padded()
        sizes = self.sizes | shorter

        def cut(tag: str, column: Column) -> Column:
            return with_steps(column, self._steps_of_target(tag, column, sizes))

        x = {tag: with_steps(each, shorter.get("time" + tag)) for tag, each in self.x.items()}
        y = {tag: cut(tag, each) for tag, each in self.y.items()}
        weights = {tag: cut(tag, each) for tag, each in self.weights.items()}
        return replace(self, x=x, y=y, weights=weights, sizes=sizes)

    def _steps_of_target(self, tag: str, column: Column, sizes: dict[str, int]) -> int | None:
        """How many steps a target or its weights should have. None if they have no such axis."""
        output = output_for(self.model, tag)
        shape = () if output is None else self.model.outputs[output]
        return evaluate(sizes_of(shape)[0], sizes) if has_time(shape) and column.ndim > 1 else None

    def _targets_follow_outputs(self) -> bool:
        """Whether it is sure which targets have steps. If some are wrong, the loss says so."""
        if not any(map(has_time, self.model.outputs.values())):
            return True
        return all(
            output_for(self.model, tag) is not None
            and self._steps_of_target(tag, column, self.sizes) in (None, column.shape[1])
            for tag, column in (*self.y.items(), *self.weights.items())
            if column.ndim > 1
        )

    def chunks(self) -> Iterator[slice]:
        """Runs of rows that inference can take in bounded memory, with little padding."""
        model, start = self.model, 0
        timed = {tag: own for tag, own in self.lengths.items() if tag in model.fewest_steps}
        while start < self.count:
            count = min(_MOST_SEQUENCES if timed else self.count, self.count - start)
            for own in timed.values():
                ahead = own[start : start + count]
                padded = np.maximum.accumulate(ahead) * np.arange(1, count + 1)
                count = int(np.argmax(padded > 2 * ahead.cumsum() + _FREE_PADDING)) or count
            lengths = {tag: own[start : start + count] for tag, own in timed.items()}
            count = min(count, chunk_size(model, self.sizes | _needed_steps(model, lengths)))
            yield slice(start, start + count)
            start += count

    def counted_inputs(self, tag: str) -> NDArray[np.bool_]:
        """Whether each element of an input is real, and not padding."""
        shape = self.x[tag].shape
        return _everywhere_in(shape, [real_steps(self.lengths.get(tag), shape)])

    def counted_targets(self, tag: str, criterion: Criterion) -> NDArray[np.bool_]:
        """Whether each element of a target is real, has weight and is not ignored."""
        target, loss = self.y[tag], criterion.loss_for(tag)
        output = tag if tag in self.model.outputs else next(iter(self.model.outputs), "")
        source = self.model.source_of_steps(output)
        conditions = [] if source is None else [real_steps(self.lengths.get(source), target.shape)]
        if (weights := self.weights_for(tag)) is not None:
            conditions.append(with_steps(weights) != 0)
        if loss and (is_ignored := loss._ignores(target)) is not None:
            conditions.append(~is_ignored)
        return _everywhere_in(target.shape, conditions)

    def weights_for(self, tag: str) -> Column | None:
        """The weights that were given for one output, or else for all."""
        return self.weights.get(tag, self.weights.get(""))


def output_for(model: ModelSpec, tag: str) -> str | None:
    """The tag of the output that a target, or its weights, belong to."""
    if tag in model.outputs:
        return tag
    return next(iter(model.outputs)) if len(model.outputs) == 1 else None


def output_lengths(model: ModelSpec, tag: str, lengths: Mapping[str, Integers]) -> Integers | None:
    """The real steps of an output, if they follow from these lengths of the inputs."""
    if (source := model.source_of_steps(tag)) is not None:
        return lengths.get(source)
    if not has_time(shape := model.outputs[tag]):
        return None
    known: dict[str, Any] = {"time" + own: each for own, each in lengths.items()}
    try:
        return np.maximum(evaluate(exact_size(sizes_of(shape)[0]), known), 0)  # type: ignore[no-any-return]
    except KeyError:
        return None


def as_lists(
    model: ModelSpec, outputs: dict[str, Any], lengths: Mapping[str, Integers]
) -> dict[str, Any]:
    """The outputs of a padded batch, by tag, with each that has steps as a list of sequences."""
    lists = dict(outputs)
    for tag, array in outputs.items():
        if (own := output_lengths(model, tag, lengths)) is not None:
            lists[tag] = [sample[:length] for sample, length in zip(array, own, strict=True)]
    return lists


def chunk_size(model: ModelSpec, sizes: Mapping[str, int]) -> int:
    """How many samples inference takes at a time."""
    size = _CHUNK_ELEMENTS // model.widest(sizes)
    if model.calls_python:  # whose temporary arrays may be of any width
        size = min(size, _MOST_SAMPLES_FOR_PYTHON)
    return size - size % 32 or min(max(8 * size, 1), 32)


def is_tight(x: Any, lengths: Any) -> bool:
    """Whether a quick look at unchecked arguments shows that there is no padding to cut."""
    are_plain = type(x) is np.ndarray and type(lengths) is np.ndarray and x.ndim > 1
    return are_plain and x.shape[1] in lengths


def real_steps(lengths: Integers | None, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Whether each step of an array of that shape is real. It broadcasts along the leading axes."""
    if lengths is None or lengths.ndim >= len(shape):
        return np.array(True)
    return np.arange(shape[lengths.ndim]) < lengths[..., None]


def _everywhere_in(
    shape: tuple[int, ...], conditions: list[NDArray[np.bool_]]
) -> NDArray[np.bool_]:
    """Where all hold. Each is for the leading axes, and is passed over if it does not fit them."""
    holds = np.ones(shape, bool)
    for condition in conditions:
        if condition.shape == shape[: condition.ndim]:
            holds &= with_rank(condition, len(shape))
    return holds


def _needed_steps(model: ModelSpec, lengths: Mapping[str, Integers]) -> dict[str, int]:
    """The size that each time axis with lengths can be cut to, by its symbol."""
    return {
        "time" + tag: max(int(own.max(initial=0)), model.fewest_steps[tag])
        for tag, own in lengths.items()
        if tag in model.fewest_steps
    }


def _padded_to_longest(column: Column) -> Column:
    return column.padded(int(column.lengths.max(initial=1))) if type(column) is Ragged else column
