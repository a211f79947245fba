"""Layers that users write as a forward pass in NumPy."""

import functools
import inspect
import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import MemberDescriptorType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    ParamSpec,
    Protocol,
    Self,
    SupportsIndex,
    TypeVar,
    overload,
)

import numpy as np

from grenade._base.arrays import frozen
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape
from grenade._base.tensors import Tensors
from grenade._batch.reading import Data
from grenade._model.binding import Binding
from grenade._model.declarations import Declaration
from grenade._model.parameter import Parameter
from grenade._model.run import Run
from grenade._model.tree import Node
from grenade._program.numpy.arguments import operation
from grenade._program.public_array import Array
from grenade._program.recording import Inner, RecordedCall, RecordingCache, call_users
from grenade._program.trees import Path, tree_leaves, tree_map_with_path
from grenade._running.weights import Weights
from grenade.layers._layer import Layer, holding

RESERVED = "_weights", "_binding", "_recording_cache"


_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)
_Result = TypeVar("_Result")


class _HasForward(Protocol[_Inputs, _Output]):
    """Through this, a type checker gives a module's call the signature of its `forward`."""

    def forward(self, *inputs: _Inputs.args, **named: _Inputs.kwargs) -> _Output: ...


class _Yielding:
    """One of `Layer`'s properties, which gives way to a module's own attribute of that name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Layer | None, owner: type | None = None) -> Any:
        if module is None:  # a dataclass would take it for a field's default
            raise AttributeError(self.name)
        return vars(Layer)[self.name].fget(module)


class Module(Layer):
    """A layer of your own: define `forward`, in NumPy, for one sample. It is traced, not run.

    Its parts are the attributes that hold layers or `Parameter`s, alone or in lists, tuples and
    dicts, and their keys follow those attributes. A part that is called twice shares its weights.

    Examples:
        >>> class Scaled(g.Module):
        ...     def __init__(self, width: int) -> None:
        ...         self.dense = g.FullyConnected(width, width)
        ...         self.gain = g.Parameter(width, init=1.0)
        ...
        ...     def forward(self, x: g.Array) -> g.Array:
        ...         return x + self.gain * np.tanh(self.dense(x))
        >>> sorted(g.Network(4, Scaled(4)).parameters)
        ['0.dense.bias', '0.dense.weight', '0.gain']
    """

    _takes_dicts = True
    _recording_cache: Any = None
    """What its forward has done in a network, which makes it a value whatever that captures."""

    if TYPE_CHECKING:
        forward: Callable[..., Array]
        # A module may have attributes of its own under these names.
        parameters: Tensors | Any
        buffers: Tensors | Any
        optimizer_state: dict[str, Tensors] | Any
        momentum: Any
        steps: int | Any
        dtype: Any

        @overload
        def __call__(
            self: _HasForward[_Inputs, _Result], *inputs: _Inputs.args, **named: _Inputs.kwargs
        ) -> _Result: ...
        @overload
        def __call__(self, x: Data, /, *, seed: int | None) -> Array: ...
        def __call__(self, *inputs: Any, **named: Any) -> Any: ...

    else:
        parameters, buffers, optimizer_state = _Yielding(), _Yielding(), _Yielding()
        momentum, steps, dtype = _Yielding(), _Yielding(), _Yielding()

        def __getattr__(self, name):
            advice = ": call g.training()" if name == "training" else ""
            problem = f"{type(self).__name__!r} object has no attribute {name!r}{advice}"
            raise AttributeError(problem, name=name, obj=self)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in [*vars(cls).items()]:
            if isinstance(member, MemberDescriptorType):  # layers are copied by their __dict__
                delattr(cls, name)
        for name in "__eq__", "__hash__", "__repr__":  # a dataclass's would ignore the weights
            if name not in vars(cls):
                setattr(cls, name, getattr(cls, name))

    def __setattr__(self, name: str, value: object) -> None:
        if name in RESERVED:
            raise AttributeError(f"{type(self).__name__}: grenade needs the name {name} for itself")
        if self._binding is not None:
            raise AttributeError(
                f"{type(self).__name__}.forward is traced, not run, so it cannot set self.{name}:"
                " make parts in __init__, return what you want to see, or use g.report"
            )
        if self._weights is not None:
            raise AttributeError(
                f"a {type(self).__name__} that has weights is immutable: use with_parameters"
            )
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Module) or type(other) is not type(self):
            return NotImplemented
        if self._weights is not None or other._weights is not None:
            return super().__eq__(other)
        return self._structure() == other._structure() and self._parts() == other._parts()

    __hash__ = Layer.__hash__

    def _trace(self, place: tuple[Node, Run], x: Any, /, *more: Any, **named: Any) -> Any:
        own = Binding(*place)
        if self._recording_cache is None:  # only its shapes are being asked for
            return own.layer._run_forward(x, *more, **named)
        return self._recording_cache.call(Module._run_forward, own.token, x, *more, **named)

    def _run_forward(self, x: Any, /, *more: Any, **named: Any) -> Any:
        forward, arguments = self._function, (x, *more)
        if isinstance(x, Mapping) and not more and not named and _takes_by_name(forward, x):
            arguments, named = (), dict(x)
        return call_users(forward, *arguments, **named)

    def _as_recorded(self) -> RecordedCall:
        return RecordedCall("module", (Inner(self._run_forward),), {})

    @property
    def _users_function(self) -> Callable[..., Any] | None:
        """For `Captures`. One that has weights keeps its recording, and so captures nothing."""
        is_defined = hasattr(self, "forward") or isinstance(self, Lambda)
        return self._function if is_defined and self._weights is None else None

    @property
    def _function(self) -> Callable[..., Any]:
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} must define forward(self, x)")
        return self.forward

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        return {
            key: item._declaration for key, item in self._items() if isinstance(item, Parameter)
        }

    def _map_children(self, function: Callable[[str, Any], Any]) -> Self:
        return self._replacing(lambda key, it: function(key, it) if isinstance(it, Layer) else it)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The settings to be shown. A module's constructor may take anything."""
        shown = numbers.Number | str
        attributes = self._attributes.items()
        return (), {k: v for k, v in attributes if isinstance(v, shown) and not k.startswith("_")}

    def _structure(self) -> tuple[Any, ...]:
        own = self._description() if self._weights is not None else self
        digest = own._recording_cache.digest if own._recording_cache else ""
        return type(self), digest, *((key, _fingerprint(item)) for key, item in own._items())

    def _description(self) -> Self:
        """The arrays among its attributes are copied too, as the user may go on to change them."""

        def described(key: str, item: Any) -> Any:
            if isinstance(item, Layer):
                return item._description()
            return frozen(item.copy()) if isinstance(item, np.ndarray) else item

        if self._weights is not None:
            return super()._description()
        return self._replacing(described)._altered(
            _recording_cache=self._recording_cache or RecordingCache()
        )

    def _portable(self) -> Self:
        return self._replacing(
            lambda _, it: it._portable() if isinstance(it, Layer | Parameter) else it
        )

    def _holding(self, weights: Weights) -> Self:
        spec, description = weights.spec, super()._holding(weights)
        parts = {key: index for index, key in enumerate(description._parts())}

        def held(key: str, item: Any) -> Any:
            if isinstance(item, Parameter):
                role = item._declaration.role + "s"
                return frozen(getattr(spec, role).view(getattr(weights, role), key))
            return holding(weights.part(parts[key])) if key in parts else item

        return description._replacing(held)

    def _bound(self, binding: Binding) -> Self:
        parts = {key: index for index, key in enumerate(self._parts())}

        def bound(key: str, item: Any) -> Any:
            if isinstance(item, Parameter):
                return binding.array(key)
            return binding.part(parts[key]) if key in parts else item

        return self._replacing(bound)._altered(_binding=binding)

    @property
    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in RESERVED}

    def _items(self) -> Iterator[tuple[str, Any]]:
        """Every leaf that its attributes hold, by key."""
        found: list[tuple[str, Any]] = []
        _replaced(self._attributes, lambda key, item: found.append((key, item)))
        return iter(found)

    def _replacing(self, function: Callable[[str, Any], Any]) -> Self:
        return self._altered(**_replaced(self._attributes, function))


