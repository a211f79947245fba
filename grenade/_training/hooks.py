"""How `fit` calls its callbacks. The built-in ones also act before and after all the epochs."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from grenade._training.history import History


class Hooks:
    """The base of the built-in callbacks. They know `Trainer`, so nothing under it knows them."""

    _changes_trainer = _saves_trainer = _logs_history = False

    def _before_epochs(self, trainer: Any, names: list[str] | None) -> None:
        """Raises now what the first call would. `names` are the history's, if they are known."""

    def _settle_trainer(self, trainer: Any) -> None:
        """Makes any last change to the trainer."""

    def _after_epochs(self, trainer: Any, history: History) -> None:
        """Sees the trainer as `fit` leaves it."""

    def _release(self) -> None:
        """Lets go of what it has held for this call, however that ends."""


class Callbacks:
    """Those of one call to `fit`, in order."""

    def __init__(self, trainer: object, callbacks: Iterable[Callable[[Any, History], object]]):
        self._trainer = trainer
        self._callbacks: list[Any] = list(callbacks)
        for callback in self._callbacks:
            try:
                with contextlib.suppress(ValueError):  # some compiled functions have no signature
                    inspect.signature(callback).bind("trainer", "history")
            except TypeError:
                raise TypeError(
                    f"fit: a callback is called as f(trainer, history); {callback!r} cannot be"
                ) from None
        # A checkpoint must hold what ReduceOnPlateau made of its epoch, whichever is listed first.
        if any(getattr(each, "_changes_trainer", False) for each in self._callbacks):
            self._callbacks.sort(key=lambda each: getattr(each, "_saves_trainer", False))
        self._callbacks.sort(key=lambda each: getattr(each, "_logs_history", False))

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def check(self, names: list[str] | None) -> None:
        """Given the names that the history will have, if they are known."""
        for callback in self._callbacks:
            if isinstance(callback, Hooks) and _is_unchanged(type(callback)):
                callback._before_epochs(self._trainer, names)
            else:
                names = None  # it may add figures of its own

    def stop_after_epoch(self, history: History) -> bool:
        answers = [callback(self._trainer, history) for callback in self._callbacks]
        history._latest()
        return any(answer is True or answer is np.True_ for answer in answers)

    def conclude(self, history: History) -> None:
        built_in = [each for each in self._callbacks if isinstance(each, Hooks)]
        for hooks in built_in:
            hooks._settle_trainer(self._trainer)
        for hooks in built_in:
            hooks._after_epochs(self._trainer, history)

    def release(self) -> None:
        for each in self._callbacks:
            if isinstance(each, Hooks):
                each._release()


def _is_unchanged(kind: type[Hooks]) -> bool:
    """Whether it is called as the built-in class is, and not as a user's subclass of that says."""
    owner = next(base for base in kind.__mro__ if "__call__" in vars(base))
    return owner.__module__.startswith("grenade.")
