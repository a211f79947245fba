"""Users' own layers, written in NumPy and run as callbacks inside a plan."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MemberDescriptorType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grenade._base.arrays import as_numbers, frozen, plain
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, as_shape, fixed_size, has_time
from grenade._base.types import Floats, Integers
from grenade._model.declarations import Declaration
from grenade._model.layer import Layer
from grenade._plan import Callback, Ports, Value
from grenade._running.lowering import Lowered, Lowering
from grenade._running.weights import FIRST_SAMPLE, SEED, STEPS


@dataclass(frozen=True)
class Context:
    """What a `CustomLayer`'s forward pass is told about the call."""

    training: bool
    lengths: Integers | None
    """How many steps of each sample are real, or None if all are."""
    _entropy: tuple[int, ...]

    @cached_property
    def rng(self) -> "np.random.Generator":
        """A generator that the seed, the step and the layer's place decide."""
        return np.random.default_rng(self._entropy)


class CustomLayer(Layer):
    """The base of a user's own layer. It works wherever a built-in one does.

    Define `output_shape`, `forward` and `backward`, and `initial_parameters` if it has any. Its
    arrays always have a batch axis. `check_gradients` tests it against finite differences.
    """

    # Its attributes may be anything, and may change, so it equals only itself.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Layers are copied and saved by their __dict__, so slots are made to live there too.
        for name, member in [*vars(cls).items()]:
            if isinstance(member, MemberDescriptorType):
                delattr(cls, name)

    # The arguments of these four are loosely typed so that an override may narrow them to, say,
    # `shape: tuple[int, ...]` or `x: NDArray[np.float32]`.

    def output_shape(self, shape: Any) -> Shape:
        """The output's shape for one sample of `shape`, a tuple. Raise `ShapeError` to refuse."""
        raise NotImplementedError(f"{type(self).__name__} must define output_shape")

    def initial_parameters(self, shape: Any, rng: "np.random.Generator") -> Mapping[str, ArrayLike]:
        """The first value of each parameter, for inputs of `shape`."""
        return {}

    def forward(
        self, parameters: dict[str, NDArray[Any]], x: NDArray[Any], context: Context
    ) -> tuple[Any, ArrayLike]:
        """Whatever `backward` will need, and the output."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(
        self, parameters: dict[str, NDArray[Any]], saved: Any, dy: NDArray[Any]
    ) -> tuple[Mapping[str, ArrayLike], ArrayLike]:
        """Each parameter's gradient, summed over the batch, and the input's gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def _output_shape(self, shape: Shape) -> Shape:
        with _blaming(type(self).__name__, "output_shape"):
            found = as_shape(self.output_shape(shape))
        if has_time(found) and not has_time(shape):
            raise self._mismatch("returns a time axis, but is given none")
        # "time" in its answer means the input's, whatever earlier layers did to that.
        return (shape[0], *found[1:]) if has_time(found) else found

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _structure(self) -> tuple[Any, ...]:
        return type(self), repr(self)

    def _draw(self, shape: Shape, rng: "np.random.Generator") -> Mapping[str, ArrayLike]:
        with _blaming(type(self).__name__, "initial_parameters"):
            return self.initial_parameters(shape, rng)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        drawn = self._draw(shape, np.random.default_rng(0))
        if not isinstance(drawn, Mapping) or not all(str(name).isidentifier() for name in drawn):
            raise TypeError(
                f"{type(self).__name__}.initial_parameters must map identifiers to arrays"
            )
        return {name: Declaration(np.shape(array)) for name, array in drawn.items()}

    def _respects_padding(self, shape: Shape) -> bool:
        return True

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        declared = graph.node.declarations
        pairs = [graph.parameter(name) for name in declared]
        parameters = [value for value, _ in pairs]
        x = graph.masked(x, x.lengths)
        shape = self._output_shape(x.shape)
        y = graph.like(x, shape)
        lengths = (
            x.lengths if shape[0] == x.shape[0] and len(shape) >= min(len(x.shape), 2) else None
        )
        call = _Call(
            self, graph.place, graph.layer_number, graph.training, declared, x.shape, shape
        )
        steps = graph.buffer(x.steps if has_time(x.shape) else 0, np.dtype(np.uint8))
        inputs = [x, steps, graph.counters, *parameters, *filter(None, [x.lengths])]
        graph.emit(Callback("forward", call.forward), inputs=inputs, outputs=[y], essential=True)

        def backward(dy: Value) -> Value:
            dx = graph.like(x)
            outputs = [dx, *(gradient for _, gradient in pairs)]
            graph.emit(Callback("backward", call.backward), inputs=[dy], outputs=outputs)
            return graph.masked(dx, x.lengths)

        return graph.masked(y, lengths), backward


