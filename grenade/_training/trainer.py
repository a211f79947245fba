"""Trainer: the one mutable object."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from grenade._base.checking import checked, require_sizes
from grenade._losses.native import Losses
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running.batch import State
from grenade._running.samples import Arrays, Data
from grenade._saving import UserLayers, load_trainer, save_trainer
from grenade._saving.metadata import Metadata, as_notes
from grenade._training.distributed import Communicator, team_for
from grenade._training.evaluation import evaluate, hold_out
from grenade._training.examples import Examples
from grenade._training.fitting import run_epochs
from grenade._training.history import History
from grenade._training.hooks import Callbacks
from grenade._training.inspection import Inspection, diagnosed, measure
from grenade._training.metrics import Metrics, check_metrics
from grenade._training.rate_search import RateSearch, search
from grenade._training.settings import Overridable
from grenade._training.sources import Source, training_source, validation_source
from grenade._training.stepper import Setup
from grenade._training.stepping import Stepping
from grenade._training.tally import Tally

if TYPE_CHECKING:
    Callback: TypeAlias = Callable[["Trainer", History], object]
else:
    Callback = Callable[[Any, History], object]


class Trainer(Stepping):
    """Trains its own copy of `network` in place.

    `clip_norm` scales each step's whole gradient down to that norm. With `average`, each step moves
    `averaged` by 1 - average of the way to the new weights. `seed` decides dropout and shuffling,
    and defaults to the network's. After an error or Ctrl-C the trainer is at its last whole step,
    and can go on.

    With an mpi4py `communicator`, its ranks train rank 0's network together. Every rank passes the
    same data to `fit`, or its own shard to `step`; an error on one is raised on all.
    """

    @checked
    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        loss: Losses,
        *,
        clip_norm: float | None = None,
        average: float | None = None,
        seed: int | None = None,
        communicator: Communicator | None = None,
    ) -> None:
        setup = Setup(optimizer, loss, clip_norm, network._seed if seed is None else seed, average)
        self._assemble_parts(network, setup, communicator)
        with self._team.together():
            network._ready.check_schedule(optimizer)
            self._team.gather("a schedule's start", None)

    @Overridable
    def history(self) -> History:
        """That of the latest call to `fit`, as far as it got."""
        return self._latest_history

    @checked
    def fit(
        self,
        x: Data | Iterable[Any],
        y: Arrays | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: object = None,
        metrics: Metrics | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
    ) -> History:
        """Takes a step for each batch, `epochs` times over. Each call goes on from the last.

        `x` is (samples, *input). With no `y` it is an iterable of batches, which are taken as they
        come, unless it is the data of an objective that takes none. A batch, like `validation`, is
        a tuple `(x, y)` or a dict of `step`'s arguments; `validation` may be an iterable of them,
        or a fraction: the last rows. Each of `metrics` is called on it as `f(targets, outputs)`.

        Each callback is called as `f(trainer, history)` after each epoch, and stops training by
        returning True. `progress` shows a bar: by default, on a terminal or in a notebook.
        """
        require_sizes(self, least=0, epochs=epochs)
        require_sizes(self, batch_size=batch_size)
        arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        with self._team.together():
            training = training_source(self, arguments, epochs)
            held_out: Source | None
            with self._lock:
                if isinstance(validation, float | np.floating):
                    training, held_out = hold_out(self._stepper, training, float(validation))
                else:
                    held_out = validation_source(self, validation, epochs)
            check_metrics(metrics := metrics or {})
            if metrics and held_out is None:
                raise ValueError("fit: metrics are taken on held-out data, so pass validation= too")
            calls = Callbacks(self, callbacks)
            return run_epochs(
                self, training, held_out, metrics, epochs, batch_size, shuffle, calls, progress
            )

    def score(
        self,
        x: Data,
        y: Arrays,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> Any:
        """The accuracy if the loss is an entropy or `y` is class labels, and otherwise R².

        R² is 1 - Σ(output - y)² / Σ(y - mean y)², averaged over the output's features. Where
        the output is a dict, so is the score.
        """
        self._check_columns({"x": x, "y": y})
        examples = Examples(self._stepper, x, y, sample_weight, lengths, state)
        self._padding.require_lengths(examples, "", "lengths=")
        tally = Tally()
        tally.add_scores(self._stepper, self._lock, examples, slice(0, examples.count))
        return tally.required_scores()

    @checked
    def evaluate(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        metrics: Metrics | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
    ) -> dict[str, float]:
        """The figures that validation takes: "loss", "score", and one for each of `metrics`.

        A metric sees all the targets and all of `predict`'s outputs at once, unweighted. Of outputs
        that are sequences it sees the real steps, end to end. It sees no target that is ignored or
        has a weight of 0.
        """
        with self._team.together():
            check_metrics(metrics := metrics or {})
            examples = self._examples(x, y, sample_weight, lengths)
            self._padding.require_lengths(examples, "", "lengths=")
            return evaluate(self, examples, metrics)

    def inspect(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> Inspection:
        """A table of what `step` would meet in each layer, which marks what looks wrong.

        It takes no step and changes nothing. It holds every layer's output, so give it one batch.
        """
        given = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths, "state": state}
        self._check_columns(given)
        with self._lock:
            return diagnosed(measure(self._stepper, given))

    @checked
    def find_rate(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        batch_size: int = 32,
        steps: int = 100,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
    ) -> RateSearch:
        """Finds the `best` rate: a copy takes up to `steps`, as its rate rises from 10⁻⁶ to 10."""
        require_sizes(self, batch_size=batch_size)
        require_sizes(self, least=10, steps=steps)
        examples = self._examples(x, y, sample_weight, lengths)
        with self._lock:
            return search(self._stepper, examples, batch_size, steps)

    def _examples(self, x: Data, y: Arrays | None, *options: Any) -> Examples:
        self._check_columns({"x": x, "y": y})
        if not (examples := Examples(self._stepper, x, y, *options)).count:
            raise ValueError("x has no samples")
        return examples

    @checked
    def save(self, path: str | os.PathLike[str], *, metadata: Metadata | None = None) -> None:
        """Writes all that `Trainer.load` needs to go on with the same bits. `load` reads it too.

        The file is replaced whole or not at all. `read_metadata` gives its `metadata` back.
        """
        with self._lock:
            snapshot, recordings = self.__getstate__(), self._stepper.recordings_to_save()
        save_trainer(snapshot, recordings.repertoires, path, as_notes(metadata))

    @classmethod
    @checked
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        optimizer: Optimizer | None = None,
        loss: Losses | None = None,
        layers: UserLayers = (),
        communicator: Communicator | None = None,
    ) -> Self:
        """The trainer in a file from `Trainer.save` or `Checkpoint`.

        A file never names code to run, so hand over your own: the `optimizer` if its rate is your
        function, the `loss` if it is yours and not traced, and the class of each `CustomLayer` in
        `layers`. An `optimizer` or `loss` also takes the place of a saved one.
        """
        with team_for(communicator).together():
            snapshot = load_trainer(path, optimizer, loss, layers)
        trainer = cls.__new__(cls)
        trainer._resume(snapshot, communicator)
        return trainer
