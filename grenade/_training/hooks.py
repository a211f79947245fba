"""When `fit` calls its callbacks, and in what order."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from grenade._training.checks import refuse_unread_setting
from grenade._training.history import History


class BuiltInCallback:
    """The base of the built-in callbacks, which also act before and after all the epochs."""

    _settings: ClassVar[tuple[str, ...]] = ()
    """The constructor's arguments, which are read only there."""

    # These decide the order in which callbacks are called.
    _changes_trainer = _saves_trainer = _logs_history = False

    if not TYPE_CHECKING:  # a type checker would take it as leave to assign anything

        def __setattr__(self, name, value):
            refuse_unread_setting(self, name, dict.fromkeys(self._settings, "make a new one"))
            super().__setattr__(name, value)

    def _before_epochs(self, trainer: Any, names: list[str] | None) -> None:
        """Raises now what the first call would. `names` are the history's, if they are known."""

    def _settle_trainer(self, trainer: Any) -> None:
        """Makes any last change to the trainer."""

    def _after_epochs(self, trainer: Any, history: History) -> None:
        """Sees the trainer as `fit` leaves it."""

    def _release(self) -> None:
        """Lets go of what it has held for this call, however that ends."""


class CallbackList:
    """The callbacks of one call to `fit`, in order."""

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
        """Raises now what the first calls would. `names` are the history's, if they are known."""
        for callback in self._callbacks:
            if isinstance(callback, BuiltInCallback):
                callback._before_epochs(self._trainer, names)
            else:
                names = None  # it may add figures of its own

    def stop_after_epoch(self, history: History) -> bool:
        answers = [callback(self._trainer, history) for callback in self._callbacks]
        history._latest()
        return any(answer is True or answer is np.True_ for answer in answers)

    def conclude(self, history: History) -> None:
        built_in = [each for each in self._callbacks if isinstance(each, BuiltInCallback)]
        for callback in built_in:
            callback._settle_trainer(self._trainer)
        for callback in built_in:
            callback._after_epochs(self._trainer, history)

    def release(self) -> None:
        for each in self._callbacks:
            if isinstance(each, BuiltInCallback):
                each._release()
