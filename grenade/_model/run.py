"""One application of a network inside a trace: where its arrays come from, and what it leaves."""

import copy
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from grenade._base.errors import ShapeError
from grenade._base.sizes import BATCH
from grenade._base.statistics import Tracked
from grenade._base.types import FloatType
from grenade._model.matrices import Matrices
from grenade._program import Array, Type, current
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.primitives.packed import Dequantize, LoadPackable
from grenade._program.primitives.sources import Load, Place


class Run:
    def __init__(self, owner: Any, *, training: bool, has_state: bool = False) -> None:
        """`owner` is the `ModelSpec` that lays out its ports. Shape inference comes before any."""
        self.owner, self.training, self._has_state = owner, training, has_state
        self.uses: Counter[object] = Counter()
        """How often each layer has been called."""
        self.made_by: dict[Array, object] = {}
        """The layer behind some arrays, for a later one to judge whether it makes sense."""
        self.moved_by: dict[Array, str] = {}
        """The place of the layer behind each image that has been flipped or shifted at random."""
        self.replaced: Mapping[str, Array] = {}
        """Arrays that stand in for parameters, buffers or state."""
        self.packable: Matrices = {}
        """The parameters that products may read from a packed copy."""
        self.prefix = ""
        """The prefix of its ports, where a program has several networks."""
        self.source: Any = None
        """Outside a trainer, the weights that it began with, or which argument has them."""
        self.updating: Any = None
        """What is known of its optimizer's state: see `_running/update_in_trace.py`."""
        self.dtype: FloatType | None = None
        """The dtype of its weights, if that is not the trace's."""
        self.carries_state = True
        """Whether its state is the caller's, and so has one axis of batch."""
        self.iteration: object = None
        """The iteration of the loop in whose step it is."""
        self.fresh_state: dict[str, Array] = {}
        """How state starts if the caller gives none, where that may not be zeros."""
        self.first_state: dict[str, Array] = {}
        self.final_state: dict[str, Array] = {}
        self.statistics: list[tuple[Tracked, Array]] = []

    def but(self, **changes: Any) -> Self:
        """A run that goes on counting uses and statistics with this one."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def from_state(self, state: Mapping[str, Array] | None) -> Self:
        """The same with a state of its own, which starts as given or afresh."""
        replaced = {**self.replaced, **(state or {})}
        own: dict[str, Any] = {"fresh_state": {}, "first_state": {}, "final_state": {}}
        own |= {"_has_state": False, "carries_state": False, "iteration": current().iteration}
        return self.but(replaced=replaced, **own)

    def place(self, port: str, key: str, layout: str) -> Place:
        """Where a port that has the named layout keeps one array."""
        if self.owner is None:
            return Place(f"{port}:{key}", 0)
        samples, own = BATCH if layout == "state" else 1, getattr(self.owner, layout)
        return Place(
            self.prefix + port, samples * own.size, samples * (own.entries[key].offset or 0)
        )

    def _load(self, port: str, key: str, type: Type) -> Array:
        if key in self.replaced:
            return self.replaced[key]
        stored = type.with_dtype(self.dtype or type.dtype)
        return cast(Load(self.place(port, key, port), stored)(), type.dtype)

    def weight(self, port: str, key: str, shape: tuple[int, ...]) -> Array:
        type = Type(shape, current().dtype)
        if self.owner is None or key in self.replaced:
            return self._load(port, key, type)
        if key in self.owner.quantized:
            return Dequantize(self.owner.quantized[key])()
        if key in self.packable:
            return LoadPackable(self.place(port, key, port), type, self.packable[key])()
        return self._load(port, key, type)

    def state(self, key: str, type: Type, fresh: Array | None = None) -> Array:
        """What the caller gave, or else `fresh`, or else zeros."""
        if (given := self.replaced.get(key)) is not None:
            if given.shape != type.shape:
                raise ShapeError(f"needs a state of shape {type.shape}, gets {given.shape}")
            return broadcast_to(given, type)
        if not self._has_state:
            return zeros(type) if fresh is None else fresh
        self.first_state[key] = self._load("state", key, type)
        return self.first_state[key]
