"""Makes a network of a foreign graph, given a function that interprets it in NumPy.

The graph is traced on a batch of one, and the engine runs that for every sample. So its batch axis
may move or merge as it likes, as long as it keeps the samples apart, which is put to the test.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import grenade as g
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Shape, as_inputs, has_time
from grenade._base.types import Floats, FloatType
from grenade._model.shape_inference import infer_shapes
from grenade._model.spec import ModelSpec
from grenade._program.operators import apply
from grenade._running.inference import predict
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade.layers._codeless import codeless

_PROBE_BATCH, _PROBE_STEPS = 3, 8
_LARGEST_PROBE = 2**22  # elements of one sample in one array


class ForeignGraph(NamedTuple):
    name: str
    run: Callable[[Mapping[str, Any], dict[str, Any]], Any]
    """From the traced weights by key, and a batch of each input by tag, to the output or a dict."""
    inputs: dict[str, Shape]
    """By tag."""
    parameters: dict[str, g.Parameter]
    arrays: Mapping[str, Floats]
    """Their values, which stay out of the descriptions so that only one copy is made."""
    dtype: FloatType
    batch: int = 1
    """The size that it was exported for, if that is the only one."""
    notes: Mapping[str, Any] = {}
    alike: tuple[list[str], ...] = ()
    """Groups of inputs that share one time axis."""


def network_of(graph: ForeignGraph) -> g.Network:
    try:
        net = _for_each_sample(graph, 1)
    except ValueError:
        if graph.batch == 1:
            raise
        net = _for_each_sample(graph, graph.batch)
    _require_samples_apart(graph, net)
    return net


def _module(graph: ForeignGraph, forward: Callable[..., Any]) -> g.Module:
    name = graph.name if graph.name.isidentifier() else "Graph"
    module: g.Module = type(name[:100], (g.Module,), {"forward": forward})()
    vars(module).update(graph.parameters)
    return module


def _for_each_sample(graph: ForeignGraph, copies: int) -> g.Network:
    """A graph that takes only a batch of several gets that many copies of the sample."""

    def forward(self: g.Module, inputs: Any, /) -> Any:
        samples = {tag: apply("without_lengths", x) for tag, x in tagged(inputs).items()}
        for first, *others in graph.alike:
            samples |= {tag: apply("with_steps_of", samples[tag], samples[first]) for tag in others}
        batches = {tag: np.broadcast_to(x[None], (copies, *x.shape)) for tag, x in samples.items()}
        outputs = tagged(graph.run(vars(self), batches))
        for tag, y in outputs.items():
            if y.shape[:1] != (copies,):
                raise ValueError(f"the output{tag} of shape {y.shape} must have the batch first")
        return untagged(
            {tag: y.reshape(y.shape[1:]) if copies == 1 else y[0] for tag, y in outputs.items()}
        )

    # What is kept is the recording alone, which holds nothing of the other library's.
    recorded = _module(graph, forward)._description()
    infer_shapes(recorded, shape := untagged(graph.inputs), graph.dtype)
    saved = {
        "scripts": RecordingEncoder(arrays := dict[str, Any]()).recordings(
            recorded._recording_cache
        )
    }
    recording_cache = RecordingDecoder(arrays).recording_cache(
        saved, "import it again, for that shape"
    )
    module = object.__new__(codeless(type(recorded).__name__))
    vars(module).update(graph.parameters, **graph.notes, _recording_cache=recording_cache)
    net = g.Network(shape, module, dtype=graph.dtype, seed=0)
    weights, node = net._ready, net._ready.spec.nodes[1]
    values = {node.key(name): array for name, array in graph.arrays.items()}
    weights.spec.parameters.scatter(values, weights.parameters)
    weights.spec.buffers.scatter(values, weights.buffers)
    return net


def _require_samples_apart(graph: ForeignGraph, net: g.Network) -> None:
    """Runs a small batch through the graph as a whole, and compares."""
    count, rng = _PROBE_BATCH if graph.batch == 1 else graph.batch, np.random.default_rng(0)
    shapes: dict[str, Any] = {
        tag: (count, _PROBE_STEPS, *shape[1:]) if has_time(shape) else (count, *shape)
        for tag, shape in graph.inputs.items()
    }
    whole = _module(graph, lambda self, inputs, /: graph.run(vars(self), tagged(inputs)))
    try:
        shape = as_inputs(untagged(shapes))
        description = g.Network._described(shape, whole)._description()
        probe = net._ready._replace(spec=ModelSpec(description, shape, graph.dtype, "strict"))
    except ValueError:
        if graph.batch == 1:  # it takes only one sample, which it can mix with no other
            return
        raise
    if probe.spec.widest({}) > count * _LARGEST_PROBE:
        return
    fractions = not net._ready.spec.takes_indices
    x = {t: rng.integers(2, size=s) + fractions * rng.random(s) for t, s in shapes.items()}
    try:
        found, expected = (
            tagged(predict(each, untagged(x), None, None)) for each in (net._ready, probe)
        )
    except (g.RangeError, g.ShapeError):  # these numbers are no input of its
        return
    for tag, y in expected.items():
        scale = np.abs(y[np.isfinite(y)]).max(initial=1e-6)
        if y.shape != found[tag].shape:
            raise ValueError(f"the output{tag} of shape {y.shape} must have the batch first")
        if np.mean(~np.isclose(found[tag], y, 0, 1e-3 * scale, equal_nan=True)) > 0.01:
            raise ValueError(
                f"the output{tag} of a sample depends on its place or on the rest of its batch"
            )
