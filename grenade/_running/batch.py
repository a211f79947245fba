"""Checks a call's data against a blueprint, and puts it in the ports that plans read."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grenade._base import runtime
from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.shapes import fixed_size, resolve, show
from grenade._base.sparse import SciPySparse, Sparse, as_sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, Floats, FloatType, Integers
from grenade._model.blueprint import Blueprint
from grenade._plan import Ports, Regime, regime_for

Data: TypeAlias = ArrayLike | Sparse | SciPySparse
"""Anything that NumPy converts to real numbers, or sparse samples."""
Kind: TypeAlias = Literal["values", "integers", "reals", "sparse"]
State: TypeAlias = Mapping[str, ArrayLike]


class Form(NamedTuple):
    """All that a plan depends on in a batch. Its size and length are left for run time."""

    regime: Regime
    kind: Kind
    """With "integers" and "reals", x comes in 64 bits as well, for use as indices."""
    has_lengths: bool
    has_state: bool


@dataclass(slots=True)
class Batch:
    ports: Ports
    form: Form
    size: int
    steps: int
    entries: int
    single: bool
    """The caller gave one sample, and gets answers with no batch axis."""

    @property
    def sizes(self) -> tuple[int, int]:
        return self.size, self.steps

    def shape_of(self, blueprint: Blueprint, sample: tuple[Any, ...]) -> tuple[int, ...]:
        shape = resolve(sample, self.steps) if blueprint.has_time else sample
        return shape if self.single else (self.size, *shape)

    def state_in(self, blueprint: Blueprint, port: str) -> Tensors:
        flat = self.ports[port] if blueprint.state.size else np.empty(0, blueprint.dtype)
        return Tensors(blueprint.state_layout(None if self.single else self.size), flat)


def as_samples(blueprint: Blueprint, x: Data) -> tuple[NDArray[Any] | Sparse, bool]:
    """x, checked but not converted, and whether it is one sample rather than a batch."""
    expected = blueprint.input_shape
    if type(x) is not np.ndarray and (sparse := as_sparse(x)) is not None:
        if len(expected) != 1 or blueprint.has_time:
            raise ShapeError(f"sparse samples are vectors; the network takes {show(expected)}")
        return sparse, sparse._single
    array = as_numbers(x, "x")
    shape, rank = array.shape, len(expected)
    single = len(shape) == rank
    sample = shape if single else shape[1:]
    if sample != expected and not (
        blueprint.has_time and len(sample) == rank and sample[1:] == expected[1:]
    ):
        raise _misfit(blueprint, shape)
    if blueprint.has_time and sample[0] < blueprint.fewest_steps:
        raise ShapeError(
            f"the network needs {blueprint.fewest_steps} or more steps; x has {sample[0]}"
        )
    return array, single


def _misfit(blueprint: Blueprint, shape: tuple[int, ...]) -> ShapeError:
    expected, fix = blueprint.input_shape, ""
    batch = f"(batch, {show(expected)[1:].replace(',)', ')')}"
    if len(expected) == 3 and shape[-3:] == (*expected[1:], expected[0]):
        fix = "channels come first: did you mean np.moveaxis(x, -1, -3)?"
    elif len(shape) == 2 and shape[:1] == expected:
        fix = "samples are rows: did you mean x.T?"
    elif not blueprint.has_time and fixed_size(expected) in map(fixed_size, (shape, shape[1:])):
        fix = f"did you mean x.reshape{(-1, *expected)}?"
    return ShapeError(
        f"the network takes one sample of shape {show(expected)} or a batch {batch};"
        f" x has shape {shape}",
        fix=fix,
    )


def read_batch(
    blueprint: Blueprint, x: Data, lengths: ArrayLike | None, state: State | None
) -> Batch:
    samples, single = as_samples(blueprint, x)
    dtype, size = blueprint.dtype, 1 if single else len(samples)
    kind: Kind = "values"
    steps = entries = 0
    if isinstance(samples, Sparse):
        kind, entries = "sparse", len(samples._indices)
        ports = {
            "x:offsets": samples._offsets,
            "x:indices": samples._checked_indices(fixed_size(blueprint.input_shape)),
            "x:values": samples._values.astype(dtype),
        }
    else:
        ports = {"x": plain(samples, dtype)}
        steps = samples.shape[0 if single else 1]
        if blueprint.takes_indices and samples.dtype.kind == "f":
            kind, ports["x:exact"] = "reals", plain(samples, FLOAT64)
        elif blueprint.takes_indices:
            kind, ports["x:exact"] = "integers", as_integers(samples, "indices")
    if lengths is not None:
        ports["lengths"] = read_lengths(blueprint, lengths, None if single else size, steps)
    if state is not None:
        ports["state"] = read_state(blueprint, state, None if single else size)
    form = _form(size, dtype, kind, lengths is not None, state is not None, runtime.kernels)
    return Batch(ports, form, size, steps, entries, single)


@functools.lru_cache(maxsize=256)
def _form(size: int, dtype: FloatType, kind: Kind, lengths: bool, state: bool, isa: object) -> Form:
    return Form(regime_for(size, dtype), kind, lengths, state)


def read_lengths(blueprint: Blueprint, given: ArrayLike, batch: int | None, steps: int) -> Integers:
    shape = blueprint.input_shape
    if len(shape) == 1 and not (blueprint.has_time or blueprint.takes_indices):
        raise ShapeError(f"lengths are for sequences; the network takes {show(shape)}")
    lengths = as_integers(given, "lengths")
    expected = () if batch is None else (batch,)
    if lengths.shape != expected:
        raise ShapeError(f"lengths has shape {lengths.shape}, not {expected}: one for each sample")
    lengths = lengths.flatten()
    wrong = lengths[(lengths < 0) | (lengths > steps)]
    if wrong.size:
        raise ShapeError(f"a length of {wrong[0]} is not from 0 to {steps}, the steps in x")
    return lengths


def read_state(blueprint: Blueprint, state: State, batch: int | None) -> Floats:
    layout = blueprint.state_layout(batch)
    if type(state) is Tensors and state._layout.matches(layout):
        return plain(state._flat, blueprint.dtype)
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a mapping, as initial_state gives, not {type(state).__name__}"
        )
    if problems := layout.problems(state):
        raise ShapeError(
            f"the state does not fit: {'; '.join(problems)}",
            fix=f"initial_state({'' if batch is None else batch}) gives one that does",
        )
    return layout.gather(state, blueprint.dtype)
