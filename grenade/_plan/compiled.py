"""One kind of call, and the native fast paths that repeat it.

Python's checks cost more than a small network's kernels. So a call that has passed them leaves a
fast path: a native function that runs the same plan on arrays of just the same shapes and dtypes.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from grenade._base.naming import grouped, name_in, tagged_keys
from grenade._base.runtime import native
from grenade._base.sparse import as_sparse
from grenade._base.types import FLOAT32
from grenade._plan.assemble import Plan
from grenade._plan.instructions import Ports

_MOST_FAST_PATHS = 64

BOOLEANS = "booleans"
"""Among ports: the names of those that were given as booleans, and hold them as float32."""
SPARSE = "sparse"
"""Among ports: for each input that was given as a `Sparse`, its number of columns and whether it
was one sample. Its arrays are in ports that have `SPARSE_PARTS` after its name."""
SPARSE_PARTS = ":offsets", ":indices", ":values"
MOST_FAST_ENTRIES = 1 << 16
"""A fast path keeps room for its entries, and would save next to nothing on more."""

Bounds: TypeAlias = Mapping[str, tuple[float, float]]
"""The least and the most that each element of an input may be, by port."""
FastPath: TypeAlias = Callable[..., Any]


def _decline(*inputs: object) -> None:
    """The fast path of a call that has none yet."""


class Compiled:
    """`fast_path(*inputs)` gives a tuple of new `outputs`, or the loss if there are none.

    It gives None, with nothing run, for inputs unlike any that `run` has seen. An input that a call
    lacks is None, or left off the end. An input or output whose ports have tags is a dict. The
    ports in `fixed` are the same arrays in every call.
    """

    def __init__(
        self, inputs: Sequence[str], outputs: Sequence[str] = (), fixed: Sequence[str] = ()
    ) -> None:
        self.fast_path: FastPath = _decline
        self._inputs, self.outputs, self._fixed = tuple(inputs), tuple(outputs), tuple(fixed)
        self._seen: set[object] = set()

    def run(
        self, plan: Plan, ports: Ports, bounds: Bounds | None = None, tag: object = None
    ) -> None:
        """Runs the plan on checked ports. Any `tag` follows a fast path's outputs."""
        plan.run(ports)
        inputs, outputs, sparse = self._inputs, self.outputs, ports.get(SPARSE, {})
        if needs_python := sparse or BOOLEANS in ports or "[" in "".join(ports):
            inputs, outputs = _with_tags(inputs, ports), _with_tags(outputs, ports)
            inputs = tuple(port for name in inputs for port in _ports_of(name, ports))
        examples = map(ports.get, inputs)
        looks = tuple(None if array is None else (array.shape, array.dtype) for array in examples)
        key = inputs, looks, ports.get(BOOLEANS), *sparse.values()
        if key in self._seen or not all(each.is_pure for each in plan.callbacks):
            return
        entries = _bounds_of_entries(sparse)
        if any(len(ports[name]) > MOST_FAST_ENTRIES for name in entries):
            return
        if not {*inputs, *outputs, *self._fixed} >= plan.ports >= {*outputs}:
            return
        if len(self._seen) >= _MOST_FAST_PATHS:
            self.fast_path, self._seen = _decline, set()
        otherwise = _decline if needs_python else self.fast_path
        accepted = {**(bounds or {}), **entries}, [*entries]
        direct = native.fast_path(plan.native, ports, inputs, outputs, *accepted, tag, otherwise)
        self.fast_path = self._unpacking(direct, ports) if needs_python else direct
        self._seen.add(key)

    def _unpacking(self, direct: FastPath, ports: Ports) -> FastPath:
        """The engine takes and gives one array for each port: no dicts, booleans or `Sparse`."""
        inputs, outputs = _with_tags(self._inputs, ports), _with_tags(self.outputs, ports)
        keys = [
            [name_in(k[len(name) :]) for k in _tagged_inputs(ports, name)] for name in self._inputs
        ]
        sparse = [(inputs.index(name), form) for name, form in ports.get(SPARSE, {}).items()]
        sparse.sort(reverse=True)  # as each makes the list longer
        booleans = [i for i, port in enumerate(inputs) if port in ports.get(BOOLEANS, ())]
        has_dicts, otherwise = outputs != self.outputs, self.fast_path

        def fast_path(*given: Any) -> Any:
            arrays: list[Any] = []
            for names, item in zip_longest(keys, given[: len(keys)]):
                if not names:
                    arrays.append(item)
                elif type(item) is dict and len(item) == len(names):
                    arrays += map(item.get, names)
                else:
                    return otherwise(*given)
            for index in booleans:
                if type(arrays[index]) is not np.ndarray or arrays[index].dtype.kind != "b":
                    return otherwise(*given)
                arrays[index] = arrays[index].astype(FLOAT32, order="C")
            for index, form in sparse:
                x = as_sparse(arrays[index])
                if x is None or not x._is_like(*form):
                    return otherwise(*given)
                arrays[index : index + 1] = x._offsets, x._indices, x._values
            if (found := direct(*arrays)) is None:
                return otherwise(*given)
            if not has_dicts:
                return found
            by_name = grouped(dict(zip(outputs, found, strict=False)))
            any_tag = found[len(outputs) :]
            return *by_name.values(), *any_tag

        return fast_path


def _bounds_of_entries(sparse: Mapping[str, tuple[int, bool]]) -> Bounds:
    """For the indices and the values, of which a fast path also takes fewer."""
    bounds: dict[str, tuple[float, float]] = {}
    for name, (columns, _) in sparse.items():
        _, indices, values = (name + part for part in SPARSE_PARTS)
        bounds |= {indices: (0, columns - 1), values: (-np.inf, np.inf)}
    return bounds


def _tagged_inputs(ports: Ports, name: str) -> list[str]:
    return tagged_keys(ports, name) + tagged_keys(ports.get(SPARSE, {}), name)


def _with_tags(names: tuple[str, ...], ports: Ports) -> tuple[str, ...]:
    return tuple(port for name in names for port in _tagged_inputs(ports, name) or [name])


def _ports_of(name: str, ports: Ports) -> list[str]:
    return [name + part for part in SPARSE_PARTS] if name in ports.get(SPARSE, ()) else [name]
