from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from grenade._base.arrays import as_numbers
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, ShapeLike, as_shape, same_shape, show
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike, DTypeLike
from grenade._batch.reading import State, read_state
from grenade._network import Network
from grenade._optim.optimizer import Optimizer
from grenade._running import calls
from grenade.layers._built_in import registered
from grenade.layers._layer import Layer


@registered
class RecurrentNetwork(Network):
    """`Network(("time", *step_shape), ...)`, with Grenade's `train_recurrent`.

    Args:
        step_shape: The shape of one step. `()` makes each step one token.
        *layers: The layers in order.
        seed: As for `Network`.
        dtype: As for `Network`.
        precision: As for `Network`.

    Examples:
        >>> net = g.RecurrentNetwork(1, g.PeepholeLSTM(1, 4), g.FullyConnected(4, 1))
        >>> examples = [([0.2], None), ([0.3], [0.5])]
        >>> net, first_state = net.train_recurrent(g.SGD(0.1), net.initial_state(), examples)
        >>> net.steps
        1
    """

    def __init__(
        self,
        step_shape: ShapeLike,
        *layers: Layer,
        seed: int | None = None,
        dtype: DTypeLike = np.float32,
        precision: Literal["strict", "fast"] = "strict",
    ) -> None:
        super().__init__(step_shape, *layers, seed=seed, dtype=dtype, precision=precision)

    @staticmethod
    def _input_shape(given: ShapeLike) -> Shape:
        is_token = isinstance(given, Sequence) and len(given) == 0
        return as_shape(("time", *(() if is_token else as_shape(given))))

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        (shape, *layers), keywords = super()._arguments()
        return (shape[1:], *layers), keywords

    def train_recurrent(
        self,
        optimizer: Optimizer,
        state: State,
        examples: Sequence[tuple[ArrayLike, ArrayLike | None]],
        *,
        seed: int | None = None,
    ) -> tuple[Self, Tensors]:
        """One update from one sequence of (input, target or None), begun from `state`.

        `output - target` is sent back from each step that has a target, and the gradient, summed
        over time, is applied once. Returns the new network and the learned *initial* state:
        state ← (1 - rate decay) state - rate gradient.
        """
        spec = self._ready.spec
        if not same_shape(spec.output_shape[:1], ("time",)):
            raise ShapeError(
                f"train_recurrent needs an output for each step, not {show(spec.output_shape)}"
            )
        pairs = list(examples)
        if not pairs or any(len(pair) != 2 for pair in pairs):
            raise ValueError("examples must be one or more pairs of (input, target or None)")
        x = as_numbers([given for given, _ in pairs], "the sequence of inputs")
        if x.shape[1:] != spec.input_shape[1:]:
            expected = spec.input_shape[1:]
            raise ShapeError(f"each input must have shape {expected}, not {x.shape[1:]}")
        tape, error = self.run_forwards(x, seed=seed, state=state)
        for step, (_, given) in enumerate(pairs):
            target = error[step] if given is None else as_numbers(given, f"target {step}")
            if error.shape[1:] not in (target.shape, (*target.shape, 1)):
                raise ShapeError(f"target {step} has shape {target.shape}, not {error.shape[1:]}")
            error[step] = 0 if given is None else error[step] - target
        ports, _ = calls.backwards(tape, tape._passes.backward_to_state, error)
        trained = self.apply_update(optimizer, calls.gradients_in(spec, ports))
        first = optimizer._members[0]
        rate = first._rate_at(self.steps)
        learned = read_state(spec, state, None)._flat * (1 - rate * first._decay)
        learned -= rate * ports.get("state_gradient", 0)
        return trained, Tensors(spec.state, learned)
