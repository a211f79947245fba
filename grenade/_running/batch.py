"""Checks a call's data against a signature, and puts it in the ports that plans read."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, fixed_size, is_image, resolve, show
from grenade._base.sparse import SciPySparse, Sparse, as_sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, ArrayLike, Floats, FloatType, Integers
from grenade._base.warnings import warn
from grenade._losses.native import Outputs
from grenade._plan import Ports, Regime, regime_for
from grenade._running.masks import unmasked
from grenade._running.signature import Signature

Data: TypeAlias = ArrayLike | Sparse | SciPySparse
"""Anything that NumPy converts to real numbers, or sparse samples."""
State: TypeAlias = Mapping[str, ArrayLike]


class Form(NamedTuple):
    """All that a plan depends on in a batch. Its size and length are left for run time."""

    regime: Regime
    dtype: np.dtype[Any] | None
    """Of x: the network's, or 64 bits that keep indices exact. None for sparse samples."""
    has_lengths: bool
    has_state: bool


@dataclass(slots=True)
class Batch:
    ports: Ports
    form: Form
    size: int
    steps: int
    single: bool
    """The caller gave one sample, and gets answers with no batch axis."""

    @property
    def sizes(self) -> Ports:
        return {"batch": self.size, "time": self.steps}

    def shape_of(self, signature: Signature, sample: tuple[Any, ...]) -> tuple[int, ...]:
        shape = resolve(sample, self.steps) if signature.has_time else sample
        return shape if self.single else (self.size, *shape)

    def outputs(self, signature: Signature) -> Outputs:
        shape, hidden = self.shape_of(signature, signature.output_shape), int(not self.single)
        looks = is_image(signature.output_shape), self.form.has_lengths
        return Outputs(shape[:hidden], shape[hidden:], signature.dtype, *looks)

    def state_in(self, signature: Signature, port: str) -> Tensors:
        flat = self.ports[port] if signature.state.size else np.empty(0, signature.dtype)
        return Tensors(signature.state_layout(None if self.single else self.size), flat)


def as_samples(
    signature: Signature, x: Data, lengths: ArrayLike | None = None
) -> tuple[NDArray[Any] | Sparse, bool]:
    """x, checked but not converted, and whether it is one sample rather than a batch."""
    expected = signature.input_shape
    if type(x) is not np.ndarray and (sparse := as_sparse(x)) is not None:
        if len(expected) != 1 or signature.has_time:
            raise ShapeError(f"sparse samples are vectors; the network takes {show(expected)}")
        return sparse, sparse._single
    if type(x) is not np.ndarray and lengths is not None:
        x = unmasked(signature, None, {"x": x, "lengths": lengths}, "x")
    array = as_numbers(x, "x")
    shape, rank = array.shape, len(expected)
    single = len(shape) == rank
    sample = shape if single else shape[1:]
    if sample != expected and not _fits(sample, expected):
        raise _misfit(signature, shape)
    if signature.has_time and sample[0] < signature.fewest_steps:
        raise ShapeError(
            f"the network needs {signature.fewest_steps} or more steps; x has {sample[0]}"
        )
    return array, single


def _fits(sample: tuple[int, ...], expected: Shape) -> bool:
    is_free = isinstance(expected[0], str)
    return len(sample) == len(expected) and sample[is_free:] == expected[is_free:]


def _misfit(signature: Signature, shape: tuple[int, ...]) -> ShapeError:
    expected, fix = signature.input_shape, ""
    batch = f"(batch, {show(expected)[1:].replace(',)', ')')}"
    swapped = (*shape[:-2], *shape[:-3:-1])[-len(expected) :]
    if len(expected) == 3 and shape[-3:] == (*expected[1:], expected[0]):
        fix = "channels come first: did you mean np.moveaxis(x, -1, -3)?"
    elif len(shape) == 2 and shape[:1] == expected:
        fix = "samples are rows: did you mean x.T?"
    elif len(expected) > 1 and shape[-len(expected) :] != expected and _fits(swapped, expected):
        fix = "did you mean x.swapaxes(-1, -2)?"
    elif sorted(shape[-len(expected) :]) == sorted(
        map(int, () if signature.has_time else expected)
    ):
        fix = "its axes are in another order, which np.transpose changes and reshape does not"
    elif not signature.has_time and fixed_size(expected) in map(fixed_size, (shape, shape[1:])):
        fix = f"did you mean x.reshape{(-1, *expected)}?"
    return ShapeError(
        f"the network takes one sample of shape {show(expected)} or a batch {batch};"
        f" x has shape {shape}",
        fix=fix,
    )


