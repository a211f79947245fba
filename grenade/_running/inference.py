"""Inference: in chunks for large inputs, and by a native fast path for small ones seen before."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_zeros
from grenade._base.naming import gathered, tagged, untagged
from grenade._base.shapes import resolve, sizes_of
from grenade._base.sizes import evaluate, exact_size
from grenade._base.tensors import Tensors
from grenade._batch.batch import Batch, as_lists, chunk_size, is_tight
from grenade._batch.feed import Feed, feed_inputs
from grenade._batch.reading import Arrays, Data, State, read_inputs
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled
from grenade._running import probing, programs
from grenade._running.weights import Weights


def infer(
    weights: Weights,
    feed: Feed,
    outputs: dict[str, Any] | None = None,
    *,
    with_state: bool = False,
    call: Compiled | None = None,
) -> Any:
    """The output, which goes into any `outputs`, by port."""
    spec, key = weights.spec, ("predict", feed.spec, with_state)
    plan = spec.cached(key, programs.prediction, *key[1:])
    ports = feed.ports
    ports.update(weights.inference_ports | (outputs or feed.new_outputs(spec)))
    y = gathered(ports, "y")
    call.run(plan, ports, feed.bounds) if call else plan.run(ports)
    return y


def _call(spec: ModelSpec) -> Compiled:
    return Compiled(("x", "parameters", "buffers", "counters", "packed", "lengths"), ("y",))


def initial_state(weights: Weights, batch: int | None) -> Tensors:
    spec = weights.spec
    layout = spec.state_layout(batch)
    flat = aligned_zeros(layout.size, spec.dtype)
    if spec.computes_first_state:
        plan = spec.cached(("fresh state", runtime.kernels), programs.fresh_state)
        own = {"batch": 1 if batch is None else batch, "final_state": flat}
        plan.run(weights.inference_ports | own)
    return Tensors(layout, flat)


def predict(weights: Weights, x: Data, lengths: Arrays | None, state: State | None) -> Any:
    spec, packed, call = weights.spec, weights.packed, None
    if packed.counts_calls:
        packed.count_call(spec)
    if state is None and (lengths is None or not spec.has_time or is_tight(x, lengths)):
        call = spec.remembered(runtime.kernels) or spec.cached(runtime.kernels, _call)
        if found := call.fast_path(
            x, weights.parameters, weights.buffers, weights.counters, packed.memory, lengths
        ):
            return found[0]
    return predict_batch(weights, read_inputs(spec, x, lengths, state, will_pad=True), call)


def predict_batch(weights: Weights, batch: Batch, call: Compiled | None = None) -> Any:
    spec, count = weights.spec, batch.count
    if spec.cuts_steps and _is_short(batch):
        return _predict_padded(weights, batch)
    has_slack = batch.lengths and not batch.single and (call is None or batch.is_ragged)
    if not (has_slack and count) and (count == 1 or count <= chunk_size(spec, batch.sizes)):
        return infer(weights, feed_inputs(batch), call=call)
    if batch.is_ragged:
        return untagged(_as_lists(spec, _in_chunks(weights, batch, {})))
    make = np.zeros if batch.lengths else np.empty
    shapes = {tag: resolve(shape, batch.sizes) for tag, shape in spec.outputs.items()}
    outputs = {tag: make((count, *shape), spec.dtype) for tag, shape in shapes.items()}
    for rows, _, found in _in_chunks(weights, batch, outputs):
        for tag, y in found.items():
            if y.base is not outputs[tag]:
                outputs[tag][(rows, *map(slice, y.shape[1:]))] = y
    return untagged(outputs)


def _is_short(batch: Batch) -> bool:
    return any(batch.sizes["time" + tag] < n for tag, n in batch.model.fewest_steps.items())


def _predict_padded(weights: Weights, batch: Batch) -> Any:
    """For sequences that a slice would pass the end of, which a plan takes only with lengths."""
    spec, axis = weights.spec, int(not batch.single)
    x, lengths, sizes = dict(batch.x), dict(batch.lengths), dict(batch.sizes)
    for tag, fewest in spec.fewest_steps.items():
        if (steps := sizes["time" + tag]) < fewest:
            widths = [(0, fewest - steps if i == axis else 0) for i in range(x[tag].ndim)]
            lengths.setdefault(tag, np.full(x[tag].shape[:axis], steps))
            x[tag], sizes["time" + tag] = np.pad(x[tag], widths), fewest
    outputs = tagged(predict_batch(weights, replace(batch, x=x, lengths=lengths, sizes=sizes)))
    for tag, shape in spec.outputs.items():
        if isinstance(outputs[tag], np.ndarray):
            counts = (evaluate(exact_size(size), batch.sizes) for size in sizes_of(shape))
            outputs[tag] = outputs[tag][(..., *map(slice, counts))]
    return untagged(outputs)


_Parts: TypeAlias = Iterator[tuple[slice, Batch, dict[str, Any]]]


def _in_chunks(weights: Weights, batch: Batch, outputs: dict[str, Any]) -> _Parts:
    """A chunk that has all the steps goes straight into any `outputs`."""
    for rows in batch.chunks():
        part = batch[rows].trimmed()
        is_whole = part.sizes | {"batch": batch.count} == batch.sizes
        places = {"y" + tag: y[rows] for tag, y in outputs.items() if is_whole}
        yield rows, part, tagged(infer(weights.starting_at(rows.start), feed_inputs(part), places))


def _as_lists(spec: ModelSpec, parts: _Parts) -> dict[str, Any]:
    each = [as_lists(spec, found, part.lengths) for _, part, found in parts]
    return {
        tag: [y for part in each for y in part[tag]]
        if isinstance(first, list)
        else np.concatenate([part[tag] for part in each])
        for tag, first in each[0].items()
    }


def activations(weights: Weights, x: Data, lengths: Arrays | None) -> dict[str, Any]:
    """Each layer's output by its position. One that is called several times gives its first."""
    spec = weights.spec
    feed = feed_inputs(read_inputs(spec, x, lengths))
    plan, calls = spec.cached(("activations", feed.spec), probing.activations, feed.spec)
    plan.run(ports := weights.inference_ports | feed.ports)

    def shown(probe: probing.Probe) -> Any:
        y = probe.whole(ports)
        if feed.listed and probe.is_padded and len(probe.batch) == 1:
            counts = probe.whole(ports, ":real").reshape(*y.shape[:2], -1).any(2).sum(1)
            return [sample[:count] for sample, count in zip(y, counts, strict=True)]
        return y[0] if feed.single and len(probe.batch) == 1 else y

    first = {call.node: call.outputs for call in reversed(calls)}
    found: dict[str, Any] = {}
    for node in spec.nodes:  # a wrapper has the name of what it wraps, and comes first
        if node.position and node in first and node.position not in found:
            found[node.position] = untagged({tag: shown(p) for tag, p in first[node].items()})
    return found
