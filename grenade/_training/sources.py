"""The forms in which `fit` takes its data: arrays, or an iterable of batches."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import TypeAlias

import numpy as np

from grenade._base.naming import grouped
from grenade._losses.objective import Objective
from grenade._running.masks import Arguments
from grenade._training.examples import Examples
from grenade._training.stepper import Stepper
from grenade._training.stepping import Stepping

_NAMES = ("x", "y", "sample_weight", "lengths", "state")


class Stream:
    """The caller's own batches. None is asked for early, so one may use `trainer.state`."""

    has_weights = False
    """Whether any batch so far has had them. In the others, each sample then weighs 1."""

    def __init__(
        self,
        batches: Iterable[object],
        what: str,
        epochs: int,
        look: Callable[[Arguments], None],
        needs_y: bool,
    ) -> None:
        """`look` sees each batch before it is converted."""
        if epochs > 1 and isinstance(batches, Iterator):
            raise ValueError(
                f"fit: {what} is a {type(batches).__name__}, which can be read only once, and there"
                f" are {epochs} epochs; pass a list, or an object whose __iter__ starts again"
            )
        self._batches, self._what, self._look, self._needs_y = batches, what, look, needs_y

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
            arguments = _as_arguments(batch, f"with no y, each item of {self._what}", self._needs_y)
            self._look(arguments)
            yield arguments
        if is_empty:
            raise ValueError(f"fit: {self._what} gave no batches; has it been read already?")


Source: TypeAlias = Examples | Stream


def training_source(trainer: Stepping, arguments: Arguments, epochs: int) -> Source:
    stepper = trainer._stepper
    x, needs_y = arguments["x"], _needs_y(stepper)
    is_data = hasattr(x, "shape") or isinstance(x, Mapping) or not isinstance(x, Iterable)
    if arguments["y"] is not None or (is_data and not needs_y):
        trainer._check_columns(arguments)
        examples = _examples(stepper, arguments, "x")
        examples.require_aligned("pass a list of batches, or call step, where they may differ")
        trainer._adopt_columns(arguments)
        whole = grouped(examples.columns)
        trainer._padding.clear()
        trainer._padding.learn(whole["x"], whole.get("lengths"))
        return examples
    if is_data:
        raise TypeError(f"fit needs y, unless x is an iterable of batches; x is {type(x).__name__}")
    for name in ("sample_weight", "lengths"):
        if arguments[name] is not None:
            raise TypeError(f"fit: x is an iterable of batches, so give {name} in each, as a dict")

    def look(batch: Arguments) -> None:
        if type(batch["x"]) is not np.ndarray or type(batch.get("y")) is not np.ndarray:
            trainer._check_columns(batch)
            trainer._adopt_columns(batch)

    trainer._padding.clear()
    return Stream(x, "x", epochs, look, needs_y)


def _needs_y(stepper: Stepper) -> bool:
    return not (isinstance(stepper.loss, Objective) and stepper.loss._does_without_y)


def validation_source(trainer: Stepping, given: object, epochs: int) -> Source | None:
    if given is None:
        return None
    look = functools.partial(trainer._check_columns, whose="the validation data's ")
    needs_y = _needs_y(trainer._stepper)
    is_list_of_arrays = needs_y and isinstance(given, list) and given and hasattr(given[0], "shape")
    is_one = isinstance(given, tuple | Mapping) or is_list_of_arrays or hasattr(given, "shape")
    if isinstance(given, Iterable) and not is_one:
        return Stream(given, "validation", epochs, look, needs_y)
    with about_validation():
        look(batch := _as_arguments(given, "validation", needs_y))
        return _examples(trainer._stepper, batch, "validation")


@contextlib.contextmanager
def about_validation() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.add_note("This is about the validation data.")
        raise


def _examples(stepper: Stepper, arguments: Arguments, what: str) -> Examples:
    examples = Examples(stepper, **arguments)
    if not examples.count:
        raise ValueError(f"fit: {what} has no samples")
    return examples


def _as_arguments(batch: object, what: str, needs_y: bool) -> Arguments:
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
