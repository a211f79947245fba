"""Feed: a batch converted into the ports that a plan reads."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.arrays import as_integers, plain
from grenade._base.shapes import Shape, fixed_size, has_time, resolve, sizes_of
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT64, INT64, Floats, FloatType, Integers
from grenade._batch.batch import Batch, real_steps
from grenade._batch.free_sizes import with_free_sizes
from grenade._batch.ragged import Ragged
from grenade._batch.reading import for_no_objective
from grenade._losses.criterion import Criterion
from grenade._losses.targets import Output, TargetSpec
from grenade._model.spec import ModelSpec
from grenade._plan import PlanOptions, Ports, plan_options_for
from grenade._plan.compiled import MOST_FAST_ENTRIES, SPARSE, SPARSE_PARTS
from grenade._program.arguments import read_argument


class BatchSpec(NamedTuple):
    """A batch as a key for plans. Its size and lengths are left for run time."""

    plan_options: PlanOptions
    dtypes: tuple[np.dtype[Any] | None, ...] = ()
    """For each input: the network's, or 64 bits that keep indices exact. None if sparse."""
    padded: tuple[str, ...] = ()
    """The tags of the inputs that have lengths."""
    has_state: bool = False
    targets: tuple[TargetSpec, ...] = ()
    """One for each term of the loss."""
    arrays: Any = None
    """An objective's x and y: `Alternatives` as they are fed, and one of the two when traced."""


