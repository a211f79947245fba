"""`save` and `load`."""

import contextlib
from typing import Any

import numpy as np

from grenade._base.checking import checked
from grenade._base.counters import SEED, STEPS, UPDATES, new_draws
from grenade._base.runtime import native
from grenade._base.shapes import fixed_size
from grenade._base.tensors import Layout
from grenade._base.types import FLOAT32, FLOAT64, Floats, FloatType
from grenade._batch.columns import Columns
from grenade._model.shape_inference import infer_shapes
from grenade._model.spec import ModelSpec
from grenade._network import Network, QuantizedNetwork
from grenade._running.rules import Shapes, slot_layout
from grenade._running.weights import Weights
from grenade._saving import architecture, container, quantized
from grenade._saving.container import Arrays, Contents, FilePath
from grenade._saving.metadata import Metadata, as_notes, from_notes
from grenade._saving.recordings import POOL
from grenade._saving.user_layers import UserLayerReader, UserLayers, UserLayerWriter
from grenade._saving.values import construct, count, field
from grenade.layers import CustomLayer
from grenade.layers._layer import holding
from grenade.layers._module import Module

_COUNTERS = {"steps": STEPS, "updates": UPDATES, "seed": SEED}
_NOT_WEIGHTS = "state/", "average/", "average_steps/", POOL
_DTYPES = {dtype.name: dtype for dtype in (FLOAT32, FLOAT64)}
_LARGEST_CUSTOM_INPUT = 2**25
_MOST_SAVED_SLOTS = 32  # ByParameter has those of all its optimizers


@checked
def save(
    network: Network,
    path: FilePath,
    *,
    metadata: Metadata | None = None,
    optimizer_state: bool = True,
) -> None:
    """Writes the architecture, weights, buffers and optimizer state to one safetensors file.

    Args:
        network: What to save. For a trainer, it is `trainer.network`.
        path: The file, which is replaced whole or not at all.
        metadata: Strings or vocabularies by name, which `read_metadata` gives back.
        optimizer_state: False leaves that out. It may be most of the file, and predicting needs
            none.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> g.save(net, "model.safetensors")
        >>> g.load("model.safetensors") == net
        True
    """
    weights = network._inferring if optimizer_state else network._inferring.without_optimizer()
    container.write(path, *take_apart(weights), as_notes(metadata))


@checked
def read_metadata(path: FilePath) -> dict[str, Any]:
    """The `metadata` that a file was saved with. It builds no network, and so needs no code.

    Args:
        path: A file from `save` or `Trainer.save`.

    Examples:
        >>> g.save(g.Network(2, g.Relu()), "model.safetensors", metadata={"data": "March"})
        >>> g.read_metadata("model.safetensors")
        {'data': 'March'}
    """
    with container.reading(path) as contents:
        return from_notes(contents.notes)


def _has_modules(spec: ModelSpec) -> bool:
    return any(isinstance(node.layer, Module) for node in spec.nodes)


@checked
def load(path: FilePath, *, layers: UserLayers = ()) -> Network:
    """The network in a file from `save` or `Trainer.save`.

    A truncated, altered, foreign or newer file raises `ValueError` with the cause.

    Args:
        path: The file.
        layers: Your own classes, since a file never names code to run. It must list that of each
            `CustomLayer`. A `Module` runs as it was traced, and is of its own class again if that
            is listed.

    Examples:
        >>> g.save(g.Network(2, g.Lambda(lambda x: 2 * x)), "double.safetensors")
        >>> g.load("double.safetensors")([1, 2]).tolist()
        [2.0, 4.0]
    """
    with container.reading(path) as contents:
        return put_together(contents, layers)


def take_apart(weights: Weights) -> tuple[dict[str, object], Arrays]:
    spec, arrays = weights.spec, Arrays()
    if _has_modules(spec):
        with contextlib.suppress(TypeError, ValueError, IndexError):
            _ = spec.over_time  # which records the recordings that a stream would replay
    layers = spec.description._portable()
    description = {
        "network": architecture.describe(layers, UserLayerWriter(arrays), arrays),
        "dtype": spec.dtype.name,
        "precision": spec.precision,
        **{name: weights.counters.item(index) for name, index in _COUNTERS.items()},
        "optimizer_state": _describe_state(weights),
    }
    if weights.columns:
        description["columns"] = dict(weights.columns)
    if spec.in_int8:
        description["quantized"] = quantized.describe(spec)
    arrays |= _by_key("", spec.parameters, weights.parameters) | quantized.arrays_of(weights)
    arrays |= _by_key("", spec.buffers, weights.buffers)
    for slot, flat in weights.slots.items():
        arrays |= _by_key(f"optimizer/{slot}/", weights.layout_of(slot), flat)
    return description, arrays


def _by_key(prefix: str, layout: Layout, flat: Floats) -> Arrays:
    stored = (key for key, entry in layout.entries.items() if entry.offset is not None)
    return {prefix + key: layout.view(flat, key) for key in stored}


