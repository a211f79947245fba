"""Trainer: the one mutable object."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from grenade._base.checking import checked, require_positive, require_sizes
from grenade._base.errors import DivergenceError
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._base.warnings import warn
from grenade._losses.native import Losses
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running import inference
from grenade._running.batch import State
from grenade._running.samples import Arrays, Data
from grenade._running.weights import SEED, as_seed
from grenade._saving import Snapshot, UserLayers, load_trainer, save_trainer
from grenade._training.conventions import Conventions
from grenade._training.distributed import Communicator, stepper_for, team_for
from grenade._training.divergence import blame_data
from grenade._training.examples import Examples
from grenade._training.fitting import run_epochs
from grenade._training.history import History
from grenade._training.hooks import Callbacks
from grenade._training.settings import GuardedSettings
from grenade._training.sources import training_source, validation_source
from grenade._training.tally import Tally

if TYPE_CHECKING:
    Callback: TypeAlias = Callable[["Trainer", History], object]
else:
    Callback = Callable[[Any, History], object]

_REBUILD = "make a new Trainer from trainer.network"
_ADVICE = {
    "clip_norm": "did you mean clip_norm?",
    "network": "did you mean network?",
    **dict.fromkeys(("optimizer", "loss", "seed", "communicator"), _REBUILD),
    **dict.fromkeys(
        ("rate", "schedule", "scheduler", "momentum", "weight_decay", "betas", "eps"),
        f"that is the optimizer's business; {_REBUILD}, with another",
    ),
    **dict.fromkeys(
        ("epochs", "batch_size", "shuffle", "validation", "callbacks", "progress"), "pass it to fit"
    ),
}


class Trainer(GuardedSettings):
    """Trains its own copy of `network` in place.

    `clip_norm` scales each step's whole gradient down to that norm. `seed` decides dropout and
    shuffling, and defaults to the network's. After an error or Ctrl-C the trainer is at its last
    whole step, and can go on.

    With an mpi4py `communicator`, its ranks train rank 0's network together. Every rank passes the
    same data to `fit`, or its own shard to `step`; an error on one is raised on all.
    """

    _advice = _ADVICE

    @checked
    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        loss: Losses,
        *,
        clip_norm: float | None = None,
        seed: int | None = None,
        communicator: Communicator | None = None,
    ) -> None:
        self._assemble_parts(network, optimizer, loss, clip_norm, seed, communicator)
        optimizer._check_start(network.steps, network._ready.optimizer)

    def _assemble_parts(
        self,
        network: Network,
        optimizer: Optimizer,
        loss: Losses,
        clip_norm: float | None,
        seed: int | None,
        communicator: Communicator | None,
    ) -> None:
        loss = dict(loss) if isinstance(loss, Mapping) else loss
        self._lock = native.StepLock()  # held while the weights are read or written
        self._at_once, self._in_turn = self._lock.guard(waits=False), self._lock.guard(waits=True)
        self._optimizer, self._loss, self._conventions = optimizer, loss, Conventions()
        self._team = team_for(communicator)
        with self._team.together():
            own_seed = network._seed if seed is None else as_seed(seed)
            self._seed = self._team.gather("a new trainer", own_seed)[0]
        self._adopt_network(network, clip_norm)

    def _adopt_network(self, network: Network, clip_norm: float | None) -> None:
        with self._team.together():
            if clip_norm is not None:
                require_positive(self, clip_norm=clip_norm)
            settings = self._optimizer, self._loss, clip_norm, self._seed
            stepper = stepper_for(self._team, network._ready, *settings)
            network_seed = self._team.gather("a network's seed", network._seed)[0]
        with self._lock:
            if self._lock.is_stepping:
                raise RuntimeError("a trainer cannot be changed in the middle of a step")
            self._description = network._altered(_weights=None, _held_parts={})
            self._network_seed, self._stepper, self._clip_norm = network_seed, stepper, clip_norm
            self._loaded_state: Tensors | None = None

    @property
    def network(self) -> Network:
        """A snapshot, which later steps do not change. Set it to go on from another network."""
        with self._lock:
            weights = self._stepper.weights.copy()
            weights.counters[SEED] = self._network_seed
            return self._description._holding(weights)

    @network.setter
    def network(self, network: Network) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"Trainer: network must be a Network, not {type(network).__name__}")
        steps, shape = self.steps, self._description._shape
        self._adopt_network(network, self._clip_norm)
        if network._shape != shape:
            self._conventions = Conventions()
        if self.steps > steps:  # going back, as to the best epoch, is no new start
            self._optimizer._check_start(network.steps, network._ready.optimizer)

    @property
    def clip_norm(self) -> float | None:
        """The norm that each step's whole gradient is scaled down to, if any. It can be set."""
        return self._clip_norm

    @clip_norm.setter
    @checked
    def clip_norm(self, clip_norm: float | None) -> None:
        if not hasattr(self, "_stepper"):  # a subclass, before it calls our constructor
            self._clip_norm = clip_norm
            return
        with self._lock:
            state = self.state
            self._adopt_network(self.network, clip_norm)
            self._loaded_state = state

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that it was given."""
        return self._optimizer

    @property
    def loss(self) -> Any:
        """The loss that it was given."""
        return self._loss

    @property
    def steps(self) -> int:
        """How many updates the network has had."""
        return self._stepper.steps

    @property
    def state(self) -> Tensors | None:
        """The recurrent state after the last step, for the next one's `state=`; or None."""
        return self._stepper.state or self._loaded_state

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
        """
        try:
            repeat = self._stepper.repeat
            loss: float | None = self._at_once(repeat, x, y, sample_weight, lengths, state)
        except DivergenceError as error:
            given = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
            blame_data(error, self._stepper, given)
            raise
        if loss is None:
            loss = self._in_turn(self._step, x, y, sample_weight, lengths, state)
        return loss

    def _step(self, x: Any, y: Any, sample_weight: Any, lengths: Any, state: Any) -> float:
        """Finds the stepper only under the lock, as it may have been replaced during the wait."""
        stepper = self._stepper
        given = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        are_plain = type(x) is np.ndarray and type(y) is np.ndarray
        if not are_plain:
            with self._team.together():
                self._conventions.check_columns(given)
                x, y = stepper.unmasked(given, "x"), stepper.unmasked(given, "y")
        try:
            loss = stepper.step(x, y, sample_weight, lengths, state)
        except DivergenceError as error:
            blame_data(error, stepper, given)
            raise
        if not are_plain:
            self._conventions.adopt_columns(given)
        return loss

    @checked
    def fit(
        self,
        x: Data,
        y: Arrays | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: object = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
    ) -> History:
        """Takes a step for each batch, `epochs` times over. Each call goes on from the last.

        `x` is (samples, *input). With no `y` it is an iterable of batches, which are taken as they
        come, unless it is the data of an objective that takes none. A batch, like `validation`, is
        a tuple `(x, y)` or a dict of `step`'s arguments; `validation` may be an iterable of them.

        Each callback is called as `f(trainer, history)` after each epoch, and stops training by
        returning True. `progress` shows a bar: by default, on a terminal or in a notebook.
        """
        require_sizes(self, least=0, epochs=epochs)
        require_sizes(self, batch_size=batch_size)
        arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
        with self._team.together():
            training = training_source(self._stepper, self._conventions, arguments, epochs)
            with self._lock:
                held_out = validation_source(self._stepper, self._conventions, validation, epochs)
            calls = Callbacks(self, callbacks)
            return run_epochs(
                self, training, held_out, epochs, batch_size, shuffle, calls, progress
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
        self._conventions.check_columns({"x": x, "y": y})
        examples = Examples(self._stepper, x, y, sample_weight, lengths, state)
        if lengths is None and self._conventions.looks_padded(examples):
            warn("x seems padded as the training data was, so its padding is scored: pass lengths=")
        tally = Tally()
        tally.add_scores(self._stepper, self._lock, examples, slice(0, examples.count))
        return tally.required_scores()

    def predict(
        self, x: Data, *, lengths: Arrays | None = None, state: State | None = None
    ) -> "Float[Floats, '*batch_and_output']":
        """`network.predict`, without the copy that a snapshot takes."""
        if type(x) is not np.ndarray:
            self._conventions.check_columns(given := {"x": x, "lengths": lengths})
            x = self._stepper.unmasked(given, "x")
        with self._lock:
            return inference.predict(self._stepper.weights, x, lengths, state)  # type: ignore[no-any-return]

    @checked
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that `Trainer.load` needs to go on with the same bits. `load` reads it too.

        The file is replaced whole or not at all.
        """
        save_trainer(self.__getstate__(), path)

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
        function, the `loss` if it is yours, and the class of each `CustomLayer` in `layers`. An
        `optimizer` or `loss` also takes the place of a saved one.
        """
        with team_for(communicator).together():
            snapshot = load_trainer(path, optimizer, loss, layers)
        trainer = cls.__new__(cls)
        trainer._resume(snapshot, communicator)
        return trainer

    def __getstate__(self) -> Snapshot:
        with self._lock:
            settings = self._optimizer, self._loss, self._clip_norm, self._seed
            return Snapshot(self.network, *settings, self.state, dict(self._conventions.columns))

    def __setstate__(self, snapshot: Snapshot) -> None:
        self._resume(snapshot, None)

    def _resume(self, snapshot: Snapshot, communicator: Communicator | None) -> None:
        network, optimizer, loss, clip_norm, seed, state, columns = snapshot
        self._assemble_parts(network, optimizer, loss, clip_norm, seed, communicator)
        self._conventions.columns.update(columns or {})
        if self._team.size == 1:  # one rank's state is not that of the others' shards
            self._loaded_state = state
