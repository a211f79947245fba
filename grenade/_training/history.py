"""What `fit` returns."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Noted(NamedTuple):
    """A figure as it was when it was last looked at."""

    values: list[float]
    last: list[float]
    epochs: list[int]


class History(dict[str, list[float]]):
    """One value for each epoch of a call to `fit`, by name.

    "loss" is the mean over the epoch's samples, each as it was at its own step. With validation
    data there are also "validation_loss" and "validation_score", taken at the end of the epoch.
    A metric adds "validation_NAME". The parts of a loss add "loss/NAME", and `report` its own
    names. A callback may add figures of its own.

    Examples:
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.1), g.Huber())
        >>> data = np.eye(2), np.eye(2)
        >>> history = trainer.fit(*data, epochs=3, validation=data)
        >>> list(history), len(history["loss"])
        (['loss', 'validation_loss', 'validation_score'], 3)
    """

    def _epochs_of(self, name: str) -> list[int]:
        """The epoch of each value, counting from 1. A callback may add one only now and then."""
        noted: dict[str, _Noted] = vars(self).setdefault("_noted", {})
        values, now = self[name], len(self.get("loss", self[name]))
        before = noted.get(name, _Noted(values, [], []))
        # A callback may also put another list in its place, or overwrite the last value.
        kept = min(len(before.epochs), len(values))
        if kept == len(values) and (before.values is not values or before.last != values[-1:]):
            kept = max(kept - 1, 0)
        epochs, new = before.epochs, len(values) - kept
        del epochs[kept:]
        first = max(now - new, epochs[-1] if epochs else 0) + 1
        epochs += range(first, first + new)
        noted[name] = _Noted(values, values[-1:], epochs)
        return epochs

    def _latest(self) -> dict[str, float]:
        """The figures that the last epoch added. It must be asked after every epoch."""
        now = len(self.get("loss", ()))
        return {
            name: values[-1]
            for name, values in self.items()
            if isinstance(values, list) and values and self._epochs_of(name)[-1] >= now
        }

    def plot(self) -> "Figure":
        """A matplotlib figure of the losses by epoch, with any other figures beside them."""
        pyplot = pyplot_for("History")
        from matplotlib import ticker

        losses = [name for name in self if str(name).partition("/")[0].endswith("loss")]
        panels = {"loss": losses} | {name: [name] for name in self if name not in losses}
        figure: Figure = pyplot.figure(figsize=(5 * len(panels), 3.5), layout="constrained")
        as_typed: dict[str, Any] = {"parse_math": False, "usetex": False}
        for index, (title, names) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), index, xlabel="epoch")
            axes.set_ylabel(title, **as_typed)
            for name in names:
                axes.plot(self._epochs_of(name), self[name], marker=".", label=name)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            if names and names != [title]:
                # The names go in afterwards, as a legend leaves out any that starts with "_".
                legend = axes.legend(axes.lines, ["name"] * len(names))
                for text, name in zip(legend.get_texts(), names, strict=True):
                    text.set(text=name, **as_typed)
        return figure


def pyplot_for(owner: str) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(f"{owner}.plot needs matplotlib: pip install matplotlib") from error
    return pyplot