@contextlib.contextmanager
def _blaming(place: str, method: str) -> Iterator[None]:
    """Lets a user's exception through as it is, but naming the layer."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ShapeError) and method == "output_shape":
            error.kind = error.kind or place
            raise
        blame = f"in the {method} of {place}"
        if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
            error.args = (f"{error.args[0]} ({blame})",)
        else:
            error.add_note(f"Raised {blame}.")
        raise


@dataclass(frozen=True)
class _Call:
    """One custom layer in one plan: turns flat arrays into the user's, and checks the answers."""

    layer: CustomLayer
    place: str
    number: int
    training: bool
    declared: dict[str, Declaration]
    input_shape: Shape
    output_shape: Shape

    def forward(self, ports: Ports, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        x, steps, counters, *rest = inputs
        parameters = {
            name: frozen(flat).reshape(declared.shape)
            for (name, declared), flat in zip(self.declared.items(), rest, strict=False)
        }

        def batch_of(shape: Shape) -> tuple[int, ...]:
            count = x.size // fixed_size(self.input_shape) // max(len(steps), 1)
            return count, *(axis if isinstance(axis, int) else len(steps) for axis in shape)

        lengths = rest[-1] if len(rest) > len(parameters) else None
        entropy = (*counters[[SEED, STEPS, FIRST_SAMPLE]].tolist(), self.number)
        x_shape, y_shape = batch_of(self.input_shape), batch_of(self.output_shape)
        with _blaming(self.place, "forward"):
            context = Context(self.training, lengths, entropy)
            answer = self.layer.forward(parameters, x.reshape(x_shape), context)
        saved, y = self._pair(answer, "forward must return (saved, output)")
        ports[f"saved:{self.number}"] = parameters, saved, x_shape, y_shape
        return [self._checked(y, "an output", y_shape, x.dtype)]

    def backward(self, ports: Ports, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        parameters, saved, x_shape, y_shape = ports[f"saved:{self.number}"]
        dy = inputs[0].reshape(y_shape)
        with _blaming(self.place, "backward"):
            answer = self.layer.backward(parameters, saved, dy)
        gradients, dx = self._pair(answer, "backward must return (gradients, input gradient)")
        if not isinstance(gradients, Mapping) or gradients.keys() != parameters.keys():
            found = list(gradients) if isinstance(gradients, Mapping) else type(gradients).__name__
            raise ShapeError(f"{self.place} returns gradients {found}, not {list(parameters)}")
        return [self._checked(dx, "an input gradient", x_shape, dy.dtype)] + [
            self._checked(gradients[name], f"a gradient for {name!r}", value.shape, dy.dtype)
            for name, value in parameters.items()
        ]

    def _pair(self, answer: object, rule: str) -> tuple[Any, Any]:
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise TypeError(f"{self.place}: {rule}, not {type(answer).__name__}")
        return answer

    def _checked(
        self, given: object, what: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Floats:
        array = as_numbers(given, f"{what} of {self.place}")
        if array.shape != shape:
            raise ShapeError(f"{self.place} returns {what} of shape {array.shape}, not {shape}")
        return plain(array, dtype)
