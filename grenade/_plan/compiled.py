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
from grenade._base.types import FLOAT32
from grenade._plan.assemble import Plan
from grenade._plan.instructions import Ports

_MOST_FAST_PATHS = 64

BOOLEANS = "booleans"
"""Among ports: the names of those that were given as booleans, and hold them as float32."""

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
        inputs, outputs = self._inputs, self.outputs
        if needs_python := BOOLEANS in ports or "[" in "".join(ports):
            inputs, outputs = _with_tags(inputs, ports), _with_tags(outputs, ports)
        examples = map(ports.get, inputs)
        looks = tuple(None if array is None else (array.shape, array.dtype) for array in examples)
        if (key := (inputs, looks, ports.get(BOOLEANS))) in self._seen or plan.calls_back:
            return
        if not {*inputs, *outputs, *self._fixed} >= plan.ports >= {*outputs}:
            return
        if len(self._seen) >= _MOST_FAST_PATHS:
            self.fast_path, self._seen = _decline, set()
        otherwise = _decline if needs_python else self.fast_path
        direct = native.fast_path(plan.native, ports, inputs, outputs, bounds or {}, tag, otherwise)
        self.fast_path = self._unpacking(direct, ports) if needs_python else direct
        self._seen.add(key)

    def _unpacking(self, direct: FastPath, ports: Ports) -> FastPath:
        """The engine takes and gives one array for each port, and no booleans."""
        inputs, outputs = _with_tags(self._inputs, ports), _with_tags(self.outputs, ports)
        keys = [
            [name_in(k[len(name) :]) for k in tagged_keys(ports, name)] for name in self._inputs
        ]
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
            if (found := direct(*arrays)) is None:
                return otherwise(*given)
            if not has_dicts:
                return found
            return *grouped(dict(zip(outputs, found, strict=False))).values(), *found[
                len(outputs) :
            ]

        return fast_path


def _with_tags(names: tuple[str, ...], ports: Ports) -> tuple[str, ...]:
    return tuple(port for name in names for port in tagged_keys(ports, name) or [name])
