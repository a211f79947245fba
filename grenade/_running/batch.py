"""A call's data, in the ports that plans read."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.arrays import as_integers, plain
from grenade._base.errors import ShapeError
from grenade._base.ragged import Ragged
from grenade._base.shapes import Shape, fixed_size, has_time, resolve, sizes_of
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, ArrayLike, Floats, FloatType, Integers
from grenade._losses.native import Outputs
from grenade._model.spec import ModelSpec
from grenade._plan import Ports, Regime, regime_for
from grenade._running.samples import Arrays, Data, Samples, read_samples

State: TypeAlias = Mapping[str, ArrayLike]


class Form(NamedTuple):
    """All that a plan depends on in a batch. Its size and lengths are left for run time."""

    regime: Regime
    dtypes: tuple[np.dtype[Any] | None, ...] = ()
    """Of each input: the network's, or 64 bits that keep indices exact. None for sparse samples."""
    padded: tuple[str, ...] = ()
    """The tags of the inputs that have lengths."""
    has_state: bool = False


@dataclass(slots=True)
class Batch:
    ports: Ports
    form: Form
    size: int
    sizes: dict[str, int]
    """The value of each free size."""
    single: bool = False
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Values in these ports need no error if they are within these limits."""
    listed: dict[str, Integers] | None = None
    """The lengths of the inputs, if they came as lists and so the outputs go as lists."""

    def shape_of(self, sample: Shape) -> tuple[int, ...]:
        shape: tuple[Any, ...] = resolve(sample, self.sizes) if "time" in sample else sample
        return shape if self.single else (self.size, *shape)

    def outputs(self, spec: ModelSpec) -> dict[str, Outputs]:
        found, hidden = {}, not self.single
        for tag, sample in spec.outputs.items():
            shape, steps = self.shape_of(sample), sizes_of(sample)[0] if has_time(sample) else None
            looks = len(sample) > 2 and not has_time(sample), bool(self.form.padded), steps
            found[tag] = Outputs(shape[:hidden], shape[hidden:], spec.dtype, *looks)  # type: ignore[arg-type]
        return found

    def new_outputs(self, spec: ModelSpec) -> dict[str, Floats]:
        """By port."""
        shapes = spec.outputs.items()
        return {"y" + tag: np.empty(self.shape_of(s), spec.dtype) for tag, s in shapes}

    def state_in(self, spec: ModelSpec, port: str) -> Tensors:
        flat = self.ports[port] if spec.state.size else np.empty(0, spec.dtype)
        return Tensors(spec.state_layout(None if self.single else self.size), flat)


def read_batch(spec: ModelSpec, x: Data, lengths: Arrays | None, state: State | None) -> Batch:
    return as_batch(spec, read_samples(spec, x, lengths), state)


def as_batch(spec: ModelSpec, samples: Samples, state: State | None) -> Batch:
    dtype, size, single = spec.dtype, samples.count, samples.single
    ports: Ports = dict(samples.sizes)
    bounds: dict[str, tuple[float, float]] = {}
    for tag, lengths in samples.lengths.items():
        ports["lengths" + tag] = lengths.reshape(()) if single else lengths
        shortest = spec.shortest_length(tag)
        bounds["lengths" + tag] = 0 if shortest == 1 else shortest, ports["time" + tag]
    dtypes: list[np.dtype[Any] | None] = []
    for tag, x in samples.arrays.items():
        if isinstance(x, Sparse):
            ports["entries" + tag], ports[f"x{tag}:offsets"] = len(x._indices), x._offsets
            ports[f"x{tag}:indices"] = x._checked_indices(fixed_size(spec.inputs[tag]))
            ports[f"x{tag}:values"] = x._values.astype(dtype)
            dtypes.append(None)
            continue
        x = x.padded() if type(x) is Ragged else x
        is_exact = spec.takes_indices and x.dtype != dtype
        x = ports["x" + tag] = (
            _exact(x, ports.get("lengths" + tag)) if is_exact else plain(x, dtype)
        )
        dtypes.append(x.dtype)
    if state is not None:
        ports["state"] = read_state(spec, state, None if single else size)
    looks = tuple(dtypes), tuple(sorted(samples.lengths)), state is not None
    form = _form(size, dtype, looks, runtime.kernels)
    listed = samples.lengths if samples.lengths and samples.is_ragged else None
    return Batch(ports, form, size, samples.sizes, single, bounds, listed)


@functools.lru_cache(maxsize=256)
def _form(size: int, dtype: FloatType, looks: tuple[Any, ...], isa: object) -> Form:
    return Form(regime_for(size, dtype), *looks)


def _exact(x: NDArray[Any], lengths: Integers | None) -> NDArray[Any]:
    if x.dtype.kind == "f":
        return plain(x, FLOAT64)
    if lengths is not None and x.dtype == np.uint64:  # padding may hold what int64 cannot
        is_real = np.arange(x.shape[lengths.ndim]) < lengths[..., None]
        x = np.where(is_real.T, x.T, np.uint64(0)).T
    return as_integers(x, "indices")


def read_state(spec: ModelSpec, state: State, batch: int | None) -> Floats:
    spec.check_carries_state()
    layout = spec.state_layout(batch)
    if type(state) is Tensors and state._layout.matches(layout):
        return plain(state._flat, spec.dtype)
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a mapping, as initial_state gives, not {type(state).__name__}"
        )
    if problems := layout.problems(state):
        raise ShapeError(
            f"the state does not fit: {'; '.join(problems)}",
            fix=f"initial_state({'' if batch is None else batch}) gives one that does",
        )
    return layout.gather(state, spec.dtype)
