"""Users' own layers, written in NumPy and run as callbacks inside a plan."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MemberDescriptorType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, frozen, plain
from grenade._base.caching import cached_property
from grenade._base.counters import FIRST_SAMPLE, SEED, STEPS
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, as_shape, has_time, sizes_of
from grenade._base.types import ArrayLike, Floats, Integers
from grenade._model.declarations import Declaration
from grenade._model.run import Run
from grenade._model.tree import Node
from grenade._plan import Ports
from grenade._program import Array, current
from grenade._program.primitives.callbacks import PythonCall
from grenade._program.primitives.padding import lengths_of, masked, padded
from grenade._program.primitives.sources import counters
from grenade.layers._layer import Layer

_TRIAL_STEPS = 4


@dataclass(frozen=True)
class Context:
    """What a `CustomLayer`'s forward pass is told about the call.

    Attributes:
        training: False in inference, and inside `Frozen`.
        lengths: How many steps of each sample are real, as (batch,), or None if all are.
        entropy: What `rng` is seeded with.

    Examples:
        >>> class Noise(g.CustomLayer):
        ...     def output_shape(self, shape):
        ...         return shape
        ...
        ...     def forward(self, parameters, x, context):
        ...         return None, x + context.rng.normal(size=x.shape) if context.training else x
        >>> g.Network(2, Noise()).predict([1, 2]).tolist()
        [1.0, 2.0]
    """

    training: bool
    lengths: Integers | None
    entropy: tuple[int, ...] = field(repr=False)

    @cached_property
    def rng(self) -> "np.random.Generator":
        """A generator that the seed, the step and the layer's place decide."""
        return np.random.default_rng(self.entropy)


class CustomLayer(Layer):
    """The base of a user's own layer. It works wherever a built-in one does.

    Define `output_shape`, `forward` and `backward`, and `initial_parameters` if it has any. Its
    arrays always have a batch axis. `check_gradients` tests it against finite differences.

    Examples:
        >>> class Square(g.CustomLayer):
        ...     def output_shape(self, shape):
        ...         return shape
        ...
        ...     def forward(self, parameters, x, context):
        ...         return x, x**2
        ...
        ...     def backward(self, parameters, saved, dy):
        ...         return {}, 2 * saved * dy
        >>> g.check_gradients(Square(), 3)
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

    def _portable(self) -> Self:
        return self

    def _checked_shape(self, shape: Shape) -> Shape:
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
        drawn = self._draw(shape, np.random.default_rng(0)) if shape else {}
        if not isinstance(drawn, Mapping) or not all(str(name).isidentifier() for name in drawn):
            raise TypeError(
                f"{type(self).__name__}.initial_parameters must map identifiers to arrays"
            )
        return {name: Declaration(np.shape(array)) for name, array in drawn.items()}

    def _trace(self, place: tuple[Node, Run], x: Any, /, *more: Any, **named: Any) -> Array:
        site = self._site
        shape, lengths = self._checked_shape(site.shape), lengths_of(x.type.axes[0])
        steps, *rest = sizes_of(shape)
        keeps_steps = steps == x.shape[0] and len(shape) >= min(x.ndim, 2)
        result = x.type.with_axes(padded(steps, lengths if keeps_steps else None), *rest)
        # Declaring its parameters draws them, which a check of shapes must not.
        names = () if current().infers_shapes else tuple(site.node.declarations)
        use = _Use(
            self, site.node.place, site.new_number(), site.training, names, site.shape, shape
        )
        call = PythonCall(use.forward, use.backward, result, 1 + len(names), use.why_not_streaming)
        return masked(call(masked(x), *map(site.stored, names), counters(), lengths))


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
class _Use:
    """One call of a custom layer in one plan: it hands over the arrays, and checks the answers."""

    layer: CustomLayer
    place: str
    number: int
    training: bool
    names: tuple[str, ...]
    input_shape: Shape
    output_shape: Shape

    def forward(self, ports: Ports, x: Floats, *others: Any) -> list[NDArray[Any]]:
        *arrays, counters, lengths = others
        parameters = dict(zip(self.names, map(frozen, arrays), strict=True))
        entropy = (*counters[[SEED, STEPS, FIRST_SAMPLE]].tolist(), self.number)
        x_shape, y_shape = x.shape, (len(x), *self._output_for(x))
        with _blaming(self.place, "forward"):
            context = Context(self.training, lengths, entropy)
            answer = self.layer.forward(parameters, x, context)
        saved, y = self._pair(answer, "forward must return (saved, output)")
        ports[f"saved:{self.number}"] = parameters, saved, x_shape
        return [self._checked(y, "an output", y_shape, x.dtype)]

    def backward(self, ports: Ports, dy: Floats) -> list[NDArray[Any]]:
        parameters, saved, x_shape = ports[f"saved:{self.number}"]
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

    def why_not_streaming(self) -> str | None:
        """Tries it on a short sequence: whole, twice over, and then a step at a time."""
        rng = np.random.default_rng(0)
        drawn = self.layer._draw(self.input_shape, rng).items()
        # Zeros and ones among the first parameters could hide that it mixes steps.
        parameters = {
            name: np.add(array, rng.uniform(0.1, 0.2, np.shape(array))) for name, array in drawn
        }
        x = rng.uniform(0.1, 0.9, (2, _TRIAL_STEPS, *map(int, self.input_shape[1:])))

        def output(x: Floats) -> Floats:
            answer = self.layer.forward(dict(parameters), x.copy(), Context(False, None, (0,)))
            return np.array(answer[1], float)

        try:
            with np.errstate(all="ignore"):
                whole, again = output(x), output(x)
        except Exception:  # random numbers are not what it takes, so they can tell nothing
            return None
        try:
            steps = [output(x[:, step, None]) for step in range(_TRIAL_STEPS)]
        except Exception as error:
            return f"on one step it raises {error!r:.80}"
        streamed = np.concatenate(steps, 1) if has_time(self.output_shape) else steps[-1]
        agrees = partial(np.allclose, whole, rtol=1e-4, atol=1e-6, equal_nan=True)
        return (
            "it mixes steps, and keeps no state" if agrees(again) and not agrees(streamed) else None
        )

    def _output_for(self, x: Floats) -> tuple[int, ...]:
        return tuple(size if isinstance(size, int) else x.shape[1] for size in self.output_shape)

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
