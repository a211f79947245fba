"""The progress bar of `fit`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def is_watched() -> bool:
    """Whether a bar would be seen by a person, and not end up in a log."""
    is_terminal = getattr(sys.stderr, "isatty", None)
    return _in_notebook() or bool(is_terminal and is_terminal())


def abbreviated(name: str) -> str:
    """A name in `History`, as the bar shows it."""
    return name.replace("validation", "val")


class Progress:
    """One bar for all the epochs, with the latest figures beside it."""

    def __init__(self, epochs: int, batches: int | None) -> None:
        has_widgets = _in_notebook() and find_spec("ipywidgets")
        tqdm = import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
        # Its monitor is a thread that would outlive the call.
        bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
        total = batches and epochs * batches
        self._epochs, self._epoch, self._figures = epochs, 0, dict[str, float]()
        self._bar = bar(
            desc=f"epoch 1/{epochs}", total=total, unit="step", miniters=1, dynamic_ncols=True
        )

    def advance(self, epoch: int, loss: float, steps: int) -> None:
        if epoch != self._epoch:
            self._epoch = epoch
            self._bar.set_description_str(f"epoch {epoch + 1}/{self._epochs}", refresh=False)
        if self._bar.update(steps):
            self.show({"loss": loss})

    def close(self) -> None:
        self._bar.close()

    def show(self, figures: dict[str, float]) -> None:
        self._figures |= figures
        shown = (f"{abbreviated(name)}={value:.4g}" for name, value in self._figures.items())
        self._bar.set_postfix_str(" ".join(shown), refresh=False)
