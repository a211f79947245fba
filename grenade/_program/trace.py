"""Arrays that stand for values to come, the primitives on them, and the trace that records both."""

import inspect
import sys
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Extent, Size, symbol, symbols_in, volume
from grenade._base.temporary import Adjustable
from grenade._base.types import FloatType
from grenade._program import refusals
from grenade._program.methods import Methods
from grenade._program.operators import ACTIVE_TRACE, apply
from grenade._program.scope import Scope
from grenade._program.types import Axis, Padded, Type


class Array(Methods):
    """An array in traced code. It has a shape and a dtype, but no values until the program runs.

    It has NumPy's operators, methods and indexing, and NumPy's functions take it. You never make
    one: `forward`, losses and transformed functions are given them. As an annotation it also
    accepts real arrays and numbers.

    Examples:
        >>> def centred(x: g.Array) -> g.Array:
        ...     return x - np.mean(x)
        >>> g.Network(2, g.Lambda(centred))([1, 3]).tolist()
        [-1.0, 1.0]
    """

    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type

    @property
    def shape(self) -> tuple[Extent, ...]:
        """The shape of one sample. A size that is known only at run time is a symbol."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        """How many axes one sample has."""
        return len(self.type.axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The network's floats, complex numbers of those, int64 or bool."""
        return self.type.dtype

    @property
    def size(self) -> Extent:
        """How many elements one sample has."""
        return volume(self.shape)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no len()")
        if isinstance(size := self.shape[0], Size):
            raise FreeSizeError(size, "len()")
        return size

    def __repr__(self) -> str:
        return f"Array({self.shape}, {self.dtype})"

    def __format__(self, style: str) -> str:
        return repr(self)


