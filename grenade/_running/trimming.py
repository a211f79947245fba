"""Cuts a batch of sequences down to its own longest, so that padding beyond that costs nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.naming import flattened, grouped, tagged
from grenade._base.ragged import Ragged, as_ragged, with_steps
from grenade._base.shapes import has_time, sizes_of
from grenade._base.sizes import Extent, evaluate, exact_size
from grenade._base.sparse import Sparse
from grenade._base.types import Integers
from grenade._losses.native import NativeLoss
from grenade._losses.objective import Objective
from grenade._losses.targets import unscaled
from grenade._losses.traced import SampleLoss
from grenade._model.spec import ModelSpec
from grenade._running.masks import Arguments

# As many samples are taken at a time as keep the widest layer within this many elements.
_CHUNK_ELEMENTS = 2**20
_LARGEST_CHUNK = 1024
_FREE_PADDING = 256  # steps that cost less than another call would


def needed_steps(spec: ModelSpec, lengths: Mapping[str, Any]) -> dict[str, int]:
    """For each time axis that has lengths, by its symbol."""
    return {
        "time" + tag: max(int(np.max(own, initial=0)), spec.fewest_steps[tag])
        for tag, own in lengths.items()
        if tag in spec.fewest_steps
    }


def is_tight(x: Any, lengths: Any) -> bool:
    """Whether a quick look shows that there is nothing to cut."""
    are_plain = type(x) is np.ndarray and type(lengths) is np.ndarray and x.ndim > 1
    return are_plain and x.shape[1] in lengths


def output_lengths(spec: ModelSpec, tag: str, lengths: Mapping[str, Any]) -> Integers | None:
    """Of an output that has steps which follow from these lengths of the inputs."""
    if (source := spec.source_of_steps(tag)) is not None:
        return lengths.get(source)
    known = {"time" + own: each for own, each in lengths.items()}
    if not has_time(shape := spec.outputs[tag]):
        return None
    try:
        return np.maximum(evaluate(exact_size(sizes_of(shape)[0]), known), 0)  # type: ignore[no-any-return]
    except KeyError:
        return None


def chunk_size(spec: ModelSpec, sizes: Mapping[str, int]) -> int:
    """How many samples inference takes at a time."""
    size = _CHUNK_ELEMENTS // spec.widest(sizes)
    return min(size - size % 32, _LARGEST_CHUNK) or min(max(8 * size, 1), 32)


def chunks(
    spec: ModelSpec, sizes: dict[str, int], lengths: Mapping[str, Integers], rows: slice
) -> Iterator[slice]:
    """Runs of neighbouring rows that fit in bounded memory, and are not mostly padding."""
    timed = {tag: own for tag, own in lengths.items() if tag in spec.fewest_steps}
    start = rows.start
    while start < rows.stop:
        count = min(_LARGEST_CHUNK, rows.stop - start)
        for own in timed.values():
            ahead = own[start : start + count]
            padded = np.maximum.accumulate(ahead) * np.arange(1, count + 1)
            count = int(np.argmax(padded > 2 * ahead.cumsum() + _FREE_PADDING)) or count
        steps = needed_steps(spec, {t: own[start : start + count] for t, own in timed.items()})
        count = min(count, chunk_size(spec, sizes | steps))
        yield slice(start, start := start + count)


def with_lists_read(spec: ModelSpec, loss: object, columns: dict[str, Any]) -> dict[str, Any]:
    """Of `flattened` arguments: each list of unequal sequences as a `Ragged`, with its lengths."""
    found = {name: it for name, given in columns.items() if (it := as_ragged(given, name))}
    for name, ragged in [*found.items()]:
        if name[0] != "x":
            continue
        if not isinstance(loss, Objective) and not fit_input(spec, name[1:], ragged):
            del found[name]  # and refused as any uneven list is
        else:
            found["lengths" + name[1:]] = columns.get("lengths" + name[1:], ragged.lengths)
            check_lengths(name, ragged, found["lengths" + name[1:]])
    columns = columns | found
    lengths = _lengths_in(columns)
    for name, ragged in found.items():
        if name[0] != "x" and isinstance(ragged, Ragged) and not isinstance(loss, Objective):
            _fit_output(spec, name, ragged, lengths, columns)
    return columns


def check_lengths(name: str, ragged: Ragged, lengths: Any) -> None:
    if not np.array_equal(lengths, ragged.lengths):
        raise ShapeError(f"{name} is a list of sequences, and lengths= says other than it does")


def fit_input(spec: ModelSpec, tag: str, ragged: Ragged) -> bool:
    """Gives it the steps that the input needs, if it can be a batch for that."""
    shape = spec.inputs.get(tag, ())
    if len(shape) != ragged.ndim - 1 or not spec.takes_lengths(tag):
        return False
    ragged.steps = max(ragged.steps, spec.fewest_steps.get(tag) or int(shape[0]))
    return True


def _lengths_in(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {name[7:]: own for name, own in columns.items() if name.startswith("lengths")}


def _output_of(spec: ModelSpec, name: str) -> str | None:
    """The tag of the output that a target or weight belongs to."""
    tag, outputs = name[name.find("[") :] if "[" in name else "", spec.outputs
    return tag if tag in outputs else next(iter(outputs)) if len(outputs) == 1 else None


def _fit_output(
    spec: ModelSpec, name: str, ragged: Ragged, lengths: Any, columns: dict[str, Any]
) -> None:
    tag = _output_of(spec, name)
    lengths = {own: np.asarray(each) for own, each in lengths.items()}
    expected = None if tag is None else output_lengths(spec, tag, lengths)
    if tag is None or expected is None:
        raise ShapeError(f"{name} is a list of unequal sequences, and the output is not")
    if expected.shape == ragged.lengths.shape and (wrong := expected != ragged.lengths).any():
        row = int(wrong.argmax())
        problem = f"{name}[{row}] has {ragged.lengths[row]} steps; the output has {expected[row]}"
        raise ShapeError(problem)
    ragged.steps = evaluate(sizes_of(spec.outputs[tag])[0], _steps_in(spec, columns))


def _steps_in(spec: ModelSpec, columns: Mapping[str, Any]) -> dict[str, int]:
    inputs = {tag: columns.get("x" + tag) for tag in spec.fewest_steps}
    shapes = {tag: getattr(x, "shape", None) or np.shape(x) for tag, x in inputs.items()}  # type: ignore[arg-type]
    return {"time" + tag: shape[1] if len(shape) > 1 else 0 for tag, shape in shapes.items()}


def _stepped_columns(spec: ModelSpec, loss: object, columns: Any) -> dict[str, Extent]:
    """The number of steps of each that has some. Empty unless that is sure of all of them."""
    losses = [unscaled(each).loss for each in tagged(loss).values()]
    is_per_step = any(map(has_time, spec.outputs.values()))
    if isinstance(loss, Objective) or (
        is_per_step and not all(isinstance(each, NativeLoss | SampleLoss) for each in losses)
    ):
        return {}
    found, steps = dict[str, Extent](), _steps_in(spec, columns)
    for name, column in columns.items():
        if name[0] == "x":
            shape = spec.inputs.get(name[1:], ())
        elif name.startswith("lengths") or not is_per_step or getattr(column, "ndim", 2) < 2:
            continue
        elif (tag := _output_of(spec, name)) is None:
            return {}
        else:
            shape = spec.outputs[tag]
        if has_time(shape):
            found[name] = sizes_of(shape)[0]
            is_array = type(column) in (np.ndarray, Ragged) and column.ndim > 1
            if not is_array or column.shape[1] != evaluate(found[name], steps):
                return {}
    return found


def trimmed(spec: ModelSpec, loss: object, columns: dict[str, Any]) -> dict[str, Any]:
    """`flattened` arguments as arrays. What is wrong with them is left for the step to say."""
    steps, given = _steps_in(spec, columns), _lengths_in(columns)
    lengths = {tag: np.asarray(own) for tag, own in given.items()}
    sizes: dict[str, int] = {}
    if all(own.ndim == 1 and own.dtype.kind in "iu" for own in lengths.values()):
        shorter = {k: n for k, n in needed_steps(spec, lengths).items() if n < steps[k]}
        extents = _stepped_columns(spec, loss, columns) if shorter else {}
        sizes = {name: evaluate(extent, steps | shorter) for name, extent in extents.items()}
    if isinstance(loss, Objective):
        ragged = {name: it for name, it in columns.items() if isinstance(it, Ragged)}
        sizes = {name: int(it.lengths.max(initial=1)) for name, it in ragged.items()}
    return {name: with_steps(column, sizes.get(name)) for name, column in columns.items()}


def as_arrays(spec: ModelSpec, loss: object, batch: Arguments) -> Arguments:
    """Some of `step`'s arguments, with lists of sequences padded and needless padding cut."""
    kinds = {type(batch["x"]), type(batch["y"])}
    if batch.get("lengths") is None and kinds <= {np.ndarray, Sparse}:
        return batch
    columns = with_lists_read(spec, loss, flattened(batch))
    return batch | grouped(trimmed(spec, loss, columns))


def as_lists(spec: ModelSpec, y: Any, lengths: Mapping[str, Integers]) -> dict[str, Any]:
    """By tag: each output of a padded batch, and as a list of sequences if it has steps."""
    outputs = tagged(y)
    for tag, array in outputs.items():
        if (own := output_lengths(spec, tag, lengths)) is not None:
            outputs[tag] = [sample[:length] for sample, length in zip(array, own, strict=True)]
    return outputs