class Lambda(Module):
    """y = function(x), for a function of one sample in NumPy: a module with no parts.

    Args:
        function: Takes one sample, with no batch axis, and is traced as a `forward` is.

    Examples:
        >>> g.Network(2, g.Lambda(lambda x: x / x.sum()))([1, 3]).tolist()
        [0.25, 0.75]
    """

    def __init__(self, function: Callable[..., Array]) -> None:
        if isinstance(function, Layer) or not callable(function):
            raise TypeError(f"Lambda takes a function of arrays, not {function!r:.80}")
        self.function = function

    def __repr__(self) -> str:
        return f"Lambda({getattr(self.function, '__name__', type(self.function).__name__)})"

    @property
    def _function(self) -> Callable[..., Any]:
        return getattr(self, "forward", self.function)  # which a subclass may define


class Overriding(Module):
    """A user's subclass of a built-in layer that defines `forward`, as the module that it is.

    The built-in layer is its part, under the empty key, and `super().forward` is a call of that.
    """

    _subclass: ClassVar[type[Layer]]

    @staticmethod
    def of(layer: Any, built_in: type[Layer]) -> Module:
        """Any layers and `Parameter`s that the subclass adds are further parts."""
        settings = getattr(built_in, "__dataclass_fields__", ())
        added = {
            name: value
            for name, value in vars(layer).items()
            if name not in settings and name != "_members" and _holds_parts(value)
        }
        plain = object.__new__(built_in)
        vars(plain).update({k: v for k, v in vars(layer).items() if k not in added})
        module = _blank_overriding(type(layer))
        vars(module).update({"": plain}, **added)
        return module._description()

    def _instance(self) -> Any:
        """Of the user's class, with this one's weights or traced arrays."""
        own: Any = object.__new__(self._subclass)
        built_in = vars(self)[""]
        vars(own).update(vars(built_in), **self._attributes, _super=built_in)
        return own

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self._instance().forward(*inputs, **named)

    def __repr__(self) -> str:
        return repr(self._instance())

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if "" not in vars(self):  # as while it is being copied
                raise AttributeError(name)
            return getattr(self._instance(), name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._weights is not None:
            return super().__reduce_ex__(protocol)
        return _blank_overriding, (self._subclass,), vars(self)


def _holds_parts(value: Any) -> bool:
    return any(isinstance(leaf, Layer | Parameter) for leaf in tree_leaves(value))


@functools.cache
def _overriding(subclass: type) -> type[Overriding]:
    def delegated(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: getattr(self._instance(), name)(*arguments)

    # Python looks for these on the class, and not through `__getattr__`.
    special = (name for name in ("__len__", "__iter__", "__getitem__") if hasattr(subclass, name))
    members = {name: delegated(name) for name in special}
    return type(subclass.__name__, (Overriding,), {"_subclass": subclass, **members})


def _blank_overriding(subclass: type) -> Module:
    return object.__new__(_overriding(subclass))


class _Inlined(Lambda):
    """A module that a recorded function made on the spot. Its steps are among that function's."""

    def _trace(self, place: tuple[Node, Run], x: Any, /, *more: Any, **named: Any) -> Any:
        return self.function(x, *more, **named)


@operation("module")
def _inlined(function: Any) -> Module:
    return _Inlined(function)


_DEEPEST_CONTAINERS = 32


def _replaced(attributes: dict[str, Any], function: Callable[[str, Any], Any]) -> Any:
    """Each leaf as `function(key, leaf)` makes it. Any mapping but a dict is a leaf."""

    def is_leaf(path: Path, item: Any) -> bool:
        if len(path) > _DEEPEST_CONTAINERS:
            raise ValueError(
                f"the attribute {path[0]:.40} nests more than {_DEEPEST_CONTAINERS} deep"
            )
        return isinstance(item, Mapping) and not isinstance(item, dict)

    def replaced(path: Path, leaf: Any) -> Any:
        return function(".".join(map(str, path)), leaf)

    return tree_map_with_path(replaced, attributes, is_leaf)


def _fingerprint(item: Any) -> object:
    """Equal for attributes that mean the same, and hashable."""
    if isinstance(item, Layer):
        return item._structure()
    if isinstance(item, Parameter):
        return Parameter, item.shape, item._role
    if isinstance(item, np.ndarray):
        return item.shape, item.dtype, item.tobytes()
    return item if isinstance(item, Hashable) else repr(item)


def _takes_by_name(forward: Callable[..., Any], inputs: Mapping[str, Any]) -> bool:
    """Otherwise it takes the dict itself, as its one argument."""
    try:
        signature = inspect.signature(forward)
    except ValueError:  # some compiled functions have none
        return False
    for arguments, named in ((), inputs), ((inputs,), {}):
        try:
            signature.bind(*arguments, **named)
        except TypeError:
            continue
        return not arguments
    raise ShapeError(
        f"takes {', '.join(signature.parameters)}, but its inputs are {', '.join(inputs)}",
        fix="name the arguments of forward as the inputs are named",
    )
