"""The half of Trainer that holds the weights and takes single steps."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from grenade._base.checking import checked, require_between, require_positive
from grenade._base.counters import SEED, as_seed
from grenade._base.errors import DivergenceError
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running import inference
from grenade._running.average import Average
from grenade._running.batch import State
from grenade._running.columns import check_columns, with_columns_of
from grenade._running.masks import Arguments
from grenade._running.samples import Arrays, Data
from grenade._running.undo import Bookmark
from grenade._running.weights import Weights
from grenade._saving import Snapshot
from grenade._training.distributed import Communicator, stepper_for, team_for
from grenade._training.divergence import blame_step
from grenade._training.history import History
from grenade._training.padding import Padding
from grenade._training.settings import GuardedSettings, Overridable
from grenade._training.stepper import Setup, Stepper
from grenade._training.weighing import Seen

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


class Best(NamedTuple):
    """An earlier step that the trainer can go back to."""

    stepper: Stepper
    bookmark: Bookmark
    steps: int
    description: Network


class Stepping(GuardedSettings):
    _advice = _ADVICE
    _stepper: Stepper
    _pools_weights = False
    """Whether weights in arrays count with those of earlier calls, as an iterable's always do."""

    def _assemble_parts(
        self,
        network: Network,
        setup: Setup,
        communicator: Communicator | None,
        average: Average | None = None,
    ) -> None:
        self._lock = native.StepLock()  # held while the weights are read or written
        self._at_once, self._in_turn = self._lock.guard(waits=False), self._lock.guard(waits=True)
        self._padding, self._latest_history = Padding(), History()
        self._weights_seen: Seen = {}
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
            if hasattr(self, "_stepper"):
                stepper.take_over_recordings(self._stepper)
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
            return self._as_network(self._stepper.between_steps().copy())

    @network.setter
    def network(self, network: Network) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"Trainer: network must be a Network, not {type(network).__name__}")
        weights = network._ready
        if weights.schedule != self.optimizer._schedule or network.steps > self.steps:
            weights.check_schedule(self.optimizer)
        self._go_on_from(network, None)

    def _go_on_from(self, network: Network, average: Average | None) -> None:
        steps, columns = self.steps, self._stepper.weights.columns
        takes_the_same = network._shape == self._description._shape
        if takes_the_same and not network._ready.columns:
            network = network._holding(network._ready._replace(columns=columns))
        self._adopt_network(network, self._stepper.setup, average)
        if network.steps != steps:
            self._plateaus = {}
        if not takes_the_same:
            self._padding = Padding()

    def _mark_best(self, earlier: Best | None) -> Best:
        """The present step, in the place of an earlier one."""
        with self._lock:
            stepper = self._stepper
            if earlier and earlier.stepper is stepper:
                earlier.bookmark.move()
                return earlier._replace(steps=self.steps)
            return Best(stepper, stepper.bookmark(), self.steps, self._description)

    def _go_back_to(self, best: Best) -> None:
        stepper = best.stepper
        with self._lock:
            if stepper is self._stepper and best.steps == self.steps:
                return
            self._require_between_steps()
            stepper.go_back(best.bookmark)
            self._plateaus, self._loaded_state = {}, None
        if stepper is not self._stepper:  # a callback has since set the network, or clip_norm
            weights = stepper.weights.copy()
            weights.counters[SEED] = self._network_seed
            self._go_on_from(best.description._holding(weights), stepper.average)

    def _check_columns(self, data: Arguments, whose: str = "") -> None:
        check_columns(self._stepper.weights.columns, data, whose)

    def _adopt_columns(self, data: Arguments) -> None:
        weights = self._stepper.weights
        columns = with_columns_of(weights.columns, {"x": data["x"], "y": data.get("y")})
        self._stepper.weights = weights._replace(columns=columns)

    def _as_network(self, weights: Weights) -> Network:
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
            weights = stepper.average.in_place_of(stepper.between_steps(), stepper.setup.average)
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
                self._check_columns(given)
                x, y = stepper.unmasked(given, "x"), stepper.unmasked(given, "y")
        try:
            loss = stepper.step(x, y, sample_weight, lengths, state)
        except DivergenceError as error:
            blame_step(error, stepper, given | {"state": state})
            raise
        if not are_plain:
            self._adopt_columns(given)
        self._padding.learn(x, lengths)
        return loss

    def predict(
        self,
        x: Data,
        *,
        lengths: Arrays | None = None,
        state: State | None = None,
        seed: int | None = None,
    ) -> "Float[Floats, '*batch_and_output']":
        """`network.predict`, without the copy that a snapshot takes."""
        with self._lock:
            weights = self._stepper.between_steps().for_call(x, False, seed)
            return inference.predict(weights, x, lengths, state)  # type: ignore[no-any-return]

    def __getstate__(self) -> Snapshot:
        with self._lock:
            setup, average = self._stepper.setup, self._stepper.average
            return Snapshot(
                self.network,
                **setup._asdict(),
                state=self.state,
                padding=dict(self._padding),
                weights_seen=self._weights_seen,
                averaged=average and average.copy(),
                plateaus=dict(self._plateaus),
            )

    def __setstate__(self, snapshot: Snapshot) -> None:
        self._resume(snapshot, None)

    def _resume(self, snapshot: Snapshot, communicator: Communicator | None) -> None:
        setup = Setup(*(getattr(snapshot, name) for name in Setup._fields))
        self._assemble_parts(snapshot.network, setup, communicator, snapshot.averaged)
        self._padding.update(snapshot.padding or {})
        self._weights_seen = snapshot.weights_seen or {}
        self._plateaus.update(snapshot.plateaus or {})
        if self._team.size == 1:  # one rank's state is not that of the others' shards
            self._loaded_state = snapshot.state