@dataclass_transform(frozen_default=True)
class Primitive:
    """One operation, with all its rules. A subclass annotates its settings, as a dataclass does.

    Calling it on arrays records an equation. An input or output that it does without is None.
    Where it has several outputs, `y` and `dy` below are tuples.
    """

    only_moves: ClassVar[bool] = False
    """Each element of its one output is an element of an input."""
    keeps_range: ClassVar[bool] = False
    """Each element of its first output is zero, or lies between elements of its input."""
    sums_rows: ClassVar[bool] = False
    """Whether it adds up a term for each row of its inputs, of which there may be any number."""
    is_random: ClassVar[bool] = False
    is_essential: ClassVar[bool] = False
    """Whether it runs even if nothing reads its outputs."""
    looks_back: ClassVar[bool] = False
    """Whether users expect earlier steps to count, so `state=` is refused unless it holds them."""

    shared_inputs: ClassVar[tuple[int, ...] | None] = None
    """If it works on any batch, a sample at a time: the places of the inputs that have none."""

    _settings: ClassVar[tuple[str, ...]] = ()

    def type(self, *inputs: Any, **_: Any) -> Any:
        """The `Type` of its output, or a tuple of them."""
        raise NotImplementedError

    def emit(self, *graph_y_and_inputs: Any, **_: Any) -> Any:
        """`emit(graph, y, *inputs)` fills the value y, or returns another that holds the result."""
        raise NotImplementedError

    def gradient(self, *dy_y_and_inputs: Any, **_: Any) -> Any:
        """`gradient(dy, y, *inputs)` gives a gradient for each of its first inputs, or None.

        Each may be left to be broadcast or summed, or be a function that computes it on demand.
        """
        raise TypeError(f"{current().place or 'it'} has no derivative of this order")

    def decomposition(self, *inputs: Any, **_: Any) -> Any:
        """The same in simpler primitives, if its gradient is a kernel that has none of its own."""
        return None

    def mixed_axes(self, *inputs: Any, **_: Any) -> Iterable[Axis]:
        """The axes of a sample along which it does not keep elements apart: by default, all."""
        return (axis for x in inputs if x is not None for axis in x.type.axes)

    def streamed(self, *past_and_inputs: Any, **_: Any) -> Any:
        """`streamed(past, *inputs)` gives its outputs in a stream, or raises `CannotStream`.

        It is asked only if it meets the steps. An output without them is for the sequence so far.
        """
        past, *inputs = past_and_inputs
        return past.apart(self, *inputs)

    def inner_equations(self) -> Iterable["Equation"]:
        """The equations that it runs, if it is a loop."""
        return ()

    def narrowed(self, equation: "Equation", needed: Container["Array | None"]) -> "Equation":
        """The equation, less any work that leads only to outputs which are not needed."""
        return equation

    def __init_subclass__(cls) -> None:
        own = inspect.get_annotations(cls).items()
        cls._settings += tuple(name for name, hint in own if "ClassVar" not in str(hint)[:16])

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(self._settings, values, strict=False), **named)

    def __call__(self, *inputs: Array | None) -> Array:
        """The first output."""
        first: Array = self.outputs(*inputs)[0]
        return first

    def outputs(self, *inputs: Array | None) -> tuple[Any, ...]:
        trace = current()
        if (expanded := self.decomposition(*inputs) if trace.decomposes else None) is None:
            return trace.record(self, inputs)
        return expanded if isinstance(expanded, tuple) else (expanded,)

    def but(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for primitives that give the same outputs from the same inputs."""
        return type(self), *[getattr(self, name) for name in self._settings]


class Equation(NamedTuple):
    primitive: Primitive
    inputs: tuple[Array | None, ...]
    outputs: tuple[Array | None, ...]
    is_single: bool
    place: str
    phase: str

    def packed(self, items: Iterable[Any]) -> Any:
        """One item for each output, in the form that the primitive takes them."""
        return next(iter(items)) if self.is_single else tuple(items)


class Trace(Adjustable):
    """The equations so far. Inside `with trace:`, calling a primitive adds one."""

    is_to_be_run: ClassVar[bool] = True
    """If not, as for a drawing, a loop keeps all the arithmetic that was written in it."""

    def __init__(self, dtype: FloatType, *, infers_shapes: bool = False) -> None:
        """Shape inference finds out shapes and mistakes, and is never run."""
        self.dtype, self.infers_shapes = dtype, infers_shapes
        self.is_new_network = False
        """Whether it is of a network that is being built, and not loaded or run."""
        self.equations: list[Equation] = []
        self.place, self.phase = "", "forward"
        self.scope = Scope()
        self.decomposes = False
        """Whether primitives are decomposed, as a gradient will be differentiated."""
        self.may_be_differentiated = True
        """Whether a gradient may yet be taken of what is being traced."""
        self.has_read_axes = False
        """Whether a layer or a loss has been called, which takes a free axis for steps."""
        self.batches: list[Extent] = []
        """The lengths of a transformed function's arguments."""
        self.trains = False
        """Whether a gradient by a network has put that in training mode."""
        self.scheduled: list[tuple[Any, Any]] = []
        """The `source` of each network that has been updated on a schedule, with the optimizer."""
        self.network_gradients: dict[tuple[Array, ...], Any] = {}
        """What else is known of each gradient by a whole network, under its arrays."""
        self.substitute: Any = None
        """`f(primitive, inputs)` gives the outputs by other primitives, or None: for exporters."""
        self.recorder: Any = None
        """The `Recorder` of the user's function that is running."""
        self.recording_caches: Mapping[Any, Any] = {}
        """The caches of the losses that are being traced, by function."""
        self.work = 0
        """How much has been asked of it, repeats included."""
        self.uses: Counter[int] = Counter()
        """How often the layer with each number has been called."""
        self.watched: list[tuple[Any, Any, Any]] | None = None
        """If anyone is looking: each layer that has been called, with its input and output."""
        self.depends_on_mode = False
        """Whether a user's function has asked if it is in training."""
        self.has_arrays_of_objects = False
        """Whether NumPy has been let hold traced numbers, which may be why it then fails."""
        self.axes: dict[Size, Axis] = {}
        """Every free size so far, with the lengths that it was first padded to, if any."""
        self.iteration: Any = None
        """The `Iteration` of the innermost loop that is being traced."""
        self.index_formulas: dict[Array, Any] = {}
        """What `formula_of` has found so far."""
        self._producers: dict[Array, Equation] = {}
        self._known: dict[Hashable, Equation] = {}

    def __enter__(self) -> Self:
        self._token = ACTIVE_TRACE.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        ACTIVE_TRACE.reset(self._token)

    def record(self, primitive: Primitive, inputs: tuple[Array | None, ...]) -> tuple[Any, ...]:
        """The outputs. An equation that has been recorded before is not recorded again."""
        self.work += 1
        if self.substitute and (found := self.substitute(primitive, inputs)) is not None:
            return found  # type: ignore[no-any-return]
        key = primitive.identity, *map(id, inputs)
        if (equation := self._known.get(key)) is None:
            if not all(x is None or x in self._producers for x in inputs):
                raise refusals.escaped()
            self.require_real(*present(inputs))
            found = primitive.type(*inputs)
            is_single = isinstance(found, Type)
            outputs = tuple([each and Array(each) for each in ([found] if is_single else found)])
            equation = Equation(primitive, inputs, outputs, is_single, self.place, self.phase)
            self.equations.append(equation)
            self._known[key] = equation
            for y in present(outputs):
                self._producers[y] = equation
                self._note_axes(y.type)
        return equation.outputs

    def enter_layer(self, node: Any, arguments: Any) -> Any:
        """The arguments that a layer gets. A trace that follows the data flow marks them."""
        return arguments

    def leave_layer(self, node: Any, y: Any) -> Any:
        """The output that a layer's caller gets."""
        return y

    def ask_mode(self) -> bool:
        """Whether it is in training, for a user's function."""
        self.depends_on_mode = True
        if self.recorder is not None:
            self.recorder.asked_mode = True
        return bool(self.scope.training)

    def producer(self, x: Array) -> Equation:
        if x not in self._producers:
            raise refusals.escaped()
        return self._producers[x]

    def require_real(self, *arrays: Array) -> None:
        for x in arrays:
            if x.dtype.kind == "c":
                raise refusals.not_real(self.producer(x).place)

    def _note_axes(self, type: Type) -> None:
        for axis in type.batch + type.axes:
            size = axis.size if isinstance(axis, Padded) else axis
            if isinstance(size, Size) and not isinstance(self.axes.get(size), Padded):
                self.axes[size] = axis

    def require_known(self, size: Size) -> None:
        if not all(symbol(name) in self.axes for name in symbols_in(size)):
            raise ShapeError(f"the size {size} is not that of any array here")

    def cut(self, equations: list[Equation], start: int) -> None:
        """Forgets some of those from number `start` on. Their outputs can no longer be used."""
        gone = {id(equation) for equation in equations}
        self.equations[start:] = [e for e in self.equations[start:] if id(e) not in gone]
        for primitive, inputs, outputs, *_ in equations:
            del self._known[primitive.identity, *map(id, inputs)]
            for y in present(outputs):
                del self._producers[y]


def flattened(equations: Iterable[Equation]) -> Iterator[Equation]:
    """With the equations inside each loop after it."""
    for equation in equations:
        yield equation
        if not equation.is_single:
            yield from flattened(equation.primitive.inner_equations())


def present(arrays: Iterable[Array | None]) -> list[Array]:
    return [array for array in arrays if array is not None]


def current() -> Trace:
    trace: Trace | None = ACTIVE_TRACE.get()
    if trace is None:
        raise refusals.escaped()
    return trace


def is_tracing() -> bool:
    return ACTIVE_TRACE.get() is not None


def _refuse_guess(size: Size) -> None:
    """Users' code that asks if a batch has some size must be traced with the number."""
    trace = ACTIVE_TRACE.get()
    if trace is not None and trace.recorder is not None:
        is_ours = sys._getframe(2).f_globals.get("__name__", "").startswith("grenade.")
        if not is_ours and not all(name.startswith("time") for name in symbols_in(size)):
            raise FreeSizeError(size, "this comparison")


Size.apply, Size.on_guess = staticmethod(apply), staticmethod(_refuse_guess)
