"""Layer: an immutable description that may also hold weights."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, SupportsIndex

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from grenade._base.arrays import as_float_type
from grenade._base.checking import checked
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, ShapeLike, as_shape, restarted
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT32, Floats, FloatType
from grenade._model.blueprint import Blueprint, Node, grow
from grenade._model.declarations import Declaration
from grenade._model.spellings import Spellings
from grenade._optim.optimizer import Optimizer
from grenade._plan import Value
from grenade._running import applying, execution
from grenade._running.batch import Data, State, read_batch
from grenade._running.execution import Tape
from grenade._running.lowering import Lowered, Lowering
from grenade._running.weights import SEED, STEPS, Weights, as_seed, initial_weights


class Layer(Spellings):
    """A function with a shape rule and, once initialized, weights. Nothing ever mutates one.

    Built from sizes, a layer is only a description. A `Network` checks its shape and gives it
    weights; `initialized` does the same for a layer on its own. To write one, see `CustomLayer`.
    """

    _weights: Weights | None = None

    def output_shape(self, shape: Any) -> Shape:  # a ShapeLike, which a CustomLayer may narrow
        """The shape of the output for one sample of `shape`. Raises `ShapeError` if it is unfit."""
        return as_shape(self._output_shape(as_shape(shape)))

    def initialized(
        self, shape: ShapeLike, *, seed: int | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """This layer, ready to run on samples of `shape`. It keeps any weights that it has.

        `dtype` defaults to that of those weights, or else to float32.
        """
        own = self._weights and self._weights.blueprint
        chosen = as_float_type(dtype) if dtype is not None else own.dtype if own else FLOAT32
        precision = own.precision if own else "strict"
        return self._holding(self._new_weights(as_shape(shape), seed, chosen, precision))

    def run_forwards(
        self,
        x: Data,
        *,
        training: bool = True,
        seed: int | None = None,
        state: State | None = None,
        lengths: ArrayLike | None = None,
    ) -> tuple[Tape, Float[Floats, "*batch_and_output"]]:
        """The tape for `run_backwards`, and the output, of one sample or a batch.

        With no `seed`, dropout follows the network's seed and step count. `state` starts recurrent
        layers from an earlier `tape.state`. `lengths` says how many steps of each sample are real.
        """
        weights = self._weights or self._ready
        if seed is None and state is None and lengths is None:
            return execution.run_forwards(weights, x, bool(training))
        batch = read_batch(weights.blueprint, x, lengths, state)
        return execution.forwards(weights, batch, bool(training), seed)

    def run_backwards(
        self, tape: Tape, output_gradient: ArrayLike, *, parameters: bool = True
    ) -> tuple[Tensors, Float[Floats, "*batch_and_input"]]:
        """The gradients of the parameters, summed over the batch, and the gradient of the input.

        They are taken at the weights that recorded the tape. With `parameters=False` the first are
        not computed, and the mapping is empty. A sparse input's gradient is an empty array.
        """
        blueprint = (self._weights or self._ready).blueprint
        if type(tape) is not Tape:
            raise TypeError(f"expected the tape from run_forwards, not {type(tape).__name__}")
        recorded = tape._weights.blueprint
        if recorded is not blueprint and recorded.structure != blueprint.structure:
            raise ShapeError(f"the tape is from another network, not this {type(self).__name__}")
        if not parameters:
            _, dx = execution.backwards(tape, tape._passes.backward_to_input, output_gradient)
            return execution.no_gradients(blueprint), dx
        return execution.run_backwards(tape, output_gradient)

    def apply_update(self, optimizer: Optimizer, gradients: Mapping[str, ArrayLike]) -> Self:
        """A new layer, one step on. Its running statistics and `steps` advance too."""
        return self._holding(applying.updated(self._weights or self._ready, optimizer, gradients))

    @checked
    def with_parameters(self, parameters: Mapping[str, object]) -> Self:
        """A new layer with a copy of every parameter, and of any buffers that are given.

        It keeps the optimizer state. A PyTorch `state_dict` has the right names and layouts.
        """
        return self._holding(self._ready.replaced(parameters))

    @property
    def parameters(self) -> Tensors:
        """The learned arrays, by names such as "weight", "0.weight" and "3.1.bias"."""
        return Tensors(self._ready.blueprint.parameters, self._ready.parameters)

    @property
    def buffers(self) -> Tensors:
        """The running statistics."""
        return Tensors(self._ready.blueprint.buffers, self._ready.buffers)

    @property
    def optimizer_state(self) -> dict[str, Tensors]:
        """Each slot of the last optimizer's state, with the same keys as `parameters`."""
        layout = self._ready.blueprint.parameters
        return {name: Tensors(layout, slot) for name, slot in self._ready.slots.items()}

    @property
    def momentum(self) -> Tensors:
        """The first slot of `optimizer_state`, or zeros until there is one."""
        weights = self._ready
        slots = [*weights.slots.values()] or [np.zeros(weights.parameters.size, self.dtype)]
        return Tensors(weights.blueprint.parameters, slots[0])

    @property
    def steps(self) -> int:
        """How many updates it has had."""
        return int(self._ready.counters[STEPS])

    @property
    def dtype(self) -> FloatType:
        """Of its weights and results: float32 or float64."""
        return self._ready.blueprint.dtype

    def __repr__(self) -> str:
        positional, keywords = self._arguments()
        shown = [*map(repr, positional), *(f"{key}={value!r}" for key, value in keywords.items())]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        """Layers are equal if they were built alike and hold the same weights, if any."""
        if not isinstance(other, Layer) or type(other) is not type(self):
            return NotImplemented
        if self._weights is None or other._weights is None:
            return self._weights is other._weights and self._arguments() == other._arguments()
        return self._weights is other._weights or self._weights.equals(other._weights)

    def __hash__(self) -> int:
        return hash(self._structure())

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._weights is None:
            return super().__reduce_ex__(protocol)
        return _layer_holding, (self._weights,)

    # What a kind of layer defines. Only the shape rule and `_lower` have no default.

    _freezes: ClassVar[bool] = False
    _folds_steps: ClassVar[bool] = False
    """Its parts see each step as a sample of its own."""
    _reads_indices: ClassVar[bool] = False
    _ends_with_last_part: ClassVar[bool] = False
    _squashes: ClassVar[Literal["softmax", "sigmoid"] | None] = None

    def _output_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError(f"{type(self).__name__} must derive from CustomLayer")

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        """Emits the forward pass. Returns the output and a function that emits the backward."""
        raise NotImplementedError(f"{type(self).__name__} must derive from CustomLayer")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        return {}

    def _draw(self, shape: Shape, rng: "np.random.Generator") -> Mapping[str, ArrayLike]:
        declared = self._declare(shape).items()
        return {name: d.draw(d.shape, rng) for name, d in declared if d.role != "state"}

    def _parts(self, shape: Shape) -> list[tuple[str, "Layer", Shape]]:
        """The key, description and input shape of each layer inside this one."""
        return []

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What its constructor needs to make it again, less the keywords left at their default."""
        return (), {}

    def _respects_padding(self, shape: Shape) -> bool:
        """Whether it keeps steps apart, or else heeds their lengths. By default it works along the
        last axis."""
        return len(shape) > 1

    def _why_not_after(self, previous: "Layer") -> ShapeError | None:
        """An error for a neighbour whose shape fits, but which is surely a mistake."""
        return None

    def _why_not_streaming(self) -> str | None:
        return None

    def _remark(self, shape: Shape) -> str:
        """What a summary should point out."""
        return ""

    @property
    def _tracked_features(self) -> int:
        """For how many features it records each training batch's statistics."""
        return 0

    def _track(self, graph: Lowering, port: str) -> None:
        """Emits the update of the running statistics in `port`."""

    # What all kinds share.

    def _mismatch(self, problem: str, fix: str = "") -> ShapeError:
        return ShapeError(problem, kind=type(self).__name__, fix=fix)

    @property
    def _ready(self) -> Weights:
        if self._weights is None:
            raise ValueError(
                f"{' '.join(repr(self).split()):.200} is only a description, with no weights yet:"
                " put it in a Network, or call its initialized(shape)"
            )
        return self._weights

    @property
    def _seed(self) -> int:
        return int(self._ready.counters[SEED])

    def _altered(self, **attributes: object) -> Self:
        altered = object.__new__(type(self))
        altered.__dict__.update(self.__dict__, **attributes)
        return altered

    def _holding(self, weights: Weights) -> Self:
        layer = object.__new__(type(self))
        layer.__dict__.update(weights.blueprint.description.__dict__, _weights=weights)
        return layer

    def _description(self) -> "Layer":
        """This layer with no weights, in itself or in any part."""
        return self._weights.blueprint.description if self._weights else self._altered()

    def _portable(self) -> "Layer":
        """This description without any function given as `init`, for once it has been called."""
        return self

    def _over(self, shape: Shape) -> Self:
        """This description, for inputs of `shape`. Only a network fixes its own."""
        return self

    def _structure(self) -> tuple[Any, ...]:
        positional, keywords = self._arguments()
        keywords.pop("init", None)
        parts = (a._structure() if isinstance(a, Layer) else a for a in positional)
        return type(self), *parts, *keywords.items()

    def _new_weights(
        self, shape: Shape, seed: int | None, dtype: FloatType, precision: str
    ) -> Weights:
        blueprint = Blueprint(self._description()._over(restarted(shape)), shape, dtype, precision)
        return initial_weights(blueprint, grow(Node(self, blueprint.input_shape)), as_seed(seed))


def _layer_holding(weights: Weights) -> Layer:
    return weights.blueprint.description._holding(weights)
