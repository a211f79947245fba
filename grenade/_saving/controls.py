"""The parts of a trainer's file that are left out where they are not in use."""

import math
from typing import Any

import numpy as np

from grenade._base.types import INT64
from grenade._network import Network
from grenade._running.weights import Average, lazy_tables
from grenade._saving.container import Arrays
from grenade._saving.networks import take_flat
from grenade._saving.values import count, decode, encode, field


def describe(
    average: float | None, rate_scale: float, plateaus: dict[str, tuple[float, int]] | None
) -> dict[str, object]:
    records = {
        name: {"best": best, "waited": waited} if best < math.inf else {"waited": waited}
        for name, (best, waited) in (plateaus or {}).items()
    }
    fields = {"average": average, "rate_scale": rate_scale, "plateaus": records}
    unused: dict[str, object] = {"average": None, "rate_scale": 1, "plateaus": {}}
    return {name: value for name, value in fields.items() if value != unused[name]}


def describe_data(
    padding: dict[str, float | None] | None, weights_seen: dict[str, tuple[float, float]] | None
) -> dict[str, object]:
    fields = {
        "padding": {name: encode(value, {}) for name, value in (padding or {}).items()},
        "weights_seen": {
            name: {"total": total, "count": count}
            for name, (total, count) in (weights_seen or {}).items()
        },
    }
    return {name: value for name, value in fields.items() if value}


def arrays_of(average: Average, network: Network) -> Arrays:
    spec = network._ready.spec
    flats = (spec.parameters, average.parameters), (spec.buffers, average.buffers)
    arrays: Arrays = {
        f"average/{key}": layout.view(flat, key) for layout, flat in flats for key in layout.entries
    }
    return arrays | {f"average_steps/{key}": steps for key, steps in average.steps.items()}


def build(saved: dict[str, object], arrays: Arrays, network: Network) -> dict[str, Any]:
    """As fields of a `Snapshot`."""
    found: dict[str, Any] = {"rate_scale": _number(saved, "rate_scale", math.inf, 1.0)}
    if "average" in saved:
        found |= {"average": _number(saved, "average", 1), "averaged": _average(arrays, network)}
    found["plateaus"] = {
        name: (field(record, "best", float, math.inf), count(record, "waited"))
        for name, record in field(saved, "plateaus", dict, {}).items()
    }
    found["padding"] = {
        name: decode(v, {}) for name, v in field(saved, "padding", dict, {}).items()
    }
    if not all(isinstance(value, float | None) for value in found["padding"].values()):
        raise ValueError(f"its description has the padding {found['padding']!r:.80}")
    found["weights_seen"] = {
        name: (_number(record, "total", math.inf), _number(record, "count", math.inf))
        for name, record in field(saved, "weights_seen", dict, {}).items()
    }
    return found


def _number(saved: object, name: str, limit: float, default: float | None = None) -> float:
    if not 0 <= (value := field(saved, name, float, default)) < limit:
        raise ValueError(f"its description has {name} = {value}, which is out of range")
    return value


def _average(arrays: Arrays, network: Network) -> Average:
    spec, steps = network._ready.spec, {}
    for key, (rows, _) in lazy_tables(spec).items():
        steps[key] = own = arrays.get(name := f"average_steps/{key}", np.empty(0))
        is_laid_out = (own.shape, own.dtype) == ((rows,), INT64)
        if not (is_laid_out and 0 <= own.min() <= own.max() <= network.steps):
            raise ValueError(f"{name!r} must be {rows} counts of steps, from 0 to {network.steps}")
    layouts = spec.parameters, spec.buffers
    parameters, buffers = (take_flat(arrays, "average/", each, spec.dtype) for each in layouts)
    return Average(parameters, buffers, steps)
