"""The door: whatever callers pass as data is checked here, once, and becomes a `Batch`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from grenade._base.arrays import (
    as_integers,
    as_numbers,
    has_masked_values,
    masked_values_error,
    plain,
)
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, name_in, tagged
from grenade._base.shapes import Shape, fixed_size, has_time, show, sizes_of
from grenade._base.sizes import evaluate
from grenade._base.sparse import SciPySparse, Sparse, as_sparse
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike, Integers, named
from grenade._batch.batch import Batch, Column, output_for, output_lengths
from grenade._batch.columns import frames_in
from grenade._batch.ragged import Ragged, as_ragged
from grenade._losses.criterion import Criterion
from grenade._model.spec import ModelSpec

if TYPE_CHECKING:
    Data: TypeAlias = ArrayLike | Sparse | SciPySparse | Mapping[str, Any]
    """Anything that NumPy converts to real numbers, or sparse samples, or a dict of those."""
    Arrays: TypeAlias = ArrayLike | Mapping[str, Any]
    """An array, or one for each of some inputs or outputs."""
else:
    Data, Arrays = named("Data"), named("Arrays")
State: TypeAlias = Mapping[str, ArrayLike]


def read_inputs(
    model: ModelSpec,
    x: Data,
    lengths: Arrays | None = None,
    state: State | None = None,
    *,
    will_pad: bool = False,
) -> Batch:
    """With `will_pad`, a sequence may be too short for the network's slices."""
    given = tagged(x)
    if given.keys() != model.inputs.keys():
        raise misnamed(model, given)
    columns, sizes, counts = {}, {}, {}
    for tag, expected in model.inputs.items():
        column, single = _read_input(model, tag, given[tag], will_pad)
        columns[tag], counts[tag] = column, (count := None if single else len(column))
        has_axes = expected and type(column) is not Sparse
        sizes["time" + tag] = column.shape[not single] if has_axes else 0
    if len(counts) > 1 and len({*counts.values()}) > 1:
        each = (
            f"{name_in(t)} has {'no batch axis' if n is None else n}" for t, n in counts.items()
        )
        raise ShapeError(f"the inputs differ in their number of samples: {', '.join(each)}")
    sizes["batch"] = 1 if count is None else count
    batch = Batch(model, columns, {}, sizes, count is None)
    if type(x) is not np.ndarray or lengths is not None or x.dtype == object:
        for tag, own in _lengths_of(columns, lengths).items():
            if not model.takes_lengths(tag):
                shape = show(model.inputs[tag])
                raise ShapeError(f"lengths are for sequences; the network takes {shape}")
            batch.lengths[tag] = _read_lengths(own, count, sizes["time" + tag], tag)
            _require_windows_fit(model, tag, batch.lengths[tag])
        _refuse_masked_inputs(batch, given)
    if state is not None:
        batch.state = read_state(model, state, count)
    return batch


def read_examples(
    model: ModelSpec,
    criterion: Criterion,
    x: Data,
    y: Arrays | None = None,
    sample_weight: Arrays | None = None,
    lengths: Arrays | None = None,
    state: State | None = None,
) -> Batch:
    """Inputs with their targets, whose shapes are left for the loss to check."""
    if criterion.objective:
        criterion.objective._check_y(y)
        if state is not None:
            raise for_no_objective("state")
        batch = _read_any_inputs(model, x, lengths)
    elif y is None:
        raise TypeError("y is missing: only an objective does without it")
    else:
        batch = read_inputs(model, x, lengths, state)
    if y is not None:
        batch.y = _read_targets(batch, y, "y")
    if isinstance(sample_weight, Mapping):
        sample_weight = {
            name: own for name, own in sample_weight.items() if own is not None
        } or None
    if sample_weight is not None:
        batch.weights = _read_targets(batch, sample_weight, "sample_weight")
        if any(map(_is_masked, tagged(sample_weight).values())):
            raise masked_values_error("sample_weight")
    if type(y) is not np.ndarray:
        targets: dict[str, Any] = tagged(y)
        for tag, given in targets.items():
            if _is_masked(given) and (given.mask & batch.counted_targets(tag, criterion)).any():
                raise masked_values_error("y" + tag)
    if criterion.objective:
        columns = *batch.x.values(), *batch.y.values()
        batch.sizes["batch"] = next((len(each) for each in columns if each.ndim), 1)
    batch.frames = frames_in(x, y)
    return batch


