"""What `fit` returns."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(dict[str, list[float]]):
    """One value for each epoch of a call to `fit`, by name.

    "loss" is the mean over the epoch's samples, each as it was at its own step. With validation
    data there are also "validation_loss" and "validation_score", taken at the end of the epoch.
    A callback may add figures of its own.
    """

    def plot(self) -> "Figure":
        """A matplotlib figure of the losses by epoch, with any other figures beside them."""
        try:
            from matplotlib import pyplot, ticker
        except ImportError as error:
            raise ImportError(
                "History.plot needs matplotlib: pip install 'grenade[plot]'"
            ) from error
        losses = [name for name in self if name.endswith("loss")]
        panels = {"loss": losses} | {name: [name] for name in self if name not in losses}
        figure = pyplot.figure(figsize=(5 * len(panels), 3.5), layout="constrained")
        for index, (title, names) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), index, xlabel="epoch", ylabel=title)
            for name in names:
                axes.plot(range(1, len(self[name]) + 1), self[name], marker=".", label=name)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            if len(names) > 1:
                axes.legend()
        return figure
