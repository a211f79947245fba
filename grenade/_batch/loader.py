"""The caller's own batches: any iterable of pairs (x, y), or of dicts of a step's arguments."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

Arguments: TypeAlias = dict[str, Any]
"""Some of a step's, by name, as the caller gave them."""

_NAMES = ("x", "y", "sample_weight", "lengths", "state")


class Loader:
    """No batch is asked for early, so one may use `trainer.state`."""

    def __init__(self, batches: Iterable[object], what: str, epochs: int, needs_y: bool) -> None:
        if epochs > 1 and isinstance(batches, Iterator):
            raise ValueError(
                f"fit: {what} is a {type(batches).__name__}, which can be read only once, and there"
                f" are {epochs} epochs; pass a list, or an object whose __iter__ starts again"
            )
        self._batches, self._what, self._needs_y = batches, what, needs_y

    @property
    def can_repeat(self) -> bool:
        return not isinstance(self._batches, Iterator)

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self._batches, list)

    @property
    def count(self) -> int | None:
        """How many batches there are, if that is known."""
        try:
            return len(self._batches) if isinstance(self._batches, Sized) else None
        except TypeError:  # a DataLoader has __len__ even where its data set has none
            return None

    def __iter__(self) -> Iterator[Arguments]:
        is_empty = True
        for batch in self._batches:
            is_empty = False
            yield as_arguments(batch, f"with no y, each item of {self._what}", self._needs_y)
        if is_empty:
            raise ValueError(f"fit: {self._what} gave no batches; has it been read already?")


def as_arguments(batch: object, what: str, needs_y: bool) -> Arguments:
    if not needs_y and hasattr(batch, "shape"):
        return {"x": batch}
    if not needs_y and isinstance(batch, tuple | list) and len(batch) == 1:
        return {"x": batch[0]}
    if isinstance(batch, tuple | list) and len(batch) == 2:
        return {"x": batch[0], "y": batch[1]}
    if isinstance(batch, Mapping):
        if not {*_NAMES[: 1 + needs_y]} <= batch.keys() <= set(_NAMES):
            raise TypeError(
                f"fit: a dict of data has the {'keys x and y' if needs_y else 'key x'}, and"
                f" perhaps {', '.join(_NAMES[1 + needs_y :])};"
                f" this one has {', '.join(map(str, batch)) or 'none'}"
            )
        return dict(batch)
    found = type(batch).__name__ + (f" of {len(batch)}" if isinstance(batch, tuple | list) else "")
    also = "; a float such as 0.2 holds out that share of x" if what == "validation" else ""
    raise TypeError(f"fit: {what} must be (x, y) or a dict of step's arguments, not {found}{also}")