def read_state(model: ModelSpec, state: State, batch: int | None) -> Tensors:
    model.check_carries_state()
    layout = model.state_layout(batch)
    if type(state) is Tensors and state._layout.matches(layout):
        return Tensors(layout, plain(state._flat, model.dtype))
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a mapping, as initial_state gives, not {type(state).__name__}"
        )
    if problems := layout.problems(state):
        raise ShapeError(
            f"the state does not fit: {'; '.join(problems)}",
            fix=f"initial_state({'' if batch is None else batch}) gives one that does",
        )
    return Tensors(layout, layout.gather(state, model.dtype))


def misnamed(model: ModelSpec, given: Mapping[str, object]) -> ShapeError:
    if not model.inputs:
        return ShapeError(
            "this part cannot run alone, as its module does not call it on one array of samples",
            fix="call its initialized(shape), which keeps its weights, or call it in traced code",
        )
    return ShapeError(f"the network takes {listed(model.inputs)}; x is {listed(given)}")


def for_no_objective(argument: str) -> TypeError:
    return TypeError(
        f"an objective takes no {argument}: put it in x or y, as a dict, and use it in the function"
    )


def _read_column(given: Any, name: str) -> Column:
    """Any mask is dropped. Whether it hid anything that counts is asked once the rest is read."""
    if type(given) is np.ndarray and given.dtype != object:
        return as_numbers(given, name)
    if _is_masked(given):
        return as_numbers(given.data, name)
    ragged = as_ragged(given, name)
    return as_numbers(given, name) if ragged is None else ragged


def _is_masked(given: Any) -> bool:
    return isinstance(given, np.ndarray) and has_masked_values(given)


def _refuse_masked_inputs(batch: Batch, given: dict[str, Any]) -> None:
    for tag, each in given.items():
        if _is_masked(each) and (each.mask & batch.counted_inputs(tag)).any():
            raise masked_values_error("x" + tag)


def _read_input(model: ModelSpec, tag: str, x: Any, will_pad: bool) -> tuple[Column, bool]:
    """One input's column, and whether that is a single sample."""
    expected = model.inputs[tag]
    if type(x) is not np.ndarray and (sparse := as_sparse(x)) is not None:
        if len(expected) != 1 or has_time(expected):
            raise ShapeError(f"sparse samples are vectors; the network takes {show(expected)}")
        return sparse, sparse._single
    column = _read_column(x, "x" + tag)
    if type(column) is Ragged:
        if len(expected) == column.ndim - 1 and model.takes_lengths(tag):
            column.steps = max(column.steps, model.fewest_steps.get(tag) or int(expected[0]))
        else:
            column = as_numbers(x, "x" + tag)  # which refuses any uneven list
    if column.shape == (0,) and type(x) is list and model.takes_lengths(tag):
        raise ShapeError(f"x{tag} is an empty list, with no sequences in it")
    single = column.ndim == len(expected)
    sample = column.shape if single else column.shape[1:]
    if sample != expected:
        if not _fits(sample, expected):
            raise _misfit(expected, column.shape, "x" + tag)
        if sample[0] < (fewest := model.fewest_steps[tag]):
            can_pad = model.cuts_steps and sample[0] >= model.shortest_length(tag)
            if not (can_pad and will_pad):
                raise ShapeError(
                    f"the network needs {fewest} or more steps; x{tag} has {sample[0]}",
                    fix="pad it, and give lengths=" if can_pad else "",
                )
    return column, single


def _read_any_inputs(model: ModelSpec, x: Any, lengths: Arrays | None) -> Batch:
    """An objective's x, which need not fit the network."""
    if not (given := tagged(x)):
        raise ValueError("x is an empty dict")
    columns = {tag: _read_column(each, "x" + tag) for tag, each in given.items()}
    batch = Batch(model, columns, {}, {}, is_for_objective=True)
    for tag, own in _lengths_of(columns, lengths).items():
        if len(shape := columns[tag].shape) < 2:
            raise ShapeError(f"lengths are for a batch of sequences; x{tag} has shape {shape}")
        batch.lengths[tag] = _read_lengths(own, shape[0], shape[1], tag)
        if len(shape) == len(model.inputs.get(tag, ())) + 1:
            _require_windows_fit(model, tag, batch.lengths[tag])
    _refuse_masked_inputs(batch, given)
    return batch


def _read_targets(batch: Batch, given: Arrays, name: str) -> dict[str, Column]:
    """Targets or their weights."""
    columns = {tag: _read_column(each, name + tag) for tag, each in tagged(given).items()}
    if batch.is_for_objective and not columns:
        raise ValueError(f"{name} is an empty dict")
    for tag, column in columns.items():
        if type(column) is Ragged and not batch.is_for_objective:
            _fit_to_output(batch, tag, column, name + tag)
    return columns