def read_batch(
    signature: Signature, x: Data, lengths: ArrayLike | None, state: State | None
) -> Batch:
    samples, single = as_samples(signature, x, lengths)
    dtype, size = signature.dtype, 1 if single else len(samples)
    samples_given = None if single else size
    steps = 0 if isinstance(samples, Sparse) else samples.shape[0 if single else 1]
    ports: Ports = {"batch": size, "time": steps}
    if lengths is not None:
        found = read_lengths(signature, lengths, samples_given, steps)
        ports["lengths"] = found.reshape(()) if single else found
    if isinstance(samples, Sparse):
        ports["entries"], ports["x:offsets"] = len(samples._indices), samples._offsets
        ports["x:indices"] = samples._checked_indices(fixed_size(signature.input_shape))
        ports["x:values"] = samples._values.astype(dtype)
    elif signature.takes_indices and samples.dtype != dtype:
        ports["x"] = _exact(samples, ports.get("lengths"))
    else:
        ports["x"] = plain(samples, dtype)
    if state is not None:
        ports["state"] = read_state(signature, state, samples_given)
    given = ports["x"].dtype if "x" in ports else None
    form = _form(size, dtype, given, lengths is not None, state is not None, runtime.kernels)
    return Batch(ports, form, size, steps, single)


@functools.lru_cache(maxsize=256)
def _form(size: int, dtype: FloatType, given: Any, lengths: bool, state: bool, isa: object) -> Form:
    return Form(regime_for(size, dtype), given, lengths, state)


def _exact(x: NDArray[Any], lengths: Integers | None) -> NDArray[Any]:
    if x.dtype.kind == "f":
        return plain(x, FLOAT64)
    if lengths is not None and x.dtype == np.uint64:  # padding may hold what int64 cannot
        is_real = np.arange(x.shape[lengths.ndim]) < lengths[..., None]
        x = np.where(is_real.T, x.T, np.uint64(0)).T
    return as_integers(x, "indices")


def read_lengths(signature: Signature, given: ArrayLike, batch: int | None, steps: int) -> Integers:
    shape = signature.input_shape
    if len(shape) == 1 and not (signature.has_time or signature.takes_indices):
        raise ShapeError(f"lengths are for sequences; the network takes {show(shape)}")
    lengths = as_integers(given, "lengths")
    expected = () if batch is None else (batch,)
    if lengths.shape != expected:
        raise ShapeError(f"lengths has shape {lengths.shape}, not {expected}: one for each sample")
    lengths = lengths.flatten()
    wrong = lengths[(lengths < 0) | (lengths > steps)]
    if wrong.size:
        raise ShapeError(f"a length of {wrong[0]} is not from 0 to {steps}, the steps in x")
    if (shortest := signature.shortest_length) > 1 and (lengths[lengths < shortest] > 0).any():
        warn(
            f"the network's windows need {shortest} or more steps, so a shorter sequence counts as"
            ' empty and gives a constant: use padding="same" or "causal", or leave it out'
        )
    return lengths


def length_bounds(signature: Signature, steps: int) -> tuple[int, int]:
    """Lengths from the first to the second need neither an error nor a warning."""
    shortest = signature.shortest_length
    return 0 if shortest == 1 else shortest, steps


def read_state(signature: Signature, state: State, batch: int | None) -> Floats:
    signature.check_carries_state()
    layout = signature.state_layout(batch)
    if type(state) is Tensors and state._layout.matches(layout):
        return plain(state._flat, signature.dtype)
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a mapping, as initial_state gives, not {type(state).__name__}"
        )
    if problems := layout.problems(state):
        raise ShapeError(
            f"the state does not fit: {'; '.join(problems)}",
            fix=f"initial_state({'' if batch is None else batch}) gives one that does",
        )
    return layout.gather(state, signature.dtype)
