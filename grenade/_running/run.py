"""One application of a network inside a trace: where its arrays come from, and what it leaves."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from grenade._base.sizes import BATCH
from grenade._base.tensors import Layout
from grenade._program import Array, Type, current
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.sources import Load, Place


class Tracked(NamedTuple):
    """Two buffers that each update moves towards a batch's statistics."""

    place: str
    mean: str
    variance: str
    features: int
    momentum: float


class Run:
    def __init__(
        self, layouts: Mapping[str, Layout] | None, *, training: bool, has_state: bool = False
    ) -> None:
        """`layouts` are those of the ports "parameters", "buffers" and "state". A survey, which
        comes before them, has none."""
        self.training, self._layouts, self._has_state = training, layouts, has_state
        self.uses: Counter[object] = Counter()
        """How often each layer has been called."""
        self.made_by: dict[Array, object] = {}
        """The layer behind some arrays, for a later one to judge whether it makes sense."""
        self.parameters: dict[str, Array] = {}
        self.first_state: dict[str, Array] = {}
        self.final_state: dict[str, Array] = {}
        self.statistics: list[tuple[Tracked, Array]] = []

    def place(self, port: str, key: str, layout: str) -> Place:
        """Where a port that has the named layout keeps one array."""
        if self._layouts is None:
            return Place(f"{port}:{key}", 0)
        samples, own = BATCH if layout == "state" else 1, self._layouts[layout]
        return Place(port, samples * own.size, samples * (own.entries[key].offset or 0))

    def _load(self, port: str, key: str, type: Type) -> Array:
        return Load(self.place(port, key, port), type)()

    def parameter(self, key: str, shape: tuple[int, ...]) -> Array:
        self.parameters[key] = self._load("parameters", key, Type(shape, current().dtype))
        return self.parameters[key]

    def buffer(self, key: str, shape: tuple[int, ...]) -> Array:
        return self._load("buffers", key, Type(shape, current().dtype))

    def state(self, key: str, type: Type) -> Array:
        """What the caller gave, or else zeros."""
        if not self._has_state:
            return zeros(type)
        self.first_state[key] = self._load("state", key, type)
        return self.first_state[key]
