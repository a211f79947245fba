"""Trainer: the one mutable object."""

import importlib.util
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np

from grenade._base.checking import checked, require_between, require_positive, require_sizes
from grenade._base.counters import as_seed
from grenade._base.errors import DivergenceError
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike, Float, Floats
from grenade._batch.batch import Batch
from grenade._batch.dataset import Dataset
from grenade._batch.loader import Arguments, Loader
from grenade._batch.reading import Arrays, Data, State
from grenade._losses.loss import Losses, LossFunction
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running import inference
from grenade._running.undo import Bookmark
from grenade._running.weights import Average, Weights
from grenade._saving import Snapshot, UserLayers, load_trainer, save_trainer
from grenade._saving.metadata import Metadata, as_notes
from grenade._training.augment import Augment, as_augmentation
from grenade._training.checks import blame_step, refuse_unread_setting
from grenade._training.evaluate import MetricAccumulator, evaluate
from grenade._training.find_rate import RateSearch, search
from grenade._training.fit import Fit, hold_out, read_training, read_validation
from grenade._training.history import History
from grenade._training.hooks import CallbackList
from grenade._training.inspection import Inspection, diagnosed, measure
from grenade._training.metrics import Metrics, read_metrics
from grenade._training.mpi import Communicator, ProcessGroup, group_for
from grenade._training.step import Settings, TrainStep
from grenade.layers._layer import holding

if TYPE_CHECKING:
    Callback: TypeAlias = Callable[["Trainer", History], object]
else:
    Callback = Callable[[Any, History], object]

_DEFAULTS = {"rate_scale": 1.0, "device": "cpu"}
_REBUILD = "make a new Trainer from trainer.network"
_ADVICE = {
    "clip_norm": "did you mean clip_norm?",
    "rate_scale": "did you mean rate_scale?",
    "network": "did you mean network?",
    **dict.fromkeys(("optimizer", "loss", "seed", "average", "augment", "communicator"), _REBUILD),
    **dict.fromkeys(
        ("rate", "schedule", "scheduler", "momentum", "weight_decay", "betas", "eps"),
        f"that is the optimizer's business; set rate_scale, or {_REBUILD}, with another",
    ),
    **dict.fromkeys(
        ("epochs", "batch_size", "shuffle", "validation", "callbacks", "progress"), "pass it to fit"
    ),
}


