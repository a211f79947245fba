"""Adds up the figures of steps, and puts those of each epoch in the history and on the bar."""

import math
from collections.abc import Sequence

from grenade._base.types import Floats
from grenade._losses.averaging import Mean
from grenade._losses.reports import ReportedMeans
from grenade._training.history import History
from grenade._training.progress import Progress


class Tally:
    def __init__(self, history: History, reports_port: Floats, bar: Progress | None) -> None:
        self._history, self._names = history, list(history)
        self._port, self._bar = reports_port, bar
        self.epochs = 0
        """How many have ended."""
        self._epochs_to_end = self._per_epoch = 0
        self._start_epoch()

    def _start_epoch(self) -> None:
        self._loss, self.reported, self._steps = Mean(), ReportedMeans(), 0

    @property
    def has_just_ended(self) -> bool:
        """Whether no step has been taken since an epoch ended."""
        return not self._steps

    def expect(self, epochs: int, per_epoch: int) -> None:
        """Has it end all but the last of the next epochs by itself, each after so many steps."""
        self._epochs_to_end, self._per_epoch = epochs - 1, per_epoch

    def add_step(self, loss: float, weight: float) -> None:
        self._loss.add(loss, weight)
        if self._port.item(0):
            self.reported.take(self._port)
        self._advance(1)

    def add_steps(self, losses: Floats, reports: Floats | None) -> None:
        """Each has a row for each step."""
        self._port[0] = first = 0
        while first < len(losses):
            end = first + self._per_epoch - self._steps
            own = losses[first:end]
            self._loss.add_each(own)
            if reports is not None:
                self.reported.take_each(reports[first:end])
            self._advance(len(own))
            first = end

    def _advance(self, steps: int) -> None:
        if self._bar:
            self._bar.advance(self.epochs, self._loss.value, steps)
        self._steps += steps
        if self._epochs_to_end and self._steps == self._per_epoch:
            self._epochs_to_end -= 1
            self.end_epoch(self.figures([self.reported]))

    def figures(self, reported: Sequence[ReportedMeans]) -> dict[str, float]:
        """Of the present epoch, given what each rank has `reported`."""
        total, *others = reported
        for other in others:
            total.merge(other)
        return total.beside(self._loss.value)

    def end_epoch(self, figures: dict[str, float]) -> None:
        self._names += (name for name in figures if name not in self._names)
        for name in self._names:
            if name not in self._history:
                self._history[name] = [math.nan] * self.epochs
            self._history[name].append(figures.get(name, math.nan))
        if self._bar:
            self._bar.show(figures)
        self.epochs += 1
        self._start_epoch()