def _describe_state(weights: Weights) -> dict[str, object]:
    state: dict[str, object] = {"optimizer": weights.optimizer, "slots": list(weights.slots)}
    if weights.slots and weights.untrained:
        state["untrained"] = sorted(weights.untrained)
    if weights.shapes:
        state["shaped"] = list(weights.shapes)
    if weights.counters[STEPS] and weights.schedule is not None:
        state["schedule"] = weights.schedule
    return state


def read_columns(saved: object) -> Columns:
    columns = field(saved, "columns", dict, {})
    for names in columns.values():
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError(f"its description has the columns {names!r:.80}")
    return columns


def put_together(contents: Contents, layers: UserLayers) -> Network:
    description, arrays = contents.description, contents.arrays
    spec, state = _spec(contents, layers), field(description, "optimizer_state", dict)
    dtype, slots = spec.dtype, field(state, "slots", list)
    shaped = field(state, "shaped", list, [])
    is_named = all(isinstance(slot, str) for slot in slots + shaped)
    if not (is_named and {*shaped} <= {*slots}) or len(slots) - len({*shaped}) > _MOST_SAVED_SLOTS:
        raise ValueError(f"its description has the optimizer slots {slots!r:.80}")
    counters = np.zeros(4, np.int64)
    for name, index in _COUNTERS.items():
        counters[index] = count(description, name)
    untrained = frozenset(map(str, field(state, "untrained", list, [])))
    shapes = {slot: _shapes_in(arrays, slot, spec) for slot in shaped}
    layouts = {slot: slot_layout(spec, shapes.get(slot), untrained) for slot in slots}
    weights = Weights(
        spec,
        take_flat(arrays, "", spec.parameters, dtype),
        take_flat(arrays, "", spec.buffers, dtype),
        counters,
        new_draws(),
        # Before version 3, only a trainer kept the names of columns.
        read_columns(description) or read_columns(field(description, "trainer", dict, {})),
        field(state, "optimizer", str),
        field(state, "schedule", str) if "schedule" in state else None,
        {slot: take_flat(arrays, f"optimizer/{slot}/", layouts[slot], dtype) for slot in slots},
        untrained,
        quantized.take_packed(arrays, spec),
        shapes,
    )
    if extra := [name for name in arrays if not name.startswith(_NOT_WEIGHTS)]:
        raise ValueError(f"it has an array {extra[0]!r:.80} that its network does not")
    network = QuantizedNetwork._of(weights) if spec.precision == "int8" else holding(weights)
    assert isinstance(network, Network)
    return network


def _shapes_in(arrays: Arrays, slot: str, spec: ModelSpec) -> Shapes:
    names = {key: f"optimizer/{slot}/{key}" for key in spec.parameters.entries}
    if not (shapes := {key: arrays[name].shape for key, name in names.items() if name in arrays}):
        raise ValueError(f"it has no array in the optimizer slot {slot!r:.80}")
    return shapes


def _spec(contents: Contents, layers: UserLayers) -> ModelSpec:
    description = contents.description
    dtype, precision = field(description, "dtype", str), field(description, "precision", str)
    in_int8 = quantized.read_in_int8(description)
    if precision == "int8":
        is_known = dtype == "float32"
    else:
        is_known = dtype in _DTYPES and precision in ("strict", "fast") and not in_int8
    if not is_known:
        raise ValueError(f"its description has dtype {dtype!r:.40}, precision {precision!r:.40}")
    users = UserLayerReader(layers, contents.arrays)
    network = architecture.build(field(description, "network", dict), users)
    if not isinstance(network, Network):
        raise ValueError(f"it holds a {type(network).__name__}, not a Network")
    # Bidirectional doubles what it holds, so a few bytes could describe a great many layers.
    if (layer_count := network._extent({})[1]) > contents.size:
        raise ValueError(f"it describes {layer_count:,} layers in {contents.size:,} bytes")
    construct(_check_custom_inputs, "the network", network, contents.size)
    settings = network._shape, _DTYPES[dtype], precision, in_int8
    return construct(ModelSpec, "the network", network, *settings)


def _check_custom_inputs(network: Network, file_size: int) -> None:
    """A custom layer's parameters are learned of by drawing them, which may fill its input."""
    for node in infer_shapes(network, network._shape, is_new=False).root.walk():
        size = fixed_size(node.shape)
        if isinstance(node.layer, CustomLayer) and size > _LARGEST_CUSTOM_INPUT + file_size:
            raise ValueError(f"a custom layer takes {size:,} elements a sample")


def take_flat(arrays: Arrays, prefix: str, layout: Layout, dtype: FloatType) -> Floats:
    """Moves arrays into one vector, which is allocated only once they are known to fill it."""
    stored = {name: entry for name, entry in layout.entries.items() if entry.offset is not None}
    for name, entry in stored.items():
        array = arrays.get(prefix + name)
        if array is None or (array.shape, array.dtype) != (entry.shape, dtype):
            found = "none" if array is None else f"{array.dtype} {array.shape}"
            raise ValueError(f"{prefix + name!r} must be {dtype} {entry.shape}; it has {found}")
    flat = native.empty(layout.size, dtype)
    for name in stored:
        layout.view(flat, name)[...] = arrays.pop(prefix + name)
    return flat
