"""The half of Trainer that holds the weights and takes single steps."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from grenade._base.checking import checked, require_between, require_positive
from grenade._base.errors import DivergenceError
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._model.blueprint import Blueprint
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running import inference
from grenade._running.average import Average
from grenade._running.batch import State
from grenade._running.samples import Arrays, Data
from grenade._running.weights import SEED, Weights, as_seed
from grenade._saving import Snapshot
from grenade._training.conventions import Conventions
from grenade._training.distributed import Communicator, stepper_for, team_for
from grenade._training.divergence import blame_step
from grenade._training.history import History
from grenade._training.settings import GuardedSettings, Overridable
from grenade._training.stepper import Setup

_REBUILD = "make a new Trainer from trainer.network"
_ADVICE = {
    "clip_norm": "did you mean clip_norm?",
    "rate_scale": "did you mean rate_scale?",
    "network": "did you mean network?",
    **dict.fromkeys(("optimizer", "loss", "seed", "average", "communicator"), _REBUILD),
    **dict.fromkeys(
        ("rate", "schedule", "scheduler", "momentum", "weight_decay", "betas", "eps"),
        f"that is the optimizer's business; set rate_scale, or {_REBUILD}, with another",
    ),
    **dict.fromkeys(
        ("epochs", "batch_size", "shuffle", "validation", "callbacks", "progress"), "pass it to fit"
    ),
}


class Stepping(GuardedSettings):
    _advice = _ADVICE

    def _assemble_parts(
        self,
        network: Network,
        setup: Setup,
        communicator: Communicator | None,
        average: Average | None = None,
    ) -> None:
        self._lock = native.StepLock()  # held while the weights are read or written
        self._at_once, self._in_turn = self._lock.guard(waits=False), self._lock.guard(waits=True)
        self._conventions, self._latest_history = Conventions(), History()
        self._plateaus: dict[str, tuple[float, int]] = {}
        """What each ReduceOnPlateau has seen: its best figure, and the epochs since."""
        self._team = team_for(communicator)
        with self._team.together():
            seed = self._team.gather("a new trainer", as_seed(setup.seed))[0]
        loss = dict(setup.loss) if isinstance(setup.loss, Mapping) else setup.loss
        self._adopt_network(network, setup._replace(loss=loss, seed=seed), average)

    def _adopt_network(self, network: Network, setup: Setup, average: Average | None) -> None:
        with self._team.together():
            if setup.clip_norm is not None:
                require_positive(self, clip_norm=setup.clip_norm)
            if setup.average is not None and not 0 <= setup.average < 1:
                raise ValueError(
                    f"{type(self).__name__}: average is the share that a step leaves, such as"
                    f" 0.999, and must be at least 0 and below 1, not {setup.average}"
                )
            stepper = stepper_for(self._team, network._ready, setup, average)
            network_seed = self._team.gather("a network's seed", network._seed)[0]
        with self._lock:
            self._require_between_steps()
            self._description = network._altered(_weights=None, _held_parts={})
            self._network_seed, self._stepper = network_seed, stepper
            self._loaded_state: Tensors | None = None

    def _require_between_steps(self) -> None:
        if self._lock.is_stepping:
            raise RuntimeError("a trainer cannot be changed in the middle of a step")

    @property
    def network(self) -> Network:
        """A snapshot, which later steps do not change.

        Set it to go on from another network, at which any average then starts again.
        """
        with self._lock:
            return self._as_network(self._stepper.weights.copy())

    @network.setter
    def network(self, network: Network) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"Trainer: network must be a Network, not {type(network).__name__}")
        self._go_on_from(network, None)

    def _go_on_from(self, network: Network, average: Average | None) -> None:
        steps, shape = self.steps, self._description._shape
        self._adopt_network(network, self._stepper.setup, average)
        if network.steps != steps:
            self._plateaus = {}
        if network._shape != shape:
            self._conventions = Conventions()
        if self.steps > steps:  # going back, as to the best epoch, is no new start
            self._stepper.optimizer._check_start(network.steps, network._ready.optimizer)

    def _as_network(self, weights: Weights[Blueprint]) -> Network:
        weights.counters[SEED] = self._network_seed
        return self._description._holding(weights)

    @Overridable
    def averaged(self) -> Network:
        """A snapshot of the moving average that `average=` keeps, running statistics included."""
        with self._lock:
            stepper = self._stepper
            if stepper.average is None or stepper.setup.average is None:
                raise AttributeError(
                    "the trainer keeps no average: make it as Trainer(..., average=0.999)"
                )
            weights = stepper.average.in_place_of(stepper.weights, stepper.setup.average)
            return self._as_network(weights)

    @property
    def clip_norm(self) -> float | None:
        """The norm that each step's whole gradient is scaled down to, if any. It can be set."""
        return self._stepper.setup.clip_norm if hasattr(self, "_stepper") else self._early_clip_norm

    @clip_norm.setter
    @checked
    def clip_norm(self, clip_norm: float | None) -> None:
        if not hasattr(self, "_stepper"):  # a subclass, before it calls our constructor
            self._early_clip_norm = clip_norm
            return
        with self._lock:
            state, stepper = self.state, self._stepper
            setup = stepper.setup._replace(clip_norm=clip_norm)
            self._adopt_network(self.network, setup, stepper.average)
            self._loaded_state = state

    @property
    def rate_scale(self) -> float:
        """What the optimizer's rate, or each of its rates, is multiplied by. It can be set."""
        return self._stepper.setup.rate_scale

    @rate_scale.setter
    @checked
    def rate_scale(self, rate_scale: float) -> None:
        require_between(self, 0, math.inf, rate_scale=rate_scale)
        with self._lock:
            self._require_between_steps()
            self._stepper.scale_rates(rate_scale)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that it was given."""
        return self._stepper.optimizer

    @property
    def loss(self) -> Any:
        """The loss that it was given."""
        return self._stepper.loss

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
            blame_step(error, self._stepper, given | {"state": state})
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
            blame_step(error, stepper, given | {"state": state})
            raise
        if not are_plain:
            self._conventions.adopt_columns(given)
        return loss

    def predict(
        self, x: Data, *, lengths: Arrays | None = None, state: State | None = None
    ) -> "Float[Floats, '*batch_and_output']":
        """`network.predict`, without the copy that a snapshot takes."""
        if type(x) is not np.ndarray:
            self._conventions.check_columns(given := {"x": x, "lengths": lengths})
            x = self._stepper.unmasked(given, "x")
        with self._lock:
            return inference.predict(self._stepper.weights, x, lengths, state)  # type: ignore[no-any-return]

    def __getstate__(self) -> Snapshot:
        with self._lock:
            setup, average = self._stepper.setup, self._stepper.average
            return Snapshot(
                self.network,
                **setup._asdict(),
                state=self.state,
                columns=dict(self._conventions.columns),
                averaged=average and average.copy(),
                plateaus=dict(self._plateaus),
            )

    def __setstate__(self, snapshot: Snapshot) -> None:
        self._resume(snapshot, None)

    def _resume(self, snapshot: Snapshot, communicator: Communicator | None) -> None:
        setup = Setup(*(getattr(snapshot, name) for name in Setup._fields))
        self._assemble_parts(snapshot.network, setup, communicator, snapshot.averaged)
        self._conventions.columns.update(snapshot.columns or {})
        self._plateaus.update(snapshot.plateaus or {})
        if self._team.size == 1:  # one rank's state is not that of the others' shards
            self._loaded_state = snapshot.state