def _fit_to_output(batch: Batch, tag: str, ragged: Ragged, name: str) -> None:
    """Gives a list of sequences the steps of its output, whose lengths it must have."""
    model, output = batch.model, output_for(batch.model, tag)
    expected = None if output is None else output_lengths(model, output, batch.lengths)
    if output is None or expected is None:
        raise ShapeError(f"{name} is a list of unequal sequences, and the output is not")
    if expected.shape == ragged.lengths.shape and (wrong := expected != ragged.lengths).any():
        row = int(wrong.argmax())
        problem = f"{name}[{row}] has {ragged.lengths[row]} steps; the output has {expected[row]}"
        raise ShapeError(problem)
    ragged.steps = evaluate(sizes_of(model.outputs[output])[0], batch.sizes)


def _lengths_of(columns: dict[str, Column], lengths: Any) -> dict[str, Any]:
    """The lengths that were given, and those of any lists of sequences, by tag."""
    found: dict[str, Any] = {tag: x.lengths for tag, x in columns.items() if type(x) is Ragged}
    for tag, own in () if lengths is None else tagged(lengths).items():
        if tag not in columns:
            raise ShapeError(f"lengths is {listed(tagged(lengths))}, and x is {listed(columns)}")
        if tag in found and not np.array_equal(own, found[tag]):
            raise ShapeError(f"x{tag} is a list of sequences, and lengths= says other than it does")
        if own is not None:
            found[tag] = own
    return found


def _read_lengths(given: ArrayLike, batch: int | None, steps: int, tag: str) -> Integers:
    """Gives a copy, which no other thread can change."""
    lengths, expected = as_integers(given, "lengths" + tag), () if batch is None else (batch,)
    if lengths.shape != expected:
        problem = f"lengths{tag} has shape {lengths.shape}, not {expected}: one for each sample"
        raise ShapeError(problem)
    lengths = lengths.copy()
    if (wrong := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise ShapeError(f"a length of {wrong[0]} is not from 0 to {steps}, the steps in x{tag}")
    return lengths


def _require_windows_fit(model: ModelSpec, tag: str, lengths: Integers) -> None:
    """An empty sequence is never refused."""
    shortest = model.shortest_length(tag)
    if shortest > 1 and (is_short := (lengths > 0) & (lengths < shortest)).any():
        row = int(is_short.argmax())
        raise ShapeError(
            f"the network needs {shortest} or more steps; sequence {row} of x{tag} has"
            f" {lengths.item(row)}",
            fix='leave it out, or give the windows padding="same" or "causal"',
        )


def _fits(sample: tuple[int, ...], expected: Shape) -> bool:
    is_free = has_time(expected)
    return len(sample) == len(expected) and sample[is_free:] == expected[is_free:]


def _misfit(expected: Shape, shape: tuple[int, ...], x: str) -> ShapeError:
    if not expected:
        return ShapeError(f"the network takes one number or a batch of them; {x} has shape {shape}")
    batch, fix = f"(batch, {show(expected)[1:].replace(',)', ')')}", ""
    swapped = (*shape[:-2], *shape[:-3:-1])[-len(expected) :]
    is_fixed = not has_time(expected)
    if len(expected) == 3 and shape[-3:] == (*expected[1:], expected[0]):
        fix = f"channels come first: did you mean np.moveaxis({x}, -1, -3)?"
    elif len(shape) == 2 and shape[:1] == expected:
        fix = f"samples are rows: did you mean {x}.T?"
    elif len(expected) > 1 and shape[-len(expected) :] != expected and _fits(swapped, expected):
        fix = f"did you mean {x}.swapaxes(-1, -2)?"
    elif is_fixed and sorted(shape[-len(expected) :]) == sorted(map(int, expected)):
        fix = "its axes are in another order, which np.transpose changes and reshape does not"
    elif is_fixed and (_regroups(shape, expected) or _regroups(shape[1:], expected)):
        fix = f"did you mean {x}.reshape{(-1, *expected)}?"
    return ShapeError(
        f"the network takes one sample of shape {show(expected)} or a batch {batch};"
        f" {x} has shape {shape}",
        fix=fix,
    )


def _regroups(shape: Shape, other: Shape) -> bool:
    """Whether one only merges neighbouring axes of the other, so that reshaping mixes none."""
    ours, theirs = (
        {fixed_size(s[: end + 1]) for end in range(len(s))} | {1} for s in (shape, other)
    )
    return max(ours) == max(theirs) and (ours <= theirs or theirs <= ours)