@dataclass(slots=True)
class Feed:
    ports: Ports
    spec: BatchSpec
    sizes: dict[str, int]
    """The value of each free size."""
    single: bool = False
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Values in these ports need no error if they are within these limits."""
    listed: dict[str, Integers] | None = None
    """The lengths of the inputs, if they came as lists and so the outputs go as lists."""

    @property
    def count(self) -> int:
        return self.sizes["batch"]

    def shape_of(self, sample: Shape) -> tuple[int, ...]:
        shape: tuple[Any, ...] = resolve(sample, self.sizes) if "time" in sample else sample
        return shape if self.single else (self.sizes["batch"], *shape)

    def new_outputs(self, model: ModelSpec) -> dict[str, Floats]:
        """An empty array for each output, by port."""
        shapes = model.outputs.items()
        return {"y" + tag: np.empty(self.shape_of(s), model.dtype) for tag, s in shapes}

    def state_in(self, model: ModelSpec, port: str) -> Tensors:
        flat = self.ports[port] if model.state.size else np.empty(0, model.dtype)
        return Tensors(model.state_layout(None if self.single else self.count), flat)


def feed_inputs(batch: Batch) -> Feed:
    model, ports = batch.model, dict[str, Any](batch.sizes)
    bounds: dict[str, tuple[float, float]] = {}
    for tag, lengths in batch.lengths.items():
        ports["lengths" + tag] = lengths
        bounds["lengths" + tag] = _safe_length(model, tag), batch.sizes["time" + tag]
    dtypes: list[np.dtype[Any] | None] = []
    listed = None
    for tag, x in batch.x.items():
        if type(x) is Sparse:
            _feed_sparse(x, model, tag, ports)
            dtypes.append(None)
            continue
        if type(x) is Ragged:
            x, listed = x.padded(), batch.lengths
        is_exact = model.takes_indices and x.dtype != model.dtype
        x = _exact(x, batch.lengths.get(tag)) if is_exact else plain(x, model.dtype)
        ports["x" + tag] = x
        dtypes.append(x.dtype)
    if batch.state is not None:
        ports["state"] = batch.state._flat
    looks = tuple(dtypes), tuple(sorted(batch.lengths)), batch.state is not None
    spec = _spec(batch.count, model.dtype, looks, runtime.kernels)
    return Feed(ports, spec, batch.sizes, batch.single, bounds, listed)


def _feed_sparse(x: Sparse, model: ModelSpec, tag: str, ports: Ports) -> None:
    name, columns = "x" + tag, fixed_size(model.inputs[tag])
    offsets, indices, values = (name + part for part in SPARSE_PARTS)
    count = len(x._indices)
    # Kernels go by the offsets, so spare room lets one fast path serve many counts of entries.
    room = 1 << count.bit_length() if count < MOST_FAST_ENTRIES else count
    ports["entries" + tag], ports[offsets] = room, x._offsets
    ports[indices], ports[values] = np.zeros(room, INT64), np.zeros(room, model.dtype)
    ports[indices][:count], ports[values][:count] = x._checked_indices(columns), x._values
    ports.setdefault(SPARSE, {})[name] = columns, x._single


def feed_examples(batch: Batch, criterion: Criterion) -> Feed:
    """The inputs, and the targets and weights as the loss reads them."""
    batch = batch.padded()
    if criterion.objective:
        return _feed_objective(batch)
    model, feed = batch.model, feed_inputs(batch)
    outputs = {tag: _output(feed, sample, model.dtype) for tag, sample in model.outputs.items()}
    targets = criterion.read(batch.y, batch.weights, outputs, feed.ports)
    feed.spec = feed.spec._replace(targets=targets)
    for target in targets if batch.weights else ():
        feed.bounds[target.weights] = 0.0, float(np.finfo(model.dtype).max)
    return feed


def _feed_objective(batch: Batch) -> Feed:
    if batch.weights:
        raise for_no_objective("sample_weight")
    model, ports = batch.model, dict[str, Any]()
    bounds: dict[str, tuple[float, float]] = {}
    inputs = {tag: read_argument("x" + tag, x, ports, "x" + tag) for tag, x in batch.x.items()}
    targets = [read_argument("target" + tag, y, ports, "y" + tag) for tag, y in batch.y.items()]
    for tag, lengths in batch.lengths.items():
        port, shape = "lengths" + tag, inputs[tag].shape
        is_for_network = len(shape) == len(model.inputs.get(tag, ())) + 1
        ports[port], inputs[tag] = lengths, inputs[tag]._replace(lengths=port)
        bounds[port] = _safe_length(model, tag) if is_for_network else 0, batch.x[tag].shape[1]
    if any(map(has_time, model.outputs.values())):  # a target for each step is padded alike
        for index, target in enumerate(targets):
            alike = {each.lengths for each in inputs.values() if each.shape[:2] == target.shape[:2]}
            if len(alike) == 1 and len(target.shape) > 1:
                targets[index] = target._replace(lengths=alike.pop())
    arrays = with_free_sizes((*inputs.values(), *targets), ports, model)
    spec = BatchSpec(plan_options_for(batch.count, model.dtype), arrays=arrays)
    return Feed(ports, spec, batch.sizes, bounds=bounds)


@functools.lru_cache(maxsize=256)
def _spec(count: int, dtype: FloatType, looks: tuple[Any, ...], isa: object) -> BatchSpec:
    return BatchSpec(plan_options_for(count, dtype), *looks)


def _safe_length(model: ModelSpec, tag: str) -> int:
    """The length from which on no sequence is refused."""
    shortest = model.shortest_length(tag)
    return 0 if shortest == 1 else shortest


def _output(feed: Feed, sample: Shape, dtype: FloatType) -> Output:
    shape, hidden = feed.shape_of(sample), not feed.single
    steps: Any = sizes_of(sample)[0] if has_time(sample) else None
    is_spatial = len(sample) > 2 and steps is None
    return Output(shape[:hidden], shape[hidden:], dtype, is_spatial, bool(feed.spec.padded), steps)


def _exact(x: NDArray[Any], lengths: Integers | None) -> NDArray[Any]:
    """An input that may be indices, in 64 bits."""
    if x.dtype.kind == "f":
        return plain(x, FLOAT64)
    if x.dtype == np.uint64:  # padding may hold what int64 cannot
        x = np.where(real_steps(lengths, x.shape).T, x.T, np.uint64(0)).T
    return as_integers(x, "indices")
