"""Checks a call's inputs and their lengths against a spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, name_in, tagged
from grenade._base.ragged import Ragged, as_ragged, with_steps
from grenade._base.shapes import Shape, fixed_size, has_time, show
from grenade._base.sparse import SciPySparse, Sparse, as_sparse
from grenade._base.types import ArrayLike, Integers
from grenade._model.spec import ModelSpec
from grenade._running.masks import unmasked
from grenade._running.trimming import check_lengths, fit_input, needed_steps

Data: TypeAlias = ArrayLike | Sparse | SciPySparse | Mapping[str, Any]
"""Anything that NumPy converts to real numbers, or sparse samples, or a dict of those."""
Arrays: TypeAlias = ArrayLike | Mapping[str, Any]
"""An array, or one for each of some inputs or outputs."""


@dataclass(slots=True)
class Samples:
    """Checked, but not converted. Both dicts are by tag."""

    arrays: dict[str, Any]
    """Each is an array, `Sparse` or `Ragged`."""
    lengths: dict[str, Integers]
    single: bool
    """The caller gave one sample, and gets answers with no batch axis."""
    sizes: dict[str, int]
    """The value of each free size."""

    @property
    def count(self) -> int:
        return self.sizes["batch"]

    @property
    def is_ragged(self) -> bool:
        return any(type(x) is Ragged for x in self.arrays.values())

    def trimmed(self, spec: ModelSpec) -> "Samples":
        """A batch with no more steps than its longest sequences need."""
        steps = needed_steps(spec, self.lengths)
        arrays = {tag: with_steps(x, steps.get("time" + tag)) for tag, x in self.arrays.items()}
        return Samples(arrays, self.lengths, False, self.sizes | steps)

    def __getitem__(self, rows: slice | Integers) -> "Samples":
        """A batch of some of them."""
        arrays = {tag: self._batched(x)[rows] for tag, x in self.arrays.items()}
        lengths = {tag: each[rows] for tag, each in self.lengths.items()}
        count = len(next(iter(arrays.values())))
        return Samples(arrays, lengths, False, self.sizes | {"batch": count})

    def _batched(self, x: NDArray[Any] | Sparse) -> NDArray[Any] | Sparse:
        return x if not self.single else x[:] if isinstance(x, Sparse) else x[None]


def read_samples(
    spec: ModelSpec, x: Data, lengths: Arrays | None = None, *, will_pad: bool = False
) -> Samples:
    """With `will_pad`, a sequence may be too short for the network's slices."""
    if type(x) is not np.ndarray and lengths is not None:
        x = unmasked(spec, None, {"x": x, "lengths": lengths}, "x")
    given = tagged(x)
    if given.keys() != spec.inputs.keys():
        raise misnamed(spec, given)
    arrays, sizes, counts = {}, {}, {}
    for tag, expected in spec.inputs.items():
        array, single = _read_input(spec, tag, expected, given[tag], will_pad)
        arrays[tag], counts[tag] = array, (count := None if single else len(array))
        has_axes = expected and not isinstance(array, Sparse)
        sizes["time" + tag] = array.shape[not single] if has_axes else 0
    if len(counts) > 1 and len({*counts.values()}) > 1:
        each = (
            f"{name_in(t)} has {'no batch axis' if n is None else n}" for t, n in counts.items()
        )
        raise ShapeError(f"the inputs differ in their number of samples: {', '.join(each)}")
    sizes["batch"] = 1 if count is None else count
    samples = Samples(arrays, {}, count is None, sizes)
    implied = {tag: x.lengths for tag, x in arrays.items() if type(x) is Ragged}
    for tag, own in (implied | ({} if lengths is None else tagged(lengths))).items():
        if tag in implied:
            check_lengths("x" + tag, arrays[tag], own)
        if tag not in arrays:
            raise ShapeError(f"lengths is {listed(tagged(lengths))}, and x is {listed(arrays)}")
        if own is not None:
            samples.lengths[tag] = _read_lengths(spec, tag, own, count, sizes["time" + tag])
    return samples


def misnamed(spec: ModelSpec, given: Mapping[str, object]) -> Exception:
    if not spec.inputs:
        return ShapeError(
            "this part cannot run alone, as its module does not call it on one array of samples",
            fix="call its initialized(shape), which keeps its weights, or call it in traced code",
        )
    kind = ShapeError if "" not in given and "" not in spec.inputs else _WrongKind
    return kind(f"the network takes {listed(spec.inputs)}; x is {listed(given)}")


class _WrongKind(ShapeError, TypeError):
    """A dict for an array, or an array for a dict."""


def _read_input(
    spec: ModelSpec, tag: str, expected: Shape, x: Any, will_pad: bool
) -> tuple[Any, bool]:
    if type(x) is not np.ndarray and (sparse := as_sparse(x)) is not None:
        if len(expected) != 1 or has_time(expected):
            raise ShapeError(f"sparse samples are vectors; the network takes {show(expected)}")
        return sparse, sparse._single
    ragged = None if type(x) is np.ndarray and x.dtype != object else as_ragged(x, "x" + tag)
    is_ragged = ragged is not None and fit_input(spec, tag, ragged)
    array: Any = ragged if is_ragged else as_numbers(x, "x" + tag)
    if array.shape == (0,) and type(x) is list and spec.takes_lengths(tag):
        raise ShapeError(f"x{tag} is an empty list, with no sequences in it")
    single = array.ndim == len(expected)
    sample = array.shape if single else array.shape[1:]
    if sample != expected:
        if not _fits(sample, expected):
            raise _misfit(expected, array.shape, "x" + tag)
        if sample[0] < (fewest := spec.fewest_steps[tag]):
            can_pad = spec.cuts_steps and sample[0] >= spec.shortest_length(tag)
            if not (can_pad and will_pad):
                raise ShapeError(
                    f"the network needs {fewest} or more steps; x{tag} has {sample[0]}",
                    fix="pad it, and give lengths=" if can_pad else "",
                )
    return array, single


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


def _read_lengths(spec: ModelSpec, tag: str, given: Any, batch: int | None, steps: int) -> Integers:
    shape = spec.inputs[tag]
    if not spec.takes_lengths(tag):
        raise ShapeError(f"lengths are for sequences; the network takes {show(shape)}")
    lengths = checked_lengths(given, batch, steps, tag)
    require_windows_fit(spec, tag, lengths)
    return lengths


def require_windows_fit(spec: ModelSpec, tag: str, lengths: Integers) -> int:
    """Returns the length from which on nothing is refused. An empty sequence never is."""
    if (shortest := spec.shortest_length(tag)) == 1:
        return 0
    if (is_short := (lengths > 0) & (lengths < shortest)).any():
        row = int(is_short.argmax())
        raise ShapeError(
            f"the network needs {shortest} or more steps; sequence {row} of x{tag} has"
            f" {lengths[row]}",
            fix='leave it out, or give the windows padding="same" or "causal"',
        )
    return shortest


def checked_lengths(given: ArrayLike, batch: int | None, steps: int, tag: str) -> Integers:
    """A copy, which no other thread can change."""
    lengths, expected = as_integers(given, "lengths" + tag), () if batch is None else (batch,)
    if lengths.shape != expected:
        problem = f"lengths{tag} has shape {lengths.shape}, not {expected}: one for each sample"
        raise ShapeError(problem)
    lengths = lengths.flatten()
    if (wrong := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise ShapeError(f"a length of {wrong[0]} is not from 0 to {steps}, the steps in x{tag}")
    return lengths
