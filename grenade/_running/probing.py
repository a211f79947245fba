"""Programs that also store what passes between layers. Ordinary steps never run them."""

from typing import Any, NamedTuple

import numpy as np

from grenade._base.naming import tagged
from grenade._base.sizes import Extent, evaluate
from grenade._base.types import Floats
from grenade._batch.feed import BatchSpec
from grenade._losses.criterion import Criterion
from grenade._model.spec import ModelSpec
from grenade._plan import Plan, Ports
from grenade._program import Array, Padded, Trace, current, gradients
from grenade._program.numpy.arguments import is_complex
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import literal, store
from grenade._program.trees import tree_leaves, tree_map
from grenade._program.types import sizes
from grenade._running import programs


class Probe(NamedTuple):
    """Where a plan leaves one array."""

    port: str
    batch: tuple[Extent, ...]
    shape: tuple[Extent, ...]
    is_padded: bool

    def whole(self, ports: Ports, suffix: str = "") -> Floats:
        """With zeros for any padding."""
        shape = [evaluate(size, ports) for size in (*self.batch, *self.shape)]
        return np.reshape(ports.get(self.port + suffix, ()), shape)

    def real(self, ports: Ports) -> Floats:
        """With NumPy's mask over any padding."""
        hidden = self.whole(ports, ":real") == 0 if self.is_padded else False
        return np.ma.masked_array(self.whole(ports), hidden)


class LayerCall(NamedTuple):
    """One call of a layer. The calls of its parts come before it."""

    node: Any
    inputs: list[Probe]
    outputs: dict[str, Probe]
    input_gradients: list[Probe]
    output_gradients: list[Probe]


class _Probes(dict[Array, Probe]):
    def __missing__(self, x: Array) -> Probe:
        port, type = f"probe:{len(self)}", x.type.with_dtype(current().dtype)
        store(port, masked(cast(x, type.dtype)))
        if is_padded := any(isinstance(axis, Padded) for axis in type.axes):
            store(f"{port}:real", masked(broadcast_to(literal(1, type.dtype), type)))
        self[x] = Probe(port, sizes(type.batch), x.shape, is_padded)
        return self[x]


def _arrays(tree: Any) -> list[Array]:
    return [x for x in tree_leaves(tree) if isinstance(x, Array)]


def _watched(trace: Trace) -> list[tuple[Any, Any, Any]]:
    """Each layer with its input and output, where a complex array is shown as its parts."""

    def shown(x: Any) -> Any:
        return {"real": x.real, "imag": x.imag} if isinstance(x, Array) and is_complex(x) else x

    return [(node, tree_map(shown, x), tree_map(shown, y)) for node, x, y in trace.watched or ()]


def _calls(trace: Trace, found: dict[Array, Array | None]) -> list[LayerCall]:
    """`found` has the gradients of some arrays."""
    probes = _Probes()

    def gradients_at(tree: Any) -> list[Probe]:
        return [probes[dx] for x in _arrays(tree) if (dx := found.get(x)) is not None]

    def outputs(y: Any) -> dict[str, Probe]:
        named = tagged(
            dict(zip(map(str, range(len(y))), y, strict=True)) if type(y) is tuple else y
        )
        return {tag: probes[each] for tag, each in named.items() if isinstance(each, Array)}

    return [
        LayerCall(
            node, [probes[a] for a in _arrays(x)], outputs(y), gradients_at(x), gradients_at(y)
        )
        for node, x, y in _watched(trace)
    ]


def activations(spec: ModelSpec, batch: BatchSpec) -> tuple[Plan, list[LayerCall]]:
    with Trace(spec.dtype) as trace:
        trace.watched = []
        programs.forward(spec, batch, spec.new_run(training=False))
        calls = _calls(trace, {})
    return programs.planned(spec, trace, batch), calls


def both_passes(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion
) -> tuple[Plan, list[LayerCall]]:
    with Trace(spec.dtype) as trace:
        trace.watched = []
        loss = programs.trace_loss(spec, batch, criterion, training=True)[1]
        watched = _watched(trace)
        arrays = {x: None for _, *both in watched for x in _arrays(both) if x.dtype.kind == "f"}
        found = gradients([(loss, literal(1, loss.dtype))], [*arrays])
        calls = _calls(trace, dict(zip(arrays, found, strict=True)))
    return programs.planned(spec, trace, batch), calls