class Trainer:
    """Trains its own copy of `network` in place.

    After an error or Ctrl-C the trainer is at its last whole step, and can go on.

    Args:
        network: Where training starts. It is left as it is.
        optimizer: The update rule.
        loss: A built-in loss, one from `g.loss` or `g.objective`, or a function that returns the
            loss and its gradient. For several outputs, it may be a dict of losses.
        clip_norm: Each step's whole gradient is scaled down to this norm.
        average: Each step moves `averaged` by 1 - average of the way to the new weights.
        seed: Decides dropout and shuffling. None is the network's.
        augment: Varies each sample in training: a function `f(x, y) -> (x, y)` of one sample, which
            is traced, or a list of `RandomFlip` and `RandomShift`, which move a mask along with its
            image.
        communicator: One of mpi4py's, whose ranks then train rank 0's network together. Every rank
            passes the same data to `fit`, or its own shard to `step`. An error on one is raised on
            all.
        device: With "cuda", "cuda:1" or "torch:cpu", PyTorch takes the steps there.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(256, 2))
        >>> y = x[:, 0] > x[:, 1]
        >>> net = g.Network(2, g.FullyConnected(2, 2), seed=0)
        >>> trainer = g.Trainer(net, g.Adam(0.1), g.CrossEntropy())
        >>> history = trainer.fit(x, y, epochs=10)
        >>> trainer.score(x, y) > 0.95
        True
    """

    _pools_weights = False
    """Whether weights in arrays count with those of earlier calls of `fit`, as a loader's do."""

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
        augment: Augment = None,
        communicator: Communicator | None = None,
        device: str = "cpu",
    ) -> None:
        seed = network._seed if seed is None else seed
        with group_for(communicator).together():
            augmentation = as_augmentation(augment)
        settings = Settings(optimizer, loss, clip_norm, seed, average, augmentation=augmentation)
        self._start(network, settings, communicator, device)
        with self._step.group.together():
            network._ready.check_schedule(optimizer)
            self._step.group.gather("a schedule's start", None)

    def _start(
        self,
        network: Network,
        settings: Settings,
        communicator: Communicator | None,
        device: str,
        average: Average | None = None,
    ) -> None:
        group, loss = group_for(communicator), settings.loss
        with group.together():
            if settings.clip_norm is not None:
                require_positive(self, clip_norm=settings.clip_norm)
            if settings.average is not None and not 0 <= settings.average < 1:
                raise ValueError(
                    f"{type(self).__name__}: average is the share that a step leaves, such as"
                    f" 0.999, and must be at least 0 and below 1, not {settings.average}"
                )
            seed = group.gather("a trainer's seed", as_seed(settings.seed))[0]
            loss = dict(loss) if isinstance(loss, Mapping) else loss
            settings = settings._replace(loss=loss, seed=seed)
            if device != "cpu" and communicator is not None:
                raise ValueError(f"a communicator cannot be used with {device=}")
            self._step = _new_step(device, network._ready, settings, average, group)
        self._history = History()
        self._plateaus: dict[str, tuple[float, int]] = {}
        """What each ReduceOnPlateau has seen: its best figure, and the epochs since."""

    def __repr__(self) -> str:
        step = self._step
        settings, count = step.settings, step._weights.spec.parameters.size
        options = {name: getattr(settings, name) for name in ("clip_norm", "average", "rate_scale")}
        options["device"] = step.device
        shown = [f"<network of {count:,} parameters>", repr(self.optimizer), repr(self.loss)]
        shown += [f"{k}={v!r}" for k, v in options.items() if v != _DEFAULTS.get(k)]
        shown += [repr(settings.augmentation)] if settings.augmentation else []
        return f"{type(self).__name__}({', '.join(shown)}, steps={self.steps})"

    if not TYPE_CHECKING:  # a type checker would take it as leave to assign anything

        def __setattr__(self, name, value):
            refuse_unread_setting(self, name, _ADVICE)
            super().__setattr__(name, value)

    @property
    def network(self) -> Network:
        """A snapshot, which later steps do not change.

        Set it to go on from another network, at which any average then starts again.
        """
        with self._step.lock:
            return _as_network(self._step.snapshot())

    @network.setter
    def network(self, network: Network) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"Trainer: network must be a Network, not {type(network).__name__}")
        weights, steps = network._ready, self.steps
        if weights.schedule != self.optimizer._schedule or network.steps > steps:
            weights.check_schedule(self.optimizer)
        self._step.go_on_from(weights)
        if network.steps != steps:
            self._plateaus = {}

    def _go_back_to(self, bookmark: Bookmark) -> None:
        if self._step.go_back(bookmark):
            self._plateaus = {}

    @property
    def averaged(self) -> Network:
        """A snapshot of the moving average that `average=` keeps, running statistics included."""
        with self._step.lock:
            if (weights := self._step.averaged()) is None:
                raise AttributeError(
                    "the trainer keeps no average: make it as Trainer(..., average=0.999)"
                )
            return _as_network(weights)

    @property
    def clip_norm(self) -> float | None:
        """The norm that each step's whole gradient is scaled down to, if any. It can be set."""
        return self._step.settings.clip_norm

    @clip_norm.setter
    @checked
    def clip_norm(self, clip_norm: float | None) -> None:
        with self._step.group.together():
            if clip_norm is not None:
                require_positive(self, clip_norm=clip_norm)
            self._step.set_clip_norm(clip_norm)

    @property
    def rate_scale(self) -> float:
        """What the optimizer's rate, or each of its rates, is multiplied by. It can be set."""
        return self._step.settings.rate_scale

    @rate_scale.setter
    @checked
    def rate_scale(self, rate_scale: float) -> None:
        require_between(self, 0, math.inf, rate_scale=rate_scale)
        self._step.set_rate_scale(rate_scale)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that it was given."""
        return self._step.settings.optimizer

    @property
    def loss(self) -> LossFunction | Any:
        """The loss, or the dict of losses, that it was given."""
        return self._step.settings.loss

    @property
    def device(self) -> str:
        """Where it takes its steps."""
        return self._step.device

    @property
    def steps(self) -> int:
        """How many updates the network has had."""
        return self._step.steps

    @property
    def _snapshot_number(self) -> tuple[int, int]:
        """Changes when `network` does, for traced code that captures the trainer."""
        return self.steps, id(self._step._weights)

    @property
    def state(self) -> Tensors | None:
        """The recurrent state after the last step, for the next one's `state=`; or None."""
        return self._step.state

    @property
    def history(self) -> History:
        """The history of the latest call to `fit`, as far as it got."""
        return self._history

    def step(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> float:
        """One update from one sample or a batch. Returns the loss before the update.

        Raises `DivergenceError`, and changes nothing, if the loss or a gradient is not finite.

        Args:
            x: One sample, or a batch with one more axis in front. For several inputs, a dict.
            y: What the loss compares the output with. An objective may need none.
            sample_weight: A weight for each sample, as (batch,), or for each step of each sequence.
            lengths: How many steps of each padded sequence are real, as (batch,).
            state: Where the recurrent layers start. None is their initial state.
        """
        step = self._step
        try:
            loss: float | None = step.at_once(step.fast_path, x, y, sample_weight, lengths, state)
        except DivergenceError as error:
            blame_step(error, step, step.read(x, y, sample_weight, lengths, state))
            raise
        if loss is None:
            with step.group.together():
                batch = step.read(x, y, sample_weight, lengths, state)
            loss = self._step_on(batch.trimmed())
            step.note_training_data(batch)
        return loss

    def _step_on(self, batch: Batch) -> float:
        try:
            return self._step(batch)
        except DivergenceError as error:
            blame_step(error, self._step, batch)
            raise

    @property
    def _has_own_step(self) -> bool:
        """Whether a user has replaced `step`, which must then see every batch."""
        return getattr(self.step, "__func__", None) is not Trainer.step

    def _step_in_fit(self, batch: Batch | Arguments) -> float:
        if isinstance(batch, dict):
            return self.step(**batch)
        if not self._has_own_step:
            return self._step_on(batch)
        x, y, sample_weight, lengths, state = batch.arguments
        options = {"sample_weight": sample_weight, "lengths": lengths, "state": state}
        return self.step(x, y, **{name: each for name, each in options.items() if each is not None})

    def predict(
        self,
        x: Data,
        *,
        lengths: Arrays | None = None,
        state: State | None = None,
        seed: int | None = None,
    ) -> "Float[Floats, '*batch_and_output']":
        """`network.predict`, without the copy that a snapshot takes."""
        with self._step.lock:
            weights = self._step.between_steps().for_call(x, False, seed)
            return inference.predict(weights, x, lengths, state)  # type: ignore[no-any-return]

    @checked
    def fit(
        self,
        x: Data | Iterable[Any],
        y: Arrays | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        accumulate: int = 1,
        shuffle: bool = True,
        validation: object = None,
        metrics: Metrics | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
        max_time: float | None = None,
    ) -> History:
        """Takes a step for each batch, `epochs` times over. Each call goes on from the last.

        Args:
            x: The samples, as (samples, *input). With no `y` it is an iterable of batches, each a
                tuple `(x, y)` or a dict of `step`'s arguments, unless it is the data of an
                objective that takes no `y`.
            y: The targets, with a row for each sample.
            epochs: The number of passes over the data.
            batch_size: The samples in each step. An iterable's batches are taken as they come.
            accumulate: Takes each batch in that many parts, for less memory and the same gradient.
            shuffle: Whether each epoch takes the samples in a new order.
            validation: Held-out data: a batch, an iterable of batches, or a fraction for the last
                rows.
            metrics: Figures to take on that data: a list of the names of scikit-learn's scorers, or
                a dict of functions `f(targets, outputs)`.
            sample_weight: A weight for each sample, as (batch,), or for each step of each sequence.
            lengths: How many steps of each padded sequence are real, as (batch,).
            callbacks: Each is called as `f(trainer, history)` after each epoch, and stops training
                by returning True.
            progress: Whether to show a bar. None shows one on a terminal or in a notebook.
            max_time: After that many seconds it ends the epoch at the next whole step, and stops.
        """
        require_sizes(self, least=0, epochs=epochs)
        require_sizes(self, batch_size=batch_size, accumulate=accumulate)
        if max_time is not None and not max_time > 0:
            raise ValueError(f"fit: max_time must be above 0 seconds, not {max_time}")
        deadline = None if max_time is None else time.monotonic() + max_time
        arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        step = self._step
        held_out: Dataset | Loader | None = None
        with step.group.together():
            training = read_training(step, arguments, epochs)
            if isinstance(validation, float | np.floating):
                training, held_out = hold_out(step, training, float(validation))
            elif validation is not None:
                held_out = read_validation(step, validation, epochs)
            if metrics and held_out is None:
                raise ValueError("fit: metrics are taken on held-out data, so pass validation= too")
            fit = Fit(
                step=step,
                take=self._step_in_fit,
                steps_natively=not self._has_own_step,
                training=training,
                validation=held_out,
                metrics=read_metrics(step, metrics),
                callbacks=CallbackList(self, callbacks),
                batch_size=batch_size,
                parts=accumulate,
                shuffle=shuffle,
                pools_weights=self._pools_weights,
                deadline=deadline,
            )
            history = fit.new_history()
            if epochs:
                fit.check(history)
            step.group.require_same(
                "the start of fit",
                length_of_x=training.count,
                batch_size=batch_size,
                shuffle=shuffle,
                max_time=max_time,
            )
            self._history = history
            if epochs:
                fit.run(epochs, history, progress)
            return history

    @overload
    def score(
        self,
        x: Data,
        y: Mapping[str, ArrayLike],
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> dict[str, float]: ...
    @overload
    def score(
        self,
        x: Data,
        y: ArrayLike,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> float: ...
    def score(
        self,
        x: Data,
        y: Arrays,
        *,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> float | dict[str, float]:
        """The accuracy if the loss is an entropy or `y` is class labels, and otherwise R².

        R² is 1 - Σ(output - y)² / Σ(y - mean y)², averaged over the output's features. Where
        the output is a dict, so is the score.
        """
        step, accumulator = self._step, MetricAccumulator()
        data = Dataset(step.read(x, y, sample_weight, lengths, state), step.criterion)
        step.padding.require_lengths(data.whole, "", "lengths=")
        accumulator.add_scores(step, data, slice(0, data.count))
        return accumulator.required_scores()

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

        A function among them sees all the targets and all of `predict`'s outputs at once,
        unweighted. Of outputs that are sequences it sees the real steps, end to end. It sees no
        target that is ignored or has a weight of 0. A scorer's name gets the weights too.
        """
        with self._step.group.together():
            wanted = read_metrics(self._step, metrics)
            data = self._dataset(x, y, sample_weight, lengths)
            self._step.padding.require_lengths(data.whole, "", "lengths=")
            return evaluate(self._step, [data], wanted)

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
        batch = self._step.read(x, y, sample_weight, lengths, state)
        with self._step.lock:
            return diagnosed(measure(self._step, batch.trimmed()))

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
        data = self._dataset(x, y, sample_weight, lengths)
        with self._step.lock:
            return search(self._step, data, batch_size, steps)

    def _dataset(self, x: Data, y: Arrays | None, *options: Any) -> Dataset:
        data = Dataset(self._step.read(x, y, *options), self._step.criterion)
        if not data.count:
            raise ValueError("x has no samples")
        return data

    @checked
    def save(self, path: str | os.PathLike[str], *, metadata: Metadata | None = None) -> None:
        """Writes all that `Trainer.load` needs to go on with the same bits. `load` reads it too.

        The file is replaced whole or not at all. `read_metadata` gives its `metadata` back.
        """
        with self._step.lock:
            snapshot, recordings = self.__getstate__(), self._step.recordings_to_save()
            rules = self._step.rules
        caches = recordings.recording_caches if recordings else {}
        save_trainer(snapshot, caches, rules, path, as_notes(metadata))

    @classmethod
    @checked
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        optimizer: Optimizer | None = None,
        loss: Losses | None = None,
        layers: UserLayers = (),
        augment: Augment = None,
        communicator: Communicator | None = None,
        device: str = "cpu",
    ) -> Self:
        """The trainer in a file from `Trainer.save` or `Checkpoint`.

        A file never names code to run, so hand over your own: the `optimizer` if its rate is your
        function, the `loss` if it is yours and not traced, and the class of each `CustomLayer` in
        `layers`. An `optimizer`, `loss` or `augment` also takes the place of a saved one, and
        `augment=[]` leaves none. A file names no `device`, so a run can go on anywhere.
        """
        with group_for(communicator).together():
            snapshot = load_trainer(path, optimizer, loss, layers, with_augment=augment is None)
            if augment is not None:
                snapshot = snapshot._replace(augmentation=as_augmentation(augment))
        trainer = cls.__new__(cls)
        trainer._resume(snapshot, communicator, device)
        return trainer

    def __getstate__(self) -> Snapshot:
        step = self._step
        with step.lock:
            return Snapshot(
                self.network,
                **step.settings._asdict(),
                state=step.state,
                padding=dict(step.padding),
                weights_seen=step.weights_seen,
                averaged=step.average and step.average.copy(),
                plateaus=dict(self._plateaus),
            )

    def __setstate__(self, snapshot: Snapshot) -> None:
        self._resume(snapshot, None, "cpu")

    def _resume(self, snapshot: Snapshot, communicator: Communicator | None, device: str) -> None:
        settings = Settings(*(getattr(snapshot, name) for name in Settings._fields))
        self._start(snapshot.network, settings, communicator, device, snapshot.averaged)
        self._step.padding.update(snapshot.padding or {})
        self._step.weights_seen = snapshot.weights_seen or {}
        self._plateaus.update(snapshot.plateaus or {})
        # One rank's state is not that of the others' shards.
        if snapshot.state is not None and self._step.group.size == 1:
            self._step.resume_state(snapshot.state)


def _new_step(
    device: str, weights: Weights, settings: Settings, average: Average | None, group: ProcessGroup
) -> TrainStep:
    if device == "cpu":
        return TrainStep(weights, settings, average, group)
    if importlib.util.find_spec("torch") is None:
        raise ImportError(f"{device=} needs PyTorch: pip install torch")
    from grenade._training.device.step import DeviceStep

    return DeviceStep(weights, settings, average, group, device)


def _as_network(weights: Weights) -> Network:
    network = holding(weights)
    assert isinstance(network, Network)
    return network
